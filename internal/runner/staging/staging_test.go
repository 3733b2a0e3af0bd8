//go:build unix

package staging

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// rig is the folders of a command that has ended, and a store behind URLs.
type rig struct {
	*testing.T
	Area
	artifacts         *artifact.Store
	url, work, runDir string
	onPut             func()
}

func newRig(t *testing.T, files folders.Content) *rig {
	artifacts, err := artifact.Open(t.TempDir(), "")
	require.NoError(t, err)
	r := &rig{T: t, Area: Area{artifacts.Blobs(), Prefix("run-a-b", 1)}, artifacts: artifacts, work: t.TempDir(), runDir: t.TempDir(), onPut: func() {}}
	folders.Write(t, r.runDir, folders.Content{"run/started": "", "jobs/run/exit.0": "", "jobs/run/stdout": ""})
	began := time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(filepath.Join(r.runDir, "run/started"), began, began))
	folders.Write(t, r.work, files)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("ETag", `"stored"`)
		data, err := io.ReadAll(request.Body)
		if r.onPut(); err == nil {
			assert.NoError(t, r.Blobs.Put(request.Context(), request.URL.Path[1:], data))
		}
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *rig) PresignPut(_ context.Context, key string, valid time.Duration) (string, time.Time, error) {
	return r.url + "/" + key, time.Now().Add(valid), nil
}

func (r *rig) PresignGet(context.Context, string, time.Duration) (string, time.Time, error) {
	return "", time.Time{}, fs.ErrPermission
}

// send runs the machine's program, and returns why it failed.
func (r *rig) send(request Request) (reason string) {
	for _, output := range request.Outputs {
		request.Marker.Outputs = append(request.Marker.Outputs, string(output.Path)+"/"+string(output.Pattern))
	}
	program, _, err := r.Offer(r.Context(), r, request)
	require.NoError(r, err)
	cmd := exec.Command(testkit.Program(r, "python3"), "-I", "-", r.runDir)
	cmd.Dir, cmd.Stdin = r.work, strings.NewReader(program)
	out, err := cmd.CombinedOutput()
	require.Empty(r, string(out))
	note, _ := os.ReadFile(filepath.Join(r.runDir, string(runscript.Unstaged)))
	require.Equal(r, err != nil, len(note) > 0)
	return string(note)
}

func (r *rig) stage(request Request) *Left {
	require.Empty(r, r.send(request))
	left, err := r.Read(r.Context())
	require.NoError(r, err)
	return left
}

func (r *rig) text(entry store.Entry) string {
	text, err := io.ReadAll(r.artifacts.OpenFile(r.Context(), entry))
	require.NoError(r, err)
	return string(text)
}

// pathsOf leaves folders out.
func pathsOf(tree store.Tree) (paths []string) {
	for _, entry := range tree {
		if !entry.Mode.IsDir() {
			paths = append(paths, entry.Path)
		}
	}
	return paths
}

func under(folder, pattern string) []Output { return []Output{{[]byte(folder), []byte(pattern)}} }

func TestAMachineSelectsWhatAClientWould(t *testing.T) {
	names := []string{".a.pt", "a.pt", "a/b/c.pt", "a/z", "ax", "bx", "run[1]/f", "step-1/x", "step-10/x", "x-y", `x\y/f`, "é.pt"}
	files := folders.Content{}
	for _, name := range names {
		files[name] = name
	}
	for _, pattern := range []string{"*.pt", "?.pt", "**/*.pt", "a/**", "a/**/**/z", "step-?/", "[!a]x", "[^b-z]x", "[z-a]x", `x[\-]y`, "run[1]/*", `run\[1]/*`, `x\y/*`, `x\\y/*`, "*/f", "*.bin"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			var want []string
			for _, name := range names {
				if filesync.Selects(pattern, name) {
					want = append(want, name)
				}
			}
			left := newRig(t, files).stage(Request{Outputs: under(".", pattern), Rescue: Rescue{Files: 99, Size: 999}})
			assert.Equal(t, want, pathsOf(left.Outputs))
			assert.Equal(t, want == nil, len(left.Missing) > 0)
		})
	}
}

func TestOutputsFollowLinksAndACheckpointKeepsThoseInsideIt(t *testing.T) {
	r := newRig(t, folders.Content{
		"blob": "far", "out/a": "1", "out/best": "-> a", "out/far": "-> ../blob", "out/up": "-> ..", "out/lost": "-> nowhere", "out/private/x": "",
		"out/ckpt/s1/w": "w", "out/ckpt/latest": "-> ./s1/", "out/ckpt/base": "-> ../../blob",
	})
	left := r.stage(Request{Marker: Marker{Checkpoint: "out/ckpt"}, Outputs: under("out", ""), Private: "out/private"})
	assert.Equal(t, []string{"out/a", "out/best", "out/far"}, pathsOf(left.Outputs))
	assert.Equal(t, "far", r.text(left.Outputs[2]))
	assert.Equal(t, []string{"base", "s1/w"}, pathsOf(left.Checkpoint))
	require.Len(t, left.Saves.Files, 3)
	assert.Equal(t, "s1", left.Saves.Files[1].Link)
}

