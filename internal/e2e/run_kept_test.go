package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// runLog reads a run's stdout so far.
type runLog func() string

func (b *runBench) logOf(id string) runLog {
	run := b.run(id)
	return func() string {
		var log transcript
		require.NoError(b.t, run.Log(b.t.Context(), &log, nil))
		return log.String()
	}
}

func (log runLog) has(text string) func() bool {
	return func() bool { return strings.Contains(log(), text) }
}

func (b *runBench) awaitRelease() { b.until("the release", func() bool { return len(b.live()) == 0 }) }

func TestOutputsResultAndLogOutliveAMachineThatNobodyCollects(t *testing.T) {
	t.Parallel()
	for name, disk := range map[string]string{"on this computer": "", "on a disk": "work"} {
		t.Run(name, func(t *testing.T) {
			b := newRunBench(t, 4.95)
			id, finish := leftRun(b, func(spec *gpudev.RunSpec) {
				spec.Spec, spec.Dir, spec.CollectWithin = gpudev.Spec{Disk: disk, MaxSpend: 5}, t.TempDir(), time.Second
			})
			assert.Contains(t, b.events.String(), "outputs outlive it")
			sandbox := b.run(id).Info().SandboxID
			finish()
			b.awaitRelease()
			_, err := b.Reap(t.Context())
			require.NoError(t, err)
			assert.Equal(t, disk == "", b.status(id) == gpudev.RunSucceeded, "Reap pays for no machine")

			result, err := b.run(id).Wait(t.Context())
			require.NoError(t, err)
			assert.Equal(t, "42", string(result.Value))
			assert.Len(t, result.Metrics, 1)
			assert.Equal(t, 1, result.Attempts)
			assert.Equal(t, "m\n", b.output("model"))
			assert.Equal(t, "one\ntwo\n", b.logOf(id)())
			assert.Equal(t, sandbox, b.run(id).Info().SandboxID)
			homes, _ := os.ReadDir(filepath.Join(b.stateDir, "local", "homes"))
			assert.Empty(t, homes)
		})
	}
}

func TestARunThatReachesItsLimitUnattendedIsStoppedAndKeepsAll(t *testing.T) {
	b := newRunBench(t, dollarASecond)
	id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
		spec.Spec.MaxSpend, spec.Checkpoint = 16, "ckpt"
		spec.Command = `trap 'echo 7 > ckpt/step; echo m > model; echo bye; exit 0' TERM; while :; do sleep 0.1; done`
	})
	b.awaitRelease()
	assert.Equal(t, "bye\n", b.logOf(id)())
	result, err := b.run(id).Wait(t.Context())
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	assert.Equal(t, "7\nm\n", b.output("ckpt/step")+b.output("model"))
	assert.LessOrEqual(t, result.Spent, gpudev.USD(16))
}

func TestFilesThatNoMoneyIsLeftToFetchAreNamed(t *testing.T) {
	b := newRunBench(t, dollarASecond)
	id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
		spec.Spec, spec.Command, spec.CollectWithin = gpudev.Spec{Disk: "work", MaxSpend: 10}, "echo m > model", -1
	})
	b.awaitRelease()
	result, err := b.run(id).Wait(t.Context())
	require.ErrorContains(t, err, "left on disk work")
	assert.LessOrEqual(t, result.Spent, gpudev.USD(10))
	assert.Equal(t, "m\n", onDisk(t, b.Client, "work", "cat model"))
}

func TestACPUMachineFetchesWhatARunLeftOnAnOSDCDisk(t *testing.T) {
	t.Parallel()
	server := osdctest.Start(t, osdctest.Config{})
	client, out := server.Client(gpudev.Config{}), t.TempDir()
	run, err := client.StartRun(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: "h100", Disk: "work"}, Command: `echo m > model; echo 42 > "$GPUDEV_RESULT"`,
		Outputs: []string{"model"}, OutputDir: out, CollectWithin: time.Second,
	})
	require.NoError(t, err)
	require.Eventually(t, func() bool { return len(server.Billing()) == 0 }, runTimeout, 50*time.Millisecond)
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "42", string(result.Value))
	assert.FileExists(t, filepath.Join(out, "model"))
	assert.Empty(t, server.Billing())
	ended, err := client.List(t.Context(), gpudev.StatusCancelled)
	require.NoError(t, err)
	assert.Zero(t, ended[len(ended)-1].Info().GPUCount)
}

