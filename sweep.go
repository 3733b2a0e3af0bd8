package gpudev

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/sweep/report"
	"github.com/gpudev-go/gpudev/search"
)

// SweepSpec describes many runs of one template. Set Trials, Sampler or both.
type SweepSpec struct {
	// Run is the template, without Key, Resume or Rerun. Each machine gets a clone of its Spec.Disk, and a trial's outputs go
	// to OutputDir/<trial name>, so OutputDir cannot be Dir. Each line of output is whole, and begins with "[trial name] ".
	// Spec.Duration and Spec.MaxSpend limit each trial, restarts included; with Reuse they count only its own time, at its
	// share of the price. Trials that find no capacity wait in line, each for up to Spec.ReadyTimeout at its head.
	Run RunSpec
	// Trials are the runs to make, up to 100,000: see Grid.
	Trials []Trial
	// Parallel is how many run at once. 0 means four, rounded with TrialGPUs to fill whole machines.
	Parallel int
	// MaxSpend bounds the whole bill, even if this process dies; 0 means no limit. It counts boots, idle time, traffic, earlier
	// calls, and clones with their storage on RunPod. A release that is not confirmed counts at its worst case. Without Reuse, a
	// trial that has a limit of its own starts only if all of that still fits.
	//
	// Machines get the money as they need it, by having their deadlines moved. RunPod and OSDC cannot move one, so there a trial
	// that meets it goes on from its checkpoint as a new run, up to Run.Restarts times. Under a limit for the day or the month,
	// set this or Spec.Duration on those two, or trials may run one at a time.
	MaxSpend USD
	// Name makes the sweep resumable, by one process at a time. Run again under the same name, it skips the trials whose command
	// has exited or that the Stopper ended, and picks up those that are running. The others start as new runs from their
	// checkpoints, even if OutputDir is now another; delete a trial's copies of the checkpoint to start it afresh.
	//
	// The sweep keeps the code that it began with, so changing the command, Setup, Inputs, Env, Args, Secrets, Outputs or
	// Checkpoint is [ErrInvalid]. So is a MaxSpend below what its live machines may still cost. Names are shared by all projects
	// of the state folder, so other code in another folder is refused too.
	Name string
	// RetryFailed also starts again the trials that failed in earlier calls.
	RetryFailed bool
	// KeepDisks keeps the clones, which are billed until deleted: see RunResult.Disk. Otherwise each is deleted once its trials'
	// outputs are safe, or kept with a warning if its machine went before they were fetched.
	KeepDisks bool

	// Reuse keeps machines from trial to trial. Each trial gets a folder of its own, which starts as Run.Setup and Run.Inputs
	// left it, and what it leaves running is killed. Without Run.Dir that folder is made from the home folder, less .cache,
	// .local and .ssh. The first trials on a machine pay for its boot.
	//
	// Files of 1 MiB or more are hard links, as are most small ones in a large virtual environment. A write into one is noticed,
	// and the trials beside it are run again. Where a small text file names the set-up's folder, it gets the trial's path
	// instead, but a binary file does not.
	//
	// Setup's output goes only to the writers, behind "[setup ID]". If it fails on all of the first machines, the sweep ends.
	Reuse bool
	// TrialGPUs is each trial's part of Run.Spec.GPUCount: a whole number, or a share of one GPU from 0.01. It implies Reuse. 0
	// means the whole machine. If Spec.GPU lists several counts, every machine is divided as if it had the lowest. A trial that
	// logs an out-of-memory error on a shared GPU is started again with twice the room.
	TrialGPUs float64

	// Metric is the objective, and Order says which end of it is best. "" means
	// "loss". If it is set or a search needs it, and no trial has it, that is [ErrInvalid].
	Metric string
	Order  Order
	// Sampler proposes trials after those in Trials, until MaxTrials, MaxSpend or its space runs out. One that the limit cuts
	// short is Stopped, and goes on in a resume with more money. The Sampler and the Stopper are called one at a time, and should
	// be quick.
	Sampler search.Sampler
	// Stopper ends trials early: see RunResult.Stopped. Metrics arrive once a second, so a trial may take a few more steps first.
	// After a restart, a report replaces those from the same "step", "global_step" or "epoch" on.
	Stopper search.Stopper
	// MaxTrials counts listed and sampled trials together. 0 means 100,000.
	MaxTrials int
	// MaxFailures is how many trials may fail in this call before no more are started. Meeting a limit of its own counts as a
	// failure. 0 ends a sweep whose first five all fail, and a negative number never does. Either way a sweep ends once Parallel
	// trials, and at least two, have kept their machines because their outputs could not be fetched.
	MaxFailures int

	// OnTrial, if set, is called whenever a trial's status changes, and OnProgress
	// about once a second, after each change and at the end. They are called one
	// at a time, and never during a write to Run.Stdout or Run.Stderr. To end the
	// sweep from one of them, cancel its context. A slow one delays the next trial and the Stopper.
	OnTrial    func(RunInfo)
	OnProgress func(SweepInfo)
}

