//go:build linux || darwin

package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestModelsRanksTheLongerTrainingFirst(t *testing.T) {
	testkit.Program(t, "python3")
	program := newcomer.Build(t, ".")
	check := func(t *testing.T, u *newcomer.User) {
		output, _ := u.Run(program)
		require.Regexp(t, `^published line@1, from 5 steps\npublished line@2, from 50 steps\nline@2  error 0\.0\d+\nline@1  error \d\.\d+\n$`, output)
		require.Empty(t, u.Leftovers())
	}
	t.Run("with no bucket", func(t *testing.T) { check(t, newcomer.New(t)) })
	t.Run("with a bucket", func(t *testing.T) {
		server, u := s3server.Start(t), newcomer.New(t)
		u.Env = append(append(u.Env, server.Env...), "GPUDEV_STORE="+server.Location)
		check(t, u)
		require.NoDirExists(t, filepath.Join(u.StateDir(), "artifacts"))
	})
}
