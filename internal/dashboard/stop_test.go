package dashboard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/dashboard"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// working has made an output and a metric by the time that it says so.
func working(t *testing.T) gpudev.RunSpec {
	return gpudev.RunSpec{
		Dir: t.TempDir(), Outputs: []string{"out"}, Spec: gpudev.Spec{Name: "work"},
		Command: `echo kept > out; echo "{\"score\": ${N:-0}}" >> $GPUDEV_METRICS; echo working; sleep 600`,
	}
}

// stop is asked for by a browser that leaves at once.
func (r *rig) stop(target dashboard.Target) {
	body, err := json.Marshal(target)
	require.NoError(r.t, err)
	ctx, leave := context.WithCancel(r.t.Context())
	defer leave()
	reply := r.send(r.request(http.MethodPost, "api/stop", string(body)).WithContext(ctx))
	require.Equal(r.t, http.StatusAccepted, reply.Code, reply.Body.String())
}

func (r *rig) onlyBilling() dashboard.Billing {
	overview := get[dashboard.Overview](r, "api/overview")
	require.Len(r.t, overview.Billing, 1)
	assert.InDelta(r.t, overview.Hourly, overview.Billing[0].Hourly, 1e-9)
	return overview.Billing[0]
}

func (r *rig) awaitNoBilling() {
	assert.Empty(r.t, await(r, "api/overview", func(o dashboard.Overview) bool { return len(o.Billing) == 0 }).FailedStops)
}

func requireOutput(t *testing.T, result gpudev.RunResult) {
	require.ErrorIs(t, result.Err, gpudev.ErrCancelled)
	text, err := os.ReadFile(filepath.Join(result.OutputDir, "out"))
	require.NoError(t, err)
	assert.Equal(t, "kept\n", string(text))
}

func TestARunThatNobodyDrivesIsFollowedAndStoppedWithItsOutputs(t *testing.T) {
	r := newWorkingRig(t)
	require.NoError(t, r.worker.SetLimits(t.Context(), gpudev.Limits{Month: 100}))
	run, err := r.worker.StartRun(t.Context(), working(t))
	require.NoError(t, err)
	r.awaitLog(run.ID(), "working")
	var samples []byte
	for minute := range 16 {
		samples = fmt.Appendf(samples, "%d 60 0:0:1:4\n", 1_700_000_000+60*minute)
	}
	r.write(r.file(run.ID(), "gpu-1"), string(samples))

	billing := r.onlyBilling()
	assert.Equal(t, dashboard.Target{Kind: dashboard.KindRun, ID: run.ID()}, billing.Target)
	assert.InDelta(t, 15*60, billing.IdleSeconds, 60)
	assert.InDelta(t, 36, billing.Hourly, 1e-9)
	assert.InDelta(t, 100, billing.Spent+billing.Held, 1)
	assert.Equal(t, "month", billing.Machines[0].CutBy)
	assert.Equal(t, billing.Deadline, get[dashboard.RunDetail](r, "api/runs/"+run.ID()).Deadline)

	r.stop(billing.Target)
	r.stop(billing.Target)
	r.awaitNoBilling()
	result, _ := run.Wait(t.Context())
	requireOutput(t, result)
}

func TestWatchingAnUnattendedRunNeverCollectsIt(t *testing.T) {
	r := newWorkingRig(t)
	gate := filepath.Join(t.TempDir(), "gate")
	run, err := r.worker.StartRun(t.Context(), gpudev.RunSpec{Command: "until [ -e " + gate + " ]; do sleep 0.1; done"})
	require.NoError(t, err)
	r.write(gate, "")
	await(r, "api/runs/"+run.ID(), func(d dashboard.RunDetail) bool { return d.Status == "uncollected" })
	r.stop(r.onlyBilling().Target)
	r.awaitNoBilling()
	assert.Equal(t, "succeeded", get[dashboard.RunDetail](r, "api/runs/"+run.ID()).Status)
}

func TestStoppingASandboxFirstCollectsTheRunOnIt(t *testing.T) {
	r := newWorkingRig(t)
	sandbox, err := r.worker.Reserve(t.Context(), gpudev.Spec{Name: "dev"})
	require.NoError(t, err)
	spec, results := working(t), make(chan gpudev.RunResult, 1)
	go func() {
		result, _ := sandbox.Run(t.Context(), spec)
		results <- result
	}()
	r.awaitLog(await(r, "api/runs", func(l dashboard.RunList) bool { return l.Total > 0 }).Runs[0].ID, "working")

	billing := r.onlyBilling()
	assert.Equal(t, dashboard.Target{Kind: dashboard.KindSandbox, ID: sandbox.ID()}, billing.Target)
	assert.Equal(t, 1, billing.Runs)
	r.stop(billing.Target)
	r.awaitNoBilling()
	requireOutput(t, <-results)
}

