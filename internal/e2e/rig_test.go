package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// rigTimeout suits a loaded machine. A test that passes never waits that long.
const rigTimeout = 2 * time.Minute

var errScripted = errors.New("the API is down")

// rig is a client, its state folder and the providers that it has, all of one test's own.
type rig struct {
	*gpudev.Client
	*script // the first provider

	t         *testing.T
	stateDir  string
	providers []gpudev.Provider
	events    *eventLog
}

// newRig runs the test in parallel with others. Without scripts it has one that has no faults.
func newRig(t *testing.T, scripts ...*script) *rig {
	t.Helper()
	t.Parallel()
	return newSerialRig(t, scripts...)
}

func newSerialRig(t *testing.T, scripts ...*script) *rig {
	t.Helper()
	requireLocal(t)
	if len(scripts) == 0 {
		scripts = []*script{{}}
	}
	r := &rig{t: t, script: scripts[0], stateDir: t.TempDir(), events: new(eventLog)}
	for _, s := range scripts {
		s.cloud = pretendCloud(t.TempDir())
		r.providers = append(r.providers, s.provider(rigTimeout))
		t.Cleanup(func() {
			for _, m := range s.machines(t, provider.Filter{Ended: true}) {
				assert.NoError(t, s.backEnd(t).End(context.Background(), provider.Ref{ID: m.ID}))
			}
		})
	}
	r.Client = r.client(gpudev.Config{OnEvent: r.events.add})
	return r
}

func requireLocal(t *testing.T) {
	if !local.Supported {
		t.Skip("needs the local provider, which runs on Linux and macOS")
	}
}

// client opens another client, on the rig's providers and state folder unless config names others.
func (r *rig) client(config gpudev.Config) *gpudev.Client {
	r.t.Helper()
	config.StateDir = cmp.Or(config.StateDir, r.stateDir)
	if config.Providers == nil {
		config.Providers = r.providers
	}
	return openClient(r.t, config)
}

// confirmingWithin returns the first provider, for a client that waits only so long for a release.
func (r *rig) confirmingWithin(timeout time.Duration) []gpudev.Provider {
	return []gpudev.Provider{r.provider(timeout)}
}

// setConfirmTimeout puts in such a client.
func (r *rig) setConfirmTimeout(timeout time.Duration) {
	r.Client = r.client(gpudev.Config{Providers: r.confirmingWithin(timeout), OnEvent: r.events.add})
}

// stranger opens a client with the same login key and a state folder of its own.
func (r *rig) stranger() *gpudev.Client {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(r.stateDir, "id_ed25519"))
	require.NoError(r.t, err)
	key, err := ssh.ParsePrivateKey(text)
	require.NoError(r.t, err)
	return r.client(gpudev.Config{StateDir: r.t.TempDir(), Signers: []ssh.Signer{key}})
}

func openClient(t *testing.T, config gpudev.Config) *gpudev.Client {
	t.Helper()
	if config.StateDir == "" {
		config.StateDir = t.TempDir()
	}
	config.NoAttendant = true
	client, err := gpudev.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() }) // the tests of Close look at its error
	return client
}

func (r *rig) reserve(spec gpudev.Spec) *gpudev.Sandbox {
	r.t.Helper()
	sb, err := r.Reserve(r.t.Context(), spec)
	require.NoError(r.t, err)
	return sb
}

// find gets a sandbox as a later process would.
func (r *rig) find(ref string) *gpudev.Sandbox {
	r.t.Helper()
	sb, err := r.client(gpudev.Config{}).Get(r.t.Context(), ref)
	require.NoError(r.t, err)
	return sb
}

func (r *rig) reap() (ids []string) {
	r.t.Helper()
	reaped, err := r.client(gpudev.Config{}).Reap(r.t.Context())
	require.NoError(r.t, err)
	for _, info := range reaped {
		ids = append(ids, info.ID)
	}
	return ids
}

func (r *rig) exec(sb *gpudev.Sandbox, line string) string {
	r.t.Helper()
	result, err := sb.Exec(r.t.Context(), line)
	require.NoError(r.t, err)
	return strings.TrimSpace(result.Stdout)
}

// launch starts a line in the background, and returns once it has printed something.
func (r *rig) launch(ctx context.Context, sb *gpudev.Sandbox, line string) *gpudev.Cmd {
	r.t.Helper()
	cmd, printed := sb.Shell(ctx, line), new(transcript)
	cmd.Stdout = printed
	require.NoError(r.t, cmd.Start())
	r.await("the command's output", func() bool { return printed.String() != "" })
	return cmd
}

// sellOut makes requests for the default GPU wait in the queue.
func (r *rig) sellOut() { require.NoError(r.t, r.cloud.SetCapacity("H100-SXM", 0)) }

// running asks the back end, past the client, what is queued or running.
func (r *rig) running() (ids []string) {
	for _, m := range r.machines(r.t, provider.Filter{}) {
		ids = append(ids, m.ID)
	}
	return ids
}

func (s *script) backEnd(t *testing.T) provider.Driver {
	driver, err := local.Open(local.Config{Cloud: s.cloud}, provider.Env{})
	require.NoError(t, err)
	return driver
}

func (s *script) machines(t *testing.T, filter provider.Filter) []provider.Machine {
	machines, err := s.backEnd(t).List(context.Background(), filter)
	require.NoError(t, err)
	return machines
}

// journaled returns the entries whose end is not confirmed.
func (r *rig) journaled() []journal.Entry {
	entries, err := journal.Open(r.stateDir).Live()
	require.NoError(r.t, err)
	return entries
}

func (r *rig) requireNothingLeft() {
	r.t.Helper()
	require.Empty(r.t, r.running(), "on the provider")
	require.Empty(r.t, r.journaled(), "in the journal")
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		require.Less(r.t, time.Since(start), rigTimeout, "waited in vain for %s", what)
	}
}

func (r *rig) awaitEnd(sb *gpudev.Sandbox, cause error) {
	r.t.Helper()
	select {
	case <-sb.Done():
	case <-time.After(rigTimeout):
		r.t.Fatal("the sandbox has not ended")
	}
	require.ErrorIs(r.t, sb.Err(), cause)
}

func (r *rig) awaitEvent(kind gpudev.EventKind, text string) {
	r.t.Helper()
	r.await(fmt.Sprintf("a %s event with %q", kind, text), func() bool { return strings.Contains(r.events.text(kind), text) })
}

func (r *rig) awaitNothingRunning() {
	r.t.Helper()
	r.await("the machines' end", func() bool { return len(r.running()) == 0 })
}

type eventLog struct {
	mu     sync.Mutex
	events []gpudev.Event
}

func (l *eventLog) add(event gpudev.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, event)
}

func (l *eventLog) all() []gpudev.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events)
}

// text has a line for each event of a kind.
func (l *eventLog) text(kind gpudev.EventKind) (lines string) {
	for _, event := range l.all() {
		if event.Kind == kind {
			lines += event.Message + "\n"
		}
	}
	return lines
}

// inBackground returns a function that waits for call's error.
func inBackground(call func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}

func (r *rig) reserveInBackground(ctx context.Context, spec gpudev.Spec) (wait func() error) {
	return inBackground(func() error {
		_, err := r.Reserve(ctx, spec)
		return err
	})
}
