package vastai_test

import (
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func aCentAGigabyte(b *behaviour) {
	b.PullGB = 8
	for i := range b.Offers {
		b.Offers[i].DownCost = 0.01
	}
}

func noBillingRight(b *behaviour) { b.NoBillingRight = true }

func TestTrafficIsInSpentAfterTheRelease(t *testing.T) {
	cloud, u := start(t, aCentAGigabyte, noBillingRight)
	sb := u.Must(gpudev.Spec{})
	u.Output(sb, vastaitest.Download+"download 1000")
	require.NoError(t, sb.Cancel())
	assert.GreaterOrEqual(t, float64(sb.Info().Spent), cloud.Bill())
	assert.InDelta(t, cloud.Bill(), float64(sb.Info().Spent), 0.05)
}

func TestTheProvidersHigherFigureCountsAgainstTheLimit(t *testing.T) {
	cloud, u := start(t, aCentAGigabyte, func(b *behaviour) { b.PullGB = 200 })
	first := u.Must(gpudev.Spec{Duration: time.Hour, MaxSpend: 3})
	u.Must(gpudev.Spec{}) // puts the first on the charges' second page
	user.Eventually(t, "the pull is counted", func() bool { return first.Info().Spent >= 2 })
	assert.ErrorIs(t, first.Extend(t.Context(), 2*time.Hour), gpudev.ErrSpendLimit)
	assert.NoError(t, first.Extend(t.Context(), time.Hour))

	cloud.Set(func(b *behaviour) { b.PullGB = 300 })
	assert.ErrorIs(t, awaitEnd(t, first), gpudev.ErrSpendLimit)
}

func TestADownloadIsStoppedWithinTheLimitAndItsFilesAreFetched(t *testing.T) {
	cloud, u := start(t, aCentAGigabyte, noBillingRight)
	out := t.TempDir()
	result, err := u.Run(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{MaxSpend: 5}, Outputs: []string{"model"}, Checkpoint: "ckpt", OutputDir: out, StopGrace: 2 * time.Minute,
		Command: vastaitest.Download + `trap 'echo saved >ckpt/last; exit' TERM; echo half >model; for _ in $(seq 100); do download 10; sleep 1; done`,
	})
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	assert.FileExists(t, filepath.Join(out, "model"))
	assert.FileExists(t, filepath.Join(out, "ckpt", "last"))
	assert.LessOrEqual(t, cloud.Bill(), 5.0)
	assert.InDelta(t, cloud.Bill(), float64(result.Spent), 0.05)
}

func TestAnInstanceEndsItselfBeforeItsTrafficPassesTheLimit(t *testing.T) {
	cloud, spent := downloadUnwatched(t, false)
	assert.InDelta(t, cloud.Bill(), spent, 0.05)
}

func TestUnwatchedTrafficThatIsOnlyPartlyBilledCountsAsTheWholeLimit(t *testing.T) {
	_, spent := downloadUnwatched(t, true)
	assert.InDelta(t, 5, spent, 1e-6)
}

// downloadUnwatched has an instance use up most of $5 while no client is there, and returns what a later one finds spent.
func downloadUnwatched(t *testing.T, billLags bool) (*vastaitest.Cloud, float64) {
	t.Parallel()
	cloud, stateDir := vastaitest.New(t), t.TempDir()
	cloud.Set(func(b *behaviour) { aCentAGigabyte(b); b.BillLags = billLags })
	u := user.In(t, cloud.Server, cloud.Provider(), stateDir)
	sb := u.Must(gpudev.Spec{MaxSpend: 5, Detach: true})
	_, err := sb.Shell(t.Context(), vastaitest.Download+`until [ -e /tmp/go ]; do sleep 0.1; done; download 400`).Spawn()
	require.NoError(t, err)
	require.NoError(t, u.Close())
	require.NoError(t, cloud.Touch(sb.ID(), "go"))
	user.Eventually(t, "the instance is gone", func() bool { return len(cloud.Billing()) == 0 })
	assert.LessOrEqual(t, cloud.Bill(), 5.0)

	_, err = journal.Open(stateDir).Update(sb.ID(), func(e *journal.Entry) error {
		e.Traffic.CountedAt = time.Now().Add(-time.Hour)
		if !billLags { // the client returns hours after the deadline
			ran := time.Since(e.StartedAt)
			e.StartedAt = e.StartedAt.Add(-3 * time.Hour)
			e.Duration, e.ExpiresAt, e.Traffic.CountedAt = ran, e.StartedAt.Add(ran), e.StartedAt.Add(-time.Hour)
		}
		return nil
	})
	require.NoError(t, err)
	ended, err := u.Again(cloud.Provider()).Reap(t.Context())
	require.NoError(t, err)
	require.Len(t, ended, 1)
	return cloud, float64(ended[0].Spent)
}

