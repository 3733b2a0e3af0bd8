package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func checkpointed(b *runBench, command string, stdout *transcript) gpudev.RunSpec {
	return gpudev.RunSpec{
		Spec: gpudev.Spec{Spot: true}, Dir: b.t.TempDir(), Command: command, Stdout: stdout,
		Checkpoint: "ckpt", CheckpointEvery: 100 * time.Millisecond, OutputDir: b.out,
	}
}

func TestAPreemptedRunGoesOnFromItsOwnCheckpoint(t *testing.T) {
	b := newRunBench(t, 4.95)
	b.out = folders.New(t, folders.Content{"ckpt/step [99]": "from an earlier run", "ckpt/step-98/model": "so is this"})
	var stdout transcript
	wait := b.inBackground(t.Context(), checkpointed(b, `
		if [ "$GPUDEV_ATTEMPT" = 1 ]; then echo first; echo 5 > ckpt/step; sleep 600; fi
		ls ckpt; cat ckpt/step`, &stdout))
	b.until("the checkpoint", func() bool { return b.output("ckpt/step") == "5\n" && stdout.has("first")() })
	b.preempt()
	result := wait()
	require.NoError(t, result.Err)
	assert.Equal(t, 2, result.Attempts)
	assert.Equal(t, "first\nstep\n5\n", stdout.String())
	assert.Equal(t, "from an earlier run", b.output("ckpt.before-"+result.ID+"/step [99]"))
}

func TestWithoutRestartsAPreemptionEndsTheRun(t *testing.T) {
	b := newRunBench(t, 0)
	var stdout transcript
	spec := checkpointed(b, "echo so far; sleep 600", &stdout)
	spec.Restarts = -1
	wait := b.inBackground(t.Context(), spec)
	b.until("the start", stdout.has("so far"))
	b.preempt()
	result := wait()
	require.ErrorIs(t, result.Err, gpudev.ErrPreempted)
	assert.Equal(t, 1, result.Attempts)
}

func TestAHalfWrittenCheckpointNeverReplacesAGoodOne(t *testing.T) {
	b := newRunBench(t, 0)
	gates := t.TempDir()
	var stdout transcript
	spec := checkpointed(b, `
		pass() { until [ -e "$GATES/$1" ]; do sleep 0.05; done; }
		echo good > ckpt/model; echo old > ckpt/removed; pass 1
		rm ckpt/removed; exec 7> ckpt/model; printf ha >&7; mkdir ckpt/later; echo > ckpt/later/marker; pass 2
		printf l >&7; echo new > ckpt/fresh; exit 1`, &stdout)
	spec.Env, spec.Outputs = map[string]string{"GATES": gates}, []string{"."}
	wait := b.inBackground(t.Context(), spec)

	b.until("the good copy", func() bool { return b.output("ckpt/model") == "good\n" && b.output("ckpt/removed") != "" })
	require.NoError(t, os.WriteFile(filepath.Join(gates, "1"), nil, 0o644))
	b.until("a later round", func() bool { return b.output("ckpt/later/marker") != "" })
	assert.Equal(t, "good\n", b.output("ckpt/model"), "while it is open")
	require.NoError(t, os.WriteFile(filepath.Join(gates, "2"), nil, 0o644))

	result := wait()
	assert.Equal(t, 1, result.ExitCode)
	assert.Equal(t, "good\n", b.output("ckpt/model"), "after its writer died")
	assert.Equal(t, "hal", b.output("ckpt.unverified-"+result.ID+"/model"))
	assert.Equal(t, "new\n", b.output("ckpt.unverified-"+result.ID+"/fresh"))
	assert.Equal(t, "old\n", b.output("ckpt/removed"))
}

func TestACheckpointThatIsRewrittenAllTheTimeIsStillCopied(t *testing.T) {
	b := newSerialRunBench(t, 0) // a copy must fit between two rewrites, which it rarely does on a busy machine
	var stdout transcript
	spec := checkpointed(b, `until [ -e "$COPY" ]; do echo whole > next; mv next ckpt/state; sleep 0.15; done`, &stdout)
	spec.Env, spec.CheckpointEvery = map[string]string{"COPY": filepath.Join(b.out, "ckpt", "state")}, 2*time.Second
	spec.Spec.Duration = runTimeout
	_, err := b.Run(t.Context(), spec)
	require.NoError(t, err)
	assert.Equal(t, "whole\n", b.output("ckpt/state"))
}

func TestALateCollectorDoesNotTrustWhatAKilledCommandWasWriting(t *testing.T) {
	b := newRunBench(t, 0)
	b.out = folders.New(t, folders.Content{"ckpt/model": "good", "weights": "in the way"})
	spec := checkpointed(b, `mkdir weights; echo w > weights/a; printf ha > ckpt/model; kill -9 $$`, new(transcript))
	spec.Outputs, spec.CheckpointEvery = []string{"weights"}, time.Hour
	result, err := b.Run(t.Context(), spec)
	require.ErrorContains(t, err, "could not be fetched")
	time.Sleep(4 * time.Second)
	require.NoError(t, os.Remove(filepath.Join(b.out, "weights")))
	_, err = b.run(result.ID).Wait(t.Context())
	require.Error(t, err)
	assert.Equal(t, "good", b.output("ckpt/model"))
}

