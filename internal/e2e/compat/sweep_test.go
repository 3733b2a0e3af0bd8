//go:build linux || darwin

package compat

import (
	"bufio"
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

func TestAReleasesSweeps(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		programs := os.DirFS("testdata/sweeper")
		old := filepath.Join(r.buildWith(t, programs), "sweep")
		current := filepath.Join(build(t, programs, r.source(t), absolute(t, root)), "sweep")
		for name, spec := range releasedSweeps {
			t.Run("gives the same results/"+name, func(t *testing.T) {
				t.Parallel()
				requireSameOutcome(t, runSweep(t, old, spec), runSweep(t, current, spec))
			})
		}
		for name, stored := range storedSweeps {
			t.Run("is listed, shown and resumed/"+name, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
				defer cancel()
				stored.check(ctx, t, upgrader{newcomer.New(t), t, old})
			})
		}
	})
}

var cpu = object{"GPU": "cpu"}

// releasedSweeps keep clear of what has changed on purpose: five failures at the start, long metrics, and the names of long or clashing values.
var releasedSweeps = map[string]object{
	"a grid with failures": {
		"Grid": object{"LR": []string{"0.1", "-2"}, "END": []string{"well", "exit", "bare"}}, "Parallel": 2, "MaxSpend": 50,
		"Run": object{
			"Spec": cpu, "Dir": "project", "Env": object{"LR": "hidden", "BASE": "7"},
			"Outputs": []string{"model"}, "Checkpoint": "ckpt", "OutputDir": "results",
			"Command": `echo "$GPUDEV_TRIAL $BASE"; echo $LR >ckpt/last
				printf '{"loss": 9, "step": 0, "note": "x"}\n{"loss": %s, "step": 1}\n' $LR >>"$GPUDEV_METRICS"
				[ $END != bare ] || exit 0
				mkdir model; cat data >model/weights; echo $LR >>model/weights; echo "{\"score\": $LR, \"tags\": [\"$END\"]}" >"$GPUDEV_RESULT"
				[ $END = well ] || exit 3`,
		},
	},
	"listed trials": {
		"Name": "listed", "Parallel": 1,
		"Grid":   object{"V": []string{"org/model:1."}},
		"Trials": []object{{"Env": object{"V": "42"}}, {"Name": "by name", "Env": object{"V": "=plain, text", "W": ""}}, {}},
		"Run":    object{"Spec": cpu, "Command": `[ -z "$V" ] || echo "$V" >"$GPUDEV_RESULT"`},
	},
	"a limit that pays for one trial's worst case": {
		"Grid": object{"N": []string{"1", "2"}}, "MaxSpend": 5,
		"Run": object{"Spec": object{"GPU": "cpu", "MaxSpend": 5}, "Command": "true"},
	},
	"a refusal": {"Trials": []object{{"Name": "a"}, {"Name": "A"}}, "Run": object{"Spec": cpu, "Command": "true"}},
}

// outcome is what testdata/sweeper prints.
type outcome struct {
	Exact json.RawMessage
	CSV   string
	JSON  []object
	lines []string // of the trials' output, sorted
}

func sweepCommand(t *testing.T, u *newcomer.User, program string, spec any) *exec.Cmd {
	text, err := json.Marshal(spec)
	require.NoError(t, err)
	cmd := u.Command(program)
	cmd.Stdin = bytes.NewReader(text)
	return cmd
}

func runSweep(t *testing.T, program string, spec object) (o outcome) {
	u := newcomer.New(t)
	require.NoError(t, os.Mkdir(filepath.Join(u.Home, "project"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(u.Home, "project", "data"), []byte("weights\n"), 0o600))
	var log strings.Builder
	cmd := sweepCommand(t, u, program, spec)
	cmd.Stderr = &log
	text, err := cmd.Output()
	require.NoError(t, err, log.String())
	require.NoError(t, json.Unmarshal(text, &o))
	o.lines = slices.Sorted(strings.Lines(log.String()))
	upgrader{User: u, t: t}.requireNoLeftovers()
	return o
}

// varying are the columns and keys of which only the presence is compared: ids, times, paths and wording.
var varying = []string{"run", "id", "seconds", "spent_usd", "output_dir", "error"}

func requireSameOutcome(t *testing.T, old, now outcome) {
	assert.JSONEq(t, string(old.Exact), string(now.Exact))
	assert.Equal(t, old.lines, now.lines)

	oldRows, err := csv.NewReader(strings.NewReader(old.CSV)).ReadAll()
	require.NoError(t, err)
	rows, err := csv.NewReader(strings.NewReader(now.CSV)).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, len(oldRows))
	require.GreaterOrEqual(t, len(rows[0]), len(oldRows[0]))
	for i, row := range oldRows {
		for j, column := range oldRows[0] {
			if i > 0 && slices.Contains(varying, column) {
				assert.Equal(t, row[j] == "", rows[i][j] == "", "%s of row %d", column, i)
			} else {
				assert.Equal(t, row[j], rows[i][j], "%s of row %d", column, i)
			}
		}
	}

	require.Len(t, now.JSON, len(old.JSON))
	for i, row := range old.JSON {
		for key, value := range row {
			if assert.Contains(t, now.JSON[i], key) && !slices.Contains(varying, key) {
				assert.Equal(t, value, now.JSON[i][key], "%s of result %d", key, i)
			}
		}
	}
}