func TestACancelFromAnotherClientReadsTheMeterRatherThanALaggingBill(t *testing.T) {
	t.Parallel()
	cloud, stateDir := vastaitest.New(t), t.TempDir()
	cloud.Set(func(b *behaviour) { aCentAGigabyte(b); b.BillLags = true })
	u := user.In(t, cloud.Server, cloud.Provider(), stateDir)
	id, _ := u.Abandon(gpudev.Spec{MaxSpend: 50}, "true")
	cloud.Receive(id, 100)
	_, err := journal.Open(stateDir).Update(id, func(e *journal.Entry) error {
		e.Traffic.CountedAt = time.Now().Add(-time.Hour)
		return nil
	})
	require.NoError(t, err)

	sb, err := u.Again(cloud.Provider()).Get(t.Context(), id)
	require.NoError(t, err)
	require.NoError(t, sb.Cancel())
	assert.InDelta(t, cloud.Bill(), float64(sb.Info().Spent), 0.05)
}

func TestASweepGivesMoreMoneyToTheTrialThatDownloads(t *testing.T) {
	cloud, u := start(t, aCentAGigabyte)
	results, err := u.Sweep(t.Context(), gpudev.SweepSpec{
		Trials: gpudev.Grid(map[string][]string{"GB": {"0", "100"}}), MaxSpend: 12,
		Run: gpudev.RunSpec{StopGrace: time.Second, Command: vastaitest.Download + `first=$(cat /tmp/gpudev-*/paid-until); download "$GB"; [ "$GB" = 0 ] && exit
			until [ "$(cat /tmp/gpudev-*/paid-until)" -gt $((first + 600)) ]; do download 1; sleep 0.2; done`},
	})
	require.NoError(t, err)
	assert.InDelta(t, cloud.Bill(), float64(results[0].Spent+results[1].Spent), 0.1)
}

func TestDearTrafficOutweighsACheapHour(t *testing.T) {
	_, u := start(t, func(b *behaviour) { b.Offers[0].DownCost = 0.04 })
	quote, err := u.Quote(t.Context(), gpudev.Spec{})
	require.NoError(t, err)
	assert.InDelta(t, 0.41+storage, float64(quote.HourlyPrice), 0.001)
}

func TestTheDaysLimitBoundsTheTrafficOfAnInstanceWithNoClient(t *testing.T) {
	cloud, u := start(t, aCentAGigabyte, noBillingRight)
	require.NoError(t, u.SetLimits(t.Context(), gpudev.Limits{Day: 5}))
	sb := u.Must(gpudev.Spec{Detach: true})
	_, err := sb.Shell(t.Context(), vastaitest.Download+`until [ -e /tmp/go ]; do sleep 0.1; done; download 400`).Spawn()
	require.NoError(t, err)
	require.NoError(t, u.Close())
	require.NoError(t, cloud.Touch(sb.ID(), "go"))
	user.Eventually(t, "the instance is gone", func() bool { return len(cloud.Billing()) == 0 })
	assert.LessOrEqual(t, cloud.Bill(), 5.0)
}

func TestAFastDownloadHasItsHoldRenewedBeforeItIsStopped(t *testing.T) {
	_, u := start(t, aCentAGigabyte, noBillingRight)
	require.NoError(t, u.SetLimits(t.Context(), gpudev.Limits{Day: 100}))
	var warned atomic.Bool
	spec := gpudev.Spec{OnEvent: func(e gpudev.Event) {
		warned.CompareAndSwap(false, strings.HasPrefix(e.Message, "Keep this computer awake") && !strings.Contains(e.Message, "{"))
	}}
	_, err := u.Run(t.Context(), gpudev.RunSpec{Spec: spec, Command: vastaitest.Download + `paid() { cat /tmp/gpudev-*/paid-until; }; now=$(paid); last=$now
		until [ "$now" -gt $((last + 60)) ]; do last=$now; download 1; sleep 0.5; now=$(paid); done`})
	require.NoError(t, err)
	user.Eventually(t, "the warning that nothing renews it during sleep", warned.Load)
}
