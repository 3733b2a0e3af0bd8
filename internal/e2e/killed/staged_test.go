//go:build linux

package killed

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/store/s3blob"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

const token = "hunter2-hunter2"

// work is what a test chooses of a RunSpec.
type work struct {
	Command, Checkpoint, Dir, OutputDir string
	Outputs                             []string
	CollectWithin                       time.Duration
}

func (w work) spec() gpudev.RunSpec {
	return gpudev.RunSpec{
		Command: "echo started; until [ -e /tmp/go ]; do sleep 0.2; done\n" + w.Command, Outputs: w.Outputs, Checkpoint: w.Checkpoint,
		Dir: w.Dir, OutputDir: w.OutputDir, CollectWithin: w.CollectWithin, Secrets: []string{"TOKEN"}, Env: map[string]string{"PLAIN": "env-value"},
	}
}

// orphan is a run with a bucket, whose client has been killed and has left no attendant. Its command waits for proceed.
type orphan struct {
	*testing.T
	cloud        cloud
	bucket       *s3server.Server
	stateDir, id string
	sandbox      *gpudev.Sandbox
	events       testkit.Buffer
}

func newOrphan(t *testing.T, provider string, bucket *s3server.Server, w work) *orphan {
	machine.Require(t)
	o := &orphan{T: t, cloud: clouds[provider](t), bucket: bucket, stateDir: t.TempDir()}
	for _, variable := range slices.Concat(o.cloud.env, []string{"GPUDEV_PROVIDER=" + provider, "GPUDEV_STORE=" + bucket.Location}) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	client := o.client(o.stateDir)
	require.NoError(t, client.SetSecret("TOKEN", token))
	w.Dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(w.Dir, "scalars"), eventFile(), 0o600))
	order, err := json.Marshal(w)
	require.NoError(t, err)
	victim := start(t, append([]string{"GPUDEV_STATE_DIR=" + o.stateDir, "GPUDEV_NO_ATTENDANT=1"}, bucket.Env...))
	require.Equal(t, "started", victim.ask("work "+string(order)))
	victim.Kill()
	bucket.Setenv(t) // only now, since a stand-in's first process inherits this one's variables

	runs, err := client.Runs(t.Context())
	require.NoError(t, err)
	require.Len(t, runs, 1)
	o.id = runs[0].ID()
	o.sandbox, err = client.Get(t.Context(), o.cloud.billing()[0])
	require.NoError(t, err)
	return o
}

func (o *orphan) client(stateDir string) *gpudev.Client {
	client, err := gpudev.New(gpudev.Config{StateDir: stateDir, NoAttendant: true, OnEvent: func(e gpudev.Event) { _, _ = o.events.Write([]byte(e.Message + "\n")) }})
	require.NoError(o, err)
	o.Cleanup(func() { assert.NoError(o, client.Close()) })
	return client
}

func (o *orphan) sh(line string) string {
	o.Helper()
	out, err := o.sandbox.Exec(o.Context(), line)
	require.NoError(o, err)
	return out.Stdout
}

func (o *orphan) proceed() { o.sh("touch /tmp/go") }

func (o *orphan) awaitRelease() {
	eventually(o.T, "the machine's end", func() bool { return len(o.cloud.billing()) == 0 })
}

// awaitWait returns how many seconds are left until the machine gives itself back.
func (o *orphan) awaitWait() (seconds int) {
	var text string
	eventually(o.T, "the time of the release", func() bool {
		text = o.sh(`for f in $(find /tmp /run /root /var/tmp -name release-at -size +0 2>/dev/null); do echo $(($(cat "$f") - $(date +%s))); done`)
		return text != ""
	})
	require.NoError(o, json.Unmarshal([]byte(text), &seconds))
	return seconds
}

func (o *orphan) run() *gpudev.Run {
	run, err := o.client(o.stateDir).GetRun(o.Context(), o.id)
	require.NoError(o, err)
	return run
}

// stored is what a client with an empty state folder gets.
func (o *orphan) stored() folders.Content {
	dir := filepath.Join(o.TempDir(), "copy")
	require.NoError(o, o.client(o.TempDir()).GetStorage(o.Context(), "runs/"+o.id, dir, gpudev.GetOptions{}))
	return folders.Read(o.T, dir)
}

