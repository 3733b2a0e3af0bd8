package gpudev

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// RunSpec describes a run. Set Command or Entry.
type RunSpec struct {
	// Spec is the machine. Its Duration (0: 24 hours) and MaxSpend cover all
	// attempts together, and its Name names the run. NoWait and Detach are
	// refused: see Client.StartRun.
	Spec Spec
	// Dir is the folder of code. A snapshot of it is stored when the run is made, and every attempt gets that in
	// ~/gpudev-runs/RUN. On a disk that folder stays until you remove it. The snapshot leaves out what [GitIgnore] does,
	// OutputDir, and untracked credentials and virtual environments, but never the entry's file or a script that Command runs by
	// its path. A folder that holds your home folder is refused.
	//
	// "" uploads nothing and works in the home folder, except that Entry without a disk takes the current folder.
	Dir string
	// Withhold names local files that stay out of a new snapshot, even if git
	// tracks them, such as the one that Env was read from. Each must exist.
	Withhold []string
	// Command is a shell line. It may write its result to the file $GPUDEV_RESULT, and append JSON objects to $GPUDEV_METRICS.
	// It also gets GPUDEV_RUN_ID, GPUDEV_ATTEMPT (from 1), PYTHONUNBUFFERED=1, and the gpudev module at the end of PYTHONPATH.
	Command string
	// Entry is a Python function, as "train.py::run". What it returns is the result, with tensors, arrays and dataclasses
	// converted to JSON. Under @hydra.main that needs Hydra 1.2. A file in a package is imported as by "python -m". What the
	// entry declares fills the zero fields of Spec: see [Client.DeclaredSpec].
	Entry string
	// Setup is a shell line that is run in the working folder before the command,
	// once for each machine. It gets Env and Secrets. Its files last, but not its variables.
	Setup string
	// Inputs maps a path in the working folder to a local file or folder. That is sent once for each machine, before Setup, with
	// links followed and nothing ignored, and replaces any code at its path. Unlike Dir it is not stored, so it must stay as it
	// is until the run has ended.
	//
	// A value "model:NAME[@3]" or "storage:NAME[/path]" takes it from the store instead, as it is when the run or sweep begins. A
	// rerun gets that version too, unless you give Inputs again. "storage:runs/RUN/path" is an output in a bucket, and
	// "./model:x" is a local file.
	Inputs map[string]string
	// Args fills Entry's parameters by name, or else ignoring case and with "." and "-" as "_". Each value is converted by the
	// parameter's annotation or default. An arg that fits no parameter is an error, unless there is a **kwargs. A trial's
	// variable of the same name wins. Args are stored with the run.
	Args map[string]string
	// Env is added to the sandbox's variables. It is kept in the state folder
	// until the run ends, and after that only names and salted hashes are.
	Env map[string]string
	// Secrets names more variables, whose values [Client.SetSecret] has stored. They are read at each start, and masked in the
	// stored log, though not in the machine's own copy. They are masked in the result and metrics too, unless they are numbers or
	// shorter than 6 bytes.
	Secrets []string
	// Outputs are paths under the working folder, or patterns. In a pattern *, ? and [a-z] match within one name, hidden ones
	// too, and ** matches any number of folders. They are fetched to the same paths under OutputDir before the release, after a
	// failure or a stop too. A folder comes whole, and a link to something that is not fetched arrives as what it leads to.
	//
	// If one matches nothing, the error is [io/fs.ErrNotExist]. It names a folder with the newest files that the command wrote,
	// up to 10 GiB and 10,000 of them.
	Outputs []string
	// OutputDir is a local folder. "" means one in the state folder: see RunResult.OutputDir.
	//
	// With a bucket in Config.Store, the outputs and the checkpoint go there: see RunResult.Stored. They are then downloaded only
	// if this is set, after the release, and the run fails if that does. A run keeps the bucket that it was made with, and is
	// refused at the start if that cannot be written.
	OutputDir string

	// Checkpoint is a folder under the working folder. Its whole saves are copied to the same path under OutputDir, and put back
	// after a preemption. A save is a step's folder, another top-level folder, or all the top-level files. A "latest" link or
	// file follows the save that it names, and a save that the trainer deletes is dropped once there is a newer one. A file that
	// is rewritten faster than it can be copied gets a warning instead of a copy.
	//
	// Files that already lay at that local path move to <Checkpoint>.before-<run id>. A restart depends on the copies, so do not
	// edit them in place until the run has ended.
	Checkpoint string
	// CheckpointEvery is how long a save must be at rest to count as whole, and
	// so about how often the checkpoint is copied. 0 means 10 seconds.
	CheckpointEvery time.Duration
	// Restarts is how many replacements may follow preemptions, each waited for up to Spec.ReadyTimeout. 0 means three;
	// negative, none. A command that succeeded just before its outputs were lost is run again too.
	Restarts int
	// Resume is like Rerun, but starts from the checkpoint of that run, which must have ended. The run must be in this state
	// folder, even if its checkpoint is in a bucket. Saves that have been changed since are left out, with a warning.
	Resume string
	// Rerun is the id or name of a run to repeat, with its stored code unless Dir is set. Fields that are zero here are taken
	// from that run, and Args and Secrets add to its own. OutputDir is not taken over, and neither is Spot if you name a GPU. The
	// limits count anew, and Env must be given again: see [Run.EnvNames]. A trial keeps its variables, unless Args replaces one,
	// and gets a new clone of its sweep's disk.
	Rerun string

	// StopGrace is how long a command has to save between TERM and KILL. 0 means 30 seconds, and it never gets more than half of
	// the time that its sandbox has left. TERM goes to the command's topmost programs, so their workers and a "| tee" live on
	// meanwhile. A shell gets it only if it has a trap for it. A save that is made on TERM counts if the program exits with 0, or
	// if it looks whole.
	StopGrace time.Duration
	// FetchMargin is how long before a limit the command is stopped, to fetch the outputs or send them to a bucket. 0 means a
	// twelfth of the sandbox's lifetime, from 15 seconds to 5 minutes. The margin takes at most half of the time that is left
	// when the command starts, or nine tenths if you set it. [Sandbox.Extend] moves the stop too.
	FetchMargin time.Duration
	// CollectWithin is how long the sandbox of an ended run waits to be collected, within its limit. 0 means as long as it ran
	// and at least an hour; negative, until the limit. Keep it above a minute, since an attached client needs a moment too. It
	// does not cut an upload to a bucket short.
	//
	// On a disk, on this computer and on your own hosts the outputs outlive the sandbox, so 0 means up to 5 minutes. A later
	// collection from a disk reserves another machine within MaxSpend, without GPUs if it can.
	CollectWithin time.Duration

	// Key is an idempotency key, of up to 1,024 bytes. While the state folder has
	// a run with this key, the same request gives that run and starts no other,
	// and a different request is [ErrInvalid].
	Key string

	// Stdout and Stderr get the output as it comes, never at once. The state
	// folder keeps it too. A writer that blocks holds up only the return, and once
	// the context has ended, for 5 seconds at most.
	Stdout, Stderr io.Writer
}

