package vastai_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
)

type behaviour = vastaitest.Behaviour

const storage = 50 * vastaitest.StorageCost / 720

func start(t *testing.T, changes ...func(*behaviour)) (*vastaitest.Cloud, *user.User) {
	t.Parallel()
	cloud := vastaitest.New(t)
	for _, change := range changes {
		cloud.Set(change)
	}
	return cloud, user.New(t, cloud.Server, cloud.Provider())
}

func awaitEnd(t *testing.T, sb *gpudev.Sandbox) error {
	select {
	case <-sb.Done():
	case <-time.After(user.Patience):
		t.Fatal("the sandbox did not end")
	}
	return sb.Err()
}

func TestSpotBidsAndAnythingElseIsOnDemand(t *testing.T) {
	cloud, u := start(t)
	for spot, hourly := range map[bool]float64{false: 0.40, true: 0.23} {
		quote, err := u.Quote(t.Context(), gpudev.Spec{Spot: spot})
		require.NoError(t, err)
		assert.InDelta(t, hourly+storage, float64(quote.HourlyPrice), 0.0011)
	}
	assert.True(t, u.Must(gpudev.Spec{Spot: true}).Info().Spot)
	assert.False(t, u.Must(gpudev.Spec{}).Info().Spot)
	requests := cloud.Calls(vastaitest.Create)
	assert.Contains(t, requests[0].Body, `"price":0.23`)
	assert.Contains(t, requests[0].Body, `"cancel_unavail":true`)
	assert.NotContains(t, requests[1].Body, `"price"`)
}

func TestEveryCardIsFoundThoughCheapOnesFillTheSearch(t *testing.T) {
	_, u := start(t, func(b *behaviour) { b.SearchCap = 3 })
	offers, err := u.Availability(t.Context())
	require.NoError(t, err)
	prices := map[string]float64{}
	for _, offer := range offers {
		if !offer.Spot && offer.Available > 0 {
			prices[offer.GPU] = float64(offer.HourlyPrice) - storage
		}
	}
	assert.InDeltaMapValues(t, map[string]float64{"RTX-3090": 0.20, "RTX-4090": 0.40, "A100-40GB": 0.60, "A100-80GB": 0.95, "H100-NVL": 1.50, "H100-SXM": 1.90}, prices, 1e-5)
	assert.Len(t, prices, 6)

	quote, err := u.Quote(t.Context(), gpudev.Spec{GPU: "A100-80"})
	require.NoError(t, err)
	assert.InDelta(t, 0.95+storage, float64(quote.HourlyPrice), 1e-5)
	assert.Empty(t, quote.RunnersUp)
}

func TestBadOffersAreLeftBehindAndNothingOfThemBills(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) {
		for i, quirk := range []vastaitest.Quirk{vastaitest.BrokenRuntime, vastaitest.Taken, vastaitest.BidRises, vastaitest.PriceRises, vastaitest.ProxyOnly} {
			b.Offers[i].Quirk = quirk
		}
	})
	sb := u.Must(gpudev.Spec{Spot: true})
	assert.Equal(t, []string{sb.ID()}, cloud.Billing())
	assert.Len(t, cloud.Calls(vastaitest.Create), 5)
}

func TestADearerInstanceIsLeftThoughOnlyTheListingShowsIt(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.Offers[0].Quirk = vastaitest.PriceRises })
	cloud.Answer(vastaitest.Get, cloudtest.OK(cloudtest.Object{"instances": nil}))
	sb := u.Must(gpudev.Spec{})
	assert.Len(t, cloud.Calls(vastaitest.Create), 2)
	assert.Equal(t, []string{sb.ID()}, cloud.Billing())
}

func TestManyReservationsAtOnceEachGetAnOffer(t *testing.T) {
	cloud, u := start(t)
	// All are given the same offers, so the last must pass over more than Reserve would try.
	const many = 12
	var quoted sync.WaitGroup
	quoted.Add(many)
	cloud.Inject(func(call cloudtest.Call) cloudtest.Fault {
		if call.Route == vastaitest.Search {
			quoted.Done()
			quoted.Wait()
		}
		return cloudtest.None
	})
	var all sync.WaitGroup
	for range many {
		all.Go(func() {
			_, err := u.Try(gpudev.Spec{})
			assert.NoError(t, err)
		})
	}
	all.Wait()
	assert.Len(t, cloud.Billing(), many)
	require.NoError(t, u.Close())
	assert.Empty(t, cloud.Billing())
}