func TestStoppingASweepStartsNoOtherTrialAndKeepsTheOutputs(t *testing.T) {
	for name, spec := range map[string]gpudev.SweepSpec{
		"named": {Name: "tune", Reuse: true}, "unnamed": {}, "unnamed on shared machines": {Reuse: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newWorkingRig(t)
			spec.Run, spec.Trials, spec.Parallel = working(t), gpudev.Grid(map[string][]string{"N": {"1", "2", "3"}}), 2
			spec.Metric, spec.Order = "score", gpudev.HighestFirst
			ended := make(chan []gpudev.RunResult, 1)
			go func() {
				results, _ := r.worker.Sweep(t.Context(), spec)
				ended <- results
			}()
			key := await(r, "api/runs", func(l dashboard.RunList) bool { return l.Total == 2 }).Runs[0].SweepKey
			detail := await(r, "api/sweep?key="+key, func(d dashboard.SweepDetail) bool {
				return len(d.Trials) == 2 && !slices.ContainsFunc(d.Trials, func(t dashboard.Trial) bool { return t.Value == nil })
			})
			assert.Equal(t, "active", detail.Status)
			assert.Equal(t, "N=2", detail.Best)
			assert.Positive(t, detail.Trials[0].Spent)
			assert.Equal(t, "N=2", get[dashboard.SweepList](r, "api/sweeps").Sweeps[0].Best)

			billing := r.onlyBilling()
			assert.Equal(t, dashboard.Target{Kind: dashboard.KindSweep, ID: key}, billing.Target)
			assert.Len(t, billing.Machines, 2)
			r.stop(billing.Target)
			results := <-ended
			requireOutput(t, results[0])
			requireOutput(t, results[1])
			assert.Empty(t, results[2].ID)
			detail = await(r, "api/sweep?key="+key, func(d dashboard.SweepDetail) bool { return !d.Stopping })
			assert.Equal(t, "stopped", detail.Status)
			assert.Empty(t, detail.StopError)
			r.awaitNoBilling()
		})
	}
}

func TestAStopOfWhatIsNotThereIsRefusedAndWritesNothing(t *testing.T) {
	r := newRig(t)
	for _, kind := range []string{"sandbox", "run", "sweep"} {
		for _, id := range []string{"", ".", "..", "a/b", "../journal", "%", "sweep-aaaaaaaaaa"} {
			reply := r.send(r.request(http.MethodPost, "api/stop", fmt.Sprintf(`{"kind": %q, "id": %q}`, kind, id)))
			assert.Equal(t, http.StatusNotFound, reply.Code, "%s %q", kind, id)
		}
	}
	assert.NoDirExists(t, filepath.Join(r.dir, "sweeps"))
}

func TestTheMachineOfASweepWhoseFilesAreGoneCanBeStopped(t *testing.T) {
	for _, key := range []string{"gone", "sweep-aaaaaaaaaa"} {
		t.Run(key, func(t *testing.T) {
			r := newWorkingRig(t)
			sandbox, err := r.worker.Reserve(t.Context(), gpudev.Spec{})
			require.NoError(t, err)
			_, err = journal.Open(r.dir).Update(sandbox.ID(), func(e *journal.Entry) error { e.Sweep = key; return nil })
			require.NoError(t, err)
			target := r.onlyBilling().Target
			require.Equal(t, dashboard.Target{Kind: dashboard.KindSweep, ID: key}, target)
			r.stop(target)
			r.awaitNoBilling()
		})
	}
}

func TestAStopThatFailsIsShown(t *testing.T) {
	r := newRig(t)
	live := filepath.Join(r.dir, "journal", "live")
	require.NoError(t, os.MkdirAll(live, 0o700))
	r.write(filepath.Join(live, "far.json"), `{"id": "far", "provider": "faraway", "created_at": "2026-01-01T00:00:00Z"}`)
	r.stop(r.onlyBilling().Target)
	billing := await(r, "api/overview", func(o dashboard.Overview) bool { return !o.Billing[0].Stopping }).Billing[0]
	assert.Contains(t, billing.StopError, "faraway")

	require.NoError(t, os.Remove(filepath.Join(live, "far.json")))
	assert.Equal(t, []string{"Stopping sandbox far: " + billing.StopError}, get[dashboard.Overview](r, "api/overview").FailedStops)
}