func (spec RunSpec) engine(n names) runner.Spec {
	return runner.Spec{
		Machine: spec.Spec.engine(n), Dir: spec.Dir, Command: spec.Command, Entry: spec.Entry, Env: spec.Env, Setup: spec.Setup, Inputs: spec.Inputs,
		Outputs: spec.Outputs, OutputDir: spec.OutputDir, Checkpoint: spec.Checkpoint, CheckpointEvery: spec.CheckpointEvery,
		Args: spec.Args, Secrets: spec.Secrets, Withhold: spec.Withhold, Rerun: spec.Rerun, Resume: spec.Resume, Key: spec.Key, StopGrace: spec.StopGrace,
		Restarts: spec.Restarts, FetchMargin: spec.FetchMargin, CollectWithin: spec.CollectWithin, Stdout: spec.Stdout, Stderr: spec.Stderr,
	}
}

// DeclaredSpec returns the GPU, GPUCount, Image and Duration that an entry in a
// folder declares with @app.function. The file is read, not run. A run applies
// them by itself; this is for a quote beforehand.
func (c *Client) DeclaredSpec(dir, entry string) (Spec, error) {
	function, err := runner.ReadEntry(runner.Spec{Dir: dir, Entry: entry})
	declared := function.Machine
	return Spec{GPU: declared.GPU, GPUCount: declared.GPUCount, Image: declared.Image, Duration: declared.Timeout}, c.names.public(err)
}

