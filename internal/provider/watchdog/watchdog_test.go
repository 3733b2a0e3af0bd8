//go:build linux

package watchdog

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const patience = 40 * time.Second

func TestMain(m *testing.M) {
	testkit.Parallel(12)
	os.Exit(m.Run())
}

// dog is a watchdog whose clock the test sets, and whose sleeps are short.
type dog struct {
	t          *testing.T
	shell, bin string
	base       string
	config     Config
	now        time.Time
	uptime     time.Duration
}

// eachShell runs test with each shell, and with busybox's programs under busybox's.
func eachShell(t *testing.T, test func(t *testing.T, d *dog)) {
	t.Parallel()
	for _, name := range []string{"dash", "bash", "busybox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newDog(t, name))
		})
	}
}

func newDog(t *testing.T, shellName string) *dog {
	program, base := testkit.Program(t, shellName), t.TempDir()
	d := &dog{t: t, base: base, bin: filepath.Join(base, "bin"), now: time.Unix(1_900_000_000, 0)}
	d.shell = filepath.Join(d.bin, "sh")
	d.config = Config{Dir: filepath.Join(base, "it's a $(run) folder"), EndLine: "echo \"$TOKEN\" >>" + shell.Quote(filepath.Join(base, "ended"))}
	require.NoError(t, os.Mkdir(d.bin, 0o755))
	require.NoError(t, os.Symlink(program, d.shell))
	for _, tool := range []string{"cat", "grep", "mkdir", "setsid"} {
		if shellName != "busybox" {
			program = testkit.Program(t, tool)
		}
		require.NoError(t, os.Symlink(program, filepath.Join(d.bin, tool)))
	}
	d.install("date", "echo >>"+shell.Quote(base+"/looks")+"; cat "+shell.Quote(base+"/clock"))
	// The watchdog must not outlive a test binary that crashes.
	d.install("sleep", fmt.Sprintf("kill -0 %d || kill $PPID; exec %s 0.05", os.Getpid(), testkit.Program(t, "sleep")))
	d.install("mv", "exec "+d.real("mv")+` "$@"`)
	d.install("sync", "echo >"+shell.Quote(base+"/synced"))
	d.pass(0)
	return d
}

// real is the line that runs a program as this shell's machine has it.
func (d *dog) real(tool string) string {
	if program, _ := os.Readlink(d.shell); filepath.Base(program) == "busybox" {
		return program + " " + tool
	}
	return testkit.Program(d.t, tool)
}

func (d *dog) install(name, script string) {
	// A process that is started meanwhile would keep the file open, and so from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	require.NoError(d.t, os.WriteFile(filepath.Join(d.bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

// standIns goes before both scripts, since busybox prefers its own programs to those on the path.
const standIns = `for f in date sleep sync mv; do eval "$f() { \"\$PATH/$f\" \"\$@\"; }"; done` + "\n"

// run runs a script that may start the watchdog, which is then ended with the test.
func (d *dog) run(script string) string {
	d.t.Helper()
	cmd := exec.Command(d.shell)
	script = standIns + strings.Replace(script, "get() {", standIns+"get() {", 1)
	script = strings.Replace(script, "/proc/uptime", `"$PATH/../uptime"`, 1)
	cmd.Env, cmd.Stdin = []string{"PATH=" + d.bin, "TOKEN=secret"}, strings.NewReader(script)
	out, err := cmd.CombinedOutput()
	if pid := d.pid(); pid > 0 {
		d.t.Cleanup(func() { d.stop(pid) })
	}
	require.NoError(d.t, err, "%s", out)
	return string(out)
}

func (d *dog) stop(pid int) {
	if d.runs(pid) {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
		d.await(func() bool { return !d.runs(pid) })
	}
}

func (d *dog) runs(pid int) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return bytes.Contains(line, []byte("gpudev-watch"))
}

func (d *dog) boot() {
	d.t.Helper()
	d.run(Boot(d.config))
	d.settle()
}

func (d *dog) renew() {
	d.t.Helper()
	d.run(Renew(d.config))
	d.settle()
}