func TestARoundTrustsNothingOnceTheCommandHasDiedUnnoticed(t *testing.T) {
	b := newRunBench(t, 0)
	gate := filepath.Join(t.TempDir(), "gate")
	spec := checkpointed(b, `echo good > ckpt/model; until [ -e "$GATE" ]; do sleep 0.05; done
		exec 7> ckpt/model; printf ha >&7; echo dying >&2; exit 1`, new(transcript))
	spec.Env = map[string]string{"GATE": gate}
	wait := b.inBackground(t.Context(), spec)
	b.until("the good copy", func() bool { return b.output("ckpt/model") == "good\n" })

	// A log that takes nothing keeps the news of the end away, as a backlog or a lost link does.
	records, err := filepath.Glob(filepath.Join(b.stateDir, "runs", "*", "run.json"))
	require.NoError(t, err)
	log := filepath.Join(filepath.Dir(records[0]), "stderr")
	require.NoError(t, exec.Command("mkfifo", log).Run())
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	time.Sleep(15 * spec.CheckpointEvery)
	_, err = os.ReadFile(log)
	require.NoError(t, errors.Join(err, os.Remove(log)))

	result := wait()
	assert.Equal(t, 1, result.ExitCode)
	assert.Equal(t, "good\n", b.output("ckpt/model"))
	assert.Equal(t, "ha", b.output("ckpt.unverified-"+result.ID+"/model"))
}

func TestAFirstCollectorThatComesLateDoesNotTrustAKilledCommandsLastWrite(t *testing.T) {
	t.Parallel()
	leave := func(b *runBench, command string) *gpudev.Run {
		b.out = folders.New(b.t, folders.Content{"ckpt/model": "good"})
		id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
			spec.Command, spec.Outputs, spec.Checkpoint, spec.Env["OUT"] = command, nil, "ckpt", b.out
			spec.StopGrace = 2 * time.Second
		})
		return b.run(id)
	}
	collect := func(b *runBench, run *gpudev.Run) {
		result, err := run.Wait(b.t.Context())
		require.Error(b.t, err)
		assert.Equal(b.t, "good", b.output("ckpt/model"))
		assert.Equal(b.t, "ha", b.output("ckpt.unverified-"+result.ID+"/model"))
	}
	t.Run("killed with nobody attached", func(t *testing.T) {
		b := newRunBench(t, 0)
		run := leave(b, `printf ha > ckpt/model; kill -9 $$`)
		b.awaitStatus(run.ID(), gpudev.RunUncollected)
		time.Sleep(5 * time.Second)
		collect(b, run)
	})
	t.Run("killed by a stop that was left", func(t *testing.T) {
		b := newRunBench(t, 0)
		run := leave(b, `trap 'echo > "$OUT/term"' TERM; printf ha > ckpt/model; echo > "$OUT/up"; while :; do touch ckpt/model; sleep 0.1; done`)
		b.until("the trap", func() bool { return b.output("up") != "" })
		ctx, leaveStop := context.WithCancel(t.Context())
		defer leaveStop()
		stopped := inBackground(func() error { _, err := run.Stop(ctx); return err })
		b.until("TERM", func() bool { return b.output("term") != "" })
		leaveStop()
		_ = stopped() // on a slow machine the stop may be through first
		time.Sleep(6 * time.Second)
		collect(b, run)
	})
}

func TestATrainerWithWorkersHasTimeToSaveOnTerm(t *testing.T) {
	testkit.Program(t, "python3")
	b := newRunBench(t, 0)
	var stdout transcript
	spec := checkpointed(b, "true && python3 train.py | tee log", &stdout)
	spec.Dir = folders.New(t, folders.Content{"train.py": `
import concurrent.futures, signal, time
if __name__ == "__main__":
    stop = []
    with concurrent.futures.ProcessPoolExecutor(1) as loader:
        loader.submit(time.sleep, 0).result()
        signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
        print("training")
        while not stop:
            loader.submit(time.sleep, 0.2).result()
        loader.submit(time.sleep, 7).result()
    with open("ckpt/state", "w") as f:
        f.write("saved")
    print("saved")
`})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	wait := b.inBackground(ctx, spec)
	b.until("the start", stdout.has("training"))
	stop()
	require.ErrorIs(t, wait().Err, gpudev.ErrCancelled)
	assert.Equal(t, folders.Content{"ckpt/state": "saved"}, folders.Read(t, b.out))
	assert.Equal(t, "training\nsaved\n", stdout.String())
}

func TestARestartOnADiskGetsTheWholeSavesThatNobodyHadCopied(t *testing.T) {
	b := newRunBench(t, 0)
	id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
		spec.Spec, spec.Checkpoint, spec.Outputs = gpudev.Spec{Disk: "work", Spot: true}, "ckpt", nil
		spec.Command = saveStep + `[ $GPUDEV_ATTEMPT = 1 ] || exec ls ckpt
			save step-1/model 1; save step-1/state 1; save step-2/model 2; touch ckpt/step-2/model; echo up; sleep 600`
	})
	b.until("the saves", b.logOf(id).has("up"))
	b.preempt()
	var stdout transcript
	_, err := b.run(id).Follow(t.Context(), &stdout, nil)
	require.NoError(t, err)
	assert.Equal(t, "up\nstep-1\n", stdout.String())
	assert.Equal(t, "2\n", b.output("ckpt.unverified-"+id+"/step-2/model"))
	assert.Equal(t, "ckpt\n", onDisk(t, b.Client, "work", "ls -d ckpt .gpudev 2>/dev/null || true"))
}

func TestACommandThatTakesItsCheckpointForAFileGetsAHint(t *testing.T) {
	b := newRunBench(t, 0)
	spec := checkpointed(b, "echo weights > model.pt", new(transcript))
	spec.Checkpoint = "model.pt"
	_, err := b.Run(t.Context(), spec)
	assert.ErrorContains(t, err, "RunSpec.Checkpoint names a folder")
}