func TestRefusals(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.NoCredit = true })
	err := u.Refusal(gpudev.Spec{Disk: "work"})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "RunSpec.Checkpoint")
	assert.Empty(t, cloud.Calls(""))
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{}), gpudev.ErrNoCredit)
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{GPU: "B300"}), gpudev.ErrNoCapacity)
	cloud.Answer(vastaitest.Create, cloudtest.OK(cloudtest.Object{"success": false, "msg": "spend rate exceeded"}))
	assert.ErrorContains(t, u.Refusal(gpudev.Spec{}), "spend rate exceeded")
}

func TestInstanceIsReadyForWork(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{})
	assert.Equal(t, "yes\n12.8.1 /root", u.Output(sb, `test -e .no_auto_tmux && in-venv && echo $CUDA_VERSION $(readlink /home/dev) $CONTAINER_API_KEY`))

	require.NoError(t, sb.Detach())
	cloud.RewriteKeys(sb.ID())
	require.NoError(t, u.Close())
	later := u.Again(cloud.Provider())
	sb, err := later.Get(t.Context(), sb.ID())
	require.NoError(t, err)
	assert.Equal(t, "in", later.Output(sb, "echo in"), "the attached key still opens it")
}

func TestStoppedInstanceIsPreemptedAndDestroyed(t *testing.T) {
	cloud, u := start(t)
	for _, spot := range []bool{true, false} {
		sb := u.Must(gpudev.Spec{Spot: spot})
		cloud.Outbid(sb.ID())
		assert.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrPreempted)
		assert.Empty(t, cloud.Billing())
	}
}

func TestInstanceThatResumedUnseenIsPreemptedToo(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{Spot: true})
	cloud.Bounce(sb.ID())
	assert.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrPreempted)
	assert.Empty(t, cloud.Billing())
}

func TestOnDemandInstanceSurvivesItsHostGoingOfflineAndARestart(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{})
	u.Output(sb, "echo kept >work")
	cloud.SetOffline(sb.ID(), true)
	info, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, "offline", info.Status)
	listed, err := u.Again(cloud.Provider()).List(t.Context())
	require.NoError(t, err)
	assert.Len(t, listed, 1)
	cloud.SetOffline(sb.ID(), false)
	cloud.Bounce(sb.ID())
	user.Eventually(t, "it is reached at its new port", func() bool {
		result, _ := sb.Exec(t.Context(), "cat work")
		return result.Stdout == "kept\n"
	})
}

func TestInstanceResumedPastItsDeadlineDestroysItself(t *testing.T) {
	cloud, u := start(t)
	deadline := time.Now().Add(user.ShortDuration)
	id, _ := u.Abandon(gpudev.Spec{Spot: true, Duration: time.Until(deadline)}, "true")
	cloud.Outbid(id)
	time.Sleep(time.Until(deadline))
	assert.Equal(t, []string{id}, cloud.Billing())
	cloud.Resume(id)
	user.Eventually(t, "it is destroyed", func() bool { return len(cloud.Billing()) == 0 })
	assert.Empty(t, cloud.Calls(vastaitest.Destroy), "with its own key")
}

func TestBidThatResumesWithNobodyAttachedDestroysItself(t *testing.T) {
	cloud, u := start(t)
	leave := func(spot bool) string {
		sb := u.Must(gpudev.Spec{Spot: spot, OrphanTimeout: 8 * time.Second})
		require.NoError(t, sb.Detach())
		return sb.ID()
	}
	undisturbed, onDemand, outbid := leave(true), leave(false), leave(true)
	require.NoError(t, u.Close())
	cloud.Bounce(onDemand)
	cloud.Bounce(outbid)
	user.Eventually(t, "it is destroyed", func() bool { return len(cloud.Billing()) < 3 })
	assert.Equal(t, []string{undisturbed, onDemand}, cloud.Billing())
	assert.Empty(t, cloud.Calls(vastaitest.Destroy), "with its own key")
}

