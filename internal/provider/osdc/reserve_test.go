package osdc_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

func TestEveryOptionReachesTheServerInItsOwnWords(t *testing.T) {
	r := start(t, noSSH)
	id := r.request(gpudev.Spec{GPU: "h100", GPUCount: 2, Duration: 90 * time.Minute, Name: "job", Jupyter: true, Disk: "d", Image: "example/image:1", Spot: true}, "active").ID()
	sent := r.Calls("reserve")[0]
	assert.Equal(t, osdctest.Spot, sent.Region)
	assert.Equal(t, osdctest.Item{
		"reservation_id": id, "user_id": osdctest.User, "github_user": osdctest.GitHubUser, "version": "0.7.15", "gpu_type": "h100", "gpu_count": 2.0,
		"duration_hours": 1.5, "name": "job-" + id[:8], "jupyter_enabled": true, "disk_name": "d", "dockerimage": "example/image:1", "spot": true,
	}, sent.Message)
}

func TestWithoutADiskNoneIsAttached(t *testing.T) {
	r := start(t, noSSH)
	sb := r.request(gpudev.Spec{GPU: "cpu"}, "active")
	assert.Empty(t, r.Item(sb.ID()).Text("ebs_volume_id"))
	assert.Nil(t, r.Disk(osdctest.Prod, "default"))
}

func TestAWarmPodIsClaimedWithoutTheQueue(t *testing.T) {
	r := start(t, osdctest.Config{Warm: 1})
	sb := r.reserve(gpudev.Spec{GPU: "h100"})
	assert.Empty(t, r.Calls("SendMessage"))
	assert.Equal(t, sb.Info().Instance+"\n", r.exec(sb, "hostname"))
	assert.Equal(t, "/usr/local/cuda\n", r.exec(sb, "echo $CUDA_HOME"), "the login environment")
}

func TestWithoutTheFunctionURLTheQueueServes(t *testing.T) {
	t.Parallel()
	for _, op := range []string{"GetFunctionUrlConfig", "Claim"} {
		t.Run(op, func(t *testing.T) {
			r := start(t, osdctest.Config{NoSSH: true, Warm: 1})
			r.fail(op, 99, osdctest.Deny)
			r.request(gpudev.Spec{GPU: "h100"}, "active")
			assert.Len(t, r.Calls("SendMessage"), 1)
		})
	}
}

func TestARefusedLookUpOfTheFunctionURLIsNotRemembered(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Warm: 1})
	r.fail("GetFunctionUrlConfig", 99, osdctest.Deny) // the same status as for expired keys
	r.request(gpudev.Spec{GPU: "h100"}, "active")
	r.SetFaults(nil)
	r.request(gpudev.Spec{GPU: "h100"}, "active")
	assert.Len(t, r.Calls("Claim"), 1)
}

func TestJupyterIsNeverLeftToAWarmPod(t *testing.T) {
	r := start(t, osdctest.Config{Warm: 1})
	assert.Contains(t, r.reserve(gpudev.Spec{GPU: "h100", Jupyter: true}).Info().JupyterURL, "token=")
	assert.Empty(t, r.Calls("Claim"))
	assert.Empty(t, r.Calls("enable_jupyter"))
}

func TestOptionsDroppedInTheQueueAreRepaired(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.SetCapacity(osdctest.Prod, "h200", 0)
	sb := r.request(gpudev.Spec{GPU: "h200", Jupyter: true, Ref: "pr/123"}, "queued")
	r.eventually(func() bool { return sb.Info().QueuePosition == 1 })
	r.SetCapacity(osdctest.Prod, "h200", 4)
	require.NoError(t, sb.WaitReady(t.Context()))
	assert.Contains(t, sb.Info().JupyterURL, "token=")
	assert.Equal(t, "pr/123\n", r.exec(sb, "cat .pytorch-ready"))
}

