package gpudev

import (
	"cmp"
	"context"
	"io"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/sweep/report"
)

// SweepSpec describes many runs of one template.
type SweepSpec struct {
	// Run is the template. Each trial gets a clone of its Spec.Disk, and its
	// outputs go to OutputDir/<trial name>. Each line of output is whole, and
	// begins with "[trial name] ".
	Run RunSpec
	// Trials are the runs to make, up to 100,000: see Grid.
	Trials []Trial
	// Parallel is how many run at once. 0 means four.
	Parallel int
	// MaxSpend bounds all trials and restarts together; 0 means no limit. A trial
	// starts only if its worst case still fits: Run.Spec.MaxSpend, else the cost
	// of Run.Spec.Duration, else an equal share of what is free, as its own limit.
	MaxSpend USD
	// Name makes the sweep resumable. Run again under the same name, it skips
	// the trials whose command has exited, picks up those that are running,
	// starts the others from their checkpoints, and counts all that was spent before.
	// It keeps the code that it began with. Another command, or other variables,
	// arguments or outputs, are [ErrInvalid].
	Name string
	// KeepDisks keeps the clones: see RunResult.Disk. Otherwise each is deleted
	// once its trial's outputs are safe.
	KeepDisks bool
	// OnTrial, if set, is called whenever a trial's status changes, one call at a
	// time and never during a write to Run.Stdout or Run.Stderr.
	OnTrial func(RunInfo)
}

func (spec SweepSpec) engine(n names) sweep.Spec {
	converted := sweep.Spec{
		Run: spec.Run.engine(n), Trials: convertAll(spec.Trials, func(t Trial) sweep.Trial { return sweep.Trial(t) }),
		Parallel: spec.Parallel, MaxSpend: spec.MaxSpend.micros(), Name: spec.Name, KeepDisks: spec.KeepDisks,
	}
	if spec.OnTrial != nil {
		converted.OnTrial = func(info runner.Info) { spec.OnTrial(newRunInfo(info)) }
	}
	return converted
}

// Sweep runs the trials as [Client.Run] would, and returns a result for each,
// in order. One trial's failure stops no other: it is in that result's Err, and
// the returned error joins them. A trial that the limit no longer pays for has
// [ErrSpendLimit]. When ctx ends, running trials are stopped and collected.
//
// A spec that is refused as a whole gives no results.
func (c *Client) Sweep(ctx context.Context, spec SweepSpec) ([]RunResult, error) {
	results, err := call(ctx, c, func(ctx context.Context) ([]runner.Result, error) {
		if err := cmp.Or(spec.MaxSpend.checkLimit("SweepSpec.MaxSpend"), spec.Run.Spec.checkLimits()); err != nil {
			return nil, err
		}
		return sweep.Run(ctx, c.runs, c.store.Sweep(spec.Name), spec.engine(c.names))
	})
	return convertAll(results, c.result), err
}

// Trial is one run of a sweep.
type Trial struct {
	// Name is unique in its sweep, and names its folder of outputs, so it holds
	// none of / \ : * ? " < > |. "" means "trial-N", counted from 1.
	Name string
	// Env is added to the template's, and fills an Entry's parameters by name. A
	// name such as "model.lr" is exported as model_lr. It is kept with the results,
	// and shown in their tables: secrets belong in RunSpec.Secrets.
	Env map[string]string
}

// Grid returns a trial for every combination of the variables' values, named
// like "BATCH=32,LR=0.01". Variables are taken in alphabetical order, and the
// last varies fastest. An empty axis, or over 100,000 combinations, gives nil.
func Grid(axes map[string][]string) []Trial {
	return convertAll(sweep.Grid(axes), func(t sweep.Trial) Trial { return Trial(t) })
}

// Order says which end of a metric is best.
type Order int

// The orders for [Rank].
const (
	LowestFirst Order = iota
	HighestFirst
)

// Rank returns a copy of results, best first by [RunResult.Metric]. Failed runs
// come after all that succeeded, and in each group those without the metric, or
// with NaN, come last. Ties keep their order.
func Rank(results []RunResult, metric string, order Order) []RunResult {
	ranked := report.Rank(convertAll(results, RunResult.engine), metric, order == HighestFirst)
	return convertAll(ranked, func(i int) RunResult { return results[i] })
}

// WriteTable writes a row for each result, for people to read. The columns are
// the named metrics, or all of them if none is named.
func WriteTable(w io.Writer, results []RunResult, metrics ...string) error {
	return report.WriteTable(w, convertAll(results, RunResult.engine), metrics)
}

// WriteCSV writes a header and a row for each result, with its Params and the
// metrics as in [WriteTable]. Text that a spreadsheet would take for a formula
// gets an apostrophe before it; numbers stay numbers.
func WriteCSV(w io.Writer, results []RunResult, metrics ...string) error {
	return report.WriteCSV(w, convertAll(results, RunResult.engine), metrics)
}

// WriteJSON writes the results as an array of objects, with the keys id, name,
// params, exit_code, error, value, metrics, output_dir, disk, spent_usd, seconds,
// attempts, snapshot, commit and dirty.
func WriteJSON(w io.Writer, results []RunResult) error {
	return report.WriteJSON(w, convertAll(results, RunResult.engine))
}
