package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
	"github.com/gpudev-go/gpudev/internal/provider/local"
)

func numberedTrials(n int) []gpudev.Trial {
	values := make([]string, n)
	for i := range values {
		values[i] = strconv.Itoa(i)
	}
	return gpudev.Grid(map[string][]string{"N": values})
}

func totalSpent(results []gpudev.RunResult) (total gpudev.USD) {
	for _, result := range results {
		total += result.Spent
	}
	return total
}

func (b *runBench) diskNames() (names []string) {
	disks, err := b.Disks(b.t.Context())
	require.NoError(b.t, err)
	for _, disk := range disks {
		names = append(names, disk.Name)
	}
	return names
}

func onDisk(t *testing.T, client *gpudev.Client, disk, script string) string {
	sb, err := client.Reserve(t.Context(), gpudev.Spec{GPU: "cpu", Disk: disk})
	require.NoError(t, err)
	result, err := sb.Exec(t.Context(), script)
	require.NoError(t, err)
	require.NoError(t, sb.Cancel())
	return result.Stdout
}

func TestSweepKeepsOrderLinesAndTheBaseDisk(t *testing.T) {
	b := newRunBench(t, 0)
	onDisk(t, b.Client, "base", "echo 100 > data")
	var output transcript
	statuses := map[string][]gpudev.RunStatus{}
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{
		Trials: numberedTrials(5), Parallel: 3,
		OnTrial: func(info gpudev.RunInfo) {
			statuses[info.Name] = slices.Compact(append(statuses[info.Name], info.Status))
		},
		Run: gpudev.RunSpec{
			Spec: gpudev.Spec{Disk: "base"}, Outputs: []string{"data"}, OutputDir: b.out, Stdout: &output, Stderr: &output,
			Command: `printf 'a'; sleep 0.2; printf "b$N\n1%%\r2%%\nend"; echo $(($(cat data) + N)) | tee "$GPUDEV_RESULT" > next; mv next data; [ $N != 1 ]`,
		},
	})
	require.ErrorContains(t, err, "trial N=1")
	var want []string
	for i, result := range results {
		name := fmt.Sprint("N=", i)
		assert.Equal(t, name, result.Name)
		assert.Equal(t, i == 1, result.Err != nil)
		assert.Equal(t, strconv.Itoa(100+i), string(result.Value))
		assert.Equal(t, fmt.Sprintln(100+i), b.output(name+"/data"))
		want = append(want, fmt.Sprintf("[%s] ab%d", name, i), "["+name+"] 2%", "["+name+"] end")
	}
	assert.ElementsMatch(t, want, strings.Split(strings.TrimSpace(output.String()), "\n"))
	assert.Equal(t, []gpudev.RunStatus{gpudev.RunStarting, gpudev.RunActive, gpudev.RunSucceeded}, statuses["N=0"])
	assert.Equal(t, []string{"base"}, b.diskNames())
	assert.Equal(t, "100\n", onDisk(t, b.Client, "base", "cat data"))
}

func TestSweepKeepsClonesOnRequest(t *testing.T) {
	b := newRunBench(t, 0)
	onDisk(t, b.Client, "base", "true")
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{
		Trials: []gpudev.Trial{{}}, KeepDisks: true, Run: gpudev.RunSpec{Spec: gpudev.Spec{Disk: "base"}, Command: `echo "$GPUDEV_TRIAL" > who`},
	})
	require.NoError(t, err)
	assert.Equal(t, "trial-1\n", onDisk(t, b.Client, results[0].Disk, "cat who"))
}