// staged returns the objects of all staging areas.
func (o *orphan) staged() map[string]string {
	bucket, err := s3blob.Open(o.bucket.Location)
	require.NoError(o, err)
	listed, err := bucket.List(o.Context(), "staging/")
	require.NoError(o, err)
	objects := map[string]string{}
	for _, object := range listed {
		text, err := blob.ReadAll(o.Context(), bucket, object.Key, object.Size)
		require.NoError(o, err)
		objects[object.Key] = string(text)
	}
	return objects
}

// eventFile has the scalar "acc", of 0.5.
func eventFile() (file []byte) {
	sum := func(data []byte) uint32 {
		crc := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
		return (crc>>15 | crc<<17) + 0xa282ead8
	}
	opened := binary.LittleEndian.AppendUint64([]byte{0x09}, math.Float64bits(float64(time.Now().Add(time.Hour).Unix())))
	for _, event := range [][]byte{append(opened, "\x1a\x0dbrain.Event:2"...), []byte("\x10\x01\x2a\x0c\x0a\x0a\x0a\x03acc\x15\x00\x00\x00\x3f")} {
		size := binary.LittleEndian.AppendUint64(nil, uint64(len(event)))
		file = binary.LittleEndian.AppendUint32(append(file, size...), sum(size))
		file = binary.LittleEndian.AppendUint32(append(file, event...), sum(event))
	}
	return file
}

func fromMachine(r *http.Request) bool {
	return r.Method == http.MethodPut && r.URL.Query().Has("X-Amz-Signature") && strings.Contains(r.URL.Path, "/staging/")
}

func TestARunWhoseClientWasKilledFillsTheBucketAndEndsItsMachine(t *testing.T) {
	// By default only a client can end a machine of Hot Aisle's.
	for _, provider := range []string{"runpod", "vastai"} {
		t.Run(provider, func(t *testing.T) {
			if provider != "runpod" {
				testkit.ReleaseOnly(t)
			}
			outputDir := t.TempDir()
			o := newOrphan(t, provider, s3server.Start(t), work{Outputs: []string{"out", "*.txt"}, Checkpoint: "ckpt", OutputDir: outputDir, Command: `
				mkdir out tb ckpt/step-1; echo weights >out/model; ln -s model out/best; echo note >a.txt; echo other >b.bin
				echo state >ckpt/step-1/state; ln -s step-1 ckpt/latest; cp scalars tb/events.out.tfevents.1
				echo "my $TOKEN"; echo warned >&2; echo '{"loss": 0.25}' >>"$GPUDEV_METRICS"; echo "{\"score\": 42, \"key\": \"$TOKEN\"}" >"$GPUDEV_RESULT"`})

			// The brackets keep the search from finding itself.
			key := "[" + o.bucket.Secret[:1] + "]" + o.bucket.Secret[1:]
			assert.Empty(t, o.sh(`grep -rlas -D skip -e '`+key+`' -e 'X-Amz-[S]ignature' -e 'import base64, [j]son' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /tmp /var/tmp /run "$HOME"; :`))
			o.proceed()
			o.awaitRelease()
			for key, text := range o.staged() {
				assert.NotContains(t, text, token, key)
				assert.NotContains(t, text, "env-value", key)
			}

			var readers errgroup.Group
			for range 3 {
				stranger := o.client(t.TempDir())
				readers.Go(func() error { _, err := stranger.ListStorage(t.Context(), "runs/"+o.id); return err })
			}
			require.NoError(t, readers.Wait())
			files := o.stored()
			for name, text := range map[string]string{"out/model": "weights\n", "out/best": "weights\n", "a.txt": "note\n", "ckpt/step-1/state": "state\n"} {
				assert.Equal(t, text, files[name], name)
			}
			assert.NotContains(t, files, "b.bin")
			model, err := o.client(t.TempDir()).PublishModel(t.Context(), gpudev.PublishSpec{Name: "net", Run: o.id, Path: "out"})
			require.NoError(t, err)
			assert.Equal(t, map[string]float64{"loss": 0.25, "score": 42, "acc": 0.5, "step": 1}, model.Origin.Metrics)
			assert.Positive(t, model.Origin.Spent)

			run := o.run()
			assert.Equal(t, gpudev.RunUncollected, run.Info().Status)
			var stdout, stderr strings.Builder
			require.NoError(t, run.Log(t.Context(), &stdout, &stderr))
			assert.Equal(t, "started\nmy ***************\n", stdout.String())
			assert.Equal(t, "warned\n", stderr.String())
			result, err := run.Wait(t.Context())
			require.NoError(t, err)
			assert.JSONEq(t, `{"score": 42, "key": "***************"}`, string(result.Value))
			assert.Len(t, result.Metrics, 2)
			assert.Equal(t, 1, result.Attempts)
			assert.Equal(t, "runs/"+o.id, result.Stored)
			assert.Equal(t, gpudev.RunSucceeded, run.Info().Status)
			assert.Equal(t, "weights\n", folders.Read(t, outputDir)["out/model"])
			assert.Empty(t, o.staged())
			assert.Equal(t, files, o.stored())
			assert.Empty(t, o.cloud.billing())
		})
	}
}

