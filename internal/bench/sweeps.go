package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/search"
)

const (
	gapsInASweep   = 20
	mostRoundTrips = 5
	trialsOnACard  = 8
)

// stampedTrial reads the clock first and last, and starts no process for that.
// It lasts long enough for the client to be waiting on it, as on any real trial.
const stampedTrial = `began=$EPOCHREALTIME
[ -e installed ] && [ -e module0.py ] || exit
echo "{\"loss\": $RATE}" >>"$GPUDEV_METRICS"
%s
sleep 0.5
echo "{\"Began\": $began, \"Ended\": $EPOCHREALTIME}" >"$GPUDEV_RESULT"`

func (r *rig) trialGap() error {
	code := r.newPath(r.dir)
	for i := range 20 {
		if err := writeFile(filepath.Join(code, fmt.Sprintf("module%d.py", i)), []byte(strings.Repeat("pass\n", 1000))); err != nil {
			return err
		}
	}
	bare := gpudev.RunSpec{Spec: gpudev.Spec{GPU: "cpu"}, Dir: code, Setup: "touch installed", Command: fmt.Sprintf(stampedTrial, "")}
	saving := bare
	saving.Command = fmt.Sprintf(stampedTrial, `echo "$RATE" >model; echo "$RATE" >checkpoint/last`)
	saving.Outputs, saving.Checkpoint = []string{"model"}, "checkpoint"
	took, err := race(r.repeats, r.settled(r.medianGap(bare)), r.settled(r.medianGap(saving)))
	if err != nil {
		return err
	}
	r.report.atMost(comparison{"Between two trials on a reused machine", far, took[0], roundTrip, "one round trip"}, mostRoundTrips)
	r.report.atMost(comparison{"The same, with outputs and a checkpoint", far, took[1], roundTrip, "one round trip"}, mostRoundTrips)
	return nil
}

func (r *rig) medianGap(run gpudev.RunSpec) contender {
	return func() (_ time.Duration, err error) {
		client, err := newClient(r.server.Key, r.newPath(r.dir), r.rentedProvider(far))
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, client.Close()) }()
		run.OutputDir = r.newPath(r.dir)
		results, err := client.Sweep(r.ctx, gpudev.SweepSpec{
			Name: "gap", Run: run, Reuse: true, Parallel: 1, MaxTrials: gapsInASweep + 1,
			Sampler: search.Bayes(search.Space{"RATE": search.Uniform(0.1, 1)}, 1),
		})
		if err != nil {
			return 0, err
		}
		if len(results) != gapsInASweep+1 {
			return 0, fmt.Errorf("the sweep ran %d trials", len(results))
		}
		var gaps []time.Duration
		var last, this struct{ Began, Ended float64 }
		for i, result := range results {
			if err := errors.Join(json.Unmarshal(result.Value, &this), checkTrial(run, result)); err != nil {
				return 0, fmt.Errorf("trial %s: %w", result.Name, err)
			}
			if this.Began < last.Ended {
				return 0, fmt.Errorf("trial %s began before the one before it had ended", result.Name)
			}
			if i > 0 {
				gaps = append(gaps, time.Duration((this.Began-last.Ended)*float64(time.Second)))
			}
			last = this
		}
		return median(gaps), nil
	}
}

// checkTrial wants the trial's one number in its metric, and in each file that it was to save.
func checkTrial(run gpudev.RunSpec, result gpudev.RunResult) error {
	loss, found := result.Metric("loss")
	if !found {
		return errors.New("it has no metric")
	}
	if run.Checkpoint == "" {
		return nil
	}
	for _, name := range []string{"model", "checkpoint/last"} {
		text, err := os.ReadFile(filepath.Join(run.OutputDir, result.Name, name))
		if err != nil {
			return err
		}
		if saved, _ := strconv.ParseFloat(strings.TrimSpace(string(text)), 64); saved != loss {
			return fmt.Errorf("its %s holds %q, and its loss is %v", name, text, loss)
		}
	}
	return nil
}

