//go:build linux || darwin

package compat

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/search"
)

func TestMain(m *testing.M) {
	testkit.Parallel(8)
	os.Exit(testkit.Isolated(m.Run))
}

// openFixture works on a copy. A fixture is what that format's code wrote,
// less its keys, caches and its machine's paths, and is never changed.
func openFixture(t *testing.T, name string) *gpudev.Client {
	dir := filepath.Join(t.TempDir(), "state")
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	restoreTimes(t, dir)
	return open(t, dir)
}

func open(t *testing.T, dir string) *gpudev.Client {
	client, err := gpudev.New(gpudev.Config{StateDir: dir, NoAttendant: true, Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: 4.95})}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

// restoreTimes puts back what git does not keep: a checkpoint's files are known by their times.
func restoreTimes(t *testing.T, dir string) {
	records, err := filepath.Glob(filepath.Join(dir, "runs", "*", "run.json"))
	require.NoError(t, err)
	for _, path := range records {
		var record struct {
			Plan  struct{ Checkpoint string }
			Saved map[string]struct {
				ModTime int64 `json:"mod_time"`
			}
		}
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &record))
		for name, stamp := range record.Saved {
			file := filepath.Join(filepath.Dir(path), "outputs", record.Plan.Checkpoint, name)
			require.NoError(t, os.Chtimes(file, time.Time{}, time.Unix(0, stamp.ModTime)))
		}
	}
}

func TestAStateFolderOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), openFixture(t, "format-1")

	t.Run("a dead owner's sandbox is reaped", func(t *testing.T) {
		reaped, err := client.Reap(ctx)
		require.NoError(t, err)
		require.Len(t, reaped, 1)
		assert.Equal(t, "orphan", reaped[0].Name)
		assert.Equal(t, gpudev.USD(4.95), reaped[0].HourlyPrice)
	})
	t.Run("ended sandboxes are known", func(t *testing.T) {
		ended, err := client.List(ctx, gpudev.StatusCancelled, gpudev.StatusFailed, gpudev.StatusExpired)
		require.NoError(t, err)
		require.Len(t, ended, 8)
		assert.Equal(t, "setup", ended[0].Info().Name)
		require.ErrorIs(t, ended[0].Err(), gpudev.ErrCancelled)
		require.ErrorIs(t, ended[3].Err(), gpudev.ErrPreempted)
		steps, err := ended[0].History(ctx)
		require.NoError(t, err)
		assert.NotEmpty(t, steps)
	})
	t.Run("disks hold their data", func(t *testing.T) {
		disks, err := client.Disks(ctx)
		require.NoError(t, err)
		require.Len(t, disks, 2)
		for _, disk := range disks {
			sb, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu", Disk: disk.Name, RequireDisk: true})
			require.NoError(t, err)
			data, err := sb.ReadFile(ctx, "data")
			require.NoError(t, err)
			assert.Equal(t, "100\n", string(data))
			require.NoError(t, sb.Cancel())
		}
	})
	t.Run("a sweep gives its stored results", func(t *testing.T) {
		results, err := client.Sweep(ctx, gpudev.SweepSpec{
			Name: "search", MaxSpend: 5, Trials: gpudev.Grid(map[string][]string{"N": {"1", "2"}}),
			Run: gpudev.RunSpec{
				Spec:    gpudev.Spec{GPU: "cpu", Disk: "project"},
				Command: `echo "out $N"; echo "err $N" >&2; echo "{\"loss\": $N}" >> "$GPUDEV_METRICS"; echo $(($(cat data) + N)) > "$GPUDEV_RESULT"; exit $((N - 1))`,
			},
		})
		require.ErrorAs(t, err, new(*gpudev.ExitError))
		require.Len(t, results, 2)
		assert.Equal(t, []string{"run-44ke", "run-ev63"}, []string{results[0].ID, results[1].ID})
		assert.Equal(t, "101", string(results[0].Value))
		assert.Equal(t, gpudev.USD(0.001375), results[0].Spent)
		assert.Equal(t, 1, results[1].ExitCode)
		assert.Equal(t, map[string][]float64{"loss": {2}}, results[1].Series())
	})
	t.Run("logs are readable", func(t *testing.T) {
		run, err := client.GetRun(ctx, "run-ev63")
		require.NoError(t, err)
		assert.Equal(t, gpudev.RunFailed, run.Info().Status)
		var stdout, stderr strings.Builder
		require.NoError(t, run.Log(ctx, &stdout, &stderr))
		assert.Equal(t, "out 2\nerr 2\n", stdout.String()+stderr.String())
	})
	t.Run("outputs are where they were put", func(t *testing.T) {
		run, err := client.GetRun(ctx, "incomplete")
		require.NoError(t, err)
		result, err := run.Wait(ctx)
		require.ErrorIs(t, err, fs.ErrNotExist)
		assert.Equal(t, "/srv/results", result.OutputDir)
		run, err = client.GetRun(ctx, "run-rfnz")
		require.NoError(t, err)
		assert.Equal(t, gpudev.RunStopped, run.Info().Status)
		assert.FileExists(t, filepath.Join(run.Info().OutputDir, "ckpt", "cut"))
	})
	t.Run("a trial that was stopped twice goes on from its checkpoint", func(t *testing.T) {
		var stdout strings.Builder
		_, err := client.Sweep(ctx, gpudev.SweepSpec{Name: "stopped", Trials: []gpudev.Trial{{Name: "a"}}, Run: gpudev.RunSpec{
			Spec: gpudev.Spec{GPU: "cpu"}, Command: `eval "$SCRIPT"`, Env: map[string]string{"SCRIPT": "cd ckpt; grep -H . *"},
			Checkpoint: "ckpt", Stdout: &stdout,
		}})
		require.NoError(t, err)
		assert.Equal(t, "[a] config:c\n[a] step:2\n", stdout.String())
	})
	t.Run("an interrupted run goes on", func(t *testing.T) {
		runs, err := client.Runs(ctx, gpudev.RunInterrupted)
		require.NoError(t, err)
		require.Len(t, runs, 1)
		var stdout strings.Builder
		_, err = runs[0].Follow(ctx, &stdout, nil)
		require.NoError(t, err)
		assert.Equal(t, "again\n", stdout.String())
	})
}

