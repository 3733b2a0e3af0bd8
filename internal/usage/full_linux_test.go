package usage

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func TestOnAFullDiskTheReportIsWholeAndTheJournalIsNotPruned(t *testing.T) {
	f := newFolder(t)
	f.addMachines(entry("a", noon, time.Hour))
	require.NoError(t, os.Chtimes(f.path("journal/ended/a.json"), time.Time{}, time.Now().AddDate(-1, 0, 0)))
	require.NoError(t, os.Mkdir(f.path("usage"), 0o700))
	require.NoError(t, os.Symlink("/dev/full", f.path(machinesFile)))
	h := f.open()
	keep := func() error { return h.KeepMachines(t.Context()) }

	assert.Equal(t, 6.0, total(t, h))
	require.ErrorIs(t, keep(), syscall.ENOSPC)
	journal.Open(f.dir).Prune(keep)
	require.FileExists(t, f.path("journal/ended/a.json"))

	require.NoError(t, os.Remove(f.path(machinesFile)))
	journal.Open(f.dir).Prune(keep)
	assert.NoFileExists(t, f.path("journal/ended/a.json"))
	assert.Equal(t, 6.0, total(t, f.open()))
}
