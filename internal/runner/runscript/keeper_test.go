package runscript

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// wait is how long after the command's end the machine is released.
func (r rig) wait() time.Duration {
	r.until(func() bool { return r.releaseAt() != "" })
	at, err := strconv.ParseInt(r.releaseAt(), 10, 64)
	require.NoError(r, err)
	return time.Unix(at, 0).Sub(time.Unix(0, r.status().EndedAt)).Round(10 * time.Minute)
}

func (r rig) awaitKeeper() { r.until(func() bool { return len(r.keepers()) == 0 }) }

func TestAKilledCommandLeavesNoTextOfOurs(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		for _, config := range []Config{
			{Command: "echo own >&2; exec sh -c 'kill -9 $$'"}, {Command: "echo own >&2; kill -9 $$"}, {Entry: "train.py::run"},
		} {
			r := newRig(t, server)
			r.write("python3", "#!/bin/sh\necho own >&2; kill -9 $$")
			r.start(config, "PATH="+r.work+":/usr/bin")
			assert.Equal(t, 137, r.code())
			_, stderr, _ := r.follow()
			assert.Equal(t, "own\n", stderr)
			assert.Equal(t, time.Hour, r.wait())
			status := r.status()
			assert.Equal(t, Over, status.State)
			assert.GreaterOrEqual(t, status.KilledAt, status.StartedAt)
		}
		r := newRig(t, server)
		r.start(Config{Command: "no-such-program"})
		_, stderr, _ := r.follow()
		assert.Contains(t, stderr, "not found")
		assert.Zero(t, r.status().KilledAt)
	})
}

func TestTheKeeperStopsTheCommandAtItsLimit(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newTrainer(t, server)
		r.write("go", "")
		r.start(Config{Command: "./train t", StopIn: time.Hour, Grace: longGrace, CollectWithin: 2 * time.Hour}, "SECRET=hush")
		r.await("ready")
		require.NotEmpty(t, r.keepers())
		assert.Empty(t, r.sh("grep -ls hush "+strings.ReplaceAll(strings.Join(r.keepers(), " "), "cmdline", "environ")+"; :"))
		r.sh(StopIn(r.runDir, time.Second))
		assert.Zero(t, r.code())
		status := r.status()
		assert.True(t, status.State == Killed && status.AtLimit, status)
		assert.Equal(t, 2*time.Hour, r.wait())
		r.awaitKeeper()
	})
}

func TestAFullDiskStopsNeitherTheLimitNorTheRelease(t *testing.T) {
	t.Parallel()
	server := sshd.Start(t, sshd.Config{SmallDisk: 1 << 20})
	r := rigIn(t, server, server.SmallDir)
	r.start(Config{Command: "cat /dev/zero >~/small/fill 2>/dev/null; sleep 1000", StopIn: 2 * time.Second, Grace: longGrace, Keep: "small/kept"})
	assert.Equal(t, 143, r.code())
	assert.True(t, r.status().AtLimit)
	assert.Equal(t, time.Hour, r.wait())
	r.sh(Hold(r.runDir, 3*time.Hour))
	assert.Equal(t, 3*time.Hour, r.wait())
}

func TestTheKeeperNeverOverridesAHold(t *testing.T) {
	t.Parallel()
	r := newRig(t, sshd.Start(t, sshd.Config{}))
	r.start(Config{Command: "echo >ready; until [ -e go ]; do sleep 0.05; done"})
	r.await("ready")
	assert.Empty(t, r.sh(Hold(r.runDir, -1)))
	r.write("go", "")
	require.Zero(t, r.code())
	r.awaitKeeper()
	assert.Equal(t, "0", r.releaseAt())
}

func TestTheKeeperEndsWithTheRunFolder(t *testing.T) {
	t.Parallel()
	r := newRig(t, sshd.Start(t, sshd.Config{}))
	r.start(Config{Command: "echo >ready; sleep 1000", Keep: "kept"})
	r.await("ready")
	r.sh("rm -rf " + shell.Quote(r.runDir))
	r.awaitKeeper()
}

func TestAnEndedRunIsRecoveredWhole(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		old, fresh := newRig(t, server), newRig(t, server)
		keep := filepath.Join(server.Home, ".gpudev/runs/one")
		fresh.sh(Recover(fresh.runDir, keep))
		assert.Equal(t, Absent, fresh.status().State)
		assert.Equal(t, Absent, fresh.parse(PrintKept(keep)).State)

		old.start(Config{Command: `echo out; echo err >&2; echo 1 >"$GPUDEV_METRICS"; echo 2 >"$GPUDEV_RESULT"; exit 3`, Keep: ".gpudev/runs/one"}, "HOME=/")
		old.wait()
		assert.Equal(t, old.status(), fresh.parse(PrintKept(keep)))
		for range 2 {
			fresh.sh(Recover(fresh.runDir, keep))
			fresh.sh(Stop(fresh.runDir, longGrace))
		}
		assert.Equal(t, old.status(), fresh.status())
		stdout, stderr, err := fresh.follow()
		assert.Equal(t, &remote.ExitError{Code: 3, Stderr: "err"}, err)
		assert.Equal(t, "out\nerr\n1\n2\n", stdout+stderr+fresh.sh(Read(fresh.runDir, Metrics, 0, NoLimit))+fresh.sh(Read(fresh.runDir, Result, 0, NoLimit)))

		fresh.sh(Forget(keep))
		fresh.sh(Forget(keep))
		assert.NoDirExists(t, filepath.Join(server.Home, ".gpudev"))
	})
}

func TestARunThatNeverEndedIsRecoveredAsLost(t *testing.T) {
	t.Parallel()
	server := sshd.Start(t, sshd.Config{})
	old, fresh, keep := newRig(t, server), newRig(t, server), filepath.Join(server.Home, "kept")
	old.start(Config{Command: "echo one; sleep 0.2; echo two; sleep 1000", Keep: "kept"})
	old.until(func() bool {
		text, _ := os.ReadFile(filepath.Join(keep, string(Stdout)))
		status := old.parse(PrintKept(keep))
		return string(text) == "one\ntwo\n" && status.KilledAt > status.StartedAt+int64(time.Second/2)
	})
	fresh.sh(Recover(fresh.runDir, keep))
	fresh.sh(Stop(fresh.runDir, longGrace))
	stdout, _, err := fresh.follow()
	require.ErrorIs(t, err, remote.ErrJobLost)
	assert.Equal(t, "one\ntwo\n", stdout)
	status := fresh.status()
	assert.Equal(t, Over, status.State)
	assert.Greater(t, status.KilledAt, status.StartedAt)

	old.sh(Forget(keep))
	old.sh(Stop(old.runDir, longGrace))
	old.wait()
	assert.NoDirExists(t, keep)
}

func TestAJobThatLostItsSupervisorIsOverAndReleased(t *testing.T) {
	t.Parallel()
	r := newRig(t, sshd.Start(t, sshd.Config{}))
	r.start(Config{Command: "kill -9 0"})
	_, _, err := r.follow()
	require.ErrorIs(t, err, remote.ErrJobLost)
	assert.Equal(t, time.Hour, r.wait())
	status := r.status()
	assert.Equal(t, Over, status.State)
	assert.GreaterOrEqual(t, status.KilledAt, status.StartedAt)
}