func TestARunOfFormat1IsResumedWithoutWhatItsEndCutOff(t *testing.T) {
	t.Parallel()
	var stdout strings.Builder
	_, err := openFixture(t, "format-1").Run(t.Context(), gpudev.RunSpec{Resume: "run-rfnz", Command: "cd ckpt; grep -H . *", Stdout: &stdout})
	require.NoError(t, err)
	assert.Equal(t, "config:c\nstep:1\n", stdout.String())
}

func TestAStateFolderOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), openFixture(t, "format-2")
	require.NoError(t, client.Attend(ctx))
	for name, want := range map[string]string{"keyed": "one\ntwo\nthree\n", "uncollected": "trained\n", "preempted": "saved\n", "submitted": "started\n"} {
		run, err := client.GetRun(ctx, name)
		require.NoError(t, err)
		var log strings.Builder
		result, err := run.Follow(ctx, &log, &log)
		require.NoError(t, err, name)
		assert.Equal(t, want, log.String())
		if name == "uncollected" {
			assert.Equal(t, "42", string(result.Value))
			assert.Equal(t, "weights\n", readFile(t, filepath.Join(result.OutputDir, "model")))
		}
	}
	repeated, err := client.Submit(ctx, gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: "cpu", Name: "keyed"}, Key: "request-1", Command: "echo one; sleep 0.2; echo two >&2; sleep 0.2; echo three",
	})
	require.NoError(t, err)
	assert.Equal(t, gpudev.RunSucceeded, repeated.Info().Status)
}

func TestStoredCodeHashesAndSecretsOfFormat2AreUsed(t *testing.T) {
	t.Parallel()
	client := openFixture(t, "format-2-code")
	spec := gpudev.SweepSpec{Name: "kept", Trials: gpudev.Grid(map[string][]string{"N": {"1", "2"}}), Run: gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: "cpu"}, Dir: "/srv/project", Command: "bin/train link", Env: map[string]string{"EPOCHS": "3"}, Secrets: []string{"TOKEN"},
	}}
	results, err := client.Sweep(t.Context(), spec)
	require.NoError(t, err)
	assert.Contains(t, string(results[0].Value), "stored 1 3 7")
	assert.Contains(t, string(results[1].Value), "stored 2 3 7")

	spec.Run.Env["EPOCHS"] = "4"
	_, err = client.Sweep(t.Context(), spec)
	require.ErrorContains(t, err, "another value for EPOCHS")
}

func TestASearchOnASharedMachineOfFormat2IsShownAndGoesOn(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), openFixture(t, "format-2-sweep")
	stored, err := client.GetSweep(ctx, "shared")
	require.NoError(t, err)
	info := stored.Info()
	assert.Equal(t, gpudev.SweepInfo{
		Name: "shared", Status: gpudev.SweepEnded, Metric: "score", Order: gpudev.HighestFirst, Planned: 2, Succeeded: 2,
		Best: "N=100", BestValue: 100, Spent: 0.00275, MaxSpend: 5, CreatedAt: info.CreatedAt,
	}, info)

	results, err := client.Sweep(ctx, gpudev.SweepSpec{
		Name: "shared", Trials: gpudev.Grid(map[string][]string{"N": {"100"}}), TrialGPUs: 0.5, MaxSpend: 5,
		Metric: "score", Order: gpudev.HighestFirst, Sampler: search.Random(search.Space{"N": search.Int(1, 9)}, 1), MaxTrials: 3,
		Run: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "cpu"}, Setup: "true", Command: `echo "{\"score\": $N}" >>"$GPUDEV_METRICS"`},
	})
	require.NoError(t, err)
	require.Len(t, results, 3)
	assert.Equal(t, []string{"run-wmpk", "run-cijj"}, []string{results[0].ID, results[1].ID})
	assert.Equal(t, []gpudev.USD{0.002062, 0.000688}, []gpudev.USD{results[0].Spent, results[1].Spent})
	assert.Equal(t, map[string]string{"N": "7"}, results[1].Params)
}

func TestARunOfFormat1IsRerunOnlyWithItsFolderNamed(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "state")
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	path := filepath.Join(dir, "runs/run-rfnz/run.json")
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(readFile(t, path), `"plan": {`, `"plan": {"dir": "/srv/project",`, 1)), 0o600))
	client := open(t, dir)
	spec := gpudev.RunSpec{Rerun: "run-rfnz", Command: "true"}
	_, err := client.Run(t.Context(), spec)
	require.ErrorContains(t, err, "did not store its code")

	spec.Dir = t.TempDir()
	_, err = client.Run(t.Context(), spec)
	require.NoError(t, err)
}