// Run uploads a folder, runs a command in it, fetches the outputs and releases the sandbox. After a preemption it starts again on
// a replacement, within the same limits.
//
// When ctx ends or the client is closed, the command is stopped, and Run returns once the outputs are fetched. If this process
// dies, the command goes on within its limits: see [Client.GetRun].
//
// The error is the result's Err: an [*ExitError], [ErrSpendLimit], [ErrExpired], [ErrCancelled], [ErrPreempted] once the restarts
// are used up, or one of [Client.Reserve]. A release that is not confirmed adds [ErrUnconfirmed], until [Client.Reap] or a cancel
// confirms it. If the outputs cannot be fetched, a sandbox with the only copy is kept until its deadline, and the error says how
// to collect them.
func (c *Client) Run(ctx context.Context, spec RunSpec) (RunResult, error) {
	return c.runWith(ctx, spec, c.runs.Run)
}

func (c *Client) runWith(ctx context.Context, spec RunSpec, run func(context.Context, runner.Spec) runner.Result) (RunResult, error) {
	ctx, exit, err := c.group.Enter(ctx)
	if err == nil {
		defer exit()
		err = spec.Spec.checkLimits()
	}
	if err != nil {
		return c.outcome(runner.Refused(spec.Spec.Name, err))
	}
	return c.outcome(run(ctx, spec.engine(c.names)))
}

// Run is [Client.Run] on this sandbox, which stays, so nothing is restarted. Of RunSpec.Spec it takes only Name, Duration and
// MaxSpend, which limit the run alone. Setup and Inputs are not done again while they, Env and the code are the same. What the
// command leaves running is ended, and its working folder is kept.
//
// Runs may overlap. Those with Dir share large files as hard links, as in SweepSpec.Reuse. After a write into one, the next run
// is set up anew, and this client's runs that overlapped fail with [ErrFailed].
func (s *Sandbox) Run(ctx context.Context, spec RunSpec) (RunResult, error) {
	return s.client.runWith(ctx, spec, func(ctx context.Context, spec runner.Spec) runner.Result {
		return s.client.runs.RunOn(ctx, runner.MachineOf(s.engine), spec)
	})
}

// StartRun is [Client.Run] that returns once the command has started. The run
// outlives ctx and this process, and any process can pick it up with
// [Client.GetRun]. An attendant looks after it: see [Client.Attend]. Stdout and
// Stderr must be nil.
//
// Where only a live client can end a machine, it is [errors.ErrUnsupported].
func (c *Client) StartRun(ctx context.Context, spec RunSpec) (*Run, error) {
	return c.leave(ctx, spec, c.runs.Start)
}

// Submit is [Client.StartRun] that returns as soon as the run is safely in the
// state folder. An attendant starts it, or else [Run.Wait]. It waits for
// capacity for up to Spec.ReadyTimeout.
func (c *Client) Submit(ctx context.Context, spec RunSpec) (*Run, error) {
	return c.leave(ctx, spec, c.runs.Submit)
}

func (c *Client) leave(ctx context.Context, spec RunSpec, launch func(context.Context, runner.Spec) (*runner.Run, error)) (*Run, error) {
	run, err := call(ctx, c, func(ctx context.Context) (*runner.Run, error) {
		if err := spec.Spec.checkLimits(); err != nil {
			return nil, err
		}
		return launch(ctx, spec.engine(c.names))
	})
	return c.run(run), err
}

// Attend looks after every run in the state folder that nobody else drives: it
// starts submitted ones, copies checkpoints, restarts after preemptions,
// collects and releases. It carries on detached sweeps too, and ends other
// programs' remote sandboxes as soon as [Client.Reap] would. It returns once
// none of these is left, or ctx ends, which leaves them going. The error names
// what this client lacks a provider or key for; a run's own failure is in its result.
//
// Unless Config.NoAttendant is set, a process that does this is started with the first remote machine, and by a call that
// leaves a run going. Clients with the same settings share one. It is a copy of the running program, with its environment,
// which stops before main; the init functions of some packages do run in it.
func (c *Client) Attend(ctx context.Context) error {
	_, err := call(ctx, c, func(ctx context.Context) ([]sandbox.State, error) {
		err := c.runs.Attend(ctx, c.sweeps.Duties(), c.sandboxes.Guard())
		if ctx.Err() != nil {
			return nil, err
		}
		_, reapErr := c.sandboxes.Reap(ctx) // for a release that was not confirmed
		return nil, errors.Join(err, reapErr, c.sweeps.Reap(ctx))
	})
	return err
}

