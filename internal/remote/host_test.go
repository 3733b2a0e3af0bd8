package remote

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

const patience, tick = time.Minute, 20 * time.Millisecond

func TestMain(m *testing.M) {
	testkit.Parallel(8)
	goleak.VerifyTestMain(m)
}

func connect(t testing.TB, server *sshd.Server, access provider.Access) *Host {
	h := New(Config{Access: access, Keys: sshkeys.NewRing([]ssh.Signer{server.Key}, "")})
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	return h
}

func start(t testing.TB, config sshd.Config) (*Host, *sshd.Server) {
	server := sshd.Start(t, config)
	return connect(t, server, server.Access(server.Addr)), server
}

func startBehind(t testing.TB, config relay.Config) (*Host, *relay.Relay) {
	server := sshd.Start(t, sshd.Config{})
	link := relay.Start(t, server.Addr, config)
	return connect(t, server, server.Access(link.Addr)), link
}

func output(t testing.TB, h *Host, script string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, h.Run(t.Context(), script, nil, &out))
	return out.String()
}

// warm waits until the next command will find a spare session.
func warm(t testing.TB, h *Host) {
	t.Helper()
	output(t, h, ":")
	output(t, h, ":")
	require.Eventually(t, func() bool {
		h.logins.mu.Lock()
		defer h.logins.mu.Unlock()
		return len(h.logins.spares) == h.logins.most
	}, patience, tick)
}

func TestStreamsAreExactDespiteNoisyStartUpFiles(t *testing.T) {
	for _, shell := range []string{"bash", "zsh"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			h, server := start(t, sshd.Config{Shell: shell, Noisy: true})
			facts, err := h.Facts(t.Context())
			require.NoError(t, err)
			assert.True(t, facts.Noisy && facts.HasBash)
			assert.Equal(t, server.Home, facts.Home)

			data := bytes.Repeat([]byte("\x00\n\xff\x1e"), 1<<20)
			stream, err := h.Open(t.Context(), sshconn.Bulk, "cat; echo why >&2; exit 4")
			require.NoError(t, err)
			defer func() { assert.NoError(t, stream.Close()) }()
			go func() {
				_, err := stream.Write(data)
				assert.NoError(t, errors.Join(err, stream.CloseWrite()))
			}()
			echoed, err := io.ReadAll(stream)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(data, echoed))
			assert.Equal(t, &ExitError{Code: 4, Stderr: "why"}, stream.Wait())

			require.NoError(t, h.Control(t.Context(), "echo hello >made"))
			pipe, err := h.SFTP(t.Context(), sshconn.Interactive)
			require.NoError(t, err)
			client, err := sftp.NewClientPipe(pipe, pipe)
			require.NoError(t, err)
			info, err := client.Stat("made")
			require.NoError(t, err)
			assert.EqualValues(t, 6, info.Size())
			assert.NoError(t, client.Close())
		})
	}
}

func TestLoginShellsThatAreNotPOSIXStartCommands(t *testing.T) {
	for _, shell := range []string{"fish", "tcsh"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			h, _ := start(t, sshd.Config{Shell: shell})
			assert.Equal(t, "it's\n", output(t, h, `echo "it's"`))
			process, err := h.Start(t.Context(), Command{Request: Request{Script: "test -t 1"}, Terminal: TerminalOf(nil, nil)})
			require.NoError(t, err)
			assert.NoError(t, process.Wait())
		})
	}
}

