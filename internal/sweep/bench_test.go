package sweep_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/curves"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
	"github.com/gpudev-go/gpudev/search"
)

// A simulated clock needs a test rather than a benchmark, so this skips itself without recorded curves.
func TestDollarsForAWholeSweep(t *testing.T) {
	tasks, logSum := curves.Recorded(t), 0.0
	seeds, err := strconv.ParseUint(os.Getenv("GPUDEV_BENCH_SEEDS"), 10, 64)
	if err != nil {
		seeds = 50
	}
	for _, task := range tasks {
		var plain, ours float64
		for seed := range seeds {
			plain += dollarsToTarget(t, task, sweep.Spec{Sampler: search.Random(task.Space, seed)}) / float64(seeds)
			ours += dollarsToTarget(t, task, sweep.Spec{Sampler: search.Bayes(task.Space, seed), Stopper: search.Adaptive(), Reuse: true}) / float64(seeds)
		}
		t.Logf("%-16s new machines and random trials $%.2f, reuse and search $%.2f: %.1f×", task.Name, plain, ours, plain/ours)
		logSum += math.Log(plain / ours)
	}
	t.Logf("geometric mean: %.1f×", math.Exp(logSum/float64(len(tasks))))
}

// dollarsToTarget is the whole bill at the moment when some trial first reports a loss among the task's best 2%.
func dollarsToTarget(t *testing.T, task *curves.Task, spec sweep.Spec) (dollars float64) {
	const meanTrial, mostTrials = 300 * time.Second, 60
	memory.Test(t, nil, func(t *testing.T, r memory.Rig) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		end := sync.OnceFunc(func() { dollars = r.Cloud.Account().Bill.Dollars(); cancel() })
		var mu sync.Mutex
		steps := 0.0
		r.Cloud.Rate = money.Rate{Hourly: money.FromDollars(4)}
		r.Cloud.Boot = func(*memory.Machine) time.Duration { return 165 * time.Second }
		r.Cloud.Setup = func(p *memory.Process) int { p.Sleep(time.Minute); return 0 }
		r.Cloud.Program = func(p *memory.Process) int {
			params := map[string]string{}
			for name := range task.Space {
				params[name] = p.Env(runner.ExportedName(name))
			}
			for step, loss := range task.Curve(params) {
				if !p.Sleep(time.Duration(float64(meanTrial) / task.MeanSteps)) {
					return 143
				}
				p.Append(runscript.Metrics, fmt.Sprintf("{\"step\": %d, \"loss\": %g}\n", step, loss))
				mu.Lock()
				if steps++; loss <= task.Target || steps >= mostTrials*task.MeanSteps {
					end()
				}
				mu.Unlock()
			}
			return 0
		}
		spec.Run, spec.Parallel = runner.Spec{Command: "train", Setup: "install"}, 4
		_, _ = r.Sweeps.Run(ctx, spec) // it is cancelled
		end()
	})
	return dollars
}

// BenchmarkManyTrials runs trials of ten reports through the scheduler, the sampler and the stopper, on machines in memory.
func BenchmarkManyTrials(b *testing.B) {
	for _, trials := range []int{1000, 3000, 10_000} {
		b.Run(strconv.Itoa(trials), func(b *testing.B) {
			for b.Loop() {
				manyTrials(b, trials)
			}
		})
	}
}

func manyTrials(b *testing.B, trials int) {
	r, done := memory.New(b.TempDir(), func(p *memory.Process) int {
		x, _ := strconv.ParseFloat(p.Env("X"), 64)
		for step := range 10 {
			p.Append(runscript.Metrics, fmt.Sprintf("{\"step\": %d, \"loss\": %g}\n", step, x*x+1/float64(step+1)))
		}
		return 0
	})
	defer done()
	r.Cloud.Boot = func(*memory.Machine) time.Duration { return 0 }
	start := time.Now()
	results, err := r.Sweeps.Run(b.Context(), sweep.Spec{
		Name: "many", Run: runner.Spec{Command: "train"}, Reuse: true, MaxTrials: trials, MaxSpend: money.FromDollars(100), OnProgress: func(sweep.Info) {},
		Sampler: search.Bayes(search.Space{"X": search.Uniform(-1, 1), "Y": search.LogUniform(1e-5, 1)}, 1), Stopper: search.Adaptive(),
	})
	require.NoError(b, err)
	require.Len(b, results, trials)
	b.ReportMetric(time.Since(start).Seconds()*1000/float64(trials), "ms/trial")
	r.Events()
	with := heapInUse()
	runtime.KeepAlive(results)
	b.ReportMetric((with-heapInUse())/float64(trials), "B/result")
	b.ReportMetric(with/(1<<20), "MiB-with-rig")
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