func (d *dog) pid() int {
	text, _ := os.ReadFile(filepath.Join(d.config.Dir, "pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

func (d *dog) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(d.base, name))
	return string(text)
}

func (d *dog) pass(by time.Duration) {
	d.now = d.now.Add(by)
	require.NoError(d.t, state.WriteFile(filepath.Join(d.base, "clock"), fmt.Appendln(nil, d.now.Unix())))
}

// tick lets time pass on the uptime alone, which the other tests keep still.
func (d *dog) tick(by time.Duration) {
	d.uptime += by
	require.NoError(d.t, state.WriteFile(filepath.Join(d.base, "uptime"), fmt.Appendf(nil, "%.2f 1.00\n", d.uptime.Seconds())))
}

// midRound calls change while the watchdog is held halfway round its loop, by a pipe in place of the uptime.
func (d *dog) midRound(change func()) {
	pipe, uptime := filepath.Join(d.base, "pipe"), filepath.Join(d.base, "uptime")
	text := d.read("uptime")
	require.NoError(d.t, syscall.Mkfifo(pipe, 0o600))
	require.NoError(d.t, os.Rename(pipe, uptime))
	var held *os.File
	d.await(func() bool {
		held, _ = os.OpenFile(uptime, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return held != nil
	})
	change()
	d.tick(0)
	_, err := held.WriteString(text)
	require.NoError(d.t, err)
	require.NoError(d.t, held.Close())
	d.settle()
}

// age lets time pass on both the uptime and a clock that is behind.
func (d *dog) age(by time.Duration) {
	d.tick(by)
	d.pass(by)
	d.settle()
}

func (d *dog) await(holds func() bool) {
	d.t.Helper()
	require.Eventually(d.t, holds, patience, 10*time.Millisecond)
}

// settle returns once the watchdog has been right round its loop, or has left it.
func (d *dog) settle() {
	d.t.Helper()
	looks := len(d.read("looks"))
	d.await(func() bool { return len(d.read("looks")) >= looks+3 || d.read("ended") != "" })
}

func (d *dog) livesThrough(by time.Duration) {
	d.t.Helper()
	d.pass(by)
	d.settle()
	require.Empty(d.t, d.read("ended"))
}

func (d *dog) endsAfter(by time.Duration) {
	d.t.Helper()
	d.pass(by)
	d.await(func() bool { return d.read("ended") != "" })
}

func TestAtItsDeadlineItFlushesAndRepeatsTheEndLine(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.config.Deadline = d.now.Add(time.Hour)
		d.config.EndLine += "; exit 1"
		d.boot()
		d.livesThrough(time.Hour - time.Second)
		d.endsAfter(time.Second)
		d.await(func() bool { return d.read("synced") != "" && strings.HasPrefix(d.read("ended"), "secret\nsecret\n") })
	})
}

func TestAFlushThatHangsDoesNotKeepTheMachine(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.install("sync", "exec "+testkit.Program(t, "sleep")+" 600")
		d.config.Lifetime = time.Minute
		d.boot()
		d.endsAfter(time.Minute)
	})
}

func TestADeadlineMovesLaterButNeverBack(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		start := d.now
		d.config.Deadline = start.Add(time.Hour)
		d.boot()
		watcher := d.pid()
		for _, hours := range []time.Duration{2, 1} {
			d.config.Deadline = start.Add(hours * time.Hour)
			d.boot()
		}
		assert.Equal(t, watcher, d.pid(), "one watchdog is enough")
		d.livesThrough(2*time.Hour - time.Second)
		d.endsAfter(time.Second)
	})
}

func TestARestartGivesNoNewLifetime(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.config.Lifetime = time.Hour
		d.boot()
		d.stop(d.pid())
		d.pass(59 * time.Minute)
		// After a restart the number is some other process's.
		require.NoError(t, os.WriteFile(filepath.Join(d.config.Dir, "pid"), fmt.Appendln(nil, os.Getpid()), 0o600))
		d.boot()
		d.endsAfter(time.Minute)
	})
}

func TestTheDeadlineSurvivesTheLossOfItsFolder(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.config.Deadline = d.now.Add(time.Hour)
		d.boot()
		require.NoError(t, os.RemoveAll(d.config.Dir))
		d.livesThrough(time.Minute)
		d.config.Deadline = d.now.Add(2 * time.Hour)
		d.boot()
		d.stop(d.pid()) // the first one, alone again, has heard of the extension
		d.settle()
		require.NoError(t, os.RemoveAll(d.config.Dir))
		d.livesThrough(time.Hour)
		d.endsAfter(time.Hour)
	})
}

func TestOnlyTheOwnersLeaseKeepsTheSwitchFromTripping(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.config.Orphan = 10 * time.Minute
		for range 3 {
			d.renew()
			d.livesThrough(9 * time.Minute)
		}
		d.boot()
		d.endsAfter(time.Minute + time.Second)
	})
}

func TestALeaseNeedsNoRoomOnTheDisk(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.config.Orphan, d.config.Deadline = time.Minute, d.now.Add(time.Hour)
		d.renew()
		d.install("mv", "exit 1") // no new file can be put in place
		for range 2 {
			d.livesThrough(50 * time.Second)
			d.renew()
		}
	})
}

func TestTheOwnerHasLongerForItsFirstContact(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.config.Orphan, d.config.FirstContact = time.Minute, 10*time.Minute
		d.boot()
		d.livesThrough(9 * time.Minute)
		d.renew()
		d.endsAfter(time.Minute + time.Second)
	})
}