func (spec SweepSpec) engine(n names) sweep.Spec {
	converted := sweep.Spec{
		Run: spec.Run.engine(n), Trials: convertAll(spec.Trials, func(t Trial) sweep.Trial { return sweep.Trial(t) }),
		Parallel: spec.Parallel, MaxSpend: spec.MaxSpend.micros(), Name: spec.Name, RetryFailed: spec.RetryFailed, KeepDisks: spec.KeepDisks,
		Reuse: spec.Reuse, TrialGPUs: spec.TrialGPUs, Metric: spec.Metric, HighestFirst: spec.Order != LowestFirst,
		Sampler: spec.Sampler, Stopper: spec.Stopper, MaxTrials: spec.MaxTrials, MaxFailures: spec.MaxFailures,
	}
	if spec.OnTrial != nil {
		converted.OnTrial = func(info runner.Info) { spec.OnTrial(newRunInfo(info)) }
	}
	if spec.OnProgress != nil {
		converted.OnProgress = func(info sweep.Info) { spec.OnProgress(newSweepInfo(info)) }
	}
	return converted
}

func (spec SweepSpec) checkLimits() error {
	return cmp.Or(spec.MaxSpend.checkLimit("SweepSpec.MaxSpend"), spec.Run.Spec.checkLimits())
}

// Sweep runs the trials as [Client.Run] would, and returns a result for each,
// in order, the sampled ones last. A trial's failure is in that result's Err, and
// the returned error joins them. A listed trial that the limit no longer pays for
// has [ErrSpendLimit]; for a Sampler, running out of money is a good end. When ctx
// ends, running trials are stopped and collected.
//
// A result's Spent, Took and Attempts cover all of its trial's runs. Its Metrics are thinned to 256 KiB, or less past 256
// trials, and [RunResult.Series] reads them whole. A spec that is refused as a whole gives no results.
func (c *Client) Sweep(ctx context.Context, spec SweepSpec) ([]RunResult, error) {
	return c.sweepResults(ctx, func(ctx context.Context) ([]runner.Result, error) {
		if err := spec.checkLimits(); err != nil {
			return nil, err
		}
		return c.sweeps.Run(ctx, spec.engine(c.names))
	})
}

func (c *Client) sweepResults(ctx context.Context, get func(context.Context) ([]runner.Result, error)) ([]RunResult, error) {
	results, err := call(ctx, c, get)
	return convertAll(results, c.result), err
}

// StartSweep is [Client.Sweep] that returns once the sweep is safely in the state
// folder. An attendant carries it on, or else [Sweep.Wait]. It needs a Name, and
// takes no writers or callbacks. A Sampler or Stopper of your own is [errors.ErrUnsupported].
func (c *Client) StartSweep(ctx context.Context, spec SweepSpec) (*Sweep, error) {
	return call(ctx, c, func(ctx context.Context) (*Sweep, error) {
		if err := spec.checkLimits(); err != nil {
			return nil, err
		}
		return c.sweep(c.sweeps.Start(ctx, spec.engine(c.names)))
	})
}

// GetSweep finds a named sweep in the state folder, ended or not, or returns [ErrNotFound].
func (c *Client) GetSweep(ctx context.Context, name string) (*Sweep, error) {
	return call(ctx, c, func(context.Context) (*Sweep, error) { return c.sweep(c.sweeps.Get(name)) })
}

// Sweeps lists the named sweeps, oldest first. A damaged one is reported beside the others.
func (c *Client) Sweeps(ctx context.Context) ([]*Sweep, error) {
	all, err := call(ctx, c, func(context.Context) ([]sweep.Info, error) { return c.sweeps.List() })
	return convertAll(all, func(info sweep.Info) *Sweep { return &Sweep{client: c, info: info} }), err
}

// Sweep is a handle on a named sweep, which any number of goroutines and processes may use.
type Sweep struct {
	client *Client
	mu     sync.Mutex
	info   sweep.Info
}

func (c *Client) sweep(info sweep.Info, err error) (*Sweep, error) {
	if err != nil {
		return nil, err
	}
	return &Sweep{client: c, info: info}, nil
}

// Info returns what was last seen of the sweep. Its other methods bring that up to date.
func (s *Sweep) Info() SweepInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return newSweepInfo(s.info)
}