func TestAMachineMasksAsAClientWould(t *testing.T) {
	r, secrets := newRig(t, nil), []string{"aaaaaaab", "line one of a key\nline two of a key", "1234567"}
	log := strings.Repeat("a", 1<<20+3) + "b line two of a key 1234567 aaaaaaa"
	folders.Write(t, r.runDir, folders.Content{"jobs/run/stdout": log, "run/metrics": `{"n": 1234567, "s": "aaaaaaab"}`})
	left := r.stage(Request{Secrets: secrets})
	assert.True(t, string(mask.ForText(secrets).Apply([]byte(log))) == r.text(left.Job[runscript.Stdout]))
	assert.JSONEq(t, `{"n": 1234567, "s": "********"}`, r.text(left.Job[runscript.Metrics]))
}

func TestTheSamplesOfGPUsAreStagedUnmasked(t *testing.T) {
	const line = "1712345678 10 0:97:1024:81559\n"
	r := newRig(t, nil)
	folders.Write(t, r.runDir, folders.Content{string(runscript.GPUUse): line})
	assert.Equal(t, line, r.text(r.stage(Request{Secrets: []string{"12345678"}}).Job[runscript.GPUUse]))
}

func TestNothingIsConfirmedUnlessAllIsSent(t *testing.T) {
	r := newRig(t, folders.Content{"a": "1", "b": "2"})
	assert.Contains(t, r.send(Request{Outputs: under("model", ""), Rescue: Rescue{Files: 1, Size: 99}}), "wrote too much")

	r.onPut = func() { _ = os.WriteFile(filepath.Join(r.work, time.Now().String()), nil, 0o600) }
	assert.Contains(t, r.send(Request{Outputs: under(".", "")}), "still changing")
	state, err := r.State(t.Context())
	require.NoError(t, err)
	assert.False(t, state.Confirmed)
}

func TestAnAnswerThatIsNotABucketsConfirmsNothing(t *testing.T) {
	r := newRig(t, folders.Content{"a": "1"})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		_, _ = io.WriteString(w, "please log in")
	}))
	defer proxy.Close()
	r.url = proxy.URL
	assert.Contains(t, r.send(Request{Outputs: under("a", "")}), "does not arrive")
}

func TestAnOutputThatIsOpenForWritingIsNotConfirmedUnlessItIsALog(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	for _, name := range []string{"model.pt", "GPU.CSV", "events.out.tfevents.1", "train_log.txt", "log1", "catalog", "log.bin", ".log", "élog"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, folders.Content{"logs/" + name: "half"})
			file, err := os.OpenFile(filepath.Join(r.work, "logs", name), os.O_WRONLY|os.O_APPEND, 0)
			require.NoError(t, err)
			defer func() { assert.NoError(t, file.Close()) }()
			request := Request{Outputs: under("logs", "")}
			if !filesync.IsLog(name) {
				assert.Contains(t, r.send(request), name+" was still open for writing")
				return
			}
			r.onPut = func() { _, _ = file.WriteString(" and more") }
			assert.Regexp(t, "^half", r.text(r.stage(request).Outputs[0]))
		})
	}
}

func TestAManifestThatIsNotValidIsDamaged(t *testing.T) {
	r := newRig(t, folders.Content{"ckpt/s1/w": "w", "ckpt/latest": "-> s1"})
	r.stage(Request{Marker: Marker{Checkpoint: "ckpt"}})
	text, err := blob.ReadAll(t.Context(), r.Blobs, r.manifest(), maxManifestSize)
	require.NoError(t, err)
	for name, change := range map[string][2]string{
		"cut off":          {`]}`, `]`},
		"no status":        {`"outcome":"0"`, `"outcome":""`},
		"a link outside":   {`"link":"czE="`, `"link":"Li4="`},
		"a path outside":   {`czEvdw==`, `Li4vdw==`},
		"a folder outside": {`"folders":[]`, `"folders":["Li4="]`},
		"a foreign slot":   {`\"slot\":`, `\"slot\":999`},
		"a report absent":  {`"rescued":`, `"other":`},
	} {
		require.Contains(t, string(text), change[0], name)
		require.NoError(t, r.Blobs.Put(t.Context(), r.manifest(), []byte(strings.ReplaceAll(string(text), change[0], change[1]))))
		_, err := r.Read(t.Context())
		assert.ErrorIs(t, err, store.ErrDamaged, name)
	}
}

func TestNothingIsOfferedForANameThatTheMarkerWouldChange(t *testing.T) {
	r := newRig(t, nil)
	for _, marker := range []Marker{{Outputs: []string{"out", "caf\xe9/*.pt"}}, {Checkpoint: "caf\xe9"}} {
		_, _, err := r.Offer(t.Context(), r, Request{Marker: marker})
		assert.ErrorContains(t, err, "not UTF-8")
	}
}