func TestJupyterThatNeverStartsFailsTheSandbox(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.Pace.Answer = time.Second
	r.client = r.Client(gpudev.Config{})
	r.SetCapacity(osdctest.Prod, "h200", 0)
	sb := r.request(gpudev.Spec{GPU: "h200", Jupyter: true, Image: "example/bare"}, "queued")
	r.SetCapacity(osdctest.Prod, "h200", 4)
	assert.ErrorContains(t, sb.WaitReady(t.Context()), "did not start Jupyter")
}

func TestAnImageDroppedBehindABackupIsReported(t *testing.T) {
	r := start(t, noSSH)
	defer r.Hold(osdctest.BackingUp).Release()
	require.NoError(t, r.request(gpudev.Spec{Disk: "d"}, "active").Cancel())
	_, err := r.client.Reserve(t.Context(), gpudev.Spec{Disk: "d", Image: "example/image:1"})
	require.ErrorIs(t, err, gpudev.ErrFailed)
	assert.ErrorContains(t, err, "forgets Spec.Image")
	assert.Empty(t, r.Billing())
}

func TestReadyWithARefMeansThatItIsStaged(t *testing.T) {
	r := start(t, osdctest.Config{})
	assert.Equal(t, "v2.9.0\n", r.exec(r.reserve(gpudev.Spec{Ref: "v2.9.0"}), "cat .pytorch-ready"))

	_, err := r.client.Reserve(t.Context(), gpudev.Spec{Ref: "missing-branch"})
	assert.ErrorContains(t, err, "could not check out missing-branch")
	_, err = r.client.Reserve(t.Context(), gpudev.Spec{Ref: "blocked-branch"})
	assert.ErrorContains(t, err, "blocked-branch is not checked out")
	assert.Len(t, r.Billing(), 1)
}

func TestANameCanBeUsedAgain(t *testing.T) {
	r := start(t, osdctest.Config{})
	for range 2 {
		sb := r.reserve(gpudev.Spec{Name: "Über job"})
		found, err := r.Client(gpudev.Config{}).Get(t.Context(), "Über job")
		require.NoError(t, err)
		assert.Equal(t, sb.ID(), found.ID())
		require.NoError(t, sb.Cancel())
	}
}

func TestAFailureGivesTheServersReason(t *testing.T) {
	r := start(t, noSSH)
	config := r.DriverConfig()
	config.GitHubUser = osdctest.KeylessUser
	_, err := r.clientWith(config).Reserve(t.Context(), gpudev.Spec{})
	require.ErrorIs(t, err, gpudev.ErrAuth)
	assert.ErrorContains(t, err, "Could not fetch GitHub public key for GitHub user 'ghost'")
}

func TestAWaitEndsWhenTheReservationExpires(t *testing.T) {
	r := start(t, noSSH)
	r.SetCapacity(osdctest.Prod, "h100", 0)
	sb := r.request(gpudev.Spec{}, "queued")
	r.Put(osdctest.Prod, sb.ID(), osdctest.Item{"status": "expired"})
	assert.ErrorIs(t, sb.WaitReady(t.Context()), gpudev.ErrExpired)
}

func TestBothRegionsAreListedPageByPageAndFoundAgain(t *testing.T) {
	r := start(t, noSSH)
	for i := range 60 {
		it := osdctest.Item{"user_id": osdctest.User, "status": "cancelled", "launched_at": "2026-01-01T00:00:00"}
		if i%30 >= 27 {
			it["status"] = "creating_server"
		}
		r.Put([]string{osdctest.Prod, osdctest.Spot}[i/30], fmt.Sprintf("%08d-0000-4000-8000-000000000000", i), it)
	}
	r.Put(osdctest.Prod, cliID, osdctest.Item{"user_id": "somebody-else", "status": "creating_server"})

	live, err := r.client.List(t.Context())
	require.NoError(t, err)
	assert.Len(t, live, 6)
	ended, err := r.client.List(t.Context(), gpudev.StatusCancelled)
	require.NoError(t, err)
	assert.Len(t, ended, 54)
	sb, err := r.client.Get(t.Context(), "00000058")
	require.NoError(t, err)
	assert.Equal(t, osdctest.Spot, sb.Info().Location)
	_, err = r.client.Get(t.Context(), cliID)
	assert.ErrorIs(t, err, gpudev.ErrNotFound)
}