func (s *Sweep) refresh() {
	if info, err := s.client.sweeps.Get(s.Info().Name); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.info = info
	}
}

// Results returns those of the trials that any of its calls has started. One that has
// not ended has an ExitCode of -1 and a nil Err. The error is only about reading them.
func (s *Sweep) Results(ctx context.Context) ([]RunResult, error) {
	defer s.refresh()
	return s.client.sweepResults(ctx, func(context.Context) ([]runner.Result, error) { return s.client.sweeps.Results(s.Info().Name) })
}

// Wait returns what [Client.Sweep] does, once the sweep has ended. It carries a
// detached one on while nobody else does. When ctx ends, the sweep goes on.
func (s *Sweep) Wait(ctx context.Context) ([]RunResult, error) {
	defer s.refresh()
	return s.client.sweepResults(ctx, func(ctx context.Context) ([]runner.Result, error) { return s.client.sweeps.Wait(ctx, s.Info().Name) })
}

// Stop ends the sweep, whichever process runs it, and returns once its trials
// have been collected and its machines released. It can be resumed afterwards.
func (s *Sweep) Stop(ctx context.Context) error {
	defer s.refresh()
	_, err := call(ctx, s.client, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.client.sweeps.Stop(ctx, s.Info().Name)
	})
	return err
}

// SweepStatus is a sweep's state.
type SweepStatus string

// The statuses of a sweep.
const (
	SweepActive      SweepStatus = "active"      // a process runs it, or it is detached
	SweepInterrupted SweepStatus = "interrupted" // its program has gone; resume it or stop it
	SweepStopped     SweepStatus = "stopped"     // it has ended with trials left, and can be resumed
	SweepEnded       SweepStatus = "ended"
)

// SweepInfo describes a sweep.
type SweepInfo struct {
	Name   string
	Status SweepStatus
	Metric string
	Order  Order

	Planned                             int // trials in all; 0: not known
	Running, Succeeded, Stopped, Failed int

	// Best names the trial with the best last value so far, or is "". For OnProgress, running trials count too.
	Best      string
	BestValue float64

	Spent, MaxSpend USD
	TimeLeft        time.Duration // until the trials or the money run out, at the present pace; 0: not known
	CreatedAt       time.Time
}

func newSweepInfo(info sweep.Info) SweepInfo {
	order := LowestFirst
	if info.HighestFirst {
		order = HighestFirst
	}
	return SweepInfo{
		Name: info.Name, Status: SweepStatus(info.Status), Metric: info.Metric, Order: order,
		Planned: info.Planned, Running: info.Running, Succeeded: info.Succeeded, Stopped: info.Stopped, Failed: info.Failed,
		Best: info.Best, BestValue: info.BestValue, Spent: usd(info.Spent), MaxSpend: usd(info.MaxSpend), TimeLeft: info.TimeLeft, CreatedAt: info.CreatedAt,
	}
}

// Trial is one run of a sweep.
type Trial struct {
	// Name is unique in its sweep, and names its folder of outputs, so it holds
	// none of / \ : * ? " < > |. "" means "trial-N", counted from 1.
	Name string
	// Env is added to the template's, and fills an Entry's parameters by name. A name such as "model.lr" is exported as
	// model_lr. It is kept with the results, and shown in their tables: secrets belong in RunSpec.Secrets.
	Env map[string]string
}

// Grid returns a trial for every combination of the variables' values, named
// like "BATCH=32,LR=0.01". Variables are taken in alphabetical order, and the
// last varies fastest. An empty axis, or over 100,000 combinations, gives nil.
// A name is cut to 112 bytes, and one that would share a folder with another ends in "~" and a number.
func Grid(axes map[string][]string) []Trial {
	return convertAll(sweep.Grid(axes), func(t sweep.Trial) Trial { return Trial(t) })
}

// Order says which end of a metric is best.
type Order int

// The orders for [Rank] and [SweepSpec].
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
// gets an apostrophe before it; numbers stay numbers. A column whose name is taken gets "params." or "metrics." before it.
func WriteCSV(w io.Writer, results []RunResult, metrics ...string) error {
	return report.WriteCSV(w, convertAll(results, RunResult.engine), metrics)
}

// WriteJSON writes the results as an array of objects, with the keys id, name,
// params, exit_code, error, value, metrics, output_dir, stored, disk, spent_usd, seconds,
// waited_seconds, stopped, metrics_thinned, attempts, snapshot, commit and dirty.
func WriteJSON(w io.Writer, results []RunResult) error {
	return report.WriteJSON(w, convertAll(results, RunResult.engine))
}