func TestAJobSparesAnOrphanUntilSomeTimeAfterItIsWaitedFor(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		job := filepath.Join(d.config.Dir, "jobs", "job-1")
		require.NoError(t, os.MkdirAll(job, 0o700))
		d.config.Orphan = time.Minute
		d.renew()
		d.livesThrough(time.Hour)
		assert.True(t, Spared(d.config.Dir))
		require.NoError(t, os.WriteFile(filepath.Join(job, "waited"), nil, 0o600))
		assert.False(t, Spared(d.config.Dir))
		d.settle()
		d.livesThrough(time.Minute)
		d.endsAfter(time.Second)
	})
}

func TestDisarmTurnsTheSwitchOffForGoodButNotTheDeadline(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.config.Orphan, d.config.Lifetime = time.Minute, 2*time.Hour
		d.renew()
		d.run(Disarm(d.config.Dir))
		d.renew()
		d.livesThrough(time.Hour)
		d.endsAfter(time.Hour)
	})
}

func TestAnUncollectedRunGivesTheMachineBack(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		d.boot()
		due := d.now.Add(time.Hour)
		require.NoError(t, state.WriteFile(filepath.Join(d.config.Dir, "release-at"), fmt.Appendln(nil, due.Unix())))
		var at ReleaseAt
		assert.False(t, at.Due(d.config.Dir, d.now, d.now.Add(2*time.Hour)), "the clock had been set back already")
		assert.True(t, at.Due(d.config.Dir, d.now, due.Add(2*time.Hour)), "and is set back again")
		assert.True(t, new(ReleaseAt).Due(d.config.Dir, due, due))
		d.livesThrough(time.Hour - time.Second)
		d.endsAfter(time.Second)
	})
}

func TestAClockThatIsSetBackPutsNothingOff(t *testing.T) {
	releaseIn := func(d *dog, in time.Duration) {
		require.NoError(d.t, state.WriteFile(filepath.Join(d.config.Dir, "release-at"), fmt.Appendln(nil, d.now.Add(in).Unix())))
		d.settle()
	}
	const limit, back = 10 * time.Minute, time.Hour
	// Each starts a watchdog, and leaves it with the limit to go.
	cases := map[string]func(d *dog){
		"deadline": func(d *dog) { d.config.Lifetime = limit; d.boot(); d.livesThrough(-back) },
		"extended": func(d *dog) {
			d.config.Deadline = d.now.Add(limit / 2)
			d.boot()
			d.livesThrough(-back)
			d.config.Deadline = d.config.Deadline.Add(limit / 2)
			d.boot()
		},
		"orphan":             func(d *dog) { d.config.Orphan = limit; d.renew(); d.livesThrough(-back) },
		"release-at, before": func(d *dog) { d.boot(); releaseIn(d, limit); d.livesThrough(-back) },
		"release-at, after":  func(d *dog) { d.boot(); d.livesThrough(-back); releaseIn(d, limit) },
		"from ahead, as the owner confirms": func(d *dog) {
			d.config.Deadline = d.now.Add(limit)
			d.boot()
			d.livesThrough(limit / 2)
			d.livesThrough(-limit / 2)
			d.midRound(func() {
				require.NoError(d.t, state.WriteFile(filepath.Join(d.config.Dir, "lease"), fmt.Appendf(nil, "%d.1\n", d.now.Unix())))
			})
		},
		"and put right": func(d *dog) {
			d.config.Lifetime = limit
			d.boot()
			d.livesThrough(-back)
			d.livesThrough(back)
			d.livesThrough(-back)
		},
	}
	t.Parallel()
	for name, start := range cases {
		t.Run(name, func(t *testing.T) {
			eachShell(t, func(t *testing.T, d *dog) {
				d.tick(1234560 * time.Millisecond)
				start(d)
				d.age(limit - 2*time.Second)
				require.Empty(t, d.read("ended"))
				d.tick(4 * time.Second)
				d.endsAfter(4 * time.Second)
			})
		})
	}
}

func TestBootLeavesTheCallingShellAsItWas(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		const show = `echo "$* $- $PWD"; umask` + "\n"
		out := d.run("set -- a b\n" + show + Boot(d.config) + show)
		d.settle()
		assert.Equal(t, out[:len(out)/2], out[len(out)/2:])
	})
}

func TestItEndsOnTheRealClockToo(t *testing.T) {
	eachShell(t, func(t *testing.T, d *dog) {
		for _, tool := range []string{"date", "sleep"} {
			d.install(tool, "exec "+d.real(tool)+` "$@"`)
		}
		d.config.Deadline = time.Now().Add(2 * time.Second).Truncate(time.Second)
		d.run(Boot(d.config))
		d.endsAfter(0)
		assert.False(t, time.Now().Before(d.config.Deadline))
	})
}
