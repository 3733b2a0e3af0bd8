//go:build linux

package campaign

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

var size = flag.Int64("size", 100, "of the large checkpoint, in MiB")

// counter reads a figure that Linux keeps for this process.
func counter(t *testing.T, file, name string) int64 {
	text, err := os.ReadFile("/proc/self/" + file)
	require.NoError(t, err)
	match := regexp.MustCompile(name + `:\s+(\d+)`).FindSubmatch(text)
	if match == nil {
		t.Skip("this kernel keeps no " + name)
	}
	number, err := strconv.ParseInt(string(match[1]), 10, 64)
	require.NoError(t, err)
	return number
}

func TestOnlyTheChangedFileOfALargeCheckpointMoves(t *testing.T) {
	testkit.ReleaseOnly(t)
	const files = 10
	out, gate := t.TempDir(), filepath.Join(t.TempDir(), "gate")
	client, err := gpudev.New(gpudev.Config{StateDir: t.TempDir(), Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}, NoAttendant: true})
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Close()) }()
	each := *size << 20 / files
	ended := make(chan error, 1)
	go func() {
		_, err := client.Run(t.Context(), gpudev.RunSpec{
			Command: `for i in 0 1 2 3 4 5 6 7 8 9; do head -c $EACH /dev/urandom > shard-$i; done; mv shard-* ckpt
				until [ -e "$GATE" ]; do sleep 0.1; done
				head -c $((EACH + 1)) /dev/urandom > ckpt/shard-3
				while [ -e "$GATE" ]; do sleep 0.1; done`,
			Env:        map[string]string{"EACH": strconv.FormatInt(each, 10), "GATE": gate},
			Checkpoint: "ckpt", CheckpointEvery: 2 * time.Second, OutputDir: out,
		})
		ended <- err
	}()
	await := func(name string, size int64) os.FileInfo {
		for ; len(ended) == 0; time.Sleep(100 * time.Millisecond) {
			if info, err := os.Stat(filepath.Join(out, "ckpt", name)); err == nil && info.Size() == size {
				return info
			}
		}
		require.FailNow(t, "the run has ended", "%v", <-ended)
		return nil
	}

	unchanged := await("shard-9", each)
	before := counter(t, "io", "rchar")
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	await("shard-3", each+1)
	require.NoError(t, os.Remove(gate))
	assert.True(t, os.SameFile(unchanged, await("shard-9", each)))
	require.NoError(t, <-ended)
	read := counter(t, "io", "rchar") - before
	assert.Less(t, read, 2*each)
	t.Logf("%d MiB, of which %d changed: read %d MiB, with %d MiB of memory at the most", *size, each>>20, read>>20, counter(t, "status", "VmHWM")>>10)
}
