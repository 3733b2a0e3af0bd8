package dashboard

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/curve"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep/report"
)

const (
	maxPoints   = 200_000 // in a reply
	maxCharts   = 12
	maxCompared = 50
	maxSeries   = 1000 // of a sweep
	// fewestBuckets still shows the shape of a curve among many.
	fewestBuckets = 16

	usualWidth, largestWidth = 800, 4000
)

// window is the part of its curves that a chart shows.
type window struct {
	from, to float64
	buckets  int
}

func (r request) window() window {
	return window{r.bound("from"), r.bound("to"), int(max(r.count("width", usualWidth, largestWidth), fewestBuckets))}
}

func (w window) thin(c curve.Curve) Points {
	thin := curve.Thin(c, w.from, w.to, w.buckets)
	return Points{thin.X, thin.Y}
}

// drawn is a run on the charts.
type drawn struct {
	Series
	run    *runner.Run
	curves *curve.Curves // nil if they cannot be read
}

func (r request) charts() (Curves, error) {
	window := r.window()
	if r.fault != nil {
		return Curves{}, r.fault
	}
	var chosen selection
	var err error
	if key := r.param("sweep"); key != "" {
		chosen, err = r.selectTrials(key)
	} else {
		chosen, err = r.selectRuns(r.items("runs"))
	}
	if err != nil {
		return Curves{}, err
	}
	problem := inParallel(chosen.runs, func(d *drawn) (err error) {
		d.curves, err = r.curves.Load(d.run.MetricFiles())
		if err == nil && d.curves.Partial {
			err = errs.Errorf("it has too many metrics, or too long a name of one, for all to be drawn")
		}
		return errs.About(d.Run, err)
	})
	runs := slices.DeleteFunc(chosen.runs, func(d *drawn) bool { return d.curves == nil })
	names := map[string]bool{}
	for _, d := range runs {
		for _, name := range d.curves.Names() {
			names[name] = true
		}
	}

	reply := Curves{Names: objectiveFirst(names, chosen.objective), Charts: []Chart{}, Problems: r.problems(chosen.problem, problem)}
	metrics := []string{r.param("metric")}
	// A bucket keeps two points, and a third for a gap.
	bucketsInAll := maxPoints / 2 / max(len(runs), 1)
	if metrics[0] == "" {
		metrics = reply.Names[:min(len(reply.Names), maxCharts, max(bucketsInAll/fewestBuckets, 1))]
	}
	window.buckets = max(min(window.buckets, bucketsInAll/max(len(metrics), 1)), fewestBuckets)
	for _, metric := range metrics {
		chart := newChart(metric, runs, window)
		chart.Omitted = chosen.omitted
		reply.Charts = append(reply.Charts, chart)
	}
	return reply, nil
}

func newChart(metric string, runs []*drawn, window window) Chart {
	chart := Chart{Metric: metric, Series: []Series{}}
	var axes []string
	for _, d := range runs {
		whole := d.curves.Get(metric)
		if len(whole.X) == 0 {
			continue
		}
		series := d.Series
		series.Points, series.Count = window.thin(whole), len(whole.X)
		chart.Series = append(chart.Series, series)
		if axis := cmp.Or(whole.Axis, "report"); !slices.Contains(axes, axis) {
			axes = append(axes, axis)
		}
	}
	chart.XLabel = strings.Join(axes, " or ")
	return chart
}

func objectiveFirst(names map[string]bool, objective string) []string {
	sorted := list(slices.Sorted(maps.Keys(names)))
	if i := slices.Index(sorted, objective); i > 0 {
		sorted = slices.Insert(slices.Delete(sorted, i, i+1), 0, objective)
	}
	return sorted
}

// selection is the runs that a request for curves names.
type selection struct {
	runs      []*drawn
	objective string
	omitted   int
	problem   error
}

func (r request) newDrawn(run *runner.Run, info *runner.Info, best bool) *drawn {
	return &drawn{run: run, Series: Series{Run: run.ID(), Name: cmp.Or(r.name(&info.Record), run.ID()), Status: string(info.Status), Best: best}}
}

// selectRuns fails only if none of them can be read.
func (r request) selectRuns(ids []string) (selection, error) {
	if len(ids) == 0 || len(ids) > maxCompared {
		return selection{}, errs.Invalid("%d runs were named", len(ids)).Hint("name 1 to %d, or a sweep", maxCompared)
	}
	chosen := selection{objective: report.DefaultMetric}
	for i, id := range ids {
		if slices.Contains(ids[:i], id) {
			continue
		}
		run, err := r.openRun(id)
		if err != nil {
			chosen.problem = errors.Join(chosen.problem, err)
			continue
		}
		info, _ := r.info(run, true)
		chosen.runs = append(chosen.runs, r.newDrawn(run, &info, false))
	}
	if len(chosen.runs) == 0 {
		return chosen, chosen.problem
	}
	return chosen, nil
}

// selectTrials takes those under way and the best of the rest.
func (r request) selectTrials(key string) (selection, error) {
	sweep, err := r.rankedSweep(key)
	if err != nil {
		return selection{}, err
	}
	chosen := selection{objective: sweep.Metric, problem: sweep.problem}
	room := maxSeries - sweep.Running
	for i, t := range sweep.trials {
		if t.info.Status.Ended() {
			room--
		}
		if len(chosen.runs) == maxSeries || t.info.Status.Ended() && room < 0 {
			chosen.omitted++
			continue
		}
		chosen.runs = append(chosen.runs, r.newDrawn(t.run, &t.info, i == 0 && t.competes()))
	}
	return chosen, nil
}

func inParallel[Item any](items []Item, work func(Item) error) error {
	_, err := wait.Read(items, func(item Item) (struct{}, bool, error) { return struct{}{}, false, work(item) })
	return err
}
