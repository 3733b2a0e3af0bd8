package dashboard_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/dashboard"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }

const (
	patience = 2 * time.Minute
	origin   = "http://127.0.0.1:7420"
)

// rig is a dashboard, and apart from it the client that does the work.
type rig struct {
	t      *testing.T
	dir    string
	worker *gpudev.Client
	viewer *gpudev.Client
	board  *gpudev.Dashboard
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, dir: filepath.Join(t.TempDir(), "state")}
	r.worker, r.viewer = r.client(), r.client()
	r.board = r.viewer.Dashboard()
	return r
}

func newWorkingRig(t *testing.T) *rig {
	if !local.Supported {
		t.Skip("local sandboxes need Linux or macOS")
	}
	return newRig(t)
}

func (r *rig) client() *gpudev.Client {
	client, err := gpudev.New(gpudev.Config{
		StateDir: r.dir, Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: 36})}, NoAttendant: true,
		Names: map[string]string{"Client.Sweeps": "mytool sweeps"},
	})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, client.Close()) })
	return client
}

func (r *rig) request(method, path, body string) *http.Request {
	request := httptest.NewRequestWithContext(r.t.Context(), method, origin+r.board.Path()+path, strings.NewReader(body))
	if method == http.MethodPost {
		request.Header.Set("Content-Type", "application/json")
	}
	return request
}

func (r *rig) send(request *http.Request) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	r.board.ServeHTTP(reply, request)
	return reply
}

func (r *rig) ask(path string) *httptest.ResponseRecorder {
	return r.send(r.request(http.MethodGet, path, ""))
}

// get also checks that no list or map is null.
func get[Reply any](r *rig, path string) (reply Reply) {
	r.t.Helper()
	answer := r.ask(path)
	require.Equal(r.t, http.StatusOK, answer.Code, answer.Body.String())
	require.NotContains(r.t, answer.Body.String(), `":null`)
	require.NoError(r.t, json.Unmarshal(answer.Body.Bytes(), &reply))
	return reply
}

// await polls as the page does, until the reply is as wanted.
func await[Reply any](r *rig, path string, wanted func(Reply) bool) Reply {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		reply := get[Reply](r, path)
		if wanted(reply) {
			return reply
		}
		require.True(r.t, time.Now().Before(deadline), "%s stays at %+v", path, reply)
	}
}

func (r *rig) awaitLog(id, text string) {
	r.t.Helper()
	await(r, "api/runs/"+id+"/log", func(log dashboard.Log) bool { return strings.Contains(textOf(log), text) })
}

func textOf(log dashboard.Log) string {
	var text strings.Builder
	for _, part := range log.Parts {
		text.WriteString(part.Text)
	}
	return text.String()
}

func (r *rig) run(spec gpudev.RunSpec) gpudev.RunResult {
	result, err := r.worker.Run(r.t.Context(), spec)
	require.NotEmpty(r.t, result.ID, err)
	return result
}

func (r *rig) file(id, name string) string { return filepath.Join(r.dir, "runs", id, name) }

func (r *rig) write(path, text string) { require.NoError(r.t, os.WriteFile(path, []byte(text), 0o600)) }

func each[Item, Part any](items []Item, part func(Item) Part) (parts []Part) {
	for _, item := range items {
		parts = append(parts, part(item))
	}
	return parts
}
