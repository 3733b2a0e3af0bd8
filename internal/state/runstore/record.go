package runstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/store"
)

// Record is a run's plan and how far it has got: enough for any process to
// carry on. Its JSON is part of the state format.
type Record struct {
	// Format is the state.Format whose rules the run follows; 0 stands for 1.
	Format int `json:"format,omitzero"`

	ID        string            `json:"id"`
	Name      string            `json:"name,omitempty"`
	Sweep     string            `json:"sweep,omitempty"`
	Params    map[string]string `json:"params,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	Plan      Plan              `json:"plan"`

	// SweepID is made up for a sweep without a name, so that its trials can be told from other runs.
	SweepID string `json:"sweep_id,omitempty"`
	// Objective is that of such a sweep, which stores it nowhere else.
	Objective Objective `json:"objective,omitzero"`

	// EnvNames lists all its variables, and EnvHashes those of its spec. They outlast the values.
	EnvNames  []string          `json:"env_names,omitempty"`
	EnvHashes map[string]string `json:"env_hashes,omitempty"`
	EnvSalt   string            `json:"env_salt,omitempty"` // "": the hashes are not known
	// Private is what must not be copied to a model's record.
	Private []PrivateValue `json:"private,omitempty"`

	// Submitted says that whoever drives the run may start it. Any other is given up with the call that made it.
	Submitted bool `json:"submitted,omitzero"`
	// Fingerprint is a Key of what was asked for under an idempotency key.
	Fingerprint string `json:"fingerprint,omitempty"`

	// Saved holds the checkpoint's files under OutputDir, once the run has ended.
	Saved map[string]Stamp `json:"saved,omitempty"`
	// Continues lists the ended runs whose checkpoint this one starts from, oldest first.
	Continues []string `json:"continues,omitempty"`
	// Stale holds, in format 1, the files in the checkpoint's copy that are not the run's own.
	Stale map[string]Stamp `json:"stale,omitempty"`

	// Cloned says that Plan.Machine.Disk has been made from Plan.CloneOf.
	Cloned  bool    `json:"cloned,omitzero"`
	Storage Storage `json:"storage,omitzero"` // of that clone, until the run's end
	// Sandboxes lists every one that may have been billed, each before it is asked for.
	Sandboxes []string  `json:"sandboxes,omitempty"`
	Bills     []Bill    `json:"bills,omitempty"`
	Attempts  []Attempt `json:"attempts,omitempty"`
	Restarts  int       `json:"restarts,omitzero"` // how many are used up

	Outcome *Outcome `json:"outcome,omitempty"`
	// Collected says that the sandbox holds nothing more that can be had.
	Collected bool `json:"collected,omitzero"`
	// OutputsLost says that the sandbox went before they were fetched.
	OutputsLost bool             `json:"outputs_lost,omitzero"`
	Problem     *journal.Failure `json:"problem,omitempty"` // what went wrong after the outcome
	// InBucket says that Plan.Bucket holds outputs or a checkpoint of the run.
	InBucket bool `json:"in_bucket,omitzero"`
	// OutputsLocal says that Plan.Bucket did not take the outputs, which were fetched to OutputDir instead.
	OutputsLocal bool `json:"outputs_local,omitzero"`
	// CheckpointLocal says the same of the last checkpoint. Only a run that has been collected has it.
	CheckpointLocal bool `json:"checkpoint_local,omitzero"`
	// Unconfirmed is a release that failed. It holds only while the journal has one of Sandboxes as live.
	Unconfirmed *journal.Failure `json:"unconfirmed,omitempty"`

	EndedAt time.Time    `json:"ended_at,omitzero"`
	Spent   money.Micros `json:"spent,omitzero"` // once it has ended
	// Uncollected is how long after its command's end somebody came for the outputs, unless that was at once.
	Uncollected time.Duration `json:"uncollected,omitzero"`
	// RanOn outlasts the journal's entry. It is set once the run has ended.
	RanOn Hardware `json:"ran_on,omitzero"`
}

// Objective is what a sweep's trials are ranked by.
type Objective struct {
	Metric       string `json:"metric,omitempty"`
	HighestFirst bool   `json:"highest_first,omitzero"`
}

// PrivateValue is enough to find a variable's value in a text. Its hash is salted with Record.EnvSalt.
type PrivateValue struct {
	Name string `json:"name"`
	Size int    `json:"size"`
	Hash string `json:"hash"`
}

// Hardware describes a run's latest sandbox.
type Hardware struct {
	Sandbox  string `json:"sandbox"`
	Provider string `json:"provider"`
	GPU      string `json:"gpu,omitempty"`
	GPUCount int    `json:"gpu_count,omitzero"`
}

// Plan is a gpudev.RunSpec with its defaults filled in. Its variables are kept apart.
type Plan struct {
	Machine    journal.MachineSpec `json:"machine"`
	Dir        string              `json:"dir,omitempty"`
	Command    string              `json:"command,omitempty"`
	Entry      string              `json:"entry,omitempty"`
	Outputs    []string            `json:"outputs,omitempty"`
	OutputDir  string              `json:"output_dir"`
	OutputRoot string              `json:"output_root,omitempty"` // holds OutputDir, and is never uploaded; "": OutputDir is Files.Outputs
	Checkpoint string              `json:"checkpoint,omitempty"`
	Restarts   int                 `json:"restarts"`

	Code     Code              `json:"code,omitzero"` // of Dir
	Withhold []string          `json:"withhold,omitempty"`
	Args     map[string]string `json:"args,omitempty"`
	Secrets  []string          `json:"secrets,omitempty"` // names, sorted
	Setup    string            `json:"setup,omitempty"`
	Inputs   map[string]Input  `json:"inputs,omitempty"` // by their paths in the working folder

	Bucket     Bucket      `json:"bucket,omitzero"`
	Evaluation *Evaluation `json:"evaluation,omitempty"`

	// DefaultDuration says that nobody chose Machine.Duration.
	DefaultDuration bool `json:"default_duration,omitzero"`
	// SpendCeiling is how far its sweep may raise Machine.MaxSpend.
	SpendCeiling money.Micros `json:"spend_ceiling,omitzero"`
	// LentBy says whose machines it runs on; "": its own.
	LentBy Lender `json:"lent_by,omitempty"`

	CheckpointEvery time.Duration `json:"checkpoint_every"`
	CollectWithin   time.Duration `json:"collect_within"`      // 0: by how long it ran; negative: until the deadline
	StopGrace       time.Duration `json:"stop_grace,omitzero"` // 0: the default
	FetchMargin     time.Duration `json:"fetch_margin,omitzero"`

	// Providers are those that a machine may come from, whichever client asks for it.
	Providers []string `json:"providers,omitempty"`

	CloneOn   string `json:"clone_on,omitempty"` // the provider of both disks
	CloneOf   string `json:"clone_of,omitempty"`
	KeepClone bool   `json:"keep_clone,omitzero"`
}

// HasOutputs reports whether it names files to fetch.
func (p Plan) HasOutputs() bool { return len(p.Outputs) > 0 || p.Checkpoint != "" }

// Code is a snapshot of a folder.
type Code struct {
	Snapshot string     `json:"snapshot"`
	Tree     store.Hash `json:"tree"`
	Commit   string     `json:"commit,omitempty"`
	Dirty    bool       `json:"dirty,omitzero"`
}

// Attempt is one start of the command. It is recorded before the command may start.
type Attempt struct {
	Sandbox string `json:"sandbox"`
	// Stdout and Stderr are where this attempt's output begins in the run's logs.
	Stdout  int64 `json:"stdout,omitzero"`
	Stderr  int64 `json:"stderr,omitzero"`
	Started bool  `json:"started,omitzero"` // the command is known to have started
	Lost    bool  `json:"lost,omitzero"`    // it has been given up, for another

	ReadyAt time.Time `json:"ready_at,omitzero"` // when its machine had the code
	// Tenancy is set on a machine that is not the run's own, which Record.Sandboxes then leaves out.
	Tenancy Tenancy `json:"tenancy,omitzero"`

	Staging Staging `json:"staging,omitzero"`

	// Margin is how long before its sandbox's deadline the command is stopped.
	Margin time.Duration `json:"margin,omitzero"`
	// Kept says where the attempt's files outlive its sandbox; "": they do not.
	Kept     Keeping `json:"kept,omitempty"`
	Provider string  `json:"provider,omitempty"`
	// Reopened is the latest of the sandboxes that were reserved to fetch them, and EndedBy why the attempt's own had ended.
	Reopened   string           `json:"reopened,omitempty"`
	Reopenings int              `json:"reopenings,omitzero"`
	EndedBy    *journal.Failure `json:"ended_by,omitempty"`
}

// Keeping is a place for files that outlives a sandbox.
type Keeping string

// The places where an attempt's files can be kept.
const (
	OnDisk     Keeping = "disk"
	OnComputer Keeping = "computer" // in a home folder that the local provider or a host keeps
)

// Bill is what one sandbox has taken of the run's limits. Its figures never shrink.
type Bill struct {
	Sandbox string        `json:"sandbox"`
	Spent   money.Micros  `json:"spent,omitzero"`
	Time    time.Duration `json:"time,omitzero"`
	// Worst and Lifetime are the most that it can take, until Final says that its end is confirmed.
	Worst    money.Micros  `json:"worst,omitzero"`
	Lifetime time.Duration `json:"lifetime,omitzero"`
	Final    bool          `json:"final,omitzero"`
	// HasClone says that Spent includes Record.Storage for that Time.
	HasClone bool `json:"has_clone,omitzero"`
}

// Outcome is how the command ended, or why it is being stopped.
type Outcome struct {
	// Exited says that the command ended by itself, with ExitCode.
	Exited   bool             `json:"exited,omitzero"`
	ExitCode int              `json:"exit_code"`
	Signal   string           `json:"signal,omitempty"`
	Stderr   string           `json:"stderr,omitempty"`
	Failure  *journal.Failure `json:"failure,omitempty"` // unless it exited, or Early is set
	// Unfetched says that it exited, and its result and last metrics could not be fetched then.
	Unfetched bool `json:"unfetched,omitzero"`
	// Early says that its sweep stopped it, as not worth going on with.
	Early bool `json:"early,omitzero"`
}

// Stamp tells one version of a file from the next.
type Stamp struct {
	Size    int64 `json:"size"`
	ModTime int64 `json:"mod_time"`
}

// Clone returns a record whose attempts, sandboxes and bills can be changed, and added to, apart from r's.
func (r Record) Clone() Record {
	r.Attempts, r.Sandboxes, r.Bills = slices.Clone(r.Attempts), slices.Clone(r.Sandboxes), slices.Clone(r.Bills)
	return r
}

// SweepKey is the same for all trials of one sweep: its name, or else its id. It is "" for any other run.
func (r *Record) SweepKey() string { return cmp.Or(r.Sweep, r.SweepID) }

// Ended reports whether nothing is left to do.
func (r *Record) Ended() bool { return !r.EndedAt.IsZero() }

// Took is the time from the request to the release, or until now, less the wait to be collected.
func (r *Record) Took() time.Duration {
	return max(cmp.Or(r.EndedAt, time.Now()).Sub(r.CreatedAt)-r.Uncollected, 0)
}

// Finished reports whether the run has ended with nothing to gain from a repeat.
func (r *Record) Finished() bool {
	return r.Ended() && (r.Outcome.Early || r.Outcome.Exited && !r.OutputsLost)
}

// Current returns the attempt whose sandbox may still be there, or nil.
func (r *Record) Current() *Attempt {
	if n := len(r.Attempts); n > 0 && !r.Attempts[n-1].Lost {
		return &r.Attempts[n-1]
	}
	return nil
}
