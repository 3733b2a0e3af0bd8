//go:build linux || darwin

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

const patience = 2 * time.Minute

var programDir string

func TestMain(m *testing.M) {
	testkit.Parallel(16)
	code := testkit.Isolated(m.Run)
	_ = os.RemoveAll(programDir)
	os.Exit(code)
}

var buildProgram = sync.OnceValues(func() (program string, err error) {
	if programDir, err = os.MkdirTemp("", "gpudev-command-"); err != nil {
		return "", err
	}
	program = filepath.Join(programDir, "gpudev")
	return program, newcomer.BuildTo(program, ".")
})

// user runs the built program in a project folder, with an empty home folder.
type user struct {
	*newcomer.User
	t                *testing.T
	program, project string
}

func newUser(t *testing.T) *user {
	t.Parallel()
	program, err := buildProgram()
	require.NoError(t, err)
	u := &user{User: newcomer.New(t), t: t, program: program, project: t.TempDir()}
	u.Env = append(u.Env, "AWS_EC2_METADATA_DISABLED=true", "TERM=xterm", "GPUDEV_NO_ATTENDANT=1")
	return u
}

func (u *user) withAttendants() *user {
	u.Env = append(u.Env, "GPUDEV_NO_ATTENDANT=0")
	return u
}

func (u *user) write(name, text string) {
	path := filepath.Join(u.project, name)
	require.NoError(u.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o644))
}

// read returns the one file of the project that a pattern matches.
func (u *user) read(pattern string) string {
	u.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(u.project, pattern))
	require.Len(u.t, paths, 1, pattern)
	text, err := os.ReadFile(paths[0])
	require.NoError(u.t, err)
	return string(text)
}

func (u *user) command(args ...string) *exec.Cmd {
	cmd := u.Command(u.program, args...)
	cmd.Dir = u.project
	return cmd
}

type outcome struct {
	stdout, stderr string
	code           int
}

func (u *user) feed(stdin string, args ...string) outcome {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	code := exitStatus(u.t, cmd.Run())
	require.NotContains(u.t, stdout.String()+stderr.String(), "\x1b", "no colour or redrawing off a terminal")
	require.NotContains(u.t, stderr.String(), "\r")
	require.NotRegexp(u.t, `(Spec|Config|Client)\.[A-Z]|MaxSpend`, stderr.String(), "messages speak of flags")
	return outcome{stdout.String(), stderr.String(), code}
}

func exitStatus(t *testing.T, err error) int {
	t.Helper()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		return exit.ExitCode()
	}
	require.NoError(t, err)
	return 0
}

func (u *user) exits(code int, args ...string) outcome {
	u.t.Helper()
	got := u.feed("", args...)
	require.Equal(u.t, code, got.code, "gpudev %q\n%s%s", args, got.stdout, got.stderr)
	return got
}

func (u *user) ok(args ...string) outcome {
	u.t.Helper()
	return u.exits(0, args...)
}

// id runs a command that prints an id.
func (u *user) id(args ...string) string {
	u.t.Helper()
	return strings.TrimSuffix(u.ok(args...).stdout, "\n")
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// record is an item of a JSON listing. It does not share the program's types, so that a renamed key fails a test.
type record = map[string]any

func (u *user) records(args ...string) []record {
	u.t.Helper()
	return decode[[]record](u.t, u.ok(append(args, "--json")...).stdout)
}

func (u *user) only(args ...string) record {
	u.t.Helper()
	records := u.records(args...)
	require.Len(u.t, records, 1)
	return records[0]
}

func (u *user) requireNothingRuns() {
	u.t.Helper()
	require.Empty(u.t, u.records("list"))
	eventually(u.t, "the sandboxes' processes to end", func() bool {
		return !strings.Contains(strings.Join(u.Leftovers(), " "), "/proc/")
	})
}

func (u *user) awaitStatus(status string) {
	u.t.Helper()
	eventually(u.t, "a run to be "+status, func() bool { return len(u.records("runs", "--status", status)) == 1 })
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for start := time.Now(); !happened(); time.Sleep(200 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "waited for "+what)
	}
}

// gate returns a shell line that waits until open is called.
func (u *user) gate() (wait string, open func()) {
	path := filepath.Join(u.t.TempDir(), "open")
	return shellLine([]string{"sh", "-c", `until [ -e "$0" ]; do sleep 0.1; done`, path}),
		func() { require.NoError(u.t, os.WriteFile(path, nil, 0o644)) }
}

// session is the program while it runs.
type session struct {
	t        *testing.T
	cmd      *exec.Cmd
	terminal *os.File // nil unless it has one
	drained  chan struct{}

	mu     sync.Mutex
	output []byte
	seen   int
}

func (u *user) start(args ...string) *session {
	cmd := u.command(args...)
	output, err := cmd.StdoutPipe()
	require.NoError(u.t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(u.t, cmd.Start())
	return watch(u.t, cmd, output)
}

func (u *user) startOnTerminal(args ...string) *session {
	cmd := u.command(args...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _ = terminal.Close() })
	s := watch(u.t, cmd, terminal)
	s.terminal = terminal
	return s
}

func watch(t *testing.T, cmd *exec.Cmd, output io.Reader) *session {
	s := &session{t: t, cmd: cmd, drained: make(chan struct{})}
	go func() {
		defer close(s.drained)
		_, _ = io.Copy(s, output) // a terminal ends with an error
	}()
	return s
}

func (s *session) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.output = append(s.output, data...)
	return len(data), nil
}

func (s *session) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.output)
}

// await waits for text that follows what was last waited for.
func (s *session) await(text string) {
	s.t.Helper()
	shown := func() bool { return strings.Contains(s.String()[s.seen:], text) }
	if !assert.Eventually(s.t, shown, patience, 20*time.Millisecond) {
		s.t.Fatalf("no %q in:\n%s", text, s)
	}
	s.seen += strings.Index(s.String()[s.seen:], text) + len(text)
}

const ctrlC = "\x03"

func (s *session) press(keys string) {
	_, err := s.terminal.WriteString(keys)
	require.NoError(s.t, err)
}

func (s *session) exits(code int) {
	s.t.Helper()
	select {
	case <-s.drained:
	case <-time.After(patience):
		s.t.Fatalf("it did not end:\n%s", s)
	}
	require.Equal(s.t, code, exitStatus(s.t, s.cmd.Wait()), s.String())
}
