package osdc_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

func TestCancelBeforeTheItemExistsWaitsForIt(t *testing.T) {
	r := start(t, noSSH)
	hold := r.Hold(osdctest.InQueue)
	sb := r.reserve(gpudev.Spec{NoWait: true})
	cancelled := inBackground(sb.Cancel)
	reads := len(r.Calls("GetItem"))
	r.eventually(func() bool { return len(r.Calls("GetItem")) > reads+5 })
	require.Empty(t, cancelled)

	hold.Release()
	require.NoError(t, <-cancelled)
	assert.Equal(t, "cancelled", r.Item(sb.ID()).Text("status"))
	r.requireNothingLeft()
}

func TestACancelThatTheAllocationOverwritesIsSentAgain(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		stage    osdctest.Stage
		capacity int
	}{{osdctest.Pending, 8}, {osdctest.Pending, 0}, {osdctest.Preparing, 8}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := start(t, noSSH)
			r.Pace.RestTimeout, r.Pace.Allocation = 0, 5*time.Second
			r.client = r.Client(gpudev.Config{})
			r.SetCapacity(osdctest.Prod, "h100", c.capacity)
			hold := r.Hold(c.stage)
			sb := r.reserve(gpudev.Spec{NoWait: true})
			<-hold.Reached
			cancelled := inBackground(sb.Cancel)
			r.await(sb.ID(), "cancelled")
			require.Empty(t, cancelled, "this cancel is not final")

			hold.Release()
			require.NoError(t, <-cancelled)
			r.SetCapacity(osdctest.Prod, "h100", 8)
			r.requireNothingLeft()
		})
	}
}

func TestCancelWhileQueuedIsFinalAndNothingMoreIsSent(t *testing.T) {
	r := start(t, noSSH)
	r.Pace.Allocation = time.Hour
	r.client = r.Client(gpudev.Config{})
	r.SetCapacity(osdctest.Prod, "h100", 0)
	sb := r.request(gpudev.Spec{}, "queued")
	require.NoError(t, sb.Cancel())
	sent := len(r.Calls("SendMessage"))

	r.SetCapacity(osdctest.Prod, "h100", 8)
	require.NoError(t, sb.Cancel())
	require.NoError(t, r.client.Close())
	assert.Len(t, r.Calls("SendMessage"), sent)
	r.requireNothingLeft()
}

func TestACancelDroppedInAnUnknownStatusIsRepeated(t *testing.T) {
	r := start(t, noSSH)
	r.Put(osdctest.Prod, cliID, osdctest.Item{"user_id": osdctest.User, "status": "creating_server", "name": nil})
	sb, err := r.client.Get(t.Context(), cliID[:8])
	require.NoError(t, err)
	assert.EqualValues(t, "creating_server", sb.Info().Status)
	assert.Empty(t, sb.Info().Name)

	cancelled := inBackground(sb.Cancel)
	r.eventually(func() bool { return len(r.Calls("cancellation")) > 0 })
	r.Put(osdctest.Prod, cliID, osdctest.Item{"status": "active", "launched_at": osdctest.Stamp(time.Now()), "expires_at": osdctest.Stamp(time.Now().Add(time.Hour))})
	require.NoError(t, <-cancelled)
	assert.Equal(t, "cancelled", r.Item(cliID).Text("status"))
}

func TestAFailureThatTheSweepPutsBackInTheQueueIsCancelled(t *testing.T) {
	r := start(t, noSSH)
	r.SetCapacity(osdctest.Prod, "h100", 0)
	sb := r.request(gpudev.Spec{}, "queued")
	r.Put(osdctest.Prod, sb.ID(), osdctest.Item{"github_user": osdctest.KeylessUser})
	r.SetCapacity(osdctest.Prod, "h100", 8)
	require.ErrorIs(t, sb.WaitReady(t.Context()), gpudev.ErrAuth)
	require.NoError(t, sb.Cancel())
	assert.Equal(t, "cancelled", r.Item(sb.ID()).Text("status"))
	r.requireNothingLeft()
}

func TestAWarmPodIsCancelledOnlyOnceThatRemovesIt(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Warm: 1, Step: 300 * time.Millisecond})
	ctx, interrupt := context.WithCancel(t.Context())
	hold := r.Hold(osdctest.Claiming)
	reserved := inBackground(func() error { _, err := r.client.Reserve(ctx, gpudev.Spec{GPU: "h100"}); return err })
	<-hold.Reached
	interrupt()
	hold.Release()
	require.ErrorIs(t, <-reserved, context.Canceled)
	r.requireNothingLeft()
}

