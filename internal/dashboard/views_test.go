package dashboard_test

import (
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/dashboard"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit/history"
)

func newFilledRig(t *testing.T) (*rig, history.Folder) {
	r := newRig(t)
	folder, err := history.Fill(r.dir, 200)
	require.NoError(t, err)
	return r, folder
}

func trialID(row dashboard.Trial) string { return row.ID }
func resultID(r gpudev.RunResult) string { return r.ID }

func TestAnEmptyFolderHasEmptyViews(t *testing.T) {
	r := newRig(t)
	assert.Empty(t, get[dashboard.Overview](r, "api/overview").Billing)
	assert.Empty(t, get[dashboard.RunList](r, "api/runs?offset=10").Runs)
	assert.Empty(t, get[dashboard.SweepList](r, "api/sweeps").Sweeps)
	assert.Empty(t, get[dashboard.ModelList](r, "api/models").Models)
	assert.Empty(t, get[dashboard.Usage](r, "api/usage?days=0").Rows)
	assert.Len(t, get[dashboard.Usage](r, "api/usage?days=7").Rows, 7)
	assert.Regexp(t, "-01$", get[dashboard.Usage](r, "api/usage?days=month").Rows[0].Key)
}

func TestRunsAreSearchedFilteredSortedAndPaged(t *testing.T) {
	r, folder := newFilledRig(t)
	all := get[dashboard.RunList](r, "api/runs?limit=9999")
	require.Len(t, all.Runs, 200)
	assert.Equal(t, folder.Run, all.Runs[199].ID)
	page := get[dashboard.RunList](r, "api/runs?offset=180")
	assert.Equal(t, all.Runs[180:], page.Runs)
	assert.Equal(t, 200, page.Matching)

	dearest := each(get[dashboard.RunList](r, "api/runs?sort=-spent").Runs, func(row dashboard.RunRow) float64 { return -row.Spent })
	assert.True(t, slices.IsSorted(dearest))

	wanted := slices.DeleteFunc(slices.Clone(all.Runs), func(row dashboard.RunRow) bool { return row.Params["OPT"] != "adam" || row.Sweep != folder.Sweep })
	require.NotEmpty(t, wanted)
	assert.Equal(t, wanted, get[dashboard.RunList](r, "api/runs?q=opt%3DAdam+"+folder.Sweep).Runs)
	assert.Equal(t, wanted, get[dashboard.RunList](r, "api/runs?q=adam&sweep="+folder.Sweep).Runs)

	failed := get[dashboard.RunList](r, "api/runs?status=failed,live")
	assert.Len(t, failed.Runs, all.Statuses["failed"])
	assert.Equal(t, all.Statuses, failed.Statuses)
}

func TestUsageHasTheSameTotalInEveryGrouping(t *testing.T) {
	r, folder := newFilledRig(t)
	for _, by := range []string{"day", "provider", "gpu", "run", "sweep"} {
		reply, sum := get[dashboard.Usage](r, "api/usage?days=0&by="+by), 0.0
		for _, row := range reply.Rows {
			sum += row.Spent
			assert.NotEmpty(t, row.Name)
		}
		assert.InDelta(t, folder.Spent.Dollars(), sum, 1e-6, by)
		assert.InDelta(t, sum, reply.Total.Spent, 1e-6, by)
	}

	require.NoError(t, os.RemoveAll(filepath.Join(r.dir, "sweeps", runstore.Key(folder.Sweep))))
	for _, row := range get[dashboard.Usage](r, "api/usage?days=0&by=sweep").Rows {
		assert.Equal(t, row.Key == folder.Sweep, row.Pruned, row.Key)
	}
}