func TestACancelledSweepCollectsWhatRunsAndIsResumedByName(t *testing.T) {
	b := newRunBench(t, 0)
	var output transcript
	spec := gpudev.SweepSpec{Name: "my sweep/1", Trials: numberedTrials(3), Parallel: 1, Run: gpudev.RunSpec{
		Command: `echo "ran $N" | tee log; [ $N = 0 ] || [ -e "$AWAKE" ] || sleep 600`, Env: map[string]string{"AWAKE": filepath.Join(t.TempDir(), "awake")},
		Outputs: []string{"log"}, OutputDir: b.out, Stdout: &output,
	}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var first []gpudev.RunResult
	var sweeping sync.WaitGroup
	sweeping.Go(func() { first, _ = b.Sweep(ctx, spec) })
	b.until("the second trial", output.has("ran 1"))
	_, err := b.anotherClient().Sweep(t.Context(), spec)
	require.ErrorContains(t, err, "running already")
	cancel()
	sweeping.Wait()
	require.NoError(t, first[0].Err)
	require.ErrorIs(t, first[1].Err, context.Canceled)
	require.ErrorIs(t, first[2].Err, context.Canceled)
	assert.Empty(t, first[2].ID)

	require.NoError(t, os.WriteFile(spec.Run.Env["AWAKE"], nil, 0o644))
	second, err := b.Sweep(t.Context(), spec)
	require.NoError(t, err)
	assert.Equal(t, first[0].ID, second[0].ID)
	assert.Equal(t, 1, strings.Count(output.String(), "ran 0"))

	spec.Run.Command = "something else"
	_, err = b.Sweep(t.Context(), spec)
	require.ErrorIs(t, err, gpudev.ErrInvalid)
}

func TestATrialStartsOnlyIfItsWorstCaseFits(t *testing.T) {
	t.Parallel()
	cloud := gpudevtest.New(t)
	cloud.SetPrice("h100", 6)
	cloud.SetBilling(time.Minute, 10*time.Minute) // each trial costs $1
	results, err := cloud.Client().Sweep(t.Context(), gpudev.SweepSpec{
		Trials: numberedTrials(6), MaxSpend: 5.5, Run: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100", MaxSpend: 2}, Command: "true"},
	})
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	for i, result := range results {
		assert.Equal(t, i >= 4, result.Err != nil, "trial %d: %v", i, result.Err)
	}
	assert.InDelta(t, 4, float64(totalSpent(results)), 1e-9)
}

// harass preempts sandboxes and drops their connections until stop is called.
func harass(seed uint64, every time.Duration, live func() []string, preempt, drop func(id string)) (stop func()) {
	random := rand.New(rand.NewPCG(seed, 0))
	done := make(chan struct{})
	var harassing sync.WaitGroup
	harassing.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Duration(random.Int64N(int64(2 * every)))):
			}
			if ids := live(); len(ids) > 0 {
				[]func(string){preempt, drop}[random.IntN(2)](ids[random.IntN(len(ids))])
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		harassing.Wait()
	})
}

func TestASweepNeverSpendsMoreThanItsLimit(t *testing.T) {
	t.Parallel()
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			cloud := gpudevtest.New(t)
			price := gpudev.USD(1 + random.Float64()*60)
			step := []time.Duration{time.Minute, 5 * time.Minute, time.Hour}[random.IntN(3)]
			minimum := []time.Duration{0, 10 * time.Minute, time.Hour}[random.IntN(3)]
			cloud.SetPrice("h100", price)
			cloud.SetBilling(step, minimum)
			least := price * gpudev.USD(max(step, minimum).Hours())
			limit := least * gpudev.USD(3+random.Float64()*4)

			var output transcript
			defer harass(seed, 300*time.Millisecond, func() (ids []string) {
				for _, info := range cloud.Live() {
					ids = append(ids, info.ID)
				}
				return ids
			}, cloud.Preempt, cloud.DropConnections)()
			results, _ := cloud.Client().Sweep(t.Context(), gpudev.SweepSpec{
				Trials: numberedTrials(8), MaxSpend: limit, Parallel: 1 + random.IntN(3),
				Run: gpudev.RunSpec{
					Spec:    gpudev.Spec{GPU: "h100", Spot: true, MaxSpend: least * gpudev.USD(random.IntN(2)) * 2.5},
					Command: "sleep 0.3; exit $((N % 3 / 2))", Stdout: &output,
				},
			})
			require.Len(t, results, 8)

			billed, err := cloud.Client().List(t.Context(), gpudev.StatusActive, gpudev.StatusCancelled, gpudev.StatusExpired, gpudev.StatusFailed)
			require.NoError(t, err)
			var total gpudev.USD
			for _, sb := range billed {
				total += sb.Info().Spent
			}
			assert.Positive(t, total)
			assert.LessOrEqual(t, total, limit)
			assert.InDelta(t, float64(total), float64(totalSpent(results)), 1e-6)
		})
	}
}

