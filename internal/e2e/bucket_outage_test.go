package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestARunOutlastsABucketThatStaysDown(t *testing.T) {
	var down atomic.Bool
	b := newCheckpointBench(t, s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if down.Load() {
			http.Error(w, "", http.StatusForbidden)
		} else {
			next.ServeHTTP(w, r)
		}
	}))
	gate := filepath.Join(t.TempDir(), "gate")
	var stdout transcript
	spec := checkpointed(b.runBench, `echo $GPUDEV_RUN_ID; echo 1 > ckpt/step; until [ -e "$GATE" ]; do sleep 0.05; done; echo 22 > ckpt/step; printf w > model`, &stdout)
	spec.Env, spec.Outputs = map[string]string{"GATE": gate}, []string{"model"}
	wait := b.inBackground(t.Context(), spec)
	b.until("the start", stdout.has("\n"))
	b.until("the first save", func() bool { return b.stored(strings.TrimSpace(stdout.String()), "ckpt") != nil })
	down.Store(true)
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	result := wait()
	require.NoError(t, result.Err)
	assert.Empty(t, b.live())
	assert.Empty(t, result.Stored)
	want := folders.Content{"model": "w", "ckpt/step": "22\n"}
	assert.Equal(t, want, folders.Read(t, result.OutputDir))

	// The older save in the bucket is never taken for the run's.
	down.Store(false)
	assert.Nil(t, b.stored(result.ID, "ckpt"))
	_, err := b.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: result.ID, Path: "."})
	require.NoError(t, err)
	got := filepath.Join(t.TempDir(), "got")
	_, err = b.GetModel(t.Context(), "m", got, gpudev.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, want, folders.Read(t, got))
	out, _ := b.printed(gpudev.RunSpec{Resume: result.ID, Env: spec.Env, Command: "cat ckpt/step; touch model"})
	assert.Equal(t, "22\n", out)
}

func TestOutputsInTheBucketOutliveALaterCollectionThatLosesItsMachine(t *testing.T) {
	var refused atomic.Pointer[string]
	refused.Store(new("/objects/checkpoint/"))
	b := newBucketRuns(t, s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if text := refused.Load(); text != nil && r.Method == http.MethodPut && strings.Contains(r.URL.Path, *text) {
			http.Error(w, "", http.StatusForbidden)
		} else {
			next.ServeHTTP(w, r)
		}
	}))
	require.NoError(t, os.MkdirAll(filepath.Join(b.out, "model", "w", "full"), 0o777)) // so that no fetch succeeds
	run, err := b.StartRun(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{Spot: true}, Restarts: -1, Outputs: []string{"model"}, Checkpoint: "ckpt", CheckpointEvery: time.Hour, OutputDir: b.out,
		Command: `mkdir model; printf w > model/w; printf c > ckpt/last`,
	})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	waited := inBackground(func() error { _, err := run.Wait(ctx); return err })
	b.until("the outputs", b.events.has("will keep trying"))
	cancel()
	require.Error(t, waited())

	refused.Store(new("/objects/"))
	waited = inBackground(func() error { _, err := run.Wait(t.Context()); return err })
	b.until("the fetch", b.events.has("fetches them to"))
	b.preempt()
	require.ErrorIs(t, waited(), gpudev.ErrPreempted)
	assert.Equal(t, "w", inStore(t, b.Client, "runs/"+run.ID())["model/w"])
}
