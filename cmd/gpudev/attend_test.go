//go:build linux

package main

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

func (u *user) attendantLog() string {
	text, _ := os.ReadFile(filepath.Join(u.StateDir(), "attendants", "log"))
	return string(text)
}

// attendants returns the process ids of those that the user's commands have left.
func (u *user) attendants() (pids []int) {
	for _, match := range regexp.MustCompile(`attendant (\d+) is at work`).FindAllStringSubmatch(u.attendantLog(), -1) {
		if pid, _ := strconv.Atoi(match[1]); len(pids) == 0 || pids[len(pids)-1] != pid {
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestADetachedRunOnACloudIsRestartedCollectedAndReleasedByItsAttendant(t *testing.T) {
	machine.Require(t)
	t.Parallel()
	for name, killed := range map[string]bool{"with no command typed": false, "that is killed and started again": true} {
		t.Run(name, func(t *testing.T) {
			u, cloud := newUser(t).withAttendants(), vastaitest.New(t)
			u.Env = append(u.Env, cloud.Env()...)
			started := u.ok("run", "-d", "--gpu", "vastai/rtx4090", "--spot", "--max-spend", "5", "--checkpoint", "ckpt", "--checkpoint-every", "1s",
				"-o", "model", "--output-dir", "got", `[ -e ckpt/step ] || { echo 5 > ckpt/step; sleep 600; }; cp ckpt/step model; echo 42 > "$GPUDEV_RESULT"`)
			require.Regexp(t, `with an attendant.* at least an hour, which may cost \$`, started.stderr)
			eventually(t, "the checkpoint", func() bool { return exists(filepath.Join(u.project, "got/ckpt/step")) })
			require.Len(t, u.attendants(), 1)
			if killed {
				require.NoError(t, syscall.Kill(u.attendants()[0], syscall.SIGKILL))
			}
			cloud.Outbid(cloud.Billing()[0])
			if killed {
				require.Contains(t, u.ok("attend").stderr, "restart 1 of 3")
			}
			eventually(t, "the attendant's end", func() bool { return len(u.Leftovers()) == 0 })

			require.Empty(t, cloud.Billing())
			require.Equal(t, "5\n", u.read("got/model"))
			require.Subset(t, u.only("runs"), record{"status": "succeeded", "attempts": 2.0})
			result := u.ok("result", strings.TrimSpace(started.stdout))
			require.Equal(t, "42\n", result.stdout)
			require.Contains(t, result.stderr, "restart 1 of 3")
			require.NotContains(t, u.attendantLog(), cloud.Key)
		})
	}
}

func TestRunsShareOneAttendantWhichLeavesWithTheLast(t *testing.T) {
	u := newUser(t).withAttendants()
	first, second := u.id("run", "-d", "sleep 600"), u.id("run", "-d", "echo 1; echo 2; echo 3; sleep 600")
	eventually(t, "the log", func() bool { return u.ok("logs", second, "--tail", "2").stdout == "2\n3\n" })
	following := u.start("logs", "-f", "-n", "1", second)
	following.await("3\n")
	u.ok("stop", first, second)
	following.exits(125)
	require.Regexp(t, `^3\n[^12]`, following.String())
	u.requireNothingRuns()
	require.Len(t, u.attendants(), 1)
}

func TestStopTakesARunOverFromASuspendedClient(t *testing.T) {
	u := newUser(t)
	client := u.start("run", "--name", "x", "-o", "out", "--output-dir", "got", "echo half > out; echo started; sleep 600")
	client.await("started\n")
	require.NoError(t, client.cmd.Process.Signal(syscall.SIGSTOP))
	defer func() { _ = client.cmd.Process.Signal(syscall.SIGCONT) }()
	require.Contains(t, u.ok("stop", "x").stderr, "taken over")
	require.Equal(t, "half\n", u.read("got/out"))
	require.Empty(t, u.records("list"))
	stopped := u.only("runs")

	require.NoError(t, client.cmd.Process.Signal(syscall.SIGCONT))
	client.exits(125)
	require.Equal(t, stopped, u.only("runs"))
	require.Equal(t, "started\n", u.ok("logs", "x").stdout)
}

func TestReapSettlesARunWhoseClientWasKilledBeforeItStarted(t *testing.T) {
	u, cloud := newUser(t), vastaitest.New(t)
	u.Env = append(u.Env, cloud.Env()...)
	answerAgain := cloud.Answer(vastaitest.Get, cloudtest.Response{Status: http.StatusServiceUnavailable})
	client := u.start("run", "--gpu", "vastai/rtx4090", "-e", "TOKEN=hunter2", "true")
	eventually(t, "the machine", func() bool { return len(cloud.Calls(vastaitest.Get)) > 0 })
	require.NoError(t, client.cmd.Process.Kill())
	client.exits(-1)
	answerAgain()
	variables := filepath.Join(u.StateDir(), "runs", u.only("runs", "--status", "interrupted")["id"].(string), "env.json")
	require.FileExists(t, variables)

	u.ok("reap")
	require.Equal(t, "stopped", u.only("runs")["status"])
	require.NoFileExists(t, variables)
	require.Empty(t, cloud.Billing())
}

func TestResumeCarriesARunOnFromItsCheckpoint(t *testing.T) {
	u := newUser(t)
	u.write("train.sh", `step=$(($(cat ckpt/step 2>/dev/null) + BY)); echo $step > ckpt/step; echo "step $step"; exit 3`)
	u.exits(3, "run", "--name", "long", "--provider", "local", "--gpu", "h100", "--checkpoint", "ckpt", "-e", "BY=1", "sh train.sh")
	require.Contains(t, u.exits(2, "resume", "long").stderr, "--env lacks BY")
	require.Equal(t, "step 3\n", u.exits(3, "resume", "long", "-e", "BY=2", "--max-spend", "7").stdout)
	require.Equal(t, "3\n", u.ok("resume", "long", "-e", "BY=0", "--", "cat", "ckpt/step").stdout)
	copies, _ := filepath.Glob(filepath.Join(u.project, "gpudev-outputs/*/ckpt/step"))
	require.Len(t, copies, 3, "no run replaces another's")
	require.Equal(t, 7.0, u.records("runs")[2]["max_spend_usd"])
	u.requireNothingRuns()
}

func TestARunThatIsCollectedOnAFullStateDiskStaysASuccess(t *testing.T) {
	u := newUser(t)
	unshare := testkit.Program(t, "unshare")
	if exec.Command(unshare, "-rm", "true").Run() != nil {
		testkit.Skip(t, "needs a mount namespace")
	}
	cmd := u.Command(unshare, "-rm", "sh", "-ec", `
		export GPUDEV_STATE_DIR=$PWD/state
		mkdir state machines
		mount -t tmpfs -o size=2m none state
		mkdir state/local
		mount --bind machines state/local
		run=$("$0" run -d --no-upload -o model --output-dir got 'echo 1 > model; echo 42 > "$GPUDEV_RESULT"')
		cat /dev/zero > state/filler 2>/dev/null || :
		"$0" result "$run" --wait
		rm state/filler
		"$0" reap >&2
		"$0" result "$run"`, u.program)
	cmd.Dir, cmd.Stderr = u.project, t.Output()
	results, err := cmd.Output()
	require.NoError(t, err)
	require.Equal(t, "42\n42\n", string(results))
	require.Equal(t, "1\n", u.read("got/model"))
}
