package runscript

import (
	_ "embed"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

//go:embed testdata/keeperless.sh
var keeperlessScript string

// trainer saves once "go" exists, and only if its worker is alive. Under the name "train" it is no shell.
const trainer = `trap 'echo term >>terms; until [ -e go ]; do sleep 0.05; done; sleep 0.2; kill -0 $worker && echo saved | tee saved; exit ${1:-0}' TERM
sleep 1000 &
worker=$!
echo $worker >ready
while :; do wait; done
`

// newTrainer gives the rig the command "./train t".
func newTrainer(t *testing.T, server *sshd.Server) rig {
	r := newRig(t, server)
	program, err := os.ReadFile(testkit.Program(t, "dash"))
	require.NoError(t, err)
	r.write("train", string(program))
	r.write("t", trainer)
	return r
}

func (r rig) gone(pid string) bool {
	return r.sh("grep -qs ') [^Z] ' /proc/"+strings.TrimSpace(pid)+"/stat || echo gone") != ""
}

func TestAStopLetsTheTrainerSaveAndRunsNothingMore(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		for name, c := range map[string]struct {
			command string
			code    int
			after   string
		}{
			"list":            {command: "true && ./train t; echo next >after"},
			"failure":         {command: "./train t 3 || echo next >after", code: 3},
			"nested loop":     {command: "sh -c 'while :; do ./train t; echo next >after; done'; echo next >after"},
			"background":      {command: "./train t & wait; echo next >after"},
			"beside another":  {command: "sleep 1000 & ./train t"},
			"filter":          {command: "./train t | tee after | cat", after: "saved\n"},
			"trap":            {command: "trap 'sleep 0.1; cp saved after; exit 5' TERM; ./train t", code: 5, after: "saved\n"},
			"trap that forks": {command: "trap '(sleep 0.3; cp saved after) & exit 0' TERM; ./train t", after: "saved\n"},
			"trap that asks":  {command: "rm go; trap 'echo >go; wait; exit 6' TERM; ./train t & wait", code: 6},
			"daemon":          {command: "sh daemon; ./train t"},
		} {
			t.Run(name, func(t *testing.T) {
				r := newTrainer(t, server)
				r.write("go", "")
				r.write("daemon", "trap '' TERM; setsid sleep 1000 &")
				r.start(Config{Command: c.command})
				r.await("ready")
				r.sh(Stop(r.runDir, longGrace))

				status := r.status()
				assert.Equal(t, Killed, status.State)
				assert.Zero(t, status.KilledAt)
				assert.False(t, status.AtLimit)
				assert.Equal(t, c.code, r.code())
				stdout, stderr, _ := r.follow()
				assert.Equal(t, []string{"saved\n", "", "term\n", c.after}, []string{stdout, stderr, r.read("terms"), r.read("after")})
				assert.True(t, r.gone(r.read("ready")))
				before, err := os.Stat(filepath.Join(r.work, "ready"))
				require.NoError(t, err)
				after, err := os.Stat(filepath.Join(r.work, "terms"))
				require.NoError(t, err)
				assert.Less(t, before.ModTime().UnixNano(), status.StoppedAt)
				assert.LessOrEqual(t, status.StoppedAt, after.ModTime().UnixNano())
			})
		}
	})
}

func TestAStopReachesATrainerInAnOddPlace(t *testing.T) {
	t.Parallel()
	server := sshd.Start(t, sshd.Config{})
	for name, command := range map[string]string{
		"under a trap on EXIT":     "trap 'test -e saved || rm t go' EXIT; ./train t",
		"under a logged script":    "exec > >(tee log) 2>&1; ./train t",
		"under a mute wrapper":     "./train -c './train t; :'",
		"at the end of a pipeline": "sleep 1000 | ./train t",
		"orphaned":                 "(./train t &); sleep 1000",
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrainer(t, server)
			r.write("go", "")
			r.start(Config{Command: command})
			r.await("ready")
			r.sh(Stop(r.runDir, longGrace))
			assert.Equal(t, "saved\n", r.read("saved"))
			assert.Equal(t, "term\n", r.read("terms"))
		})
	}
}

func TestAStopEndsAShellThatLoops(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		for _, body := range []string{":", "sleep 1"} {
			r := newRig(t, server)
			r.start(Config{Command: "echo >ready; while :; do " + body + "; done"})
			r.await("ready")
			r.sh(Stop(r.runDir, longGrace))
			assert.Equal(t, 143, r.code())
			assert.Zero(t, r.status().KilledAt)
		}
	})
}