func TestASweepIsRankedAsByRank(t *testing.T) {
	r, folder := newFilledRig(t)
	sweep, err := r.worker.GetSweep(t.Context(), folder.Sweep)
	require.NoError(t, err)
	results, err := sweep.Results(t.Context())
	require.NoError(t, err)
	for i, value := range []string{"NaN", "1e9", "1e9", "-1", "Infinity", "-Infinity", "null"} {
		r.write(r.file(results[i].ID, "result"), `{"loss": `+value+`}`)
	}
	results, err = sweep.Results(t.Context())
	require.NoError(t, err)

	path := "api/sweep?key=" + folder.Sweep
	for query, ranked := range map[string][]gpudev.RunResult{
		"":                gpudev.Rank(results, "loss", gpudev.LowestFirst),
		"&order=highest":  gpudev.Rank(results, "loss", gpudev.HighestFirst),
		"&objective=step": gpudev.Rank(results, "step", gpudev.LowestFirst),
	} {
		detail := get[dashboard.SweepDetail](r, path+query)
		assert.Equal(t, each(ranked, resultID), each(detail.Trials, trialID), query)
		assert.Equal(t, ranked[0].Name, detail.Best, query)
		assert.InDelta(t, float64(ranked[0].Spent), detail.Trials[0].Spent, 1e-9)

		// Only the first of a large sweep are drawn, so the curves need the same order.
		chart := get[dashboard.Curves](r, "api/curves?width=20&metric=loss&sweep="+folder.Sweep+query).Charts[0]
		assert.Equal(t, each(ranked, resultID), each(chart.Series, func(s dashboard.Series) string { return s.Run }), query)
		assert.True(t, chart.Series[0].Best, query)
	}

	detail := get[dashboard.SweepDetail](r, path+"&order=highest")
	assert.True(t, slices.IsSorted(each(detail.Progress, func(p dashboard.Progress) float64 { return p.Spent })))
	assert.True(t, slices.IsSorted(each(detail.Progress, func(p dashboard.Progress) dashboard.Number { return p.Best })))
	last := detail.Progress[len(detail.Progress)-1]
	assert.InDelta(t, float64(sweep.Info().Spent), last.Spent, 1e-6)
	assert.Equal(t, *detail.BestValue, last.Best)
	assert.Equal(t, []string{"BATCH", "LR"}, each(slices.DeleteFunc(detail.Variables, func(v dashboard.Variable) bool { return !v.Numeric }), func(v dashboard.Variable) string { return v.Name }))

	chart := get[dashboard.Curves](r, "api/curves?width=20&sweep="+folder.Sweep).Charts[0]
	assert.Equal(t, "loss", chart.Metric)
	assert.Less(t, len(chart.Series[0].X), 70)
}

func TestADamagedRecordHidesNoOtherAndIsReported(t *testing.T) {
	r, folder := newFilledRig(t)
	trials := get[dashboard.SweepDetail](r, "api/sweep?key="+folder.Sweep).Trials
	damaged := trials[0].ID
	r.write(r.file(damaged, "run.json"), "{")
	require.NoError(t, os.MkdirAll(filepath.Join(r.dir, "journal", "live"), 0o700))
	r.write(filepath.Join(r.dir, "journal", "live", "torn.json"), "{")
	named := func(problems []string) { assert.Contains(t, strings.Join(problems, "\n"), damaged) }

	runs := get[dashboard.RunList](r, "api/runs")
	assert.Equal(t, 199, runs.Total)
	named(runs.Problems)
	detail := get[dashboard.SweepDetail](r, "api/sweep?key="+folder.Sweep)
	assert.Equal(t, each(trials[1:], trialID), each(detail.Trials, trialID))
	named(detail.Problems)
	sweeps := get[dashboard.SweepList](r, "api/sweeps")
	assert.Len(t, sweeps.Sweeps, folder.Sweeps)
	named(sweeps.Problems)
	curves := get[dashboard.Curves](r, "api/curves?runs="+damaged+","+folder.Run)
	assert.Len(t, curves.Charts[0].Series, 1)
	named(curves.Problems)
	overview := get[dashboard.Overview](r, "api/overview")
	assert.Len(t, overview.Recent, 10)
	assert.Contains(t, strings.Join(overview.Problems, "\n"), "torn.json")
}

func TestALongCurveIsThinnedAndKeepsItsSpike(t *testing.T) {
	r := newRig(t)
	id, err := history.AddLongRun(r.dir, 20_000)
	require.NoError(t, err)
	series := get[dashboard.Curves](r, "api/curves?metric=loss&width=100&runs="+id).Charts[0].Series[0]
	assert.Equal(t, 20_000, series.Count)
	assert.Less(t, len(series.Y), 310)
	assert.Contains(t, series.Y, float64(history.Spike))
	zoomed := get[dashboard.Curves](r, "api/curves?metric=loss&from=100&to=102&runs="+id).Charts[0].Series[0]
	assert.Equal(t, dashboard.Floats{99, 100, 101, 102, 103}, zoomed.X)
}

func TestALongLogGivesItsTailAndThenWhatFollows(t *testing.T) {
	r := newRig(t)
	id, err := history.AddLongRun(r.dir, 1)
	require.NoError(t, err)
	text := strings.Repeat("époque ✓\n", 100_000)
	r.write(r.file(id, "stdout"), text)
	r.write(r.file(id, "stderr"), "warning\n")
	tail := get[dashboard.Log](r, "api/runs/"+id+"/log")
	assert.Equal(t, text[tail.Skipped:]+"warning\n", textOf(tail))
	assert.True(t, strings.HasPrefix(textOf(tail), "époque"))
	assert.InDelta(t, 256<<10, len(textOf(tail)), 20)

	r.write(r.file(id, "stderr"), "warning\nmore\n")
	more := get[dashboard.Log](r, fmt.Sprintf("api/runs/%s/log?stdout=%d&stderr=%d", id, tail.Stdout, tail.Stderr))
	assert.Equal(t, dashboard.Log{Parts: []dashboard.LogPart{{Stderr: true, Text: "more\n"}}, Stdout: tail.Stdout, Stderr: 13, Ended: true}, more)
}