// GetRun finds a run in the state folder, ended or not, by its id or else as
// the latest of that name. It returns [ErrNotFound] if there is none.
func (c *Client) GetRun(ctx context.Context, ref string) (*Run, error) {
	run, err := call(ctx, c, func(ctx context.Context) (*runner.Run, error) { return c.runs.Get(ctx, ref) })
	return c.run(run), err
}

// Runs lists the runs in the state folder with any of these statuses, or all
// of them, oldest first. A damaged record is reported beside the others.
func (c *Client) Runs(ctx context.Context, statuses ...RunStatus) ([]*Run, error) {
	wanted := convertAll(statuses, func(status RunStatus) runner.Status { return runner.Status(status) })
	runs, err := call(ctx, c, func(ctx context.Context) ([]*runner.Run, error) { return c.runs.List(ctx, wanted) })
	return convertAll(runs, c.run), err
}

// Run is a handle on a run, from [Client.StartRun], [Client.GetRun] or
// [Client.Runs]. Any number of goroutines and processes may use one run: one of
// them drives it, and another takes over when that one leaves.
type Run struct {
	client *Client
	engine *runner.Run
}

func (c *Client) run(engine *runner.Run) *Run {
	if engine == nil {
		return nil
	}
	return &Run{client: c, engine: engine}
}

// ID returns the run's id, such as "run-k4t9".
func (r *Run) ID() string { return r.engine.ID() }

// Info returns what was last seen of the run.
func (r *Run) Info() RunInfo { return newRunInfo(r.engine.Info()) }

// EnvNames lists the variables that RunSpec.Env must give again, to rerun or resume it.
func (r *Run) EnvNames() []string { return runner.EnvNames(new(r.engine.Record())) }

// HadEnv reports whether one of EnvNames had this value, by its salted hash.
func (r *Run) HadEnv(name, value string) bool {
	changes := runner.CompareEnv(new(r.engine.Record()), map[string]string{name: value})
	return changes.Changed == nil && changes.Added == nil
}

// Wait is [Run.Follow] without the output.
func (r *Run) Wait(ctx context.Context) (RunResult, error) { return r.Follow(ctx, nil, nil) }

// Follow writes the run's output from its first byte, and returns what
// [Client.Run] does once the run has ended and been collected. Meanwhile it
// copies checkpoints and answers preemptions. When ctx ends or a writer
// fails, it returns that error, and the run goes on. Either writer may be nil.
func (r *Run) Follow(ctx context.Context, stdout, stderr io.Writer) (RunResult, error) {
	return r.client.outcome(r.engine.Follow(ctx, stdout, stderr))
}

// Stop ends the command, fetches the outputs and releases the sandbox. The error is nil if all that worked, or if the run
// had ended: the result's Err says how the run itself went. A command that has exited keeps its outcome. After 8 seconds it
// takes the run over from a client that is suspended.
func (r *Run) Stop(ctx context.Context) (RunResult, error) {
	result, err := r.engine.Stop(ctx)
	return r.client.result(result), r.client.names.public(err)
}

// Log writes the output so far, and does not wait for more. It is in the order in which it was printed, though lines that
// reach the two streams within milliseconds may change places. Either writer may be nil.
func (r *Run) Log(ctx context.Context, stdout, stderr io.Writer) error {
	_, err := r.ReadLog(ctx, LogRange{}, stdout, stderr)
	return err
}

// LogOffset is a place in a run's output: how many bytes of each stream lie
// before it, over all attempts. It holds in any process.
type LogOffset struct{ Stdout, Stderr int64 }

// LogRange is a part of a run's output. The zero value is all of it.
type LogRange struct {
	From LogOffset
	Tail int // only the last lines, of both streams together; 0: all
}

