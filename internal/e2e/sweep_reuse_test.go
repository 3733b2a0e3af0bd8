package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/search"
)

func valuesOf(t *testing.T, results []gpudev.RunResult) (values []string) {
	for _, result := range results {
		var text string
		require.NoError(t, json.Unmarshal(result.Value, &text), "%s: %s", result.Name, result.Value)
		values = append(values, text)
	}
	return values
}

// bill is what all the state folder's machines have cost, and how many there were.
func (b *runBench) bill() (total gpudev.USD, machines int) {
	all, err := b.List(b.t.Context(), gpudev.StatusCancelled, gpudev.StatusExpired, gpudev.StatusFailed)
	require.NoError(b.t, err)
	for _, sb := range all {
		total += sb.Info().Spent
	}
	return total, len(all)
}

func TestTrialsOnAReusedMachineEachStartAsTheSetupLeftIt(t *testing.T) {
	b, setups := newRunBench(t, 36), newTally(t)
	var out transcript
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(4), Parallel: 1, Reuse: true, Run: gpudev.RunSpec{
		Dir: folderOf(t, folders.Content{"code": "c"}), Env: setups.env(), Stdout: &out, Outputs: []string{"model"}, OutputDir: b.out,
		Inputs: map[string]string{"data": folderOf(t, folders.Content{"large": strings.Repeat("x", 2<<20)})},
		Setup:  `echo installing; echo once >>"$TALLY"; printf s >made`,
		Command: `for pid in $(cat ~/pids 2>/dev/null); do ! grep -qs '^State:.[^Z]' /proc/$pid/status || exit 9; done
			setsid sleep 600 >/dev/null 2>&1 & echo $! >>~/pids
			{ cat code made; ls | xargs; [ -z "$(find data/large -links 1)" ] || echo copied; } >"$GPUDEV_RESULT"
			echo spoilt >>made; rm code; echo $N >model`,
	}})
	require.NoError(t, err)
	assert.Equal(t, slices.Repeat([]string{"cscode data made"}, 4), valuesOf(t, results))
	assert.Equal(t, "3\n", b.output("N=3/model"))
	assert.Len(t, setups.lines(), 1)
	assert.Regexp(t, `^\[setup \w+\] installing\n$`, out.String())
	bill, machines := b.bill()
	assert.Equal(t, 1, machines)
	assert.InDelta(t, float64(bill), float64(totalSpent(results)), 1e-9)
	left, _ := filepath.Glob(filepath.Join(b.stateDir, "sweeps", "*", "*"))
	assert.Empty(t, left, "a sweep without a name leaves nothing")
}

// meet waits until so many trials have come to it.
func meet(trials int) string {
	return fmt.Sprintf(`echo $N >>"$TALLY"; until [ $(wc -l <"$TALLY") -ge %d ]; do sleep 0.05; done; `, trials)
}

func TestARehearsalPacksTrialsByTheGPUsThatWereAskedFor(t *testing.T) {
	for gpus, want := range map[float64][]string{2: {"2,3:2", "4,5:2"}, 0.5: {"0:0.5", "0:0.5", "1:0.5", "1:0.5"}} {
		t.Run(fmt.Sprint(gpus), func(t *testing.T) {
			b, met := newRunBench(t, 0), newTally(t)
			env, count := met.env(), 2
			if env["CUDA_VISIBLE_DEVICES"] = "0,1"; gpus == 2 {
				env["CUDA_VISIBLE_DEVICES"], count = "2,3,4,5", 4
			}
			results, err := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(len(want)), TrialGPUs: gpus, Run: gpudev.RunSpec{
				Spec: gpudev.Spec{GPU: "h100", GPUCount: count}, Env: env, Command: meet(len(want)) + `echo "$CUDA_VISIBLE_DEVICES:$GPUDEV_TRIAL_GPUS" >"$GPUDEV_RESULT"`,
			}})
			require.NoError(t, err)
			assert.ElementsMatch(t, want, valuesOf(t, results))
			_, machines := b.bill()
			assert.Equal(t, 1, machines)
		})
	}
}

func TestATrialThatRunsOutOfGPUMemoryBesideOthersGetsMoreRoom(t *testing.T) {
	b, met := newRunBench(t, 0), newTally(t)
	results, _ := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(3), Parallel: 2, TrialGPUs: 0.5, Run: gpudev.RunSpec{
		Env: met.env(), Command: meet(2) + `case $N:$GPUDEV_TRIAL_GPUS in 0:0.5|1:*) echo 'torch.OutOfMemoryError: CUDA out of memory.' >&2; exit 1;; esac`,
	}})
	assert.NoError(t, results[0].Err)
	assert.Equal(t, []int{2, 2, 1}, []int{results[0].Attempts, results[1].Attempts, results[2].Attempts})
	assert.Equal(t, 1, results[1].ExitCode, "it does not fit a GPU of its own either")
}