func TestWhatOutlastsTheGraceIsKilled(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newTrainer(t, server)
		r.start(Config{Command: "./train t"})
		r.await("ready")
		r.sh(Stop(r.runDir, time.Second))
		status := r.status()
		assert.Equal(t, Killed, status.State)
		assert.Greater(t, status.KilledAt, status.StoppedAt)
		assert.Equal(t, 137, r.code())
		assert.True(t, r.gone(r.read("ready")))
	})
}

func TestLaterStopsWaitForTheFirstEvenIfItsLinkIsLost(t *testing.T) {
	t.Parallel()
	r := newTrainer(t, sshd.Start(t, sshd.Config{}))
	r.start(Config{Command: "./train t", StopIn: time.Hour})
	r.await("ready")
	first := r.connect()
	var stops sync.WaitGroup
	stops.Go(func() { _ = first.Control(t.Context(), Stop(r.runDir, longGrace)) })
	r.await("terms")
	require.NoError(t, first.Close())
	r.sh(StopIn(r.runDir, 0))
	stops.Go(func() { assert.NoError(t, r.host.ControlTo(t.Context(), Stop(r.runDir, 0), io.Discard)) })
	// The first, the second and the keeper's.
	r.until(func() bool { return len(strings.Fields(r.sh("grep -ls 'gpudev-[s]top' /proc/[0-9]*/cmdline; :"))) >= 3 })
	assert.Equal(t, Running, r.status().State)
	r.write("go", "")
	stops.Wait()
	assert.Equal(t, []string{"term\n", "saved\n"}, []string{r.read("terms"), r.read("saved")})
	assert.False(t, r.status().AtLimit)
	assert.Zero(t, r.code())
	r.until(func() bool { return r.releaseAt() != "" })
}

func TestAStopAfterTheEndOnlyEndsLeftovers(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newRig(t, server)
		r.start(Config{Command: "trap '' TERM; sleep 1000 >/dev/null 2>&1 & echo $! >ready"})
		require.Zero(t, r.code())
		before := r.status()
		assert.Equal(t, Succeeded, before.State)
		r.sh(Stop(r.runDir, longGrace))
		assert.Equal(t, before, r.status())
		assert.True(t, r.gone(r.read("ready")))
	})
}

func TestAStopBeforeTheCommandKeepsItFromRunning(t *testing.T) {
	t.Parallel()
	server := sshd.Start(t, sshd.Config{})
	r := newRig(t, server)
	assert.Equal(t, Status{State: Absent}, r.status())
	r.sh(Stop(r.runDir, longGrace))
	r.start(Config{Command: "echo >ran"})
	assert.NotZero(t, r.code())
	assert.Equal(t, Killed, r.status().State)
	assert.Empty(t, r.read("ran"))

	r = newRig(t, server)
	r.sh("echo 'echo >" + r.work + "/ready; sleep 1000' >.bash_profile")
	r.start(Config{Command: "echo >ran"})
	r.await("ready")
	assert.Equal(t, Running, r.status().State)
	r.sh(Stop(r.runDir, longGrace))
	assert.Equal(t, Status{State: Killed, EndedAt: r.status().EndedAt}, r.status())
	assert.Empty(t, r.read("ran"))
}

func TestAJobOfTheLastReleaseCanBeStoppedAndHeld(t *testing.T) {
	t.Parallel()
	r := newTrainer(t, sshd.Start(t, sshd.Config{}))
	r.write("go", "")
	r.spawn(shell.Call(keeperlessScript, r.runDir, "60", "", "./train t", "", ""))
	r.await("ready")
	assert.Equal(t, Running, r.status().State)
	r.sh(Stop(r.runDir, longGrace))
	status := r.status()
	assert.Equal(t, Killed, status.State)
	assert.Zero(t, status.KilledAt)
	assert.Less(t, status.StartedAt, status.EndedAt)
	assert.Equal(t, "saved\n", r.read("saved"))
	r.sh(Hold(r.runDir, -1))
	assert.Equal(t, "0", r.releaseAt())
}

func TestAStopWorksFromPsAlone(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "ps")
	r := newTrainer(t, sshd.Start(t, sshd.Config{}))
	r.write("go", "")
	r.start(Config{Command: "./train t | tee log; echo next >after"})
	r.await("ready")
	r.sh(strings.ReplaceAll(Stop(r.runDir, longGrace), "/proc/", "/no/proc/"))
	assert.Equal(t, []string{"saved\n", ""}, []string{r.read("log"), r.read("after")})
	assert.Equal(t, Killed, r.status().State)
}
