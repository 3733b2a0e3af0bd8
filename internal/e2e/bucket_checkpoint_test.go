package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

// checkpointBench is a runBench whose client has a bucket.
type checkpointBench struct{ *runBench }

func newCheckpointBench(t *testing.T, server *s3server.Server) checkpointBench {
	server.Setenv(t)
	b := checkpointBench{newSerialRunBench(t, 0)}
	b.out = ""
	b.useBucket(server.Location)
	return b
}

// useBucket closes the client, and puts another in its place. "" means no bucket.
func (b checkpointBench) useBucket(location string) {
	require.NoError(b.t, b.Close())
	b.t.Setenv("GPUDEV_STORE", location)
	client, err := localClientAt(b.stateDir, 0, gpudev.Progress(&b.events))
	require.NoError(b.t, err)
	b.Client = client
}

// stored returns a folder of a run in the bucket, or nil.
func (b checkpointBench) stored(id, folder string) folders.Content {
	dir := filepath.Join(b.t.TempDir(), "got")
	if b.GetStorage(b.t.Context(), "runs/"+id+"/"+folder, dir, gpudev.GetOptions{}) != nil {
		return nil
	}
	return folders.Read(b.t, dir)
}

func TestARestartGetsItsCheckpointFromTheBucket(t *testing.T) {
	b := newCheckpointBench(t, s3server.Start(t))
	spec := checkpointed(b.runBench, `
		if [ "$GPUDEV_ATTEMPT" = 1 ]; then
			mkdir -p step-5 ckpt/runs; echo 5 > step-5/model; touch -t 202001010000 step-5/model
			mv step-5 ckpt/; ln -s ../step-5 ckpt/runs/latest; sleep 600
		fi
		readlink ckpt/runs/latest; cat ckpt/runs/latest/model; date -r ckpt/step-5/model +%Y
		mkdir ckpt/step-6; echo 6 > ckpt/step-6/model; rm -r ckpt/step-5 ckpt/runs`, nil)
	spec.Stdout = nil // not a nil *transcript
	run, err := b.StartRun(t.Context(), spec)
	require.NoError(t, err)
	ctx, leave := context.WithCancel(t.Context())
	left := make(chan struct{})
	go func() {
		defer close(left)
		_, _ = run.Wait(ctx)
	}()
	b.until("the checkpoint", func() bool { return b.stored(run.ID(), "ckpt")["runs/latest/model"] == "5\n" })
	leave()
	<-left
	b.preempt()

	// The run keeps its bucket under a client that has none.
	location := os.Getenv("GPUDEV_STORE")
	b.useBucket("")
	var stdout transcript
	result, err := b.run(run.ID()).Follow(t.Context(), &stdout, nil)
	require.NoError(t, err)
	assert.Equal(t, 2, result.Attempts)
	assert.Equal(t, "../step-5\n5\n2020\n", stdout.String())
	b.useBucket(location)
	assert.Equal(t, folders.Content{"step-6/model": "6\n"}, b.stored(run.ID(), "ckpt"))
	for name := range folders.Read(t, filepath.Join(b.stateDir, "runs")) {
		assert.NotContains(t, name, "step-", "on the client's disk")
	}
	assert.NotContains(t, b.events.String(), "through this computer")
}

func TestAResumeGoesOnWhereverTheCheckpointIs(t *testing.T) {
	server := s3server.Start(t)
	b := newCheckpointBench(t, server)
	var stdout transcript
	spec := checkpointed(b.runBench, `
		cat ckpt/latest 2>/dev/null; echo "$(cat ckpt/step 2>/dev/null)x" > next; mv next ckpt/step; ln -sfn step ckpt/latest`, &stdout)
	result, err := b.Run(t.Context(), spec)
	require.NoError(t, err)
	for _, location := range []string{server.Location, server.NewLocation(), "", server.Location} {
		b.useBucket(location)
		result, err = b.Run(t.Context(), gpudev.RunSpec{Resume: result.ID, Stdout: &stdout})
		require.NoError(t, err, location)
	}
	assert.Equal(t, "x\nxx\nxxx\nxxxx\n", stdout.String())
	assert.Equal(t, "xxxxx\n", b.stored(result.ID, "ckpt")["step"])

	require.NoError(t, b.DeleteStorage(t.Context(), "runs/"+result.ID))
	_, err = b.Run(t.Context(), gpudev.RunSpec{Resume: result.ID})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, "runs/"+result.ID+"/ckpt of "+server.Location+" has been changed or removed")
}

