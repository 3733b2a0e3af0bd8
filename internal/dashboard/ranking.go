package dashboard

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/curve"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep/report"
)

// lastReports is how many bytes of a trial's metrics are enough to hold the last value of each.
const lastReports = 64 << 10

// rankedSweep reads a sweep, and ranks it by its own objective or the one that the request names.
func (r request) rankedSweep(key string) (storedSweep, error) {
	order := r.choice("order", "lowest", "highest")
	if r.fault != nil {
		return storedSweep{}, r.fault
	}
	sweep, err := r.readSweep(key)
	if err != nil {
		return storedSweep{}, err
	}
	sweep.Metric, sweep.HighestFirst = cmp.Or(r.param("objective"), sweep.Metric), order == "highest" || order == "" && sweep.HighestFirst
	r.rank(&sweep)
	return sweep, nil
}

func (r request) sweepDetail() (SweepDetail, error) {
	sweep, err := r.rankedSweep(r.param("key"))
	if err != nil {
		return SweepDetail{}, err
	}
	names := map[string]bool{}
	for _, t := range sweep.trials {
		for name := range t.metrics {
			names[name] = true
		}
	}
	reply := SweepDetail{
		SweepRow: sweep.SweepRow, Stop: r.stopOf(Target{KindSweep, sweep.Key}), Metrics: objectiveFirst(names, sweep.Metric),
		Trials: make([]Trial, len(sweep.trials)), Progress: r.progress(sweep), Problems: r.problems(sweep.problem),
	}
	for i, t := range sweep.trials {
		row := Trial{RunRow: r.runRow(&t.info), Rank: i + 1, Value: t.value, Metrics: map[string]Number{}}
		row.Spent = t.spent.Dollars()
		row.Error, _, _ = strings.Cut(r.failure(&t.info.Record, t.err), "\n")
		for _, name := range reply.Metrics[:min(len(reply.Metrics), maxCharts)] {
			if value, found := t.metrics[name]; found {
				row.Metrics[name] = Number(value)
			}
		}
		reply.Trials[i] = row
	}
	reply.Variables = variablesOf(reply.Trials)
	return reply, nil
}

// rank reads the trials' last values, puts them in order, and names the best.
func (r request) rank(sweep *storedSweep) {
	sweep.problem = errors.Join(sweep.problem, inParallel(sweep.trials, func(t *trial) (err error) {
		t.metrics, err = r.finalMetrics(t.run, t.run.Value())
		return err
	}))
	// A step, or an item of an array, can be the objective though it has no curve.
	if !slices.ContainsFunc(sweep.trials, func(t *trial) bool { _, found := t.metrics[sweep.Metric]; return found }) && mayLackCurve(sweep.Metric) {
		_ = inParallel(sweep.trials, func(t *trial) error {
			if value, found := t.run.ResultWithin(lastReports).Metric(sweep.Metric); found {
				t.metrics[sweep.Metric] = value
			}
			return nil
		})
	}
	results := make([]runner.Result, len(sweep.trials))
	for i, t := range sweep.trials {
		results[i].Err = t.err
		if value, found := t.metrics[sweep.Metric]; found {
			t.value = new(Number(value))
			results[i].Value, _ = json.Marshal(value) // a NaN leaves none, which ranks the same
		}
	}
	ranked := make([]*trial, 0, len(results))
	for _, i := range report.Rank(results, "value", sweep.HighestFirst) {
		ranked = append(ranked, sweep.trials[i])
	}
	sweep.trials, sweep.Best, sweep.BestValue = ranked, "", nil
	if len(ranked) > 0 && ranked[0].competes() {
		sweep.Best, sweep.BestValue = r.name(&ranked[0].info.Record), ranked[0].value
	}
}

func mayLackCurve(metric string) bool {
	return curve.IsAxis(metric) || strings.Contains(metric, ".")
}

func (t *trial) competes() bool {
	return t.err == nil && t.value != nil && !math.IsNaN(float64(*t.value))
}

// progress takes a ranked sweep. It spreads each trial's cost evenly over its time, so that what ran beside a winner counts too.
func (h hider) progress(sweep storedSweep) []Progress {
	type change struct {
		at     time.Time
		hourly float64
		ended  *trial
	}
	var changes []change
	for _, t := range sweep.trials {
		record := &t.info.Record
		length := max(record.Took(), time.Millisecond)
		hourly := t.spent.Dollars() / length.Hours()
		changes = append(changes, change{record.CreatedAt, hourly, nil}, change{record.CreatedAt.Add(length), -hourly, t})
	}
	slices.SortStableFunc(changes, func(a, b change) int { return a.at.Compare(b.at) })

	points := []Progress{}
	add := func(t *trial, spent float64, trials int) {
		points = append(points, Progress{Spent: spent, Trials: trials, Best: *t.value, Run: t.run.ID(), Name: h.name(&t.info.Record)})
	}
	var spent, hourly float64
	var ended int
	for i, c := range changes {
		if i > 0 {
			spent += max(hourly, 0) * c.at.Sub(changes[i-1].at).Hours()
		}
		if hourly += c.hourly; c.ended == nil || !c.ended.info.Record.Ended() {
			continue
		}
		if ended++; c.ended.competes() && (len(points) == 0 || beats(*c.ended.value, points[len(points)-1].Best, sweep.HighestFirst)) {
			add(c.ended, spent, ended)
		}
	}
	if sweep.BestValue != nil {
		add(sweep.trials[0], max(spent, sweep.Spent), len(sweep.trials))
	}
	return points
}

func beats(a, b Number, highestFirst bool) bool {
	return highestFirst && a > b || !highestFirst && a < b
}

func variablesOf(trials []Trial) []Variable {
	values := map[string][]float64{}
	for _, t := range trials {
		for name, text := range t.Params {
			value, err := strconv.ParseFloat(text, 64)
			// JavaScript reads no hexadecimal float.
			if err != nil || !finite(value) || strings.ContainsAny(text, "xX") {
				value = math.NaN()
			}
			values[name] = append(values[name], value)
		}
	}
	variables := []Variable{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		low, high := slices.Min(values[name]), slices.Max(values[name])
		variables = append(variables, Variable{Name: name, Numeric: !math.IsNaN(low), Log: low > 0 && high/low >= 99.9})
	}
	return variables
}