func TestAnUnattendedRunGetsTheTimeThatItsSandboxIsExtendedBy(t *testing.T) {
	b := newRunBench(t, 0)
	id, finish := leftRun(b, func(spec *gpudev.RunSpec) { spec.Spec.Duration, spec.FetchMargin = time.Minute, 52*time.Second })
	require.NoError(t, b.live()[0].Extend(t.Context(), time.Hour))
	time.Sleep(10 * time.Second)
	finish()
	_, err := b.run(id).Wait(t.Context())
	require.NoError(t, err)
}

func TestKeptOutputsOutlastFailedFetchesAndTheJournal(t *testing.T) {
	b := newRunBench(t, 0)
	b.out = folders.New(t, folders.Content{"model": "in the way"})
	id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
		spec.Command, spec.CollectWithin = "mkdir model; echo w > model/w", time.Second
	})
	b.awaitRelease()
	for range 4 {
		_, err := b.run(id).Wait(t.Context())
		require.ErrorContains(t, err, "They are kept")
	}
	require.NoError(t, os.Remove(filepath.Join(b.out, "model")))
	require.NoError(t, os.RemoveAll(filepath.Join(b.stateDir, "journal", "ended")))
	_, err := b.run(id).Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "w\n", b.output("model/w"))
}

func TestAPreemptionOnADiskLosesNoLogAndRepeatsNoFinishedRun(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]string{
		`echo $GPUDEV_ATTEMPT; [ $GPUDEV_ATTEMPT = 2 ] || sleep 600`: "1\n2\n", `echo $GPUDEV_ATTEMPT`: "1\n",
	} {
		t.Run(want, func(t *testing.T) {
			b := newRunBench(t, 0)
			id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
				spec.Spec, spec.Command, spec.Outputs = gpudev.Spec{Disk: "work", Spot: true}, command, nil
			})
			sign := map[string]string{"1\n": "exit.0", "1\n2\n": "stdout"}[want]
			b.until("the copy on the disk", func() bool {
				found, _ := filepath.Glob(filepath.Join(b.stateDir, "local/disks/work/*/.gpudev/runs/*/jobs/run", sign))
				if len(found) == 0 {
					return false
				}
				log, _ := os.ReadFile(filepath.Join(filepath.Dir(found[0]), "stdout"))
				return len(log) > 0
			})
			b.preempt()
			var stdout transcript
			_, err := b.run(id).Follow(t.Context(), &stdout, nil)
			require.NoError(t, err)
			assert.Equal(t, want, stdout.String())
		})
	}
}

func TestAFetchingMachineThatIsPreemptedIsReplaced(t *testing.T) {
	r := newRig(t)
	run, err := r.StartRun(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{Disk: "work"}, Command: `echo 42 > "$GPUDEV_RESULT"`, CollectWithin: time.Second})
	require.NoError(t, err)
	r.await("the machine's end", func() bool { return len(r.running()) == 0 })
	var preempted sync.Map
	var count atomic.Int32
	r.on(callDial, func(context.Context) error {
		for _, id := range r.running() {
			if _, again := preempted.LoadOrStore(id, true); !again && count.Add(1) <= 3 {
				return errors.Join(r.cloud.Preempt(id), errScripted)
			}
		}
		return nil
	})
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "42", string(result.Value))
	assert.Equal(t, int32(4), count.Load())
	r.requireNothingLeft()
}

func TestAMachineLostBeforeItsDiskHasTheResultGivesNoSuccessWithoutIt(t *testing.T) {
	t.Parallel()
	for name, fetchable := range map[string]bool{"it was fetched": true, "it could not be stored here": false} {
		t.Run(name, func(t *testing.T) {
			b := newRunBench(t, 0)
			id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
				spec.Spec = gpudev.Spec{Disk: "work", Spot: true}
				// The first folder keeps the result from being copied to the disk, and the second fails the collection.
				spec.Command = `mkdir ~/.gpudev/runs/"$GPUDEV_RUN_ID-1"/partial "${GPUDEV_RESULT%/run/result}/release-at"
					echo m > model; echo 42 > "$GPUDEV_RESULT"`
			})
			if !fetchable {
				require.NoError(t, os.MkdirAll(filepath.Join(b.stateDir, "runs", id, "result", "in the way"), 0o755))
			}
			_, err := b.run(id).Wait(t.Context())
			require.ErrorContains(t, err, "They are kept")
			b.preempt()

			result, err := b.run(id).Wait(t.Context())
			assert.Equal(t, "m\n", b.output("model"))
			if fetchable {
				require.NoError(t, err)
				assert.Equal(t, "42", string(result.Value))
			} else {
				require.ErrorContains(t, err, "ended before the result")
			}
		})
	}
}