func TestTrialsThatWriteIntoALargeInputGetCopiesOfIt(t *testing.T) {
	for _, share := range []float64{1, 0.5} {
		t.Run(fmt.Sprint(share), func(t *testing.T) {
			b := newRunBench(t, 0)
			source := filepath.Join(folderOf(t, folders.Content{"model": strings.Repeat("x", 2<<20)}), "model")
			results, err := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(3), Parallel: int(1 / share), TrialGPUs: share, Run: gpudev.RunSpec{
				Dir: t.TempDir(), Inputs: map[string]string{"model": source}, Command: `printf "n$N" >>model; sleep 0.3; tr -d x <model >"$GPUDEV_RESULT"`,
			}})
			require.NoError(t, err)
			assert.Equal(t, []string{"n0", "n1", "n2"}, valuesOf(t, results))
		})
	}
}

const countsToThree = `n=$(cat ckpt/n 2>/dev/null || echo 0); echo "from $n"
	while [ $n -lt 3 ]; do
		n=$((n + 1)); echo $n >ckpt/n
		[ "$GPUDEV_ATTEMPT$n" != 12 ] || until [ -e "$TALLY" ]; do sleep 0.1; done
	done; echo "$N" >>"$TALLY.ends"`

func TestALostMachineIsReplacedWithANewCloneAndItsTrialsGoOn(t *testing.T) {
	b, gate := newRunBench(t, 36), newTally(t)
	onDisk(t, b.Client, "base", "echo weights >on-disk")
	var out transcript
	done := make(chan []gpudev.RunResult)
	go func() {
		results, _ := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(2), Parallel: 2, TrialGPUs: 0.5, Run: gpudev.RunSpec{
			Spec: gpudev.Spec{Spot: true, Disk: "base"}, Env: gate.env(), Stdout: &out, Command: "cat on-disk || exit; " + countsToThree,
			Checkpoint: "ckpt", CheckpointEvery: 100 * time.Millisecond, OutputDir: b.out,
		}})
		done <- results
	}()
	b.until("both checkpoints", func() bool { return b.output("N=0/ckpt/n")+b.output("N=1/ckpt/n") == "2\n2\n" })
	assert.Len(t, b.diskNames(), 2)
	b.preempt()
	for _, result := range <-done {
		assert.NoError(t, result.Err)
		assert.Equal(t, 2, result.Attempts)
		assert.Contains(t, out.String(), "["+result.Name+"] from 2\n")
	}
	assert.Equal(t, []string{"base"}, b.diskNames())
}

func TestAFailedSetupEndsTheSweepAfterOneMachine(t *testing.T) {
	b, setups := newRunBench(t, 36), newTally(t)
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(20), Parallel: 1, Reuse: true, Run: gpudev.RunSpec{
		Env: setups.env(), Setup: `echo once >>"$TALLY"; echo no such package >&2; exit 1`, Command: "true",
	}})
	require.Error(t, err)
	assert.ErrorContains(t, results[0].Err, "no such package")
	assert.ErrorContains(t, results[19].Err, "no such package")
	assert.Len(t, setups.lines(), 1)
	bill, _ := b.bill()
	assert.InDelta(t, float64(bill), float64(totalSpent(results)), 1e-9)
}

func TestAKilledSweepsMachineIsTakenOverWithItsTrials(t *testing.T) {
	b, gate := newRunBench(t, 36), newTally(t)
	o := orchestration{
		StateDir: b.stateDir, Name: "shared", Price: 36, MaxSpend: 50, TrialGPUs: 0.25, Trials: numberedTrials(6),
		Command: countsToThree, Env: gate.env(), OutputDir: b.out,
	}
	kill := o.start(t)
	b.until("four trials", func() bool {
		return b.output("N=0/ckpt/n")+b.output("N=1/ckpt/n")+b.output("N=2/ckpt/n")+b.output("N=3/ckpt/n") == "2\n2\n2\n2\n"
	})
	kill()
	stored, err := b.GetSweep(t.Context(), o.Name)
	require.NoError(t, err)
	assert.Equal(t, gpudev.SweepInterrupted, stored.Info().Status)
	assert.Equal(t, 4, stored.Info().Running)

	require.NoError(t, os.WriteFile(string(gate), nil, 0o600))
	results, err := b.Sweep(t.Context(), o.spec())
	require.NoError(t, err)
	assert.ElementsMatch(t, strings.Fields("0 1 2 3 4 5"), (gate + ".ends").lines())
	bill, machines := b.bill()
	assert.Equal(t, 1, machines)
	assert.InDelta(t, float64(bill), float64(totalSpent(results)), 1e-9)
}

