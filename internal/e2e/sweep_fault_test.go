package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// obstructed is a sweep whose outputs cannot be fetched until mend is called.
func obstructed(t *testing.T, trials int) (spec gpudev.SweepSpec, mend func()) {
	spec = gpudev.SweepSpec{Trials: numberedTrials(trials), Parallel: 1}
	obstacles := map[string]string{}
	for _, trial := range spec.Trials {
		obstacles[trial.Name+"/weights"] = ""
	}
	spec.Run = gpudev.RunSpec{Command: "mkdir weights; echo w > weights/a", Outputs: []string{"weights"}, OutputDir: folders.New(t, obstacles)}
	return spec, func() { require.NoError(t, os.RemoveAll(spec.Run.OutputDir)) }
}

func TestASweepThatCannotCollectStopsPilingUpMachines(t *testing.T) {
	b := newRunBench(t, 0)
	spec, mend := obstructed(t, 4)
	results, _ := b.Sweep(t.Context(), spec)
	assert.Len(t, b.live(), 2)
	require.ErrorContains(t, results[3].Err, "could not be collected")
	mend()
	_, err := b.Reap(t.Context())
	require.NoError(t, err)
}

func TestAClientWithAnotherDefaultProviderDeletesTheClone(t *testing.T) {
	r := newRig(t)
	onDisk(t, r.Client, "base", "true")
	spec, mend := obstructed(t, 1)
	spec.Run.Spec.Disk = "base"
	_, err := r.Sweep(t.Context(), spec)
	require.ErrorContains(t, err, "could not be fetched")
	mend()

	_, err = openClient(t, gpudev.Config{StateDir: r.stateDir, Standby: r.providers}).Reap(t.Context())
	require.NoError(t, err)
	disks, err := r.Disks(t.Context())
	require.NoError(t, err)
	assert.Len(t, disks, 1)
}

func TestTrialsWaitInLineWhereThereAreFewerMachinesThanParallel(t *testing.T) {
	r := newRig(t)
	onlyMachine := make(chan struct{}, 1)
	r.on(callCreate, func(context.Context) error {
		select {
		case onlyMachine <- struct{}{}:
			return nil
		default:
			return provider.Refused(gpudev.ErrNoCapacity)
		}
	})
	_, err := r.Sweep(t.Context(), gpudev.SweepSpec{
		Trials: numberedTrials(3), Parallel: 2, Run: gpudev.RunSpec{Command: "true"},
		OnTrial: func(info gpudev.RunInfo) {
			if info.Status == gpudev.RunSucceeded {
				<-onlyMachine
			}
		},
	})
	require.NoError(t, err)
}

func TestAStuckCallbackKeepsNoMachine(t *testing.T) {
	b := newRunBench(t, 0)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wait := inBackground(func() error {
		_, err := b.Sweep(ctx, gpudev.SweepSpec{Trials: numberedTrials(2), Run: gpudev.RunSpec{Command: "true"}, OnTrial: func(info gpudev.RunInfo) {
			if info.Status == gpudev.RunActive {
				<-t.Context().Done()
			}
		}})
		return err
	})
	b.until("both trials", func() bool {
		ended, _ := b.Runs(t.Context(), gpudev.RunSucceeded)
		return len(ended) == 2
	})
	cancel()
	require.NoError(t, wait())
}

func TestAResumedSweepRestartsNoMoreThanParallel(t *testing.T) {
	b := newRunBench(t, 0)
	notes := t.TempDir()
	o := orchestration{
		StateDir: b.stateDir, Name: "fewer", Trials: numberedTrials(3), Env: map[string]string{"NOTES": notes},
		Command: `[ $GPUDEV_ATTEMPT = 2 ] || { echo up >> "$NOTES/up"; sleep 600; }; mkdir "$NOTES/alone" && sleep 2 && rmdir "$NOTES/alone"`,
	}
	kill := o.start(t)
	b.until("all trials", func() bool {
		text, _ := os.ReadFile(filepath.Join(notes, "up"))
		return strings.Count(string(text), "up") == 3
	})
	kill()
	for _, sb := range b.live() {
		require.NoError(t, local.Preempt(b.stateDir, sb.ID()))
	}
	spec := o.spec()
	spec.Parallel = 1
	_, err := b.Sweep(t.Context(), spec)
	require.NoError(t, err)
}