func TestARunShowsItsCostCurvesGPUsOutputsAndModel(t *testing.T) {
	r := newWorkingRig(t)
	result := r.run(gpudev.RunSpec{
		Dir: t.TempDir(), Outputs: []string{"out"}, OutputDir: t.TempDir(),
		Command: `mkdir out; echo 1 > out/a; echo 22 > out/b; printf '{"step": 1, "loss": 2}\n{"step": 2, "loss": NaN}\n' > $GPUDEV_METRICS; echo '{"top": 7}' > $GPUDEV_RESULT`,
	})
	path := "api/runs/" + result.ID
	detail := get[dashboard.RunDetail](r, path)
	assert.Equal(t, result.Code.Snapshot, detail.Code.Snapshot)
	assert.Equal(t, new(0), detail.ExitCode)
	assert.JSONEq(t, `{"top": 7}`, detail.Value)
	assert.True(t, math.IsNaN(float64(detail.Metrics["loss"])))
	require.Len(t, detail.Attempts, 1)
	assert.InDelta(t, float64(result.Spent), detail.Attempts[0].Spent, 1e-9)
	assert.Contains(t, r.ask("api/curves?runs="+result.ID).Body.String(), `"x":[1,2],"y":[2,null]`)

	r.write(r.file(result.ID, "gpu-1"), fmt.Sprintf("%d 10 0:97:1:4 1:0:2:4\n", time.Now().Unix()))
	gpus := get[dashboard.GPUUse](r, path+"/gpu").GPUs
	require.Len(t, gpus, 2)
	assert.Equal(t, dashboard.Floats{97}, gpus[0].Load.Y)
	assert.Equal(t, dashboard.Floats{2 << 20}, gpus[1].Memory.Y)

	for range 2 {
		_, err := r.worker.PublishModel(t.Context(), gpudev.PublishSpec{Name: "net", Run: result.ID, Path: "out"})
		require.NoError(t, err)
	}
	_, err := r.worker.Evaluate(t.Context(), gpudev.EvalSpec{Model: "net@1", Run: gpudev.RunSpec{Dir: t.TempDir(), Command: `echo '{"loss": 0.5}' > $GPUDEV_RESULT`}})
	require.NoError(t, err)
	assert.Len(t, get[dashboard.ModelList](r, "api/models").Models[0].Versions, 1)
	versions := get[dashboard.ModelList](r, "api/models?name=net").Models[0].Versions
	require.Len(t, versions, 2)
	assert.Empty(t, versions[0].Scores)
	assert.Equal(t, result.ID, versions[1].Run)
	assert.Equal(t, map[string]dashboard.Number{"loss": 0.5}, versions[1].Scores[0].Metrics)

	assert.Equal(t, []dashboard.File{{Name: "out/a", Size: 2}, {Name: "out/b", Size: 3}}, get[dashboard.Outputs](r, path+"/outputs").Files)
	r.write(filepath.Join(result.OutputDir, "out", "a"), "a later run's")
	outputs := get[dashboard.Outputs](r, path+"/outputs")
	assert.Equal(t, []dashboard.File{{Name: "out/b", Size: 3}}, outputs.Files)
	assert.Len(t, outputs.Problems, 1)

	assert.True(t, versions[1].RunStored)
	require.NoError(t, os.RemoveAll(r.file(result.ID, "")))
	assert.False(t, get[dashboard.ModelList](r, "api/models").Models[0].Versions[0].RunStored)
}

