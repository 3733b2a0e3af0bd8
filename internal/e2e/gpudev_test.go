package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
)

func TestCloseCancelsWhatItOwnsAndNothingElse(t *testing.T) {
	r := newRig(t)
	owned, detached := r.reserve(gpudev.Spec{}), r.reserve(gpudev.Spec{Detach: true})
	theirs, err := r.client(gpudev.Config{}).Reserve(t.Context(), gpudev.Spec{})
	require.NoError(t, err)
	borrowed, err := r.Get(t.Context(), theirs.ID())
	require.NoError(t, err)
	r.exec(borrowed, "true")
	r.sellOut()
	queued := r.reserve(gpudev.Spec{NoWait: true})

	require.NoError(t, r.Close())
	assert.ElementsMatch(t, []string{detached.ID(), theirs.ID()}, r.running())
	r.awaitEnd(owned, gpudev.ErrCancelled)
	r.awaitEnd(queued, gpudev.ErrCancelled)
	r.awaitEnd(borrowed, gpudev.ErrInvalid)
	assert.Equal(t, "alive", r.exec(theirs, "echo alive"))
}

func TestCloseInterruptsAReserveThatWaits(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	wait := r.reserveInBackground(t.Context(), gpudev.Spec{})
	r.awaitEvent(gpudev.EventStatus, "Queued")
	require.NoError(t, r.Close())
	r.requireNothingLeft()
	require.ErrorIs(t, wait(), gpudev.ErrCancelled)
}

func TestAClosedClientRefusesCalls(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.Close())
	require.NoError(t, r.Close())
	require.NoError(t, (*gpudev.Client)(nil).Close())
	ctx := t.Context()
	_, reserve := r.Reserve(ctx, gpudev.Spec{})
	_, list := r.List(ctx)
	_, reap := r.Reap(ctx)
	_, offers := r.Availability(ctx)
	for _, err := range []error{reserve, list, reap, offers, r.DeleteDisk(ctx, "a"), r.Diagnose(ctx).Providers[0].Err} {
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, "closed")
	}
	assert.Empty(t, r.counts())
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	requireLocal(t)
	before := goleak.IgnoreCurrent()
	r := newSerialRig(t, &script{rented: true})
	ctx := context.Background()
	second := r.client(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}, OnEvent: r.events.add})
	onLocal, err := second.Reserve(ctx, gpudev.Spec{GPU: "cpu"})
	require.NoError(t, err)
	require.NoError(t, onLocal.WriteFile(ctx, "note", []byte("x"), 0o644))
	busy := r.launch(ctx, r.reserve(gpudev.Spec{Disk: "work"}), "echo up; sleep 600")
	r.exec(r.reserve(gpudev.Spec{Detach: true}), "true")
	r.sellOut()
	r.reserve(gpudev.Spec{NoWait: true})
	_, err = r.List(ctx)
	require.NoError(t, err)

	require.NoError(t, r.Close())
	require.NoError(t, second.Close())
	require.ErrorIs(t, busy.Wait(), gpudev.ErrCancelled)
	goleak.VerifyNone(t, before)
}

func TestNewRefusesABadConfig(t *testing.T) {
	t.Parallel()
	own := gpudev.Local(gpudev.LocalConfig{})
	for says, config := range map[string]gpudev.Config{
		"Providers is empty": {Providers: []gpudev.Provider{}},
		"zero Provider":      {Providers: []gpudev.Provider{{}}},
		"lists local twice":  {Providers: []gpudev.Provider{own, own}},
		"nil key":            {Signers: []ssh.Signer{nil}},
	} {
		config.StateDir = t.TempDir()
		_, err := gpudev.New(config)
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, says)
	}
}

func TestNewRefusesAStateFolderOfANewerFormat(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "format"), []byte("3\n"), 0o600))
	_, err := gpudev.New(gpudev.Config{StateDir: dir})
	require.ErrorContains(t, err, "upgrade gpudev")
	assert.ErrorContains(t, err, "GPUDEV_STATE_DIR")
}

func TestDiagnoseReportsEachProviderByItself(t *testing.T) {
	r := newRig(t, &script{name: "locked"}, &script{name: "open"})
	r.fail(callList, gpudev.ErrAuth)
	diagnosis := r.Diagnose(t.Context())
	assert.Equal(t, r.stateDir, diagnosis.StateDir)
	require.Len(t, diagnosis.Providers, 2)
	require.ErrorIs(t, diagnosis.Providers[0].Err, gpudev.ErrAuth)
	assert.Equal(t, gpudev.ProviderDiagnosis{Name: "open"}, diagnosis.Providers[1])
}