func TestAStoppedTrialGoesOnFromTheWholeSavesInTheBucket(t *testing.T) {
	b := newCheckpointBench(t, s3server.Start(t))
	stopped := b.interruptSweep(b.oneTrial("s", "", `save step-1/model whole; mkdir ckpt/step-2; exec 7> ckpt/step-2/model; printf ha >&7
		echo ready; while sleep 0.1; do touch ckpt/step-2/model; done`))
	assert.Equal(t, folders.Content{"step-2/model": "ha"}, b.stored(stopped.ID, "ckpt.unverified-"+stopped.ID))
	assert.ElementsMatch(t, []string{"step-1", "step-1/model:whole"}, b.restoredBy(""))
}

func TestACheckpointThatTheBucketRefusesIsWarnedOfAndSentLater(t *testing.T) {
	var refusing atomic.Bool
	b := newCheckpointBench(t, s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if refusing.Load() && r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/objects/checkpoint/") {
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
		} else {
			next.ServeHTTP(w, r)
		}
	}))
	gate := filepath.Join(t.TempDir(), "gate")
	spec := checkpointed(b.runBench, `echo 1 > ckpt/model; until [ -e "$GATE" ]; do sleep 0.05; done`, new(transcript))
	spec.Env = map[string]string{"GATE": gate}
	refusing.Store(true)
	wait := b.inBackground(t.Context(), spec)
	b.until("a warning", b.events.has("could not copy its checkpoint, and will keep trying"))
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	b.until("another at the end", b.events.has("could not copy its last checkpoint, and will keep trying"))
	refusing.Store(false)
	result := wait()
	require.NoError(t, result.Err)
	assert.Equal(t, folders.Content{"model": "1\n"}, b.stored(result.ID, "ckpt"))
	assert.NotContains(t, b.events.String(), "Signature")
}

func TestARestartOnADiskPutsTheWholeSavesThatNobodyHadCopiedInTheBucket(t *testing.T) {
	b := newCheckpointBench(t, s3server.Start(t))
	id, _ := leftRun(b.runBench, func(spec *gpudev.RunSpec) {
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
	assert.Equal(t, folders.Content{"step-1/model": "1\n", "step-1/state": "1\n"}, b.stored(id, "ckpt"))
	assert.Equal(t, folders.Content{"step-2/model": "2\n"}, b.stored(id, "ckpt.unverified-"+id))
}

func TestATrialThatIsStoppedTwiceOnSharedMachinesGoesOnFromTheBucket(t *testing.T) {
	b := newCheckpointBench(t, s3server.Start(t))
	for _, script := range []string{`save config c; save step 1`, `save step "$(cat ckpt/step)+2"; rm -f ckpt/config`} {
		spec := b.oneTrial("s", "", script+"; echo ready; sleep 600")
		spec.Reuse = true
		b.interruptSweep(spec)
	}
	assert.ElementsMatch(t, []string{"step:1+2"}, b.restoredBy(""))
}

func TestAnotherComputerIsToldThatACheckpointInTheBucketIsNotTheLast(t *testing.T) {
	var refusing atomic.Bool
	server := s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if refusing.Load() && r.Method == http.MethodPut {
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
		} else {
			next.ServeHTTP(w, r)
		}
	})
	b := newCheckpointBench(t, server)
	gate := filepath.Join(t.TempDir(), "gate")
	spec := checkpointed(b.runBench, `echo 1 > ckpt/model; until [ -e "$GATE" ]; do sleep 0.05; done; echo 2 | tee out > ckpt/model`, new(transcript))
	spec.Spec.Name, spec.Env, spec.Outputs = "cut", map[string]string{"GATE": gate}, []string{"out"}
	wait := b.inBackground(t.Context(), spec)
	b.until("the first save", func() bool { return b.stored("cut", "ckpt") != nil })
	refusing.Store(true)
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	cut := wait()
	require.NoError(t, cut.Err)
	refusing.Store(false)
	whole, err := b.Run(t.Context(), spec)
	require.NoError(t, err)

	b.stateDir = t.TempDir()
	b.useBucket(server.Location)
	assert.Equal(t, folders.Content{"model": "2\n"}, b.stored(whole.ID, "ckpt"))
	assert.Equal(t, folders.Content{"model": "1\n"}, b.stored(cut.ID, "ckpt"))
	b.until("a warning", b.events.has(cut.ID+" has not confirmed this checkpoint"))
	assert.NotContains(t, b.events.String(), whole.ID+" has not confirmed")
}
