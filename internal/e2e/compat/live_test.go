//go:build linux || darwin

package compat

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

// patience only turns a hang into a failure.
const patience = 2 * time.Minute

type object = map[string]any

// upgrader starts work with a release's library, and picks it up with this one.
type upgrader struct {
	*newcomer.User
	t       *testing.T
	program string
}

func (u upgrader) leave(work string, spec object) *exec.Cmd {
	text, err := json.Marshal(spec)
	require.NoError(u.t, err)
	cmd := u.Command(u.program, work)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(text), u.t.Output()
	return cmd
}

// upgrade opens the folder that the release has chosen by default.
func (u upgrader) upgrade() *gpudev.Client {
	return open(u.t, u.StateDir())
}

func (u upgrader) requireAllReleased(ctx context.Context, client *gpudev.Client) {
	live, err := client.List(ctx)
	require.NoError(u.t, err)
	require.Empty(u.t, live)
	u.requireNoLeftovers()
}

func (u upgrader) requireNoLeftovers() {
	require.EventuallyWithT(u.t, func(t *assert.CollectT) { assert.Empty(t, u.Leftovers()) }, patience, 20*time.Millisecond)
}

func TestWorkThatAReleaseLeftRunningIsPickedUp(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		program := filepath.Join(r.buildWith(t, os.DirFS("testdata/programs")), "leave")
		for name, test := range map[string]func(context.Context, *testing.T, upgrader){
			"a run is followed and collected": followRun,
			"a killed sweep is resumed":       resumeSweep,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				test(ctx, t, upgrader{newcomer.New(t), t, program})
			})
		}
	})
}

func followRun(ctx context.Context, t *testing.T, u upgrader) {
	project, results := filepath.Join(u.Home, "project"), filepath.Join(u.Home, "results")
	require.NoError(t, os.Mkdir(project, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(project, "data"), []byte("weights"), 0o600))
	// The command can end only once this library has copied its checkpoint, so it outlives the release's client.
	id, err := u.leave("run", object{
		"Spec": object{"Name": "training", "GPU": "cpu", "MaxSpend": 1},
		"Dir":  project, "Outputs": []string{"model"}, "OutputDir": results,
		"Checkpoint": "ckpt", "CheckpointEvery": 100 * time.Millisecond,
		"Env": object{"COPY": filepath.Join(results, "ckpt", "step")},
		"Command": `echo '{"loss": 2}' >> "$GPUDEV_METRICS"; echo 1 > ckpt/step; echo warning >&2; echo before
			until [ -s "$COPY" ]; do sleep 0.1; done
			echo '{"loss": 1}' >> "$GPUDEV_METRICS"; echo 2 > ckpt/last; cp data model; echo '{"score": 7}' > "$GPUDEV_RESULT"; echo after`,
	}).Output()
	require.NoError(t, err)

	client := u.upgrade()
	reaped, err := client.Reap(ctx)
	require.NoError(t, err)
	require.Empty(t, reaped, "a run's sandbox is no orphan")
	runs, err := client.Runs(ctx, gpudev.RunActive)
	require.NoError(t, err)
	require.Len(t, runs, 1)
	run, info := runs[0], runs[0].Info()
	assert.Equal(t, string(id), info.ID)
	assert.Equal(t, "training", info.Name)
	assert.Equal(t, gpudev.USD(1), info.MaxSpend)
	sb, err := client.Get(ctx, info.SandboxID)
	require.NoError(t, err)
	assert.Equal(t, gpudev.StatusActive, sb.Info().Status)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var soFar strings.Builder
		assert.NoError(t, run.Log(ctx, &soFar, nil))
		assert.Equal(t, "before\n", soFar.String())
	}, patience, 100*time.Millisecond)

	var stdout, stderr strings.Builder
	result, err := run.Follow(ctx, &stdout, &stderr)
	require.NoError(t, err)
	assert.Equal(t, gpudev.RunSucceeded, run.Info().Status)
	assert.Equal(t, 1, result.Attempts)
	assert.Equal(t, "before\nafter\n", stdout.String())
	assert.Equal(t, "warning\n", stderr.String())
	assert.JSONEq(t, `{"score": 7}`, string(result.Value))
	assert.Equal(t, []float64{2, 1}, result.Series()["loss"])
	assert.Positive(t, result.Spent)
	for path, want := range map[string]string{"model": "weights", "ckpt/step": "1\n", "ckpt/last": "2\n"} {
		assert.Equal(t, want, readFile(t, filepath.Join(results, path)), path)
	}
	u.requireAllReleased(ctx, client)
}

// resumeSweep kills a sweep that has one trial done, one running and one to come.
func resumeSweep(ctx context.Context, t *testing.T, u upgrader) {
	const command = `echo $N >> "$SHARED/starts"; echo started
		until [ $N != 2 ] || [ -e "$SHARED/go" ]; do sleep 0.1; done
		echo $((N * 10)) > "$GPUDEV_RESULT"`
	env, trials := map[string]string{"SHARED": u.Home}, gpudev.Grid(map[string][]string{"N": {"1", "2", "3"}})
	old := u.leave("sweep", object{
		"Name": "search", "Parallel": 1, "MaxSpend": 5, "Trials": trials,
		"Run": object{"Spec": object{"GPU": "cpu", "MaxSpend": 1}, "Command": command, "Env": env},
	})
	output, err := old.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, old.Start())
	defer context.AfterFunc(ctx, func() { _ = old.Process.Kill() })()
	for lines := bufio.NewScanner(output); lines.Text() != "[N=2] started"; {
		require.True(t, lines.Scan(), "the sweep ended early")
	}
	require.NoError(t, old.Process.Kill())
	require.Error(t, old.Wait())

	client := u.upgrade()
	runs, err := client.Runs(ctx, gpudev.RunActive)
	require.NoError(t, err)
	require.Len(t, runs, 1)
	running := runs[0].ID()
	results, err := client.Sweep(ctx, gpudev.SweepSpec{
		Name: "search", Parallel: 1, MaxSpend: 5, Trials: trials,
		Run: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "cpu", MaxSpend: 1}, Command: command, Env: env},
		OnTrial: func(info gpudev.RunInfo) {
			if info.Name == "N=2" {
				assert.NoError(t, os.WriteFile(filepath.Join(u.Home, "go"), nil, 0o600))
			}
		},
	})
	require.NoError(t, err)
	require.Len(t, results, 3)
	assert.Equal(t, running, results[1].ID)
	for i, want := range []string{"10", "20", "30"} {
		assert.Equal(t, want, string(results[i].Value))
	}
	assert.Equal(t, "1\n2\n3\n", readFile(t, filepath.Join(u.Home, "starts")), "each trial starts once")
	u.requireAllReleased(ctx, client)
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