func TestAFullIdIsFoundBeforeTheIndexHasIt(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, IndexLag: time.Hour})
	id := r.request(gpudev.Spec{}, "active").ID()
	_, err := r.Client(gpudev.Config{}).Get(t.Context(), id)
	assert.NoError(t, err)
}

func TestEachNodeOfTheCLIsGroupIsListedAndCancelled(t *testing.T) {
	r := start(t, noSSH)
	for _, id := range []string{cliID, strings.Replace(cliID, "c11", "c22", 1)} {
		r.Put(osdctest.Prod, id, osdctest.Item{"user_id": osdctest.User, "status": "pending", "is_multinode": true, "gpu_type": "h100", "gpu_count": 8})
	}
	nodes, err := r.client.List(t.Context())
	require.NoError(t, err)
	require.Len(t, nodes, 2)
	for _, node := range nodes {
		assert.True(t, node.Info().Multinode)
		require.NoError(t, node.Cancel())
	}
	r.requireNothingLeft()
}

func TestAvailabilityHasTheQueueAndThePrices(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Prices: map[string]float64{"h100": 6.88}})
	r.SetCapacity(osdctest.Prod, "h100", 2)
	r.request(gpudev.Spec{GPU: "h100", GPUCount: 4}, "queued")
	r.request(gpudev.Spec{GPU: "h100", GPUCount: 8}, "queued")
	offers, err := r.client.Availability(t.Context())
	require.NoError(t, err)
	h100 := map[bool]gpudev.Offer{}
	for _, offer := range offers {
		if offer.GPU == "H100-SXM" {
			h100[offer.Spot] = offer
		}
	}
	assert.Equal(t, []any{2, 2, 30 * time.Minute, gpudev.USD(6.88)}, []any{h100[false].Available, h100[false].QueueLength, h100[false].EstimatedWait, h100[false].HourlyPrice})
	assert.Equal(t, []any{osdctest.Spot, gpudev.USD(2)}, []any{h100[true].Location, h100[true].HourlyPrice})
}

func TestASpendLimitHoldsOnTheServerAfterQueueing(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Prices: map[string]float64{"h100": 3600}})
	r.SetCapacity(osdctest.Prod, "h100", 0)
	sb := r.request(gpudev.Spec{MaxSpend: 4, Detach: true}, "queued")
	require.NoError(t, r.client.Close())
	r.SetCapacity(osdctest.Prod, "h100", 8)
	r.await(sb.ID(), "expired")
	paid := time.Duration(r.Item(sb.ID()).Number("duration_hours")*float64(time.Hour)) + r.Pace.ExpiryLag
	assert.InDelta(t, 4, paid.Seconds(), 0.001)
	r.requireNothingLeft()
}

func TestHistoryHasTimingsAndTheBootLogIsTheItems(t *testing.T) {
	r := start(t, noSSH)
	sb := r.request(gpudev.Spec{}, "active")
	history, err := sb.History(t.Context())
	require.NoError(t, err)
	var lines []string
	for _, step := range history {
		lines = append(lines, step.Message)
	}
	pod := "gpu-dev-" + sb.ID()[:8]
	assert.Equal(t, []string{"Accepted by OSDC", "Fetching SSH keys for GitHub user octocat", "Creating pod " + pod,
		"Container running — starting SSH service…", "Active on pod " + pod}, lines)
	assert.Positive(t, history[3].Took)
	log, err := sb.BootLog(t.Context())
	require.NoError(t, err)
	assert.Contains(t, log, "SSH daemon starting")
}