func TestAMissingSFTPServerIsUnsupported(t *testing.T) {
	t.Parallel()
	h, _ := start(t, sshd.Config{Options: []string{"Subsystem sftp /no/such/server"}})
	pipe, err := h.SFTP(t.Context(), sshconn.Interactive)
	require.NoError(t, err)
	_, err = pipe.Read(make([]byte, 1))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestAReplacedHomeKeepsTheImagesLoginFilesAndRunsThePreludeLast(t *testing.T) {
	t.Parallel()
	server := sshd.Start(t, sshd.Config{Root: true})
	require.NoError(t, os.WriteFile(filepath.Join(server.Home, ".profile"), []byte("export ORDER=image\n"), 0o644))
	access := server.Access(server.Addr)
	access.Home, access.Prelude = filepath.Join(server.Home, "new disk"), "echo noise; ORDER=$ORDER,prelude"
	h := connect(t, server, access)
	output(t, h, `echo 'ORDER=$ORDER,disk' >~/.profile`)
	assert.Equal(t, access.Home+" "+access.Home+" image,disk,prelude\n", output(t, h, `echo "$PWD" ~ $ORDER`))
}

func TestReadySortsItsFailures(t *testing.T) {
	t.Parallel()
	server, other := sshd.Start(t, sshd.Config{}), sshd.Start(t, sshd.Config{Options: []string{"ForceCommand echo go away"}})
	assert.ErrorIs(t, connect(t, other, server.Access(server.Addr)).Ready(t.Context()), errs.ErrAuth)
	assert.ErrorIs(t, connect(t, server, other.Access(server.Addr)).Ready(t.Context()), sshconn.ErrHostKey)

	err := connect(t, other, other.Access(other.Addr)).Ready(t.Context())
	assert.ErrorIs(t, err, errs.ErrConnectionLost)
	assert.ErrorContains(t, err, "go away")

	access := server.Access(server.Addr)
	access.Verify = "[ -e right-pod ] || { echo wrong pod >&2; exit 1; }"
	h := connect(t, server, access)
	err = h.Ready(t.Context())
	assert.ErrorIs(t, err, errs.ErrConnectionLost)
	assert.ErrorContains(t, err, "wrong pod")
	require.NoError(t, os.WriteFile(filepath.Join(server.Home, "right-pod"), nil, 0o644))
	assert.NoError(t, h.Ready(t.Context()))
}

func TestCloseFreesCallsOnAFrozenLink(t *testing.T) {
	t.Parallel()
	h, link := startBehind(t, relay.Config{})
	process, err := h.Start(t.Context(), Command{Request: Request{Script: "sleep 600"}})
	require.NoError(t, err)
	stream, err := h.Open(t.Context(), sshconn.Interactive, "cat")
	require.NoError(t, err)
	link.Freeze()
	calls := []func() error{
		process.Wait,
		stream.Wait,
		func() error { _, err := stream.Write(make([]byte, 64<<20)); return err },
		func() error { return h.Control(t.Context(), ":") },
		func() error { _, err := h.SFTP(t.Context(), sshconn.Bulk); return err },
		func() error { _, err := h.DialContext(t.Context(), "tcp", link.Addr); return err },
	}
	results := make(chan error)
	for _, call := range calls {
		go func() { results <- call() }()
	}
	time.Sleep(100 * time.Millisecond)
	require.NoError(t, h.Close())
	for range calls {
		assert.ErrorIs(t, <-results, sshconn.ErrClosed)
	}
}

func TestAnEndedContextFreesAStreamOnAFrozenLink(t *testing.T) {
	t.Parallel()
	h, link := startBehind(t, relay.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	stream, err := h.Open(ctx, sshconn.Interactive, "cat")
	require.NoError(t, err)
	link.Freeze()
	time.AfterFunc(100*time.Millisecond, cancel)
	_, err = stream.Write(make([]byte, 64<<20))
	assert.ErrorIs(t, err, context.Canceled)
	_, err = io.ReadAll(stream)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestAServerWithOneSessionAConnectionStillServesABurst(t *testing.T) {
	t.Parallel()
	h, _ := start(t, sshd.Config{Options: []string{"MaxSessions 1"}})
	results := make(chan error)
	for range 6 {
		go func() { results <- h.Run(t.Context(), "sleep 0.3", nil, nil) }()
	}
	for range 6 {
		assert.NoError(t, <-results)
	}
}

func TestCommandsOutliveTheirSpareShellsAndRunFolder(t *testing.T) {
	t.Parallel()
	h, server := start(t, sshd.Config{})
	warm(t, h)
	require.NoError(t, h.Control(t.Context(), `for p in $(grep -l 'GPUDEV_COMMAN[D]=' /proc/[0-9]*/environ | tr -cd '0-9\n'); do kill -9 $p; done; :`))
	assert.Equal(t, "a\n", output(t, h, "echo a; rm -r .run"))
	for range claimsPerSweep + 10 {
		output(t, h, ":")
	}
	claims, err := filepath.Glob(filepath.Join(server.Home, ".run/claims/*/*"))
	require.NoError(t, err)
	assert.NotEmpty(t, claims)
	assert.Less(t, len(claims), claimsPerSweep)
}

func TestAJobIsStartedOnceUnderOneID(t *testing.T) {
	t.Parallel()
	h, _ := start(t, sshd.Config{})
	results := make(chan error)
	for range 8 {
		go func() { results <- h.Spawn(t.Context(), "run-1", Request{Script: "echo ran >>count; echo 0123456789"}) }()
	}
	for range 8 {
		require.NoError(t, <-results)
	}
	var out strings.Builder
	_, err := h.Follow(t.Context(), &Follower{ID: "run-1"})
	require.NoError(t, err)
	follower := Follower{ID: "run-1", Stdout: Log{To: &out, Offset: 4}}
	over, err := h.Follow(t.Context(), &follower)
	require.NoError(t, err)
	assert.True(t, over)
	assert.Equal(t, "456789\n", out.String())
	assert.EqualValues(t, 11, follower.Stdout.Offset)
	assert.Equal(t, "ran\n", output(t, h, "cat count; [ ! -e .run/jobs/run-1/waited ]"))

	require.NoError(t, h.AbandonJob("late"))
	require.NoError(t, h.Spawn(t.Context(), "late", Request{Script: "touch late"}))
	_, err = h.Follow(t.Context(), &Follower{ID: "late"})
	assert.Equal(t, &ExitError{Code: 137, Signal: "KILL"}, err)
	output(t, h, "[ ! -e late ] && [ -e .run/jobs/late/waited ]")
}

func TestAnEndedContextStopsACommandWhoseAnswerWasLost(t *testing.T) {
	t.Parallel()
	server := sshd.Start(t, sshd.Config{})
	link := relay.Start(t, server.Addr, relay.Config{})
	h, direct := connect(t, server, server.Access(link.Addr)), connect(t, server, server.Access(server.Addr))
	_, err := h.Facts(t.Context()) // the login takes many round trips
	require.NoError(t, err)
	link.SetRoundTrip(time.Second)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error)
	go func() { done <- h.Run(ctx, "echo $$ >pid; sleep 600", nil, nil) }()
	output(t, direct, "until [ -s pid ]; do sleep 0.02; done")
	link.Cut()
	time.AfterFunc(200*time.Millisecond, cancel)
	if err := <-done; errors.Is(err, errs.ErrConnectionLost) {
		t.Log("the machine is so slow that the answer beat the cut")
		return
	}
	output(t, direct, "while kill -0 $(cat pid); do sleep 0.05; done")
}

func TestStoppingWorksFromPsAlone(t *testing.T) {
	testkit.Program(t, "ps")
	defer func(original string) { surveyScript = original }(surveyScript)
	require.Contains(t, surveyScript, "/proc/self/stat")
	surveyScript = strings.Replace(surveyScript, "/proc/self/stat", "/no/proc", 1)
	h, _ := start(t, sshd.Config{})
	require.NoError(t, h.Spawn(t.Context(), "a", Request{Script: "(sleep 600 & echo $! >orphan); setsid sleep 600 & echo $! >child; wait"}))
	output(t, h, "until [ -s child ]; do sleep 0.02; done")
	require.NoError(t, h.KillJob(t.Context(), "a"))
	output(t, h, "! ps -o stat= -p $(cat orphan),$(cat child) | grep -v Z")
	require.NoError(t, h.Close())
}

func TestAJobOutlivesAFullDiskAndAKilledFollower(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "ps")
	server := sshd.Start(t, sshd.Config{SmallDisk: 1 << 20})
	access := server.Access(server.Addr)
	access.RunDir = server.SmallDir
	h := connect(t, server, access)
	require.NoError(t, h.Spawn(t.Context(), "a", Request{Script: `until parent=$(ps -o ppid= -C tail); do sleep 0.05; done
set -e -- $parent; kill -KILL $1; head -c 3000000 /dev/zero; touch finished`}))
	over, err := h.Follow(t.Context(), &Follower{ID: "a", Stdout: Log{To: io.Discard}})
	assert.True(t, over)
	assert.ErrorContains(t, err, "its log is cut short")
	assert.FileExists(t, filepath.Join(server.Home, "finished"))
}

func TestFollowGivesUpWhenItsTimeoutEnds(t *testing.T) {
	t.Parallel()
	h, link := startBehind(t, relay.Config{})
	require.NoError(t, h.Spawn(t.Context(), "a", Request{Script: "sleep 600"}))
	t.Cleanup(sshconn.Shorten(link.Addr, time.Second))
	link.Refuse(true)
	link.Cut()
	over, err := h.Follow(t.Context(), &Follower{ID: "a", Timeout: 2 * time.Second})
	assert.False(t, over)
	assert.ErrorIs(t, err, errs.ErrConnectionLost)
}

func BenchmarkWarmCommand(b *testing.B) {
	for _, roundTrip := range []time.Duration{0, 40 * time.Millisecond} {
		b.Run(roundTrip.String(), func(b *testing.B) {
			h, _ := startBehind(b, relay.Config{RoundTrip: roundTrip})
			warm(b, h)
			time.Sleep(time.Second) // the spares log in
			for b.Loop() {
				output(b, h, "true")
			}
		})
	}
}

func BenchmarkHundredCommandsFromCold(b *testing.B) {
	server := sshd.Start(b, sshd.Config{})
	link := relay.Start(b, server.Addr, relay.Config{RoundTrip: 40 * time.Millisecond})
	for b.Loop() {
		h, results := connect(b, server, server.Access(link.Addr)), make(chan error)
		for range 100 {
			go func() { results <- h.Run(b.Context(), "true", nil, nil) }()
		}
		for range 100 {
			require.NoError(b, <-results)
		}
		require.NoError(b, h.Close())
	}
}
