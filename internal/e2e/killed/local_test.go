//go:build linux

package killed

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

// onThisComputer has no run yet. Nothing follows one that is started, as if its client had gone.
func onThisComputer(t *testing.T, bucket *s3server.Server) (*orphan, *gpudev.Client) {
	testkit.Program(t, "python3")
	t.Setenv("GPUDEV_PROVIDER", "local")
	t.Setenv("GPUDEV_STORE", bucket.Location)
	bucket.Setenv(t)
	o := &orphan{T: t, bucket: bucket, stateDir: t.TempDir()}
	return o, o.client(o.stateDir)
}

// stageRun returns once the run's machine has ended itself.
func (o *orphan) stageRun(client *gpudev.Client, spec gpudev.RunSpec) *gpudev.Run {
	spec.CollectWithin = -1 // so only staging ends it
	run, err := client.StartRun(o.Context(), spec)
	require.NoError(o, err)
	o.id = run.ID()
	eventually(o.T, "the machine's end", func() bool {
		live, err := client.List(o.Context())
		return err == nil && len(live) == 0
	})
	return run
}

func TestALocalMachineStagesWhatAClientCollects(t *testing.T) {
	// Each case has a folder of its own. A name that ends in a slash is an empty folder.
	cases := []struct{ output, kept, left string }{
		{`a\b/*.pt`, `a\b/x.pt`, `ab/x.pt`},
		{`a\\b/*.pt`, `a\\b/x.pt`, `a\b/x.pt`},
		{`a\b/c/**`, `a\b/c/d\e/x`, `ab/c/x`},
		{`*/x.pt`, `a\b/x.pt`, `a\b/y.pt`},
		{`*/a\b/x`, `d/a\b/x d/ab/x`, `d/b/x`},
		{`a\b`, `a\b/x`, `ab/x`},
		{`a\/*.pt`, `a\/*.pt`, `a\/x.pt`},
		{`run\[1]/*`, `run[1]/f`, `run1/f`},
		{`run[1]/*`, `run[1]/f run1/f`, `run2/f`},
		{`[!a]x`, `bx éx`, `ax`},
		{`a[`, `a[`, `a`},
		{`**/*.pt`, `.a.pt d/e/b.pt f.pt/`, `d/c.txt g/`},
		{`out`, `out/`, `other/`},
		{`out`, `out/x out/d/e/`, `outer/`},
		{`step-?`, `step-1/ step-2/d/`, `step-10/`},
		{`out/**`, `out/d/`, `d/`},
		{`*/best`, `a/best/`, `b/ c/worst/`},
		{`out`, `out/x`, `out/.gpudev-0123abcd-0123abcd-00000000.part out/.gpudev-pin-1/x`},
	}
	spec, want := gpudev.RunSpec{Dir: t.TempDir()}, folders.Content{}
	folders.Write(t, spec.Dir, folders.Content{"train.py": ""})
	for i, c := range cases {
		folder := fmt.Sprint(i, "/")
		spec.Outputs = append(spec.Outputs, folder+c.output)
		for name := range strings.FieldsSeq(c.kept + " " + c.left) {
			spec.Command += "mkdir -p " + shell.Quote(filepath.Dir(folder+name)) + "\n"
			if !strings.HasSuffix(name, "/") {
				spec.Command += "true >" + shell.Quote(folder+name) + "\n"
			}
		}
		for name := range strings.FieldsSeq(c.kept) {
			want[folder+name] = ""
		}
	}
	o, client := onThisComputer(t, s3server.Start(t))
	attended, err := client.Run(t.Context(), spec)
	require.NoError(t, err)
	o.id = attended.ID
	assert.Equal(t, want, o.stored(), "attended")

	run := o.stageRun(client, spec)
	assert.Equal(t, want, o.stored(), "staged")
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "runs/"+o.id, result.Stored)
	assert.Empty(t, o.staged())
}

func TestAStagedRunLeavesNoCopyOfItsLogOnItsDisk(t *testing.T) {
	o, client := onThisComputer(t, s3server.Start(t))
	run := o.stageRun(client, gpudev.RunSpec{Spec: gpudev.Spec{Disk: "data"}, Command: "mkdir empty; echo said", Outputs: []string{"empty"}})
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "runs/"+o.id, result.Stored)
	var log strings.Builder
	require.NoError(t, run.Log(t.Context(), &log, &log))
	assert.Equal(t, "said\n", log.String())

	sb, err := client.Reserve(t.Context(), gpudev.Spec{Disk: "data"})
	require.NoError(t, err)
	o.sandbox = sb
	assert.Equal(t, "./empty\n", o.sh("find . -name empty -o -name stdout"))
}

func TestARunThatWasStagedAsItWasPreemptedGoesOnFromItsCheckpoint(t *testing.T) {
	// The machine gets no answer to its manifest, so it cannot end itself first.
	var once sync.Once
	confirmed := make(chan struct{})
	bucket := s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !fromMachine(r) || !strings.HasSuffix(r.URL.Path, "/1/manifest") {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		once.Do(func() { close(confirmed) })
		<-r.Context().Done()
	})
	o, client := onThisComputer(t, bucket)
	run, err := client.StartRun(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{Spot: true}, Checkpoint: "ckpt", Outputs: []string{"model"}, CollectWithin: -1, Command: `
			if [ "$GPUDEV_ATTEMPT" = 1 ]; then
				echo first; echo saved >ckpt/state; touch -d '1 hour ago' ckpt/state; exit 143
			fi
			echo second; cp ckpt/state model`,
	})
	require.NoError(t, err)
	o.id = run.ID()
	eventually(t, "the manifest", func() bool {
		select {
		case <-confirmed:
			return true
		default:
			return false
		}
	})
	live, err := client.List(t.Context())
	require.NoError(t, err)
	require.Len(t, live, 1)
	require.NoError(t, local.Preempt(o.stateDir, live[0].ID()))

	result, err := run.Wait(t.Context())
	require.NoError(t, err, o.events.String())
	assert.Equal(t, 2, result.Attempts)
	assert.Equal(t, folders.Content{"ckpt/state": "saved\n", "model": "saved\n"}, o.stored())
	var log strings.Builder
	require.NoError(t, run.Log(t.Context(), &log, &log))
	assert.Equal(t, "first\nsecond\n", log.String())
	assert.Empty(t, o.staged())
}