// ReadLog is [Run.Log] for a part of the output. It returns the offset from
// which a later call gives what is new.
func (r *Run) ReadLog(ctx context.Context, part LogRange, stdout, stderr io.Writer) (LogOffset, error) {
	next, err := r.engine.Log(ctx, logtail.Offset(part.From), part.Tail, stdout, stderr)
	return LogOffset(next), r.client.names.public(err)
}

// Result returns the run's result. Before the end it has the metrics so far,
// an ExitCode of -1 and no Value. It brings Info up to date, for the status. The
// error is only about getting them; the result's Err says how the run went.
func (r *Run) Result(ctx context.Context) (RunResult, error) {
	err := r.engine.CatchUp(ctx)
	return r.client.result(r.engine.Result()), r.client.names.public(err)
}

// GPUSample is one look at one of a run's GPUs.
type GPUSample struct {
	Time                    time.Time // by the machine's clock
	Attempt                 int       // from 1
	GPU                     int       // from 0, among those that the run was given
	Load                    float64   // percent; NaN if the GPU does not tell
	MemoryUsed, MemoryTotal int64     // bytes; both 0 if it does not tell
}

// GPUUse returns the samples of its GPUs that have been fetched, oldest first: [Run.Result] fetches the latest. They are
// taken every 10 seconds, of all GPUs that the run pays for; on a sandbox that you lend it, of those that Env leaves
// visible. After six hours, one stands for several, with their mean load. A MIG slice tells no load.
func (r *Run) GPUUse() ([]GPUSample, error) {
	samples, err := r.engine.GPUUse()
	return convertAll(samples, func(s runner.GPUSample) GPUSample { return GPUSample(s) }), r.client.names.public(err)
}

// CheckMetrics returns an error if lines of $GPUDEV_METRICS, as last fetched, are no JSON objects and so are left out.
func (r *Run) CheckMetrics() error { return r.client.names.public(r.engine.CheckMetrics()) }

// RunStatus is a run's state.
type RunStatus string

// The statuses of a run. The last three are final, except that a run that has
// failed only by [ErrUnconfirmed] succeeds once the release is confirmed.
const (
	RunStarting    RunStatus = "starting"    // submitted, waiting for its machine, or uploading
	RunActive      RunStatus = "active"      // running, or having its outputs fetched
	RunInterrupted RunStatus = "interrupted" // not running and not over, with nobody attached; Wait starts it again
	RunUncollected RunStatus = "uncollected" // over, with nobody attached; Wait or Attend collects it
	RunSucceeded   RunStatus = "succeeded"
	RunFailed      RunStatus = "failed"
	RunStopped     RunStatus = "stopped" // on request, or at a limit
)

// RunInfo describes a run.
type RunInfo struct {
	ID, Name   string
	Sweep      string // SweepSpec.Name, for a trial
	Status     RunStatus
	Command    string // RunSpec.Command or Entry
	Code       Code
	OutputDir  string // as in RunResult
	Stored     string // as in RunResult
	HasOutputs bool   // it has Outputs or a Checkpoint

	SandboxID     string // the latest
	Provider, GPU string
	GPUCount      int
	Attempts      int

	CreatedAt, EndedAt time.Time
	Took               time.Duration // as in RunResult
	Spent, MaxSpend    USD
}

func newRunInfo(info runner.Info) RunInfo {
	record, plan, on := info.Record, info.Record.Plan, info.Hardware
	outputDir, stored := runner.OutputPlaces(&record)
	return RunInfo{
		ID: record.ID, Name: record.Name, Sweep: record.Sweep, Status: RunStatus(info.Status),
		Command: cmp.Or(plan.Entry, plan.Command), Code: newCode(plan.Code), OutputDir: outputDir, Stored: stored, HasOutputs: plan.HasOutputs(),
		SandboxID: on.Sandbox, Provider: on.Provider, GPU: on.GPU, GPUCount: on.GPUCount, Attempts: len(record.Attempts),
		CreatedAt: record.CreatedAt, EndedAt: record.EndedAt, Took: info.Took, Spent: usd(info.Spent), MaxSpend: usd(plan.Machine.MaxSpend),
	}
}

