package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestNothingIsSentAfterTheConfirmedEnd(t *testing.T) {
	r := newRig(t, &script{traits: func(traits *provider.Traits) {
		traits.Poll = func(time.Duration, bool) time.Duration { return time.Hour }
	}})
	sb := r.reserve(gpudev.Spec{})
	var cancels errgroup.Group
	for range 8 {
		cancels.Go(sb.Cancel)
	}
	require.NoError(t, cancels.Wait())
	r.requireNothingLeft()
	sent := r.counts()
	assert.Equal(t, 1, sent[callEnd])

	info, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	assert.Equal(t, gpudev.StatusCancelled, info.Status)
	require.NoError(t, r.Close())
	require.NoError(t, sb.Cancel())
	require.NoError(t, r.find(sb.ID()).Cancel())
	require.NoError(t, (*gpudev.Sandbox)(nil).Cancel())
	assert.Equal(t, sent, r.counts())
}

func TestCancelWhileQueuedReleasesTheRequest(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	sb := r.reserve(gpudev.Spec{NoWait: true})
	wait := inBackground(func() error { return sb.WaitReady(t.Context()) })
	require.NoError(t, sb.Cancel())
	require.ErrorIs(t, wait(), gpudev.ErrCancelled)
	r.requireNothingLeft()
}

func TestCancelFromElsewhereDuringTheCreateCallWaitsForItsOutcome(t *testing.T) {
	t.Parallel()
	for name, reply := range map[string]error{"created": nil, "refused": provider.Refused(gpudev.ErrNoCredit)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			proceed := make(chan struct{})
			r.on(callCreate, func(context.Context) error { <-proceed; return reply })
			reserved := r.reserveInBackground(t.Context(), gpudev.Spec{Name: "early"})
			r.await("the create call", func() bool { return r.count(callCreate) == 1 })
			cancelled := inBackground(r.find("early").Cancel)
			r.await("the wish to end it", func() bool { return r.journaled()[0].End != nil })
			assert.Zero(t, r.count(callEnd), "the machine could appear after it")
			close(proceed)
			require.NoError(t, cancelled())
			require.Error(t, reserved())
			r.requireNothingLeft()
		})
	}
}

func TestAnUnconfirmedReleaseIsReportedAndRetried(t *testing.T) {
	r := newRig(t)
	r.setConfirmTimeout(time.Second)
	sb := r.reserve(gpudev.Spec{})
	r.fail(callEnd, errScripted)
	err := sb.Cancel()
	require.ErrorIs(t, err, gpudev.ErrUnconfirmed)
	assert.Regexp(t, sb.ID()[:8]+".*may still be billing", err.Error())
	r.awaitEvent(gpudev.EventWarning, "release not confirmed")
	r.awaitEnd(sb, gpudev.ErrCancelled)
	assert.Equal(t, gpudev.StatusActive, sb.Info().Status)
	r.await("the provider's words", func() bool { return strings.Contains(sb.Cancel().Error(), errScripted.Error()) })

	r.on(callEnd, nil)
	r.awaitEvent(gpudev.EventEnded, "Released")
	r.requireNothingLeft()
	require.NoError(t, sb.Cancel())
	assert.Equal(t, 1, strings.Count(r.events.text(gpudev.EventWarning), "\n"))
}

func TestAContextsUnconfirmedReleaseGivesAWarning(t *testing.T) {
	r := newRig(t)
	r.setConfirmTimeout(100 * time.Millisecond)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := r.Reserve(ctx, gpudev.Spec{})
	require.NoError(t, err)
	r.fail(callEnd, errScripted)
	cancel()
	r.awaitEvent(gpudev.EventWarning, "may still be billing")
}

func TestReapFinishesAReleaseThatCloseGaveUpOn(t *testing.T) {
	r := newRig(t, &script{rented: true})
	r.setConfirmTimeout(100 * time.Millisecond)
	sb := r.reserve(gpudev.Spec{OrphanTimeout: -1})
	r.hold(callEnd)
	require.ErrorIs(t, r.Close(), gpudev.ErrUnconfirmed)
	require.Len(t, r.running(), 1)
	r.on(callEnd, nil)
	assert.Equal(t, []string{sb.ID()}, r.reap())
	r.requireNothingLeft()
}

func TestCancelAfterCloseLeavesTheReleaseToReap(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Detach: true})
	require.NoError(t, r.Close())
	require.ErrorIs(t, sb.Cancel(), gpudev.ErrUnconfirmed)
	assert.Equal(t, []string{sb.ID()}, r.reap())
	assert.Equal(t, gpudev.StatusCancelled, r.find(sb.ID()).Info().Status)
}

func TestAnOwnerLearnsOfACancelElsewhereWhileTheProviderIsSilent(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{})
	seen := r.find(sb.ID())
	r.fail(callGet, errScripted)
	require.NoError(t, seen.Cancel())
	r.awaitEnd(sb, gpudev.ErrCancelled)
}

func TestASandboxIsReleasedEvenIfItsJournalIsLost(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(path string) error{
		"deleted": os.Remove,
		"damaged": func(path string) error { return os.WriteFile(path, []byte(`{"id": "`), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			sb := r.reserve(gpudev.Spec{})
			require.NoError(t, harm(filepath.Join(r.stateDir, "journal", "live", sb.ID()+".json")))
			assert.Equal(t, "alive", r.exec(sb, "echo alive"))
			require.NoError(t, sb.Cancel())
			assert.Empty(t, r.running())
		})
	}
}
