package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func TestReapEndsOrphansAndSparesTheRest(t *testing.T) {
	r := newRig(t, &script{rented: true})
	alive := r.reserve(gpudev.Spec{})
	owners := []*ownerProcess{
		r.startOwner(ownerPlan{}), r.startOwner(ownerPlan{Job: "true"}),
		r.startOwner(ownerPlan{Detach: true}), r.startOwner(ownerPlan{OrphanTimeout: -1}),
	}
	for _, owner := range owners {
		owner.kill()
	}
	orphan, withJob := owners[0].id, owners[1].id
	reaped, err := r.stranger().Reap(t.Context())
	require.NoError(t, err)
	require.Empty(t, reaped, "they are not in that folder's journal")

	assert.Equal(t, []string{orphan}, r.reap())
	assert.ErrorContains(t, r.find(orphan).Err(), "the process that owned it is gone")
	assert.ElementsMatch(t, []string{alive.ID(), withJob, owners[2].id, owners[3].id}, r.running())
}

func TestWhoeverSeesAnOrphansLastJobEndKeepsItsFilesUntilItCloses(t *testing.T) {
	for name, rented := range map[string]bool{"with a watchdog": true, "with a supervisor": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, &script{rented: rented})
			owner := r.startOwner(ownerPlan{Job: "echo trained >model"})
			owner.kill()
			collector := r.client(gpudev.Config{})
			sb, err := collector.Get(t.Context(), owner.id)
			require.NoError(t, err)
			jobs, err := sb.Jobs(t.Context())
			require.NoError(t, err)
			require.NoError(t, jobs[0].Wait(t.Context()))

			assert.Empty(t, r.reap())
			model, err := sb.ReadFile(t.Context(), "model")
			require.NoError(t, err)
			assert.Equal(t, "trained\n", string(model))
			require.NoError(t, collector.Close())
			r.requireNothingLeft()
		})
	}
}

func TestWaitingForAJobTakesNothingFromALiveOwner(t *testing.T) {
	r := newRig(t, &script{rented: true})
	owned := r.reserve(gpudev.Spec{})
	started, err := owned.Shell(t.Context(), "true").Spawn()
	require.NoError(t, err)
	visitor := r.client(gpudev.Config{})
	sb, err := visitor.Get(t.Context(), owned.ID())
	require.NoError(t, err)
	job, err := sb.Job(t.Context(), started.ID())
	require.NoError(t, err)
	require.NoError(t, job.Wait(t.Context()))
	require.NoError(t, visitor.Close())
	assert.Equal(t, []string{owned.ID()}, r.running())
}

func TestReapEndsWhatAnOwnerLeftWhereverItWasKilled(t *testing.T) {
	t.Parallel()
	for call, machines := range map[string]int{callCreate: 0, callCreated: 1, callDial: 1} {
		t.Run(call, func(t *testing.T) {
			r := newRig(t, &script{rented: true})
			r.startOwner(ownerPlan{HangIn: call, Detach: call == callDial}).kill()
			require.Len(t, r.running(), machines)
			assert.Len(t, r.reap(), 1)
			r.requireNothingLeft()
		})
	}
}

func TestReapFinishesACancelThatACrashInterrupted(t *testing.T) {
	r := newRig(t, &script{rented: true})
	owner := r.startOwner(ownerPlan{Detach: true, HangIn: callEnd})
	_ = owner.stdin.Close()
	r.await("the wish to end it", func() bool { return r.journaled()[0].End != nil })
	owner.kill()
	assert.Equal(t, []string{owner.id}, r.reap())
	r.requireNothingLeft()
}