func TestASweepSurvivesPreemptionsDroppedLinksAndItsOrchestratorsDeath(t *testing.T) {
	b := newRunBench(t, 36)
	onDisk(t, b.Client, "base", "echo 1000 > data")
	starts := filepath.Join(t.TempDir(), "starts")
	o := orchestration{
		StateDir: b.stateDir, Price: b.price, Name: "chaos", Trials: numberedTrials(20), Disk: "base", OutputDir: b.out,
		MaxSpend: 100, TrialSpend: 10, Env: map[string]string{"STARTS": starts},
		Command: `echo "$GPUDEV_TRIAL" >> "$STARTS"
			step=0 sum=$(cat data)
			[ ! -e ckpt/state ] || read -r step sum < ckpt/state
			while [ $step -lt 5 ]; do
				step=$((step + 1)); sum=$((sum + step * N))
				echo $step $sum > next; mv next ckpt/state; sleep 0.25
			done
			echo $sum > "$GPUDEV_RESULT"`,
	}
	startsOf := func(name string) (n int) {
		text, _ := os.ReadFile(starts)
		return len(slices.DeleteFunc(strings.Fields(string(text)), func(line string) bool { return line != name }))
	}
	watcher := b.anotherClient()
	// On a slow computer, preemptions without end would use up the last trial's restarts.
	preemptions := o.spec().Run.Restarts - 1
	preempt := func(id string) {
		if preemptions > 0 {
			preemptions--
			_ = local.Preempt(b.stateDir, id)
		}
	}
	calm := harass(7, 500*time.Millisecond, func() (ids []string) {
		live, _ := watcher.List(t.Context(), gpudev.StatusActive)
		for _, sb := range live {
			ids = append(ids, sb.ID())
		}
		return ids
	}, preempt, func(id string) { _ = local.DropConnections(b.stateDir, id) })
	defer calm()

	kill := o.start(t)
	var finished []*gpudev.Run
	b.until("some trials", func() bool {
		finished, _ = b.Runs(t.Context(), gpudev.RunSucceeded)
		return len(finished) >= 6
	})
	kill()
	startsAtDeath := map[string]int{}
	for _, run := range finished {
		startsAtDeath[run.Info().Name] = startsOf(run.Info().Name)
	}

	results, err := b.Sweep(t.Context(), o.spec())
	calm()
	require.NoError(t, err)
	attempts := 0
	for i, result := range results {
		assert.Equal(t, strconv.Itoa(1000+15*i), string(result.Value))
		assert.LessOrEqual(t, startsOf(result.Name), result.Attempts)
		attempts += result.Attempts
	}
	for name, count := range startsAtDeath {
		assert.Equal(t, count, startsOf(name), "%s had finished", name)
	}
	assert.Greater(t, attempts, 20, "some trial was preempted")
	assert.LessOrEqual(t, totalSpent(results), o.MaxSpend)
	assert.Equal(t, []string{"base"}, b.diskNames())
	assert.Empty(t, b.live())
	t.Logf("%d attempts, %v", attempts, totalSpent(results))
}

func TestBadSweepsAreRefusedAsAWhole(t *testing.T) {
	client := gpudevtest.New(t).Client()
	run, one := gpudev.RunSpec{Command: "true"}, []gpudev.Trial{{}}
	for names, spec := range map[string]gpudev.SweepSpec{
		"Trials must hold":   {Run: run, Trials: gpudev.Grid(map[string][]string{"A": {"1"}, "B": nil})},
		"Parallel":           {Run: run, Trials: one, Parallel: -1},
		"MaxSpend is":        {Run: run, Trials: one, MaxSpend: -1},
		"minimum charge":     {Run: run, Trials: one, MaxSpend: 0.00001},
		"none could start":   {Run: gpudev.RunSpec{Command: "true", Spec: gpudev.Spec{MaxSpend: 2}}, Trials: one, MaxSpend: 1},
		"cannot name a fold": {Run: run, Trials: []gpudev.Trial{{Name: "../up"}}},
		"share a folder":     {Run: run, Trials: []gpudev.Trial{{Name: "a"}, {Name: "A"}}},
		"folder of the code": {Run: gpudev.RunSpec{Command: "true", Dir: ".", OutputDir: "./"}, Trials: one},
		"trial 1 of":         {Run: run, Trials: []gpudev.Trial{{Env: map[string]string{"1 x": ""}}}},
	} {
		results, err := client.Sweep(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrInvalid, names)
		require.ErrorContains(t, err, names)
		assert.Nil(t, results)
	}
}

// BenchmarkSweep shows whether time is linear, and memory flat, in the number of trials.
func BenchmarkSweep(b *testing.B) {
	for _, size := range []struct {
		trials int
		reuse  bool
	}{{100, false}, {1000, false}, {1000, true}, {10_000, true}} {
		trials := size.trials
		b.Run(fmt.Sprintf("trials=%d,reuse=%t", trials, size.reuse), func(b *testing.B) {
			var peak uint64
			for b.Loop() {
				client, err := localClientAt(b.TempDir(), 0, nil)
				require.NoError(b, err)
				ended := 0
				_, err = client.Sweep(b.Context(), gpudev.SweepSpec{
					Name: "many", Trials: numberedTrials(trials), Reuse: size.reuse, Run: gpudev.RunSpec{Command: "true"},
					OnTrial: func(info gpudev.RunInfo) {
						if info.Status == gpudev.RunSucceeded {
							if ended++; ended%(trials/10) == 0 {
								var stats runtime.MemStats
								runtime.GC()
								runtime.ReadMemStats(&stats)
								peak = max(peak, stats.HeapAlloc+stats.StackInuse)
							}
						}
					},
				})
				require.NoError(b, err)
				require.NoError(b, client.Close())
			}
			b.ReportMetric(float64(b.Elapsed().Milliseconds())/float64(b.N*trials), "ms/trial")
			b.ReportMetric(float64(peak)/(1<<20), "live-MiB")
		})
	}
}