func TestTheOverviewCountsWhatASweepsEndedTrialsSpent(t *testing.T) {
	for name, spec := range map[string]gpudev.SweepSpec{"named": {Name: "../a/b #%?"}, "unnamed": {}} {
		t.Run(name, func(t *testing.T) {
			r := newWorkingRig(t)
			spec.Run, spec.Parallel = gpudev.RunSpec{Command: "echo working; sleep $N"}, 1
			spec.Trials = gpudev.Grid(map[string][]string{"N": {"1", "600"}})
			ended := make(chan error, 1)
			go func() {
				_, err := r.worker.Sweep(t.Context(), spec)
				ended <- err
			}()
			runs := await(r, "api/runs", func(l dashboard.RunList) bool { return l.Total == 2 }).Runs
			r.awaitLog(runs[0].ID, "working")

			before := get[dashboard.SweepDetail](r, "api/sweep?key="+url.QueryEscape(runs[0].SweepKey)).Spent
			billing := r.onlyBilling()
			assert.GreaterOrEqual(t, billing.Spent, before)
			assert.Greater(t, billing.Spent, billing.Machines[0].Spent)
			r.stop(billing.Target)
			require.ErrorIs(t, <-ended, gpudev.ErrCancelled)
			r.awaitNoBilling()
		})
	}
}

func TestNoViewShowsASecret(t *testing.T) {
	r := newWorkingRig(t)
	const ofEnv, stored, unused, signature = "value-of-env", "stored-secret", "unused-secret", "signed-by-bucket"
	require.NoError(t, r.worker.SetSecret("STORED", stored))
	require.NoError(t, r.worker.SetSecret("UNUSED", unused))
	all := fmt.Sprintf("%s %s %s https://bucket.example/o?X-Amz-Signature=%s", ofEnv, stored, unused, signature)
	results, _ := r.worker.Sweep(t.Context(), gpudev.SweepSpec{
		Name: "leaky", Trials: []gpudev.Trial{{Name: "with-" + ofEnv, Env: map[string]string{"ALL": all}}},
		Run: gpudev.RunSpec{
			Dir: t.TempDir(), Env: map[string]string{"TOKEN": ofEnv}, Secrets: []string{"STORED"}, Outputs: []string{"out"},
			Command: `: '` + all + `'; echo > out; env; echo "$ALL" >&2; echo "{\"loss\": 1, \"note\": \"$ALL\"}" | tee $GPUDEV_METRICS > $GPUDEV_RESULT; exit 3`,
		},
	})
	require.Len(t, results, 1)
	require.Equal(t, 3, results[0].ExitCode, results[0].Err)
	_, err := r.worker.PublishModel(t.Context(), gpudev.PublishSpec{Name: "net", Run: results[0].ID, Path: "out"})
	require.NoError(t, err)
	r.write(filepath.Join(r.dir, "journal", "live", "noted.json"), `{"id": "noted", "provider": "runpod", "host_key": "host-key", "notes": {"key": "provider-note"},
		"created_at": "2026-01-01T00:00:00Z", "steps": [{"time": "2026-01-01T00:00:00Z", "message": "provider-step"}]}`)

	run := "api/runs/" + results[0].ID
	for _, path := range []string{
		"api/overview", "api/runs", run, run + "/log", run + "/outputs", "api/curves?sweep=leaky", "api/sweeps", "api/sweep?key=leaky", "api/models", "api/usage?by=run",
	} {
		reply := r.ask(path)
		require.Equal(t, 200, reply.Code, path)
		for _, secret := range []string{ofEnv, stored, unused, signature, "host-key", "provider-note", "provider-step"} {
			assert.NotContains(t, reply.Body.String(), secret, path)
		}
	}
	for _, secret := range []string{ofEnv, stored, unused, signature} {
		assert.Zero(t, get[dashboard.RunList](r, "api/runs?q="+secret[:10]).Matching, "a search would spell out %s", secret)
	}
	assert.Equal(t, 1, get[dashboard.RunList](r, "api/runs?q=with-$TOKEN+tee").Matching)
	detail := get[dashboard.RunDetail](r, run)
	assert.Contains(t, detail.Command, "$TOKEN $STORED")
	assert.Equal(t, []string{"TOKEN"}, detail.EnvNames)
	assert.Contains(t, textOf(get[dashboard.Log](r, run+"/log")), "TOKEN=************\n")
}

func TestAShortOrNumericSecretIsHiddenAndASettingIsNot(t *testing.T) {
	r := newWorkingRig(t)
	require.NoError(t, r.worker.SetSecret("UNUSED", "86420975"))
	result := r.run(gpudev.RunSpec{
		Env:     map[string]string{"DB_PASSWORD": "hunt", "DOOR_PIN": "97531", "MAX_TOKENS": "4096"},
		Command: `echo $DB_PASSWORD $DOOR_PIN $MAX_TOKENS 86420975; echo "[$DOOR_PIN]" > $GPUDEV_RESULT`,
	})
	run := "api/runs/" + result.ID
	assert.Equal(t, "**** ***** 4096 ********\n", textOf(get[dashboard.Log](r, run+"/log")))
	assert.Equal(t, "[\n  *****\n]", get[dashboard.RunDetail](r, run).Value)
}
