package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// saveStep writes a checkpoint file too long ago for a stop to have cut it off.
const saveStep = `save() { mkdir -p "$(dirname "ckpt/$1")"; echo "$2" > next; touch -t 202001010000 next; mv next "ckpt/$1"; }; `

// oneTrial takes its script from a secret, which may change between calls.
func (b *runBench) oneTrial(name, outputDir, script string) gpudev.SweepSpec {
	require.NoError(b.t, b.SetSecret("SCRIPT", script))
	return gpudev.SweepSpec{Name: name, Trials: []gpudev.Trial{{Name: "a"}}, Run: gpudev.RunSpec{
		Command: saveStep + `eval "$SCRIPT"`, Secrets: []string{"SCRIPT"},
		Checkpoint: "ckpt", CheckpointEvery: time.Hour, OutputDir: outputDir,
	}}
}

// interruptSweep is Ctrl-C, once the trial has printed "ready".
func (b *runBench) interruptSweep(spec gpudev.SweepSpec) gpudev.RunResult {
	b.t.Helper()
	var stdout transcript
	spec.Run.Stdout = &stdout
	ctx, cancel := context.WithCancel(b.t.Context())
	defer cancel()
	var results []gpudev.RunResult
	var sweeping sync.WaitGroup
	sweeping.Go(func() { results, _ = b.Sweep(ctx, spec) })
	b.until("the trial", stdout.has("ready"))
	cancel()
	sweeping.Wait()
	require.ErrorIs(b.t, results[0].Err, gpudev.ErrCancelled)
	return results[0]
}

// restoredBy resumes the sweep "s", and lists the folders and the files' lines that its trial finds.
func (b *runBench) restoredBy(outputDir string) []string {
	b.t.Helper()
	var stdout transcript
	spec := b.oneTrial("s", outputDir, `cd ckpt; find . -mindepth 1 -type d; find . -type f -exec grep -H . {} +`)
	spec.Run.Stdout = &stdout
	_, err := b.Sweep(b.t.Context(), spec)
	require.NoError(b.t, err)
	return strings.Fields(strings.ReplaceAll(stdout.String(), "[a] ./", ""))
}

func TestAStoppedTrialGoesOnFromItsCheckpoint(t *testing.T) {
	t.Parallel()
	for name, outputDir := range map[string]func(*runBench) string{
		"in the same folder":  func(b *runBench) string { return b.out },
		"in a new folder":     func(b *runBench) string { return b.t.TempDir() },
		"in the state folder": func(*runBench) string { return "" },
	} {
		t.Run(name, func(t *testing.T) {
			b := newRunBench(t, 0)
			b.out = folders.New(t, folders.Content{"a/ckpt/step-99/model": "another's"})
			b.interruptSweep(b.oneTrial("s", outputDir(b), `save config c; save step 1; echo ready; sleep 600`))
			b.interruptSweep(b.oneTrial("s", outputDir(b), `save step "$(cat ckpt/step)+2"; rm -f ckpt/config; echo ready; sleep 600`))
			assert.ElementsMatch(t, []string{"step:1+2"}, b.restoredBy(outputDir(b)))
		})
	}
}

func TestAStoppedTrialDoesNotGoOnFromWhatTheStopCutOff(t *testing.T) {
	b := newRunBench(t, 0)
	stopped := b.interruptSweep(b.oneTrial("s", b.out, `save step-1/model whole; mkdir ckpt/step-2; printf ha > ckpt/step-2/model
		echo ready; while sleep 0.1; do touch ckpt/step-2/model; done`))
	assert.Equal(t, "ha", b.output("a/ckpt.unverified-"+stopped.ID+"/step-2/model"))
	assert.ElementsMatch(t, []string{"step-1", "step-1/model:whole"}, b.restoredBy(b.out))
}

func TestAStoppedTrialDoesNotGoOnFromAnotherSweepsCheckpoint(t *testing.T) {
	b := newRunBench(t, 0)
	b.interruptSweep(b.oneTrial("s", b.out, `save config c; save model mine; echo ready; sleep 600`))
	_, err := b.Sweep(t.Context(), b.oneTrial("other", b.out, `save model theirs; save more theirs`))
	require.NoError(t, err)
	assert.Empty(t, b.restoredBy(b.out))
	b.until("the warning", b.events.has("changed or removed"))
}

func TestAResumedSweepRepeatsATrialThatWasOverButNotFinished(t *testing.T) {
	t.Parallel()
	for name, befall := range map[string]func(b *runBench, run *gpudev.Run){
		"killed while it was being stopped": func(b *runBench, run *gpudev.Run) {
			failure := journal.NewFailure(gpudev.ErrCancelled)
			rewriteRun(b.t, b.stateDir, run.ID(), func(r *runstore.Record) { r.Outcome = &runstore.Outcome{ExitCode: -1, Failure: &failure} })
		},
		"its machine has ended": func(b *runBench, _ *gpudev.Run) { require.NoError(b.t, b.live()[0].Cancel()) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newRunBench(t, 0)
			o := orchestration{
				StateDir: b.stateDir, Name: "s", Trials: []gpudev.Trial{{Name: "a"}}, OutputDir: b.out,
				Command: saveStep + `[ -e ckpt/step ] || { save step 7; sleep 600; exit 1; }; cp ckpt/step "$GPUDEV_RESULT"`,
			}
			kill := o.start(t)
			b.until("the checkpoint", func() bool { return b.output("a/ckpt/step") != "" })
			kill()
			befall(b, b.run("a"))

			results, err := b.Sweep(t.Context(), o.spec())
			require.NoError(t, err)
			assert.Equal(t, "7", string(results[0].Value))
		})
	}
}

func TestOutputsInTheStateFolderMoveWithIt(t *testing.T) {
	b := newRunBench(t, 0)
	stopped := b.interruptSweep(b.oneTrial("s", "", `save step 1; echo ready; sleep 600`))
	require.NoError(t, b.Close())
	before := b.stateDir
	b.stateDir = filepath.Join(t.TempDir(), "moved")
	require.NoError(t, os.Rename(before, b.stateDir))
	var err error
	b.Client, err = localClientAt(b.stateDir, 0, nil)
	require.NoError(t, err)

	assert.FileExists(t, filepath.Join(b.run(stopped.ID).Info().OutputDir, "ckpt", "step"))
	assert.Equal(t, []string{"step:1"}, b.restoredBy(""))
	assert.NoDirExists(t, before)
}
