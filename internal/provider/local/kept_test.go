//go:build linux || darwin

package local_test

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

var onlyLocal = []string{"local"}

// newManager has the local provider, at a price, as its fall-back.
func newManager(t *testing.T) *sandbox.Manager {
	group := lifecycle.New(nil)
	m, err := sandbox.NewManager(sandbox.Config{
		StateDir: t.TempDir(), Default: func() (string, error) { return "local", nil },
		Builtin: map[string]provider.Handle{
			"local": provider.Handle(gpudev.Local(gpudev.LocalConfig{HourlyPrice: 2})),
			"other": provider.NewHandle("other", provider.Handle(gpudev.Local(gpudev.LocalConfig{})).Open),
		},
	}, group)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(m.ReleaseAll, m.Close)) })
	return m
}

func TestAKeptHomeOutlivesItsSandboxUntilItIsDropped(t *testing.T) {
	t.Setenv("GPUDEV_PROVIDER", "other")
	m, spec := newManager(t), sandbox.Spec{MachineSpec: journal.MachineSpec{GPU: "local/cpu"}, KeepHome: "run-1"}
	first, err := m.ReserveFrom(t.Context(), onlyLocal, spec, nil)
	require.NoError(t, err)
	assert.Equal(t, "run-1", first.State().Entry.Home)
	require.NoError(t, first.Script(t.Context(), "echo kept >note", io.Discard))
	require.NoError(t, first.Cancel())
	assert.FileExists(t, filepath.Join(m.StateDir(), "local/homes/run-1/note"))

	spec.ReopenHome = true
	second, err := m.ReserveFrom(t.Context(), onlyLocal, spec, nil)
	require.NoError(t, err)
	assert.Zero(t, second.State().Entry.Rate)
	require.NoError(t, second.Script(t.Context(), "grep kept note", io.Discard))
	require.NoError(t, second.Cancel())

	require.NoError(t, errors.Join(m.DropHome("local", "run-1"), m.DropHome("local", "run-1")))
	_, err = m.ReserveFrom(t.Context(), onlyLocal, spec, nil)
	require.ErrorIs(t, err, errs.ErrNotFound)
	require.ErrorIs(t, m.DropHome("local", ""), errs.ErrInvalid)
}

func TestAStoredRequestIsRehearsedByTheFallBackAndAnnouncedFromTheJournal(t *testing.T) {
	m, heard := newManager(t), journal.Entry{}
	spec := sandbox.Spec{MachineSpec: journal.MachineSpec{GPU: "MI300X", Disk: "work"}, KeepHome: "run-1"}
	_, err := m.ReserveFrom(t.Context(), onlyLocal, spec, func(entry journal.Entry) error {
		var err error
		heard, err = m.Entry(entry.ID)
		require.NoError(t, err)
		return io.ErrShortWrite
	})
	require.ErrorIs(t, err, io.ErrShortWrite)
	assert.Empty(t, heard.Home, "the disk is the home folder")
	_, err = m.Entry(heard.ID)
	require.ErrorIs(t, err, fs.ErrNotExist)
}
