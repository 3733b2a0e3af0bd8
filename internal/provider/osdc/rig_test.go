package osdc_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// rig is a stand-in and a client of it.
type rig struct {
	*osdctest.Server
	t        *testing.T
	client   *gpudev.Client
	stateDir string
}

func start(t *testing.T, config osdctest.Config) *rig {
	t.Parallel()
	r := &rig{Server: osdctest.Start(t, config), t: t, stateDir: t.TempDir()}
	r.client = r.Client(gpudev.Config{StateDir: r.stateDir})
	return r
}

var noSSH = osdctest.Config{NoSSH: true}

func (r *rig) reserve(spec gpudev.Spec) *gpudev.Sandbox {
	r.t.Helper()
	sb, err := r.client.Reserve(context.Background(), spec)
	require.NoError(r.t, err)
	return sb
}

// request returns a sandbox once the server has it in this status.
func (r *rig) request(spec gpudev.Spec, status string) *gpudev.Sandbox {
	r.t.Helper()
	spec.NoWait = true
	sb := r.reserve(spec)
	r.await(sb.ID(), status)
	return sb
}

func (r *rig) await(id, status string) {
	r.t.Helper()
	r.eventually(func() bool { return r.Item(id).Text("status") == status })
}

func (r *rig) eventually(condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, time.Minute, 5*time.Millisecond)
}

func (r *rig) exec(sb *gpudev.Sandbox, script string) string {
	r.t.Helper()
	result, err := sb.Exec(r.t.Context(), script)
	require.NoError(r.t, err)
	return result.Stdout
}

func (r *rig) requireNothingLeft() {
	r.t.Helper()
	r.Quiesce()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		for _, id := range r.Billing() {
			entry, _ := journal.Open(r.stateDir).Read(id)
			t.Errorf("still billing: %v\nin the journal: %+v", r.Item(id), entry)
		}
	}, time.Minute, 5*time.Millisecond)
}

// fail gives the fault to the first n calls of an Op or Kind.
func (r *rig) fail(opOrKind string, n int, fault osdctest.Fault) {
	r.SetFaults(func(call osdctest.Call) osdctest.Fault {
		if n > 0 && (call.Op == opOrKind || call.Kind() == opOrKind) {
			n--
			return fault
		}
		return osdctest.None
	})
}

// news collects the messages of events.
type news struct {
	mu       sync.Mutex
	messages []string
}

func (n *news) add(e gpudev.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.messages = append(n.messages, e.Message)
}

func (n *news) with(words string) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.messages), func(message string) bool { return !strings.Contains(message, words) })
}

func (r *rig) awaitNews(n *news, words string) {
	r.t.Helper()
	r.eventually(func() bool { return len(n.with(words)) > 0 })
}

func inBackground(work func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return done
}

const cliID = "c11c11c1-0000-4000-8000-000000000001"

// fromCLI is the start of a message as the gpu-dev CLI sends it.
const fromCLI = `{"reservation_id": "` + cliID + `", "user_id": "` + osdctest.User + `", "version": "0.7.15", "github_user": "octocat", `

func (r *rig) clientWith(config osdc.Config) *gpudev.Client {
	return r.Client(gpudev.Config{StateDir: r.stateDir, Providers: []gpudev.Provider{gpudev.Provider(osdc.Handle(config))}})
}