func TestListingFinishesACancelThatAnotherProgramLeftOverwritten(t *testing.T) {
	r := start(t, noSSH)
	hold := r.Hold(osdctest.Preparing)
	r.Send(osdctest.Prod, fromCLI+`"gpu_type": "h200", "gpu_count": 1, "no_persistent_disk": true}`)
	<-hold.Reached
	r.Send(osdctest.Prod, fromCLI+`"type": "cancellation"}`)
	r.await(cliID, "cancelled")
	hold.Release()
	r.await(cliID, "active")

	_, err := r.client.List(t.Context())
	require.NoError(t, err)
	r.requireNothingLeft()
}

func (r *rig) redeliver(call osdctest.Call) {
	body, err := json.Marshal(call.Message)
	require.NoError(r.t, err)
	r.Send(call.Region, string(body))
	r.Quiesce()
}

func TestAReserveDeliveredAgainTakesNoSecondPodAndRevivesNothing(t *testing.T) {
	r := start(t, osdctest.Config{Warm: 2})
	r.fail("Claim", 1, osdctest.Throttle)
	sb := r.reserve(gpudev.Spec{GPU: "h100"})
	before, queued := sb.Info(), r.Calls("SendMessage")[0]

	r.redeliver(queued)
	assert.Len(t, r.Pods(), 1)
	after, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	assert.NotEqual(t, before.Host, after.Host)
	assert.WithinDuration(t, before.ExpiresAt, after.ExpiresAt, time.Millisecond, "the server restarts the clock")
	r.DropConnections(sb.ID())
	r.eventually(func() bool { _, err := sb.Exec(t.Context(), "true"); return err == nil })

	require.NoError(t, sb.Cancel())
	r.redeliver(queued)
	r.requireNothingLeft()
}

func TestAReserveDeliveredAgainThatFailsOnItsOwnDiskIsReported(t *testing.T) {
	r := start(t, noSSH)
	sb := r.request(gpudev.Spec{Disk: "d"}, "active")
	r.redeliver(r.Calls("reserve")[0])
	<-sb.Done()
	assert.ErrorContains(t, sb.Err(), "still in use")
	r.requireNothingLeft()
}

func TestAReserveDeliveredAgainThatSendsItsPodBackToTheQueueIsReleased(t *testing.T) {
	r := start(t, noSSH)
	r.SetCapacity(osdctest.Prod, "h100", 1)
	sb := r.request(gpudev.Spec{}, "active")
	r.redeliver(r.Calls("reserve")[0])
	r.await(sb.ID(), "queued")
	require.NoError(t, sb.Cancel())
	r.requireNothingLeft()
}

func TestARequestWhoseReplyIsLostIsAdoptedAndNeverResent(t *testing.T) {
	t.Parallel()
	for _, gpu := range []string{"h100", "h200"} { // a claim, and a message
		for _, fault := range []osdctest.Fault{osdctest.LoseReply, osdctest.FailLate} {
			t.Run(fmt.Sprint(gpu, fault), func(t *testing.T) {
				r := start(t, osdctest.Config{NoSSH: true, Warm: 2})
				r.fail("reserve", 1, fault)
				sb := r.request(gpudev.Spec{GPU: gpu}, "active")
				assert.Len(t, r.Calls("reserve"), 1)
				assert.Equal(t, []string{sb.ID()}, r.Pods())
			})
		}
	}
}

func TestARequestThatIsLostFailsWithoutBeingResent(t *testing.T) {
	r := start(t, noSSH)
	r.Pace.Answer, r.Pace.Delivery = 300*time.Millisecond, time.Second
	r.fail("reserve", 1, osdctest.LoseRequest)
	_, err := r.Client(gpudev.Config{}).Reserve(t.Context(), gpudev.Spec{})
	assert.ErrorContains(t, err, "may or may not have reached OSDC")
	assert.Len(t, r.Calls("reserve"), 1)
}

func TestARequestThatWasTurnedAwayIsSentAgain(t *testing.T) {
	r := start(t, noSSH)
	r.fail("reserve", 2, osdctest.Throttle)
	r.request(gpudev.Spec{}, "active")
	assert.Len(t, r.Pods(), 1)
}

func TestAClaimThatBreaksHalfWayDoesNotLendItsIdToTheQueue(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Warm: 1})
	r.Pace.RestTimeout, r.Pace.Allocation = 0, time.Second
	r.fail("Claim", 1, osdctest.BreakClaim)
	_, err := r.Client(gpudev.Config{}).Reserve(t.Context(), gpudev.Spec{GPU: "h100"})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	assert.Len(t, r.Calls("reserve"), 1)
	r.requireNothingLeft()
}