func TestReapEndsASparedSandboxWhoseTimeIsUp(t *testing.T) {
	r := newRig(t, &script{rented: true, access: func(access *provider.Access) { access.EndLine = "" }})
	sb := r.reserve(gpudev.Spec{Detach: true})
	require.NoError(t, r.Close())
	r.machine = func(m *provider.Machine) { m.ExpiresAt = time.Time{} }
	_, err := journal.Open(r.stateDir).Update(sb.ID(), func(e *journal.Entry) error { e.ExpiresAt = time.Now(); return nil })
	require.NoError(t, err)
	assert.Equal(t, []string{sb.ID()}, r.reap())
	require.ErrorIs(t, r.find(sb.ID()).Err(), gpudev.ErrExpired)
	r.requireNothingLeft()
}

func TestReapRunsBehindReserve(t *testing.T) {
	r := newRig(t, &script{rented: true})
	r.startOwner(ownerPlan{}).kill()
	sb := r.reserve(gpudev.Spec{})
	r.await("the orphan's end", func() bool { return slices.Equal(r.running(), []string{sb.ID()}) })
}

func TestADeadOwnersDiskCanBeReservedAtOnce(t *testing.T) {
	r := newRig(t, &script{rented: true})
	r.startOwner(ownerPlan{Disk: "work"}).kill()
	assert.Equal(t, "epoch 2", r.exec(r.reserve(gpudev.Spec{Disk: "work"}), "cat checkpoint"))
}

func TestReapKeepsAnEntryThatItCannotVerify(t *testing.T) {
	r := newRig(t, &script{rented: true})
	owner := r.startOwner(ownerPlan{})
	owner.kill()

	reaped, err := r.client(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}}).Reap(t.Context())
	require.NoError(t, err)
	assert.Empty(t, reaped, "by a client without that provider")
	r.fail(callGet, provider.ErrElsewhere)
	assert.Empty(t, r.reap(), "under another account")
	assert.Zero(t, r.count(callEnd))

	r.setConfirmTimeout(100 * time.Millisecond)
	r.fail(callGet, errScripted)
	r.fail(callEnd, errScripted)
	reaped, err = r.Reap(t.Context())
	require.ErrorIs(t, err, gpudev.ErrUnconfirmed)
	assert.Empty(t, reaped)
	assert.Len(t, r.journaled(), 1)
}

func TestADamagedEntryIsReportedAndHidesNoOther(t *testing.T) {
	r := newRig(t, &script{rented: true})
	owner := r.startOwner(ownerPlan{})
	owner.kill()
	damaged := filepath.Join(r.stateDir, "journal", "live", "0badf00d.json")
	require.NoError(t, os.WriteFile(damaged, []byte(`{"id": "0badf00d", "provider": "scripted", "released": true}`), 0o600))
	reaped, err := r.Reap(t.Context())
	require.ErrorContains(t, err, damaged)
	assert.Len(t, reaped, 1)
	assert.Empty(t, r.running())
	r.reserve(gpudev.Spec{})
}

func TestManyProcessesShareOneNewStateFolder(t *testing.T) {
	r := newRig(t, &script{rented: true})
	r.stateDir = filepath.Join(t.TempDir(), "new")
	owners := make([]*ownerProcess, 6)
	var starting sync.WaitGroup
	for i := range owners {
		starting.Go(func() { owners[i] = r.startOwner(ownerPlan{}) })
	}
	starting.Wait()
	require.Len(t, r.journaled(), len(owners))
	for _, owner := range owners {
		assert.Equal(t, "same key", r.exec(r.find(owner.id), "echo same key"))
	}
	for _, owner := range owners {
		owner.kill()
	}
	var reaping sync.WaitGroup
	for range 4 {
		reaping.Go(func() { r.reap() })
	}
	reaping.Wait()
	r.requireNothingLeft()
}

func TestAClientNeverReapsItsOwnSandboxForALostLockFile(t *testing.T) {
	r := newRig(t, &script{rented: true})
	sb := r.reserve(gpudev.Spec{})
	require.NoError(t, os.RemoveAll(filepath.Join(r.stateDir, "journal", "owners")))
	reaped, err := r.Reap(t.Context())
	require.NoError(t, err)
	assert.Empty(t, reaped)
	require.NoError(t, sb.Err())
}
