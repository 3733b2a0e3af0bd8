package e2e

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestARunInTheHomeFolderKeepsItsInputWhileOthersComeAndGo(t *testing.T) {
	b := newRunBench(t, 0)
	b.publishNet(folders.Content{"w": "1"})
	b.publishNet(folders.Content{"w": "2"})
	sb, gate := b.held(), filepath.Join(t.TempDir(), "gate")
	with := func(path, version string) gpudev.RunSpec {
		return gpudev.RunSpec{Inputs: map[string]string{path: "model:net@" + version}, Command: "true"}
	}
	var out transcript
	var running sync.WaitGroup
	first := with("base", "1")
	first.Command, first.Stdout = "echo up; until [ -e '"+gate+"' ]; do sleep 0.1; done; cat base/w", &out
	running.Go(func() {
		_, err := sb.Run(t.Context(), first)
		assert.NoError(t, err)
	})
	b.until("the first run", out.has("up"))

	elsewhere, err := b.anotherClient().Get(t.Context(), sb.ID())
	require.NoError(t, err)
	for _, holder := range []*gpudev.Sandbox{sb, elsewhere} {
		for _, path := range []string{"base", "base/inner"} {
			_, err := holder.Run(t.Context(), with(path, "2"))
			assert.ErrorIs(t, err, gpudev.ErrInvalid, path)
		}
	}
	for _, spec := range []gpudev.RunSpec{with("base", "1"), with("beside", "2")} {
		_, err := sb.Run(t.Context(), spec)
		assert.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(gate, nil, 0o600))
	running.Wait()
	assert.Equal(t, "up\n1", out.String())
	_, err = sb.Run(t.Context(), with("base", "2"))
	assert.NoError(t, err)
}
