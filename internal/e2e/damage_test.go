package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

// spoil overwrites a file of the state folder, and returns its path.
func (r *rig) spoil(name string) string {
	path := filepath.Join(r.stateDir, name)
	require.NoError(r.t, os.WriteFile(path, []byte("junk"), 0o600))
	return path
}

func TestWithADamagedFormatFileMachinesAreEndedButNotStarted(t *testing.T) {
	r := newRig(t)
	kept := r.reserve(gpudev.Spec{Detach: true})
	require.NoError(t, r.Close())
	path := r.spoil("format")

	r.Client = r.client(gpudev.Config{OnEvent: r.events.add})
	r.awaitEvent(gpudev.EventWarning, path+" is damaged")
	_, err := r.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorContains(t, err, path)
	assert.Equal(t, 1, r.count(callCreate))
	assert.Empty(t, r.reap())
	listed, err := r.List(t.Context())
	require.NoError(t, err)
	require.Len(t, listed, 1)
	require.NoError(t, r.find(kept.ID()).Cancel())
	r.requireNothingLeft()

	require.NoError(t, os.Remove(path), "as the warning advises")
	r.reserve(gpudev.Spec{})
}

func TestADamagedLoginKeyFailsTheFirstLoginAndDoesNotBlockCancel(t *testing.T) {
	r := newRig(t, flushingBy("true"))
	id := r.reserve(gpudev.Spec{Disk: "work", Detach: true}).ID()
	require.NoError(t, r.Close())
	path, dials := r.spoil("id_ed25519"), r.count(callDial)

	sb := r.find(id)
	_, err := sb.Exec(t.Context(), "true")
	require.ErrorIs(t, err, gpudev.ErrAuth)
	require.ErrorContains(t, err, path+" is damaged")
	assert.Equal(t, dials+1, r.count(callDial))
	require.NoError(t, sb.Cancel())
	assert.Equal(t, dials+2, r.count(callDial), "one try at a flush")
	r.requireNothingLeft()
}
