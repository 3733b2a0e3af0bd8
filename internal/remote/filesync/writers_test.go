package filesync

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestOpenFileReplacesNoCopyUnlessItIsALog(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.put(t, folders.Content{
			"ckpt": "-> real", "real/model.pt": "half of it", "real/train.log": "anew", "real/history": "1 2 3", "real/new": "n", "real/calm": "calm",
		})
		copied := folders.New(t, folders.Content{"model.pt": "good", "train.log": "old", "history": "1 2", "extra": "kept"})
		r.holdOpen(t, "3>>real/model.pt 4>>real/train.log 5>>real/history 6>>real/new")
		// No restart is left, so the first attempt is the last.
		download := func(remote string) error {
			one := r.newTransfer(Options{Mirror: true})
			one.restarts = maxRestarts
			_, err := one.run(t.Context(), copied, remote, func(here, there place) (from, to place) { return there, here })
			return err
		}
		for _, remote := range []string{"ckpt", "ckpt/model.pt"} {
			err := download(remote)
			require.ErrorIs(t, err, ErrChanged)
			require.ErrorContains(t, err, `"model.pt"`)
			want := folders.Content{"model.pt": "good", "train.log": "anew", "history": "1 2 3", "new": "n", "calm": "calm", "extra": "kept"}
			require.Equal(t, want, folders.Read(t, copied))
		}
	})
}

func TestDownloadWaitsForTheWriter(t *testing.T) {
	t.Parallel()
	r := direct(t, false)
	r.writerWait = time.Hour
	r.put(t, folders.Content{"out/model.pt": strings.Repeat("a", smallFile+1)})
	release := r.holdOpen(t, "3>>out/model.pt")
	copied, attempts := t.TempDir(), 0
	one := r.newTransfer(Options{})
	one.restarts = maxRestarts
	_, err := one.run(t.Context(), copied, "out", func(here, there place) (from, to place) {
		if attempts++; attempts == 2 {
			require.Empty(t, folders.Read(t, copied))
			r.put(t, folders.Content{"out/model.pt": "whole"})
			release()
		}
		return there, here
	})
	require.NoError(t, err)
	require.Equal(t, folders.Content{"model.pt": "whole"}, folders.Read(t, copied))
}
