//go:build linux || darwin

package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestWithABucketOutputsAreNamedThereAndGetAFolderOnlyOnRequest(t *testing.T) {
	u, bucket := newUser(t), s3server.Start(t)
	u.Env = append(append(u.Env, bucket.Env...), "GPUDEV_STORE="+bucket.Location)
	ran := u.ok("run", "--output", "model", "printf w > model")
	row := u.only("runs")
	stored := "runs/" + u.column("id", "runs")[0]
	require.Subset(t, row, record{"stored": stored, "output_dir": ""})
	require.Contains(t, ran.stderr, "`gpudev storage get "+stored+" DIR`")

	result := u.ok("result", strings.TrimPrefix(stored, "runs/"), "--json")
	require.Subset(t, decode[record](t, result.stdout), record{"stored": stored})
	require.Contains(t, result.stderr, stored)
	u.ok("storage", "get", stored, "got")
	require.Equal(t, "w", u.read("got/model"))

	require.Contains(t, u.ok("run", "--output", "model", "--output-dir", "here", "printf h > model").stderr, "Outputs: here\n")
	require.Equal(t, "h", u.read("here/model"))

	swept := u.ok("sweep", "--json", "--grid", "X=2,1", "--output", "model", `printf $X > model; echo "{\"loss\": $X}" > $GPUDEV_RESULT`)
	best := decode[[]struct{ Stored string }](t, swept.stdout)[0].Stored
	require.Contains(t, swept.stderr, "`gpudev storage get "+best+" DIR`")
	u.ok("storage", "get", best, "best")
	require.Equal(t, "1", u.read("best/model"))
	require.NoDirExists(t, filepath.Join(u.project, outputsFolder))
}