func TestExtensionOutlivesARestartAndStopsAtTheHostsLimit(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{Duration: time.Hour})
	require.NoError(t, sb.Extend(t.Context(), time.Hour))
	assert.ErrorContains(t, sb.Extend(t.Context(), 30*24*time.Hour), "the host takes")
	require.NoError(t, sb.Detach())
	require.NoError(t, u.Close())
	cloud.Bounce(sb.ID())

	stranger := user.New(t, cloud.Server, cloud.Provider())
	seen, err := stranger.Get(t.Context(), sb.ID())
	require.NoError(t, err)
	assert.Equal(t, sb.Info().ExpiresAt.Unix(), seen.Info().ExpiresAt.Unix())
	later := u.Again(cloud.Provider())
	again, err := later.Get(t.Context(), sb.ID())
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprint(sb.Info().ExpiresAt.Unix()), later.Output(again, "cat /tmp/gpudev-*/deadline"))
}

func TestInstanceOfALostReplyIsFoundAmongMany(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.ListingLag = 500 * time.Millisecond })
	cloud.AddForeignInstances(60)
	cloud.FailOnce(vastaitest.Create, cloudtest.DoneButLost)
	sb := u.Must(gpudev.Spec{})
	assert.Len(t, cloud.Calls(vastaitest.Create), 1)
	listed, err := user.New(t, cloud.Server, cloud.Provider()).List(t.Context())
	require.NoError(t, err)
	require.Len(t, listed, 1)
	assert.Equal(t, sb.ID(), listed[0].ID())
}

func TestNoOddReplyPassesForAnInstanceThatIsGone(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{})
	for _, odd := range []cloudtest.Response{
		{Status: http.StatusNotFound, Body: cloudtest.Object{"error": "auth_error"}},
		{Status: http.StatusNotFound, Body: "Not Found"},
		{Status: http.StatusGone, Body: cloudtest.Object{"error": "deprecated_endpoint"}},
		cloudtest.OK(cloudtest.Object{}),
		cloudtest.OK(cloudtest.Object{"success": false, "instances": nil}),
		cloudtest.OK("<html>maintenance</html>"),
	} {
		mendGet, mendList := cloud.Answer(vastaitest.Get, odd), cloud.Answer(vastaitest.List, odd)
		_, err := sb.Refresh(t.Context())
		assert.Error(t, err, "%v", odd)
		_, err = user.New(t, cloud.Server, cloud.Provider()).List(t.Context())
		assert.Error(t, err, "%v", odd)
		assert.NoError(t, sb.Err())
		mendGet()
		mendList()
	}
}

func TestDestroyIsRepeatedUntilTheRateLimitLetsItThrough(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.DestroyGap = 2 * time.Second })
	u.Must(gpudev.Spec{})
	u.Must(gpudev.Spec{})
	require.NoError(t, u.Close())
	assert.Empty(t, cloud.Billing())
}

func TestStandInHasRetiredTheOldListing(t *testing.T) {
	cloud, _ := start(t)
	status, reply := cloud.Raw(http.MethodGet, "/api/v0/instances/", "Bearer "+cloud.Key, "")
	assert.Equal(t, http.StatusGone, status)
	assert.Contains(t, reply, "deprecated_endpoint")
}

func TestStartUpScriptLeavesRoomForALargeLoginKey(t *testing.T) {
	cloud, u := start(t)
	u.Must(gpudev.Spec{Spot: true})
	var request struct{ Onstart string }
	require.NoError(t, json.Unmarshal([]byte(cloud.Calls(vastaitest.Create)[0].Body), &request))
	const rsa4096OverEd25519 = 650
	assert.Less(t, len(request.Onstart)+rsa4096OverEd25519, 4048)
}

func TestExtensionsMadeAtOnceAddUp(t *testing.T) {
	_, u := start(t)
	sb := u.Must(gpudev.Spec{Duration: time.Hour})
	before := sb.Info().ExpiresAt
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() { assert.NoError(t, sb.Extend(t.Context(), time.Hour)) })
	}
	all.Wait()
	assert.Equal(t, 3*time.Hour, sb.Info().ExpiresAt.Sub(before))
}