func TestAWaitThatTimesOutCancelsTheRequest(t *testing.T) {
	r := start(t, noSSH)
	r.SetCapacity(osdctest.Prod, "h200", 0)
	_, err := r.client.Reserve(t.Context(), gpudev.Spec{GPU: "h200", ReadyTimeout: 3 * time.Second})
	require.ErrorIs(t, err, gpudev.ErrTimeout)
	id := r.Calls("reserve")[0].Message.Text("reservation_id")
	assert.ErrorContains(t, err, id[:8])
	assert.Equal(t, "cancelled", r.Item(id).Text("status"))
}

func TestProcessesOnOneStateFolderNeverShareAWarmPod(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Warm: 4})
	hold := r.Hold(osdctest.Claiming)
	var owners []*conformance.Owner
	for range 4 {
		owners = append(owners, conformance.StartOwner(t, r.stateDir, r.Env(), gpudev.Spec{GPU: "h100", NoWait: true}))
	}
	<-hold.Reached
	r.eventually(func() bool { return len(r.Calls("GetFunctionUrlConfig")) == len(owners) })
	time.Sleep(time.Second) // for the others to make their claims, if nothing stops them
	hold.Release()

	pods := map[string]bool{}
	for _, owner := range owners {
		id := owner.WaitReady()
		r.await(id, "active")
		pods[r.Item(id).Text("pod_name")] = true
	}
	assert.Len(t, pods, len(owners))
}

func TestAWholeNodeEndsItselfThoughItsShellHasTheWrongId(t *testing.T) {
	r := start(t, osdctest.Config{})
	owner := conformance.StartOwner(t, r.stateDir, r.Env(), gpudev.Spec{GPU: "h100", GPUCount: 8, OrphanTimeout: 5 * time.Second})
	id := owner.WaitReady()
	owner.Kill()
	r.await(id, "cancelled")
	assert.Empty(t, r.Calls("cancellation"), "no client sent it")
}

func TestNoClaimIsMadeWhileAnAbandonedOneMayStillRun(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Warm: 2})
	hold := r.Hold(osdctest.Claiming)
	ctx, interrupt := context.WithCancel(t.Context())
	first := inBackground(func() error { _, err := r.client.Reserve(ctx, gpudev.Spec{GPU: "h100"}); return err })
	<-hold.Reached
	interrupt()
	r.eventually(func() bool { return len(r.Calls("GetItem")) > 0 }) // it has given up on the reply

	second := r.request(gpudev.Spec{GPU: "h100"}, "active")
	assert.Len(t, r.Calls("Claim"), 1)
	hold.Release()
	require.ErrorIs(t, <-first, context.Canceled)
	assert.Equal(t, []string{second.ID()}, r.Pods())
}

func TestFiftyReservationsCancelledAtRandomLeaveNoPod(t *testing.T) {
	t.Parallel()
	for _, seed := range []uint64{1, 2} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := start(t, osdctest.Config{NoSSH: true, Warm: 3, Step: 250 * time.Millisecond, IndexLag: time.Second})
			r.Pace.RestTimeout = time.Duration(seed-1) * r.Pace.RestTimeout // without it, cancels land in every state
			r.Pace.Allocation, r.Pace.Settle = 8*time.Second, 2*time.Second
			client := r.Client(gpudev.Config{StateDir: r.stateDir})
			r.SetCapacity(osdctest.Prod, "h200", 3)
			r.SetFaults(osdctest.Chaos(seed))

			random := rand.New(rand.NewPCG(seed, 1))
			var group sync.WaitGroup
			for i := range 50 {
				spec := []gpudev.Spec{{GPU: "h100"}, {GPU: "h200"}, {GPU: "cpu"}, {GPU: "l4", Spot: true}, {Disk: fmt.Sprint("disk-", i)}}[i%5]
				delay, way := time.Duration(random.Int64N(int64(1500*time.Millisecond))), random.IntN(3)
				group.Go(func() {
					ctx, interrupt := context.WithCancel(context.Background())
					if spec.NoWait = way > 0; !spec.NoWait {
						time.AfterFunc(delay, interrupt)
					}
					t.Cleanup(interrupt)
					if sb, _ := client.Reserve(ctx, spec); way == 1 { // the third way is left to Close
						time.Sleep(delay)
						_ = sb.Cancel()
					}
				})
			}
			group.Wait()
			_ = client.Close()
			_, err := r.client.Reap(t.Context())
			require.NoError(t, err)

			assert.Greater(t, len(r.Calls("reserve")), 25)
			r.requireNothingLeft()
		})
	}
}
