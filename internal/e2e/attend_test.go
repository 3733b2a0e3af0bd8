package e2e

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// remoteScript has machines that nothing but a client ends.
func remoteScript() *script {
	return &script{rented: true, traits: func(traits *provider.Traits) { traits.Local = false }, access: func(access *provider.Access) { access.EndLine = "" }}
}

// leave reserves a detached sandbox, and changes its entry as time or a crash would.
func (r *rig) leave(change func(*journal.Entry)) (id string) {
	r.t.Helper()
	client := r.client(gpudev.Config{})
	sb, err := client.Reserve(r.t.Context(), gpudev.Spec{Detach: true})
	require.NoError(r.t, err)
	require.NoError(r.t, client.Close())
	r.changeEntry(sb.ID(), change)
	return sb.ID()
}

func (r *rig) changeEntry(id string, change func(*journal.Entry)) {
	r.t.Helper()
	_, err := journal.Open(r.stateDir).Update(id, func(e *journal.Entry) error { change(e); return nil })
	require.NoError(r.t, err)
}

func orphan(e *journal.Entry) { e.Owner, e.Spared = "dead", false }

func TestAttendEndsWhatIsOrphanedOverdueOrHalfReleasedAndKeepsTheRest(t *testing.T) {
	r := newRig(t, remoteScript())
	keeping := []func(*journal.Entry){
		func(*journal.Entry) {},
		func(e *journal.Entry) { orphan(e); e.Jobs = []string{"train"} },
		func(e *journal.Entry) { orphan(e); e.Grace = time.Hour },
	}
	changes := append(slices.Clone(keeping),
		orphan,
		func(e *journal.Entry) { e.MeteredTo = e.ExpiresAt.Add(time.Minute) },
		func(e *journal.Entry) {
			e.End = &journal.End{Time: time.Now().Add(-time.Minute), Failure: journal.NewFailure(gpudev.ErrCancelled)}
		})
	// All are reserved first, since each Reserve reaps too.
	owned := r.reserve(gpudev.Spec{}).ID()
	var ids []string
	for range changes {
		ids = append(ids, r.leave(func(*journal.Entry) {}))
	}
	for i, change := range changes {
		r.changeEntry(ids[i], change)
	}
	attended := inBackground(func() error { return r.client(gpudev.Config{}).Attend(t.Context()) })
	kept := append([]string{owned}, ids[:len(keeping)]...)
	r.await("the releases", func() bool { return len(r.journaled()) == len(kept) })
	assert.ElementsMatch(t, kept, r.running())

	for _, id := range kept {
		require.NoError(t, r.find(id).Cancel())
	}
	require.NoError(t, attended())
}

func TestAnOrphanThatIsAdoptedWhileReapAsksAfterItIsKept(t *testing.T) {
	source := remoteScript()
	r := newRig(t, source)
	// It is detached while its new owner reserves, since Reserve reaps too.
	id := r.leave(func(*journal.Entry) {})
	entries := journal.Open(r.stateDir)
	adopter, err := entries.Read(r.reserve(gpudev.Spec{}).ID())
	require.NoError(t, err)
	source.on(callGet, func(context.Context) error {
		_, err := entries.Update(id, func(e *journal.Entry) error { e.Owner = adopter.Owner; return nil })
		return err
	})
	r.changeEntry(id, orphan)
	reaped, err := r.client(gpudev.Config{}).Reap(t.Context())
	require.NoError(t, err)
	assert.Empty(t, reaped)
	assert.Contains(t, r.running(), id)
	require.NoError(t, r.find(id).Cancel())
}

func TestAttendEndsADetachedMachineThatIsBilledAndNeverStarts(t *testing.T) {
	source := remoteScript()
	var loading atomic.Bool
	source.machine = func(m *provider.Machine) {
		if loading.Load() && m.Status == provider.Active {
			m.Status = provider.Preparing
		}
	}
	r := newRig(t, source)
	id := r.leave(func(e *journal.Entry) { e.ReadyBy = e.CreatedAt.Add(time.Millisecond) })
	loading.Store(true)
	require.NoError(t, r.Attend(t.Context()))
	r.requireNothingLeft()
	assert.ErrorIs(t, r.find(id).Err(), gpudev.ErrTimeout)
}

func TestAttendLogsInToADetachedMachineThatNobodyHasWaitedFor(t *testing.T) {
	r := newRig(t, remoteScript())
	id := r.leave(func(e *journal.Entry) { e.ReadyBy = e.CreatedAt.Add(time.Hour) })
	attended := inBackground(func() error { return r.client(gpudev.Config{}).Attend(t.Context()) })
	r.await("its login", func() bool { return r.journaled()[0].ReadyBy.IsZero() })
	assert.Equal(t, []string{id}, r.running())
	require.NoError(t, r.find(id).Cancel())
	require.NoError(t, attended())
}

func TestAnOrphanTimeoutThatWasGivenIsRecordedForTheAttendant(t *testing.T) {
	r := newRig(t, remoteScript())
	sb := r.reserve(gpudev.Spec{OrphanTimeout: time.Hour})
	r.await("the end of its boot", func() bool { return r.journaled()[0].ReadyBy.IsZero() })
	assert.Equal(t, time.Hour, r.journaled()[0].Grace)
	require.NoError(t, sb.Cancel())
	r.reserve(gpudev.Spec{})
	assert.Zero(t, r.journaled()[0].Grace)
}

func TestAttendDoesNotWaitForItsOwnClientsSandboxes(t *testing.T) {
	r := newRig(t, remoteScript())
	sb := r.reserve(gpudev.Spec{})
	require.NoError(t, r.Attend(t.Context()))
	assert.Equal(t, []string{sb.ID()}, r.running())
}

func TestAttendOpensAProviderAnewWhenItsKeyHasChanged(t *testing.T) {
	source := remoteScript()
	var opened atomic.Int32
	source.traits = func(traits *provider.Traits) { traits.Local = false; opened.Add(1) }
	r := newRig(t, source)
	r.leave(orphan)
	attendant := r.client(gpudev.Config{})
	stale := opened.Load()
	r.on(callGet, func(context.Context) error {
		if opened.Load() == stale {
			return gpudev.ErrAuth
		}
		return nil
	})
	require.NoError(t, attendant.Attend(t.Context()))
	r.requireNothingLeft()
}

func TestAttendLeavesWhatItHasNoKeyFor(t *testing.T) {
	r := newRig(t, remoteScript())
	r.leave(orphan)
	r.fail(callGet, gpudev.ErrAuth)
	r.fail(callEnd, gpudev.ErrAuth)
	r.setConfirmTimeout(100 * time.Millisecond)
	require.ErrorIs(t, r.Attend(t.Context()), gpudev.ErrAuth)
	assert.Len(t, r.running(), 1)
}
