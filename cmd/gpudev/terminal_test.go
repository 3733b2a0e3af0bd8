//go:build linux || darwin

package main

import (
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
	"golang.org/x/term"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

func TestAPaidQuoteNeedsAYesOnATerminal(t *testing.T) {
	u := newUser(t)
	paid := []string{"run", "--price", "local=4.95", "--duration", "2h", "echo r''an"}
	for keys, code := range map[string]int{"\n": 125, "no\n": 125, "\x04": 125, ctrlC: 130} {
		s := u.startOnTerminal(paid...)
		s.await("cpu on local at $4.95/h, for up to 2h: at most $9.90")
		s.await("Go ahead? [y/N] ")
		s.press(keys)
		s.exits(code)
	}
	require.Empty(t, u.records("list", "--all"))

	s := u.startOnTerminal(paid...)
	s.await("[y/N] ")
	s.press("Y\n")
	s.await("ran\r\n")
	s.exits(0)

	for _, unasked := range [][]string{append(paid, "--yes"), {"run", "true"}} {
		s = u.startOnTerminal(unasked...)
		s.exits(0)
		require.NotContains(t, s.String(), "[y/N]")
	}
}

func TestCtrlCStopsARunFetchesItsOutputsAndConfirmsTheRelease(t *testing.T) {
	u := newUser(t)
	s := u.startOnTerminal("run", "-o", "out", "echo half > out; echo training; sleep 600")
	s.await("training\r\n")
	s.press(ctrlC)
	s.await("Stopping")
	s.await("✓ Released")
	s.exits(130)
	require.NotContains(t, s.String(), "gpudev: ")
	require.Equal(t, "half\n", u.read("gpudev-outputs/*/out"))
	require.Equal(t, "stopped", u.only("runs")["status"])
	u.requireNothingRuns()
}

func TestTermAndHangUpStopARunToo(t *testing.T) {
	u := newUser(t)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		s := u.start("run", "echo training; sleep 600")
		s.await("training\n")
		require.NoError(t, s.cmd.Process.Signal(signal))
		s.exits(128 + int(signal))
		u.requireNothingRuns()
	}
}

func TestASecondCtrlCWarnsAndAThirdNamesWhatIsLeft(t *testing.T) {
	u := newUser(t)
	s := u.startOnTerminal("run", "-o", "out", "echo half > out; echo training; sleep 600")
	s.await("training\r\n")
	sandbox := u.only("list")
	name := "sandbox " + human.ShortID(sandbox["id"].(string))
	// A frozen machine holds up the release for as long as the test needs.
	supervisor, err := strconv.Atoi(sandbox["instance"].(string))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGSTOP))
	func() {
		defer func() { require.NoError(t, syscall.Kill(supervisor, syscall.SIGCONT)) }()
		s.press(ctrlC)
		s.await("Stopping")
		eventually(t, "the stop to be noted", func() bool {
			marks, _ := filepath.Glob(filepath.Join(u.StateDir(), "runs/*/stop"))
			return len(marks) > 0
		})
		s.press(ctrlC)
		s.await("Quitting now may leave " + name + " running")
		s.press(ctrlC)
		s.await(name + " may still be running. Run `gpudev reap`")
		s.exits(130)
	}()

	require.Equal(t, sandbox["id"], u.only("reap")["id"])
	require.Equal(t, "half\n", u.read("gpudev-outputs/*/out"))
	u.requireNothingRuns()
}

func TestCtrlCLeavesAFollowedRunGoing(t *testing.T) {
	u := newUser(t)
	wait, open := u.gate()
	id := u.id("run", "-d", "echo training; "+wait+`; echo done > "$GPUDEV_RESULT"`)
	s := u.startOnTerminal("logs", "-f", id)
	s.await("training\r\n")
	s.press(ctrlC)
	s.await("gpudev stop " + id)
	s.exits(130)
	require.Equal(t, "active", u.only("runs")["status"])
	open()
	require.Equal(t, "done\n", u.ok("result", id, "--wait").stdout)
	u.requireNothingRuns()
}

func TestASweepRedrawsOnATerminalAndStopsOnCtrlC(t *testing.T) {
	u := newUser(t)
	s := u.startOnTerminal("sweep", "--grid", "N=1,2,3", "--parallel", "2", "sleep 600")
	s.await("2 under way, 1 waiting")
	s.await("\x1b[3A\x1b[J")
	s.await("active")
	s.press(ctrlC)
	s.await("TRIAL")
	s.await("not started")
	s.exits(130)
	u.requireNothingRuns()
}

func TestASweepIsQuotedAndClonesADiskThatIsInUse(t *testing.T) {
	u := newUser(t)
	id := u.id("reserve", "--disk", "base")
	u.ok("exec", id, `echo '{"loss": 7}' > seed`)
	s := u.startOnTerminal("sweep", "--grid", "N=1,2", "--disk", "base", "--keep-disks", "--price", "local=1", "--trial-max-spend", "2", `cp ~/seed "$GPUDEV_RESULT"`)
	s.await("2 trials, 2 at a time: at most $4.00 in all")
	s.press("y\n")
	s.await("N=2    7")
	s.exits(0)
	require.Len(t, u.records("disk", "list"), 3)
	u.ok("cancel", id)
}

func TestSSHIsAnInteractiveShell(t *testing.T) {
	u := newUser(t)
	require.Contains(t, u.exits(125, "ssh").stderr, "gpudev reserve")
	u.ok("reserve", "--name", "dev")
	s := u.startOnTerminal("ssh", "dev", "--env", "WHO=me")
	s.press("echo $WHO-$((6*7)) $(stty size)\n")
	s.await("me-42 30 100")

	require.NoError(t, pty.Setsize(s.terminal, &pty.Winsize{Rows: 40, Cols: 120}))
	s.press(`until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo re''sized` + "\n")
	s.await("resized")

	s.press(`sh -c "echo sleep''ing; exec sleep 600"` + "\n")
	s.await("sleeping")
	s.press(ctrlC)
	s.await("^C")
	s.press("echo status $?\n")
	s.await("status 130")
	s.press("exit 5\n")
	s.exits(5)

	require.Equal(t, outcome{stdout: "piped\n"}, u.feed("echo piped\n", "ssh"))
	u.ok("cancel", "dev")
}

func TestTheTerminalIsRestoredWhenTheSandboxEnds(t *testing.T) {
	u := newUser(t)
	id := u.id("reserve")
	terminal, line, err := pty.Open()
	require.NoError(t, err)
	defer func() { _, _ = terminal.Close(), line.Close() }()
	before, err := term.GetState(int(line.Fd()))
	require.NoError(t, err)

	cmd := u.command("exec", "--tty", id, "test -t 0 && echo waiting; sleep 600")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = line, line, line
	require.NoError(t, cmd.Start())
	s := watch(t, cmd, terminal)
	s.await("waiting")
	u.ok("cancel", id)
	require.Equal(t, 125, exitStatus(t, cmd.Wait()), s.String())
	s.await("sandbox cancelled")
	after, err := term.GetState(int(line.Fd()))
	require.NoError(t, err)
	require.Equal(t, before, after)
}

func TestDeletingADiskNeedsAYesOnATerminal(t *testing.T) {
	u := newUser(t)
	u.ok("run", "--disk", "work", "true")
	for left, keys := range []string{"n\n", "yes\n"} {
		s := u.startOnTerminal("disk", "delete", "work")
		s.await("Delete work for good? [y/N] ")
		s.press(keys)
		s.exits(1 - left)
		require.Len(t, u.records("disk", "list"), 1-left)
	}
}