// rentedProvider rents out the sshd over a link, with a run folder that no sweep has used.
func (r *rig) rentedProvider(over link) gpudev.Provider {
	access := r.server.Access(r.links.Addrs[over])
	access.RunDir = r.newPath(r.server.Home)
	driver := &rented{oneMachine: oneMachine{access}}
	return gpudev.Provider(provider.NewHandle("rented", func(provider.Env) (provider.Driver, error) { return driver, nil }))
}

// rented is oneMachine with an end, which a sweep waits to see.
type rented struct {
	oneMachine
	ended sync.Map
}

func (m *rented) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	if _, ended := m.ended.Load(ref.ID); ended {
		return provider.Machine{ID: ref.ID, Status: provider.Cancelled}, nil
	}
	return m.oneMachine.Get(ctx, ref)
}

func (m *rented) End(_ context.Context, ref provider.Ref) error {
	m.ended.Store(ref.ID, true)
	return nil
}

// smallJob stands for five seconds of training, most of them spent waiting for the GPU.
const smallJob = `import json, os, time

with open(os.environ["GPUDEV_METRICS"], "a", buffering=1) as metrics:
    for step in range(1, 51):
        sum(i * i for i in range(20_000))
        time.sleep(0.098)
        print(json.dumps({"loss": 1 / step}), file=metrics)
with open(os.environ["GPUDEV_RESULT"], "w") as result:
    result.write(os.environ["SEED"])
`

// startTogether is what a person would write. Its arguments are the code, a folder for the results, and the seeds.
const startTogether = `cd "$1" && mkdir "$2" || exit
out=$2
shift 2
for seed; do
	SEED=$seed GPUDEV_METRICS=$out/$seed.metrics GPUDEV_RESULT=$out/$seed "$PYTHON" train.py &
done
wait`

func (r *rig) sharedCard() error {
	// Both get the interpreter itself, since PATH may lead one of them to a slow shim.
	python, err := r.output("python3", "-c", "import sys; print(sys.executable, end='')")
	if err != nil {
		return err
	}
	code := r.newPath(r.dir)
	if err := writeFile(filepath.Join(code, "train.py"), []byte(smallJob)); err != nil {
		return err
	}
	var seeds []string
	for seed := range trialsOnACard {
		seeds = append(seeds, strconv.Itoa(seed))
	}
	client, err := r.client(r.newPath(r.dir), localProvider())
	if err != nil {
		return err
	}
	ours := timed(func() error {
		results, err := client.Sweep(r.ctx, gpudev.SweepSpec{
			Trials: gpudev.Grid(map[string][]string{"SEED": seeds}), TrialGPUs: 1.0 / trialsOnACard,
			Run: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100"}, Dir: code, Env: map[string]string{"PYTHON": python}, Command: `"$PYTHON" train.py`},
		})
		for i, result := range results {
			if loss, _ := result.Metric("loss"); err == nil && (loss != 1.0/50 || string(result.Value) != seeds[i]) {
				err = fmt.Errorf("trial %s ended with the loss %v and the result %q", result.Name, loss, result.Value)
			}
		}
		return err
	})
	shell := timed(func() error {
		out := r.newPath(r.dir)
		err := r.program(append([]string{"env", "PYTHON=" + python, "sh", "-c", startTogether, "sh", code, out}, seeds...)...)
		for _, seed := range seeds {
			if text, _ := os.ReadFile(filepath.Join(out, seed)); err == nil && string(text) != seed {
				err = fmt.Errorf("the shell's job %s has the result %q", seed, text)
			}
		}
		return err
	})
	took, err := race(r.repeats, r.settled(ours), r.settled(shell))
	if err != nil {
		return err
	}
	r.report.atMost(comparison{"Eight small trials on one card", near, took[0], took[1], "a shell that starts them together"}, 1.25)
	return nil
}