// RunResult is what came of a run, or of one trial of a sweep.
type RunResult struct {
	ID, Name string            // ID is "" if the run was never started
	Params   map[string]string // Trial.Env
	Code     Code
	ExitCode int // -1 unless the command ended by itself
	Err      error
	// Stopped says that its sweep ended it early, which is no failure: by the
	// Stopper, or for a sampled trial because the money ran out.
	Stopped bool
	// Value is the entry function's return value, or the file at
	// $GPUDEV_RESULT, of up to 16 MiB; nil if there is none. Python's NaN and
	// Infinity become null. Text that is not JSON becomes a JSON string, and so
	// does what is nested more than 100 deep.
	Value json.RawMessage
	// Metrics are the JSON objects that were appended to $GPUDEV_METRICS, with null as in Value. One that is broken or over 4 MiB
	// is left out. Past 64 MiB the middle is thinned, as MetricsThinned says, and each name keeps its last value. A sweep thins
	// them sooner: see [Client.Sweep].
	//
	// They are followed by the other scalars in the TensorBoard files that the command created, up to seven folders deep and
	// outside hidden ones. Those from Keras have names like "validation/epoch_loss", those from add_scalars "loss/a", and a tag
	// that a second folder repeats "version_1/loss".
	Metrics        []json.RawMessage
	MetricsThinned bool

	// OutputDir is the local folder of the outputs and the checkpoint. With a bucket it is "",
	// unless RunSpec.OutputDir was set, or the bucket failed and the outputs were fetched instead.
	OutputDir string
	// Stored is their name in the bucket, as "runs/run-k4t9", for [Client.GetStorage]; "" if it has none.
	Stored string

	Disk     string        // the disk that it ran on, unless that was deleted
	Spent    USD           // over all attempts, with traffic and clones; in a sweep, over all the trial's runs
	Took     time.Duration // from the request to the release, less any wait to be collected
	Waited   time.Duration // the part of Took before the command was first started
	Attempts int           // how often the command was started

	metricFiles runner.MetricFiles
}

func (c *Client) result(r runner.Result) RunResult {
	return RunResult{
		ID: r.ID, Name: r.Name, Params: r.Params, Code: newCode(r.Code), ExitCode: r.ExitCode, Err: c.names.public(r.Err),
		Value: r.Value, Metrics: r.Metrics, MetricsThinned: r.Thinned,
		OutputDir: r.OutputDir, Stored: r.Stored, Disk: r.Disk, Spent: usd(r.Spent), Took: r.Took, Attempts: r.Attempts,
		Stopped: r.Stopped, Waited: r.Waited, metricFiles: r.MetricFiles,
	}
}

func (c *Client) outcome(r runner.Result) (RunResult, error) {
	result := c.result(r)
	return result, result.Err
}

func (r RunResult) engine() runner.Result {
	return runner.Result{
		ID: r.ID, Name: r.Name, Params: r.Params, ExitCode: r.ExitCode, Err: r.Err,
		Code:  runstore.Code{Snapshot: r.Code.Snapshot, Commit: r.Code.Commit, Dirty: r.Code.Dirty},
		Value: r.Value, Metrics: r.Metrics, Thinned: r.MetricsThinned,
		OutputDir: r.OutputDir, Stored: r.Stored, Disk: r.Disk, Spent: r.Spent.micros(), Took: r.Took, Attempts: r.Attempts,
		Stopped: r.Stopped, Waited: r.Waited, MetricFiles: r.metricFiles,
	}
}

// Metric returns the number of this name in Value, else its last one in
// Metrics. "eval.loss" finds a nested one. A Value that is a bare number has the
// name "value". Null is NaN.
func (r RunResult) Metric(name string) (value float64, found bool) { return r.engine().Metric(name) }

// Series returns the numbers in Metrics, in order, by name. Null is NaN. Where a
// sweep has thinned them, it reads the whole series from the state folder.
func (r RunResult) Series() map[string][]float64 { return r.engine().Whole().Series() }

// MarshalJSON gives the fields under their own names, with Err as its message.
func (r RunResult) MarshalJSON() ([]byte, error) {
	type fields RunResult
	shown := struct {
		fields
		Err *string
	}{fields: fields(r)}
	if r.Err != nil {
		shown.Err = new(r.Err.Error())
	}
	return json.Marshal(shown)
}