func TestReapClearsAwayWhatAKilledSweepWithoutANameHasLeft(t *testing.T) {
	b, gate := newRunBench(t, 0), newTally(t)
	onDisk(t, b.Client, "base", "true")
	kill := orchestration{StateDir: b.stateDir, Disk: "base", TrialGPUs: 0.25, Trials: numberedTrials(2), Command: countsToThree, Env: gate.env(), OutputDir: b.out}.start(t)
	b.until("both trials", func() bool { return b.output("N=0/ckpt/n")+b.output("N=1/ckpt/n") == "2\n2\n" })
	kill()
	_, err := b.Reap(t.Context())
	require.NoError(t, err)
	assert.Len(t, b.live(), 1, "its trials are still running")

	require.NoError(t, os.WriteFile(string(gate), nil, 0o600))
	b.until("the clone to go", func() bool {
		_, err := b.Reap(t.Context())
		return assert.NoError(t, err) && len(b.diskNames()) == 1
	})
	assert.Equal(t, "3\n", b.output("N=1/ckpt/n"))
}

type stopsAbove float64

func (limit stopsAbove) Stop(trials []search.Trial, i int) bool {
	return slices.Max(trials[i].Curve) > float64(limit)
}

func TestAStoppedTrialSavesIsNoFailureAndIsNotResumed(t *testing.T) {
	for _, reuse := range []bool{false, true} {
		t.Run(fmt.Sprint(reuse), func(t *testing.T) {
			b, starts := newRunBench(t, 0), newTally(t)
			spec := gpudev.SweepSpec{Name: "early", Trials: numberedTrials(2), Reuse: reuse, Stopper: stopsAbove(0.5), Run: gpudev.RunSpec{
				Env: starts.env(), Checkpoint: "ckpt", Outputs: []string{"model"}, OutputDir: b.out,
				Command: `trap 'echo saved >ckpt/last; exit 0' TERM; echo $N >>"$TALLY"; echo "{\"loss\": $N}" >>"$GPUDEV_METRICS"
					while [ $N = 1 ]; do sleep 0.1; done; touch model ckpt/last`,
			}}
			for range 2 {
				results, err := b.Sweep(t.Context(), spec)
				require.NoError(t, err)
				assert.Equal(t, []bool{false, true}, []bool{results[0].Stopped, results[1].Stopped})
				assert.Equal(t, []float64{1}, results[1].Series()["loss"])
				assert.Equal(t, gpudev.RunStopped, b.status(results[1].ID))
			}
			assert.Equal(t, "saved\n", b.output("N=1/ckpt/last"))
			assert.Len(t, starts.lines(), 2)
		})
	}
}

func TestALongTrialGetsTheMoneyThatShortOnesHaveLeft(t *testing.T) {
	b := newRunBench(t, dollarASecond)
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{
		Trials: gpudev.Grid(map[string][]string{"S": {"0", "0.1", "0.2", "20"}}), MaxSpend: 120, Run: gpudev.RunSpec{Command: "sleep $S"},
	})
	require.NoError(t, err)
	assert.LessOrEqual(t, totalSpent(results), gpudev.USD(120))
}

func TestASweepsResultsThinLongMetricsAndReadTheWholeOnDemand(t *testing.T) {
	b := newRunBench(t, 0)
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(1), Run: gpudev.RunSpec{Command: `seq 50000 | sed 's/.*/{"loss": &}/' >>"$GPUDEV_METRICS"`}})
	require.NoError(t, err)
	assert.True(t, results[0].MetricsThinned)
	assert.Less(t, len(results[0].Metrics), 25_000)
	last, _ := results[0].Metric("loss")
	assert.InDelta(t, 50_000, last, 0)
	assert.Len(t, results[0].Series()["loss"], 50_000)
}

func TestAFailedResultKeepsItsErrorInJSON(t *testing.T) {
	text, err := json.Marshal(gpudev.RunResult{Name: "n", Err: gpudev.ErrPreempted})
	require.NoError(t, err)
	assert.Contains(t, string(text), `"Err":"`+gpudev.ErrPreempted.Error()+`"`)
	assert.Contains(t, string(text), `"Name":"n"`)
}

func TestASweepCountsWhatItSpentOnRunsWhoseFoldersAreDeleted(t *testing.T) {
	for _, reuse := range []bool{false, true} {
		t.Run(fmt.Sprint(reuse), func(t *testing.T) {
			b := newRunBench(t, 36)
			spec := gpudev.SweepSpec{Name: "tidied", Trials: numberedTrials(1), Reuse: reuse, MaxSpend: 50, Run: gpudev.RunSpec{Command: "true"}}
			forgetRun := func() {
				results, err := b.Sweep(t.Context(), spec)
				require.NoError(t, err)
				bill, _ := b.bill()
				assert.InDelta(t, float64(bill), float64(results[0].Spent), 1e-9)
				require.NoError(t, os.RemoveAll(filepath.Join(b.stateDir, "runs", results[0].ID)))
			}
			forgetRun()
			forgetRun()

			spec.MaxSpend, _ = b.bill()
			_, err := b.Sweep(t.Context(), spec)
			assert.ErrorIs(t, err, gpudev.ErrSpendLimit)
			_, machines := b.bill()
			assert.Equal(t, 2, machines)
		})
	}
}
