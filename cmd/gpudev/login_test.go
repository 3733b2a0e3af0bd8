//go:build linux || darwin

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle/hotaisletest"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
)

func TestLoginStoresAKeyThatWorksAndNoOther(t *testing.T) {
	runPod, vast, hotAisle := runpodtest.New(t), vastaitest.New(t), hotaisletest.New(t)
	for name, cloud := range map[string]struct {
		*cloudtest.Server
		env []string
	}{"runpod": {runPod.Server, runPod.Env()}, "vastai": {vast.Server, vast.Env()}, "hotaisle": {hotAisle.Server, hotAisle.Env()}} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			keyAt := slices.IndexFunc(cloud.env, func(variable string) bool { return strings.Contains(variable, cloud.Key) })
			variable, _, _ := strings.Cut(cloud.env[keyAt], "=")
			u.Env = append(u.Env, slices.Delete(cloud.env, keyAt, keyAt+1)...)
			require.Contains(t, u.exits(1, "whoami", "--provider", name).stdout, "gpudev login")

			before := len(cloud.Calls(""))
			stored := u.feed("\ufeff \""+cloud.Key+"\"\r\n", "login", name)
			require.Zero(t, stored.code, stored.stderr)
			require.NotContains(t, stored.stdout+stored.stderr, cloud.Key)
			require.Len(t, cloud.Calls(""), before+1)
			path := filepath.Join(u.Home, ".config/gpudev/keys", name)
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.Equal(t, fs.FileMode(0o600), info.Mode())

			refused := u.feed("mistyped-key\n", "login", name)
			require.Equal(t, 1, refused.code)
			require.Contains(t, refused.stderr, "check the key in your input")
			require.NotContains(t, refused.stderr, "mistyped-key")
			require.Contains(t, u.ok("whoami", "--provider", name).stdout, path)

			u.Env = append(u.Env, variable+"=another")
			require.Contains(t, u.feed(cloud.Key, "login", name).stderr, "$"+variable+" holds another key")
			require.Contains(t, u.feed("\n", "login", name).stderr, "no key was given")
		})
	}
}

func TestLoginRepeatsNothingThatMayBeAKey(t *testing.T) {
	u := newUser(t)
	for _, args := range [][]string{{"rpa_secret"}, {"runpod", "rpa_secret"}, {"runpod", "--key=rpa_secret"}, {}} {
		said := u.exits(2, append([]string{"login"}, args...)...).stderr
		require.Contains(t, said, "at the prompt or on stdin")
		require.NotContains(t, said, "rpa_secret")
	}
	require.Contains(t, u.exits(2, "login", "OSDC").stderr, "AWS credentials")
}