func TestAFailedRunIsStagedWithWhatItWroteAndASlowUploadOutlastsCollectWithin(t *testing.T) {
	bucket := s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if fromMachine(r) && strings.HasSuffix(r.URL.Path, "/manifest") {
			time.Sleep(4 * time.Second)
		}
		next.ServeHTTP(w, r)
	})
	o := newOrphan(t, "runpod", bucket, work{Outputs: []string{"model.pt"}, CollectWithin: time.Second, Command: `echo w >modle.pt; echo broken >&2; exit 3`})
	o.proceed()
	o.awaitRelease()

	_, err := o.client(o.stateDir).Reap(t.Context())
	require.NoError(t, err)
	run := o.run()
	assert.Equal(t, gpudev.RunFailed, run.Info().Status)
	result, err := run.Wait(t.Context())
	var exit *gpudev.ExitError
	require.ErrorAs(t, err, &exit)
	assert.Equal(t, 3, result.ExitCode)
	assert.Contains(t, exit.Error(), "broken")
	assert.NotErrorIs(t, err, fs.ErrNotExist)
	assert.Equal(t, folders.Content{"rescued-" + o.id + "/modle.pt": "w\n"}, o.stored())
}

func TestAMachineWhoseURLsHaveExpiredWaitsForAClient(t *testing.T) {
	bucket := s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if fromMachine(r) && strings.HasSuffix(r.URL.Path, "/manifest") {
			http.Error(w, "<Error><Code>AccessDenied</Code><Message>Request has expired</Message></Error>", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
	o := newOrphan(t, "runpod", bucket, work{Outputs: []string{"model.pt"}, Command: `echo w >model.pt`})
	o.proceed()
	assert.Greater(t, o.awaitWait(), 3000)
	_, err := o.client(t.TempDir()).ListStorage(t.Context(), "runs/"+o.id)
	require.ErrorIs(t, err, gpudev.ErrNotFound, "nothing is confirmed")

	_, err = o.run().Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, folders.Content{"model.pt": "w\n"}, o.stored())
	assert.Empty(t, o.cloud.billing())
	assert.Empty(t, o.staged())
	eventually(t, "the reason", func() bool { return strings.Contains(o.events.String(), "HTTP 403 AccessDenied") })
	assert.NotContains(t, o.events.String(), "X-Amz")
}

func TestAStagedRunIsNotGivenUpWhileItsBucketRefuses(t *testing.T) {
	var refusing atomic.Bool
	bucket := s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if refusing.Load() {
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
	o := newOrphan(t, "runpod", bucket, work{Command: `echo 42 >"$GPUDEV_RESULT"`})
	o.proceed()
	o.awaitRelease()

	refusing.Store(true)
	_, err := o.run().Wait(t.Context())
	require.ErrorContains(t, err, "may have its outputs and log in "+bucket.Location)
	refusing.Store(false)
	require.NoError(t, o.client(o.stateDir).Attend(t.Context()))
	result, err := o.run().Result(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, "42", string(result.Value))
}

func TestAContainerThatRestartsWhileItStagesWaitsForAClientByTheUsualRule(t *testing.T) {
	var sending atomic.Bool
	bucket := s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if fromMachine(r) && strings.HasSuffix(r.URL.Path, "/manifest") {
			_, _ = io.Copy(io.Discard, r.Body)
			sending.Store(true)
			<-r.Context().Done()
			return
		}
		next.ServeHTTP(w, r)
	})
	o := newOrphan(t, "vastai", bucket, work{Outputs: []string{"model.pt"}, Command: `echo w >model.pt`})
	o.proceed()
	eventually(t, "the upload", sending.Load)
	o.cloud.restart(o.sandbox.ID())
	var err error
	o.sandbox, err = o.client(o.stateDir).Get(t.Context(), o.sandbox.ID())
	require.NoError(t, err)
	assert.InDelta(t, 3300, o.awaitWait(), 301)

	_, err = o.run().Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, folders.Content{"model.pt": "w\n"}, o.stored())
	assert.Empty(t, o.cloud.billing())
}