// storedSweep is a grid over V, which a release runs one trial at a time.
type storedSweep struct {
	values   []string
	killedAt string // the value whose trial is running when the program is killed; "" lets it finish
}

var long = strings.Repeat("x", 300)

var storedSweeps = map[string]storedSweep{
	"finished":                          {values: []string{"1", "2"}},
	"interrupted":                       {values: []string{"1", "2", "3"}, killedAt: "2"},
	"long and odd values":               {values: []string{long + "1", long + "2", "org/model"}},
	"interrupted at a long value":       {values: []string{"a/1", long, "a/3"}, killedAt: long},
	"values that differ in letter case": {values: []string{"Adam", "adam"}},
	"a value that took another's name":  {values: []string{"a/b", "a_b"}},
	"a repeated value":                  {values: []string{"1", "2", "3", "1", "1"}},
}

func (s storedSweep) check(ctx context.Context, t *testing.T, u upgrader) {
	const command = `echo "$V" >>"$SHARED/starts"; echo "at $V"
		until [ "$V" != "$HELD" ] || [ -e "$SHARED/go" ]; do sleep 0.1; done
		echo '{"loss": 1}' >>"$GPUDEV_METRICS"; echo "\"$V\"" >"$GPUDEV_RESULT"`
	grid, env := map[string][]string{"V": s.values}, map[string]string{"SHARED": u.Home, "HELD": s.killedAt}
	started, finished, status := len(s.values), len(s.values), gpudev.SweepEnded
	if s.killedAt != "" {
		finished, status = slices.Index(s.values, s.killedAt), gpudev.SweepInterrupted
		started = finished + 1
	}
	s.leave(ctx, t, sweepCommand(t, u.User, u.program, object{
		"Name": "search", "Parallel": 1, "MaxSpend": 5, "Grid": grid, "Run": object{"Spec": cpu, "Command": command, "Env": env},
	}))

	client := u.upgrade()
	stored := func(status gpudev.SweepStatus, succeeded int) (gpudev.SweepInfo, []gpudev.RunResult) {
		t.Helper()
		sweeps, err := client.Sweeps(ctx)
		require.NoError(t, err)
		require.Len(t, sweeps, 1)
		info := sweeps[0].Info()
		assert.Equal(t, "search", info.Name)
		assert.Equal(t, status, info.Status)
		assert.Equal(t, succeeded, info.Succeeded)
		results, err := sweeps[0].Results(ctx)
		require.NoError(t, err)
		return info, results
	}
	info, before := stored(status, finished)
	assert.Equal(t, started-finished, info.Running)
	assert.Positive(t, info.Spent)
	require.Len(t, before, started)
	earlier := map[string]gpudev.RunResult{}
	for _, result := range before {
		earlier[result.ID] = result
	}

	require.NoError(t, os.WriteFile(filepath.Join(u.Home, "go"), nil, 0o600))
	spec := gpudev.SweepSpec{
		Name: "search", Parallel: 1, MaxSpend: 5, Trials: gpudev.Grid(grid),
		Run: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "cpu"}, Command: command, Env: env},
	}
	// The second call finds what the first has made of the release's files.
	for range 2 {
		results, err := client.Sweep(ctx, spec)
		require.NoError(t, err)
		require.Equal(t, s.values, strings.Fields(readFile(t, filepath.Join(u.Home, "starts"))), "each trial starts once")
		require.Len(t, results, len(s.values))
		var charged gpudev.USD
		for i, result := range results {
			charged += result.Spent
			assert.JSONEq(t, `"`+s.values[i]+`"`, string(result.Value))
			was, known := earlier[result.ID]
			assert.Equal(t, i < started, known, "whether the release made %s", result.ID)
			if i < finished {
				assert.Equal(t, was.Value, result.Value)
				assert.Equal(t, was.Spent, result.Spent)
			}
		}
		info, shown := stored(gpudev.SweepEnded, len(s.values))
		assert.Len(t, shown, len(s.values))
		bill := billOf(ctx, t, client)
		assert.InDelta(t, float64(bill), float64(charged), 1e-9)
		assert.InDelta(t, float64(bill), float64(info.Spent), 1e-9)
	}

	// What the release spent leaves this limit no room for one more trial.
	spec.Trials, spec.MaxSpend = append(spec.Trials, gpudev.Trial{Name: "more"}), billOf(ctx, t, client)+0.001
	results, err := client.Sweep(ctx, spec)
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	require.Len(t, results, len(spec.Trials))
	assert.Zero(t, results[len(s.values)].Attempts)
	u.requireAllReleased(ctx, client)
}

func (s storedSweep) leave(ctx context.Context, t *testing.T, old *exec.Cmd) {
	output, err := old.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, old.Start())
	defer context.AfterFunc(ctx, func() { _ = old.Process.Kill() })()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if s.killedAt != "" && strings.HasSuffix(lines.Text(), "] at "+s.killedAt) {
			require.NoError(t, old.Process.Kill())
			break
		}
	}
	err = old.Wait()
	require.Equal(t, s.killedAt != "", err != nil, "the release's program ended with %v", err)
}

func billOf(ctx context.Context, t *testing.T, client *gpudev.Client) (bill gpudev.USD) {
	ended, err := client.List(ctx, gpudev.StatusCancelled, gpudev.StatusExpired, gpudev.StatusFailed)
	require.NoError(t, err)
	for _, sb := range ended {
		bill += sb.Info().Spent
	}
	return bill
}
