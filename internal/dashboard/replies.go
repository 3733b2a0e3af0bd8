package dashboard

import "time"

// This file is the contract with the page, whose types.d.ts mirrors it.
//
// A list or a map is never null. A key that is marked omitzero is absent while it is
// not known. Times are RFC 3339, durations are seconds, and keys that end in _usd are dollars.
// "problems" names damaged records, beside all that could be read.

// Failure is the body of every reply under api/ whose status is not 2xx, but for those of guard.go.
type Failure struct {
	Error string `json:"error"`
}

// Overview answers GET api/overview.
type Overview struct {
	Now      time.Time `json:"now"`
	Hourly   float64   `json:"hourly_usd"`
	Machines int       `json:"machines"`
	GPUs     int       `json:"gpus"`
	GPULimit int       `json:"gpu_limit"` // 0: none
	Day      Period    `json:"day"`
	Month    Period    `json:"month"`
	// Billing has the dearest first. It includes runs and sweeps that wait for a machine.
	Billing []Billing `json:"billing"`
	// FailedStops are those of the last ten minutes whose target is no longer in Billing.
	FailedStops []string `json:"failed_stops"`
	Recent      []RunRow `json:"recent"` // the ten newest runs
	Problems    []string `json:"problems"`
}

// Period is today or this month.
type Period struct {
	Limit    float64   `json:"limit_usd"` // 0: none, and Left is 0
	Spent    float64   `json:"spent_usd"`
	Held     float64   `json:"held_usd"` // what live machines can still cost until their deadlines
	Left     float64   `json:"left_usd"`
	ResetsAt time.Time `json:"resets_at"`
}

// Kind says what a Target is.
type Kind string

// The things that can be stopped.
const (
	KindSandbox Kind = "sandbox" // its files are lost, unless it has a disk
	KindRun     Kind = "run"     // its outputs are collected first
	KindSweep   Kind = "sweep"   // so are those of its trials
)

// Target is the body of POST api/stop, which needs Content-Type: application/json. The reply is 202 with the
// Target, at once. The stop goes on in the server, and shows in the Stop of a Billing, RunDetail or SweepDetail.
type Target struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"` // of a sweep, its key
}

// Stop is how a stop is getting on.
type Stop struct {
	Stopping  bool   `json:"stopping"`
	StopError string `json:"stop_error,omitzero"` // why the latest failed
}

// Billing is one thing with its machines, and one Stop button.
type Billing struct {
	Target
	Stop
	Name     string    `json:"name"` // may be ""
	Hourly   float64   `json:"hourly_usd"`
	Spent    float64   `json:"spent_usd"` // also on machines that have ended
	Held     float64   `json:"held_usd"`
	Deadline time.Time `json:"deadline,omitzero"` // the latest of Machines
	Runs     int       `json:"runs"`              // that have not ended
	// IdleSeconds is the longest for which the GPUs of one of its runs have been idle; 0: busy, or not known.
	IdleSeconds float64   `json:"idle_seconds"`
	Machines    []Machine `json:"machines"`         // none: it waits for one
	Waiting     string    `json:"waiting,omitzero"` // why one of its runs has no machine
}

// Machine is a sandbox whose end is not confirmed.
type Machine struct {
	ID       string    `json:"id"`
	State    string    `json:"state"` // "starting", "active" or "ending"
	Provider string    `json:"provider"`
	GPU      string    `json:"gpu"`
	GPUCount int       `json:"gpu_count"`
	Disk     string    `json:"disk"`
	Hourly   float64   `json:"hourly_usd"` // 0: free, or not known
	Spent    float64   `json:"spent_usd"`
	Held     float64   `json:"held_usd"`
	Since    time.Time `json:"since"`
	Deadline time.Time `json:"deadline,omitzero"`
	CutBy    string    `json:"cut_by,omitzero"` // "day" or "month": that limit sets the deadline
}

// RunList answers GET api/runs?q&status&sweep&sort&offset&limit.
//
//	q       words, each of which must be in the id, name, sweep, status, provider, GPU, commit, command or a NAME=value
//	status  statuses, separated by commas; "live" stands for all that have not ended
//	sweep   a sweep's key
//	sort    created, name, status, sweep, gpu, seconds or spent, with "-" before it for descending; "-created" by default
//	limit   50 by default, and 500 at most
type RunList struct {
	Runs     []RunRow       `json:"runs"`
	Offset   int            `json:"offset"`
	Matching int            `json:"matching"`
	Total    int            `json:"total"`    // before any filter
	Statuses map[string]int `json:"statuses"` // how many match all but the status filter
	Problems []string       `json:"problems"`
}

// RunRow is a run in a list.
type RunRow struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Status is starting, active, interrupted or uncollected; or, once it has ended, succeeded, failed or stopped.
	Status    string            `json:"status"`
	Sweep     string            `json:"sweep"`     // its name; "" also for an unnamed one
	SweepKey  string            `json:"sweep_key"` // "": it is no trial
	Params    map[string]string `json:"params"`
	Provider  string            `json:"provider"`
	GPU       string            `json:"gpu"`
	GPUCount  int               `json:"gpu_count"`
	CreatedAt time.Time         `json:"created_at"`
	EndedAt   time.Time         `json:"ended_at,omitzero"`
	Seconds   float64           `json:"seconds"`
	Spent     float64           `json:"spent_usd"`
}

// RunDetail answers GET api/runs/ID.
type RunDetail struct {
	RunRow
	Stop
	Command  string            `json:"command"` // or the entry
	Args     map[string]string `json:"args"`
	EnvNames []string          `json:"env_names"` // never the values
	Secrets  []string          `json:"secrets"`   // names
	Code     Code              `json:"code"`
	Image    string            `json:"image"`
	ExitCode *int              `json:"exit_code,omitzero"`
	Error    string            `json:"error,omitzero"` // may have several lines
	Value    string            `json:"value,omitzero"` // its result, as indented JSON of up to 64 KiB
	Metrics  map[string]Number `json:"metrics"`        // the last value of each
	MaxSpend float64           `json:"max_spend_usd"`  // 0: no limit
	Hourly   float64           `json:"hourly_usd"`     // of its machine, while it has one
	Deadline time.Time         `json:"deadline,omitzero"`
	Waiting  string            `json:"waiting,omitzero"` // why it has no machine
	Attempts []Attempt         `json:"attempts"`
	Problems []string          `json:"problems"`
}

// Code is the version of a run's code. All is empty for a run without a folder.
type Code struct {
	Snapshot string `json:"snapshot"`
	Commit   string `json:"commit"`
	Dirty    bool   `json:"dirty"`
}

// Attempt is one start of a run's command.
type Attempt struct {
	Number   int       `json:"number"` // from 1
	Sandbox  string    `json:"sandbox"`
	Provider string    `json:"provider"`
	ReadyAt  time.Time `json:"ready_at,omitzero"`
	Seconds  float64   `json:"seconds"`
	Spent    float64   `json:"spent_usd"`
	Lost     bool      `json:"lost"`         // it was given up for another
	Why      string    `json:"why,omitzero"` // its machine ended, if it was lost
}

// Log answers GET api/runs/ID/log?stdout&stderr. Without offsets it is the tail. To follow, send back Stdout and Stderr.
type Log struct {
	Parts   []LogPart `json:"parts"` // in the order in which they were written
	Stdout  int64     `json:"stdout"`
	Stderr  int64     `json:"stderr"`
	Skipped int64     `json:"skipped"`          // bytes that were left out before Parts, since a reply holds only the last 256 KiB
	Ended   bool      `json:"ended"`            // no more will come
	Problem string    `json:"problem,omitzero"` // why the newest may be missing
}

// LogPart is text as the command wrote it, with any carriage returns and escape codes. It may end within a line.
type LogPart struct {
	Stderr bool   `json:"stderr"`
	Text   string `json:"text"`
}

// GPUUse answers GET api/runs/ID/gpu?from&to&width.
type GPUUse struct {
	GPUs        []GPUCurves `json:"gpus"`
	IdleSeconds float64     `json:"idle_seconds"`
}

// GPUCurves is one GPU over all attempts. X is seconds since the run was created.
type GPUCurves struct {
	GPU         int    `json:"gpu"`
	Load        Points `json:"load"`   // percent
	Memory      Points `json:"memory"` // bytes
	MemoryTotal int64  `json:"memory_total"`
}

// Points is a curve. A Y that is not finite is null: a gap.
type Points struct {
	X Floats `json:"x"`
	Y Floats `json:"y"`
}

// Outputs answers GET api/runs/ID/outputs.
type Outputs struct {
	Dir      string   `json:"dir"`    // on this computer, or ""
	Stored   string   `json:"stored"` // in the bucket, or ""
	Files    []File   `json:"files"`  // by name; the first 1,000
	More     bool     `json:"more"`   // there are others
	Bytes    int64    `json:"bytes"`  // of Files
	Problems []string `json:"problems"`
}

// File is one output.
type File struct {
	Name     string `json:"name"`
	Size     int64  `json:"size"`
	InBucket bool   `json:"in_bucket"`
}

// Curves answers GET api/curves?runs=A,B&metric&from&to&width, for up to 50 runs, or the same with sweep=KEY&objective&order, as for SweepDetail.
// Without a metric it has the first twelve, or fewer for a large sweep. from and to bound X.
// width is the chart's, in pixels; 800 by default. A reply has about 200,000 points at most.
type Curves struct {
	Names    []string `json:"names"` // of all metrics; a sweep's objective is first
	Charts   []Chart  `json:"charts"`
	Problems []string `json:"problems"`
}

// Chart is one metric.
type Chart struct {
	Metric string   `json:"metric"`
	XLabel string   `json:"x_label"` // such as "step"
	Series []Series `json:"series"`  // in the order of runs; in a sweep, by rank
	// Omitted counts the trials of a sweep, ranked lowest, that did not fit.
	Omitted int `json:"omitted"`
}

// Series is one run's curve.
type Series struct {
	Points
	Run    string `json:"run"`
	Name   string `json:"name"` // the run's, or else its id
	Status string `json:"status"`
	Best   bool   `json:"best"`  // of its sweep
	Count  int    `json:"count"` // of points before thinning
}

// SweepList answers GET api/sweeps.
type SweepList struct {
	Sweeps   []SweepRow `json:"sweeps"` // newest first
	Problems []string   `json:"problems"`
}

// SweepRow is a sweep in a list.
type SweepRow struct {
	Key          string    `json:"key"`
	Name         string    `json:"name"`   // "": it has none
	Status       string    `json:"status"` // active, interrupted, stopped or ended
	Metric       string    `json:"metric"`
	HighestFirst bool      `json:"highest_first"`
	Planned      int       `json:"planned"` // 0: not known
	Running      int       `json:"running"`
	Succeeded    int       `json:"succeeded"`
	Stopped      int       `json:"stopped"`
	Failed       int       `json:"failed"`
	Best         string    `json:"best"` // a trial's name, or ""
	BestValue    *Number   `json:"best_value,omitzero"`
	Spent        float64   `json:"spent_usd"`
	MaxSpend     float64   `json:"max_spend_usd"` // 0: no limit
	CreatedAt    time.Time `json:"created_at"`
}

// SweepDetail answers GET api/sweep?key&objective&order. objective, a metric, and order as "lowest" or "highest", rank it another way.
type SweepDetail struct {
	SweepRow
	Stop
	Metrics   []string   `json:"metrics"` // all that its trials have; the objective is first
	Variables []Variable `json:"variables"`
	// Trials are ranked as by gpudev.Rank, with running ones at their latest value. For a variable against the objective, plot Params[name] and Value.
	Trials []Trial `json:"trials"`
	// Progress has a point for each trial that beat all that had ended before it, and one for now. On free machines, plot it by Trials.
	Progress []Progress `json:"progress"`
	Problems []string   `json:"problems"`
}

// Variable is one that a sweep's trials set.
type Variable struct {
	Name    string `json:"name"`
	Numeric bool   `json:"numeric"` // every value is a finite number
	Log     bool   `json:"log"`     // and they are positive, and span a factor of 100 or more
}

// Trial is a row of a sweep's table: the trial's latest run, with the cost of all its runs.
type Trial struct {
	RunRow
	Rank    int               `json:"rank"`           // from 1
	Value   *Number           `json:"value,omitzero"` // of the objective
	Metrics map[string]Number `json:"metrics"`        // the last values of the first twelve of SweepDetail.Metrics
	Error   string            `json:"error,omitzero"` // its first line
}

// Progress is the best value once so much had been spent.
type Progress struct {
	Spent  float64 `json:"spent_usd"`
	Trials int     `json:"trials"`
	Best   Number  `json:"best"`
	Run    string  `json:"run"`
	Name   string  `json:"name"`
}

// ModelList answers GET api/models?name. Without a name, each model has only its newest version.
type ModelList struct {
	Store    string   `json:"store"` // the bucket, or ""
	Models   []Model  `json:"models"`
	Problems []string `json:"problems"`
}

// Model is all versions of a name.
type Model struct {
	Name     string    `json:"name"`
	Count    int       `json:"count"`    // of versions
	Versions []Version `json:"versions"` // newest first
}

// Version is one version of a model.
type Version struct {
	Version   int               `json:"version"`
	CreatedAt time.Time         `json:"created_at"`
	Size      int64             `json:"size"`
	Files     int               `json:"files"`
	Run       string            `json:"run"`        // that made it, or ""
	RunStored bool              `json:"run_stored"` // it has a view
	RunName   string            `json:"run_name"`
	Failure   string            `json:"failure,omitzero"` // of that run
	Code      Code              `json:"code"`
	Params    map[string]string `json:"params"`
	Metrics   map[string]Number `json:"metrics"` // of that run
	Scores    []Score           `json:"scores"`  // oldest first
}

// Score is what an evaluation gave a version.
type Score struct {
	Evaluation string            `json:"evaluation"` // the same for scores that can be compared
	Command    string            `json:"command"`
	Run        string            `json:"run"`
	RunStored  bool              `json:"run_stored"`
	EndedAt    time.Time         `json:"ended_at"`
	Metrics    map[string]Number `json:"metrics"`
}

// Usage answers GET api/usage?by&days. by is day (the default), provider, gpu, run or sweep. days counts today: 30 by default, 0 for all time, or "month" for this one.
type Usage struct {
	By string `json:"by"`
	// Rows by day are oldest first, and include days without spend. Others have the dearest first, and past 500 the rest are one row.
	Rows     []UsageRow `json:"rows"`
	Total    UsageRow   `json:"total"`
	DayLimit float64    `json:"day_limit_usd"` // 0: none
	Problems []string   `json:"problems"`
}

// UsageRow is the spend of one group.
type UsageRow struct {
	Key        string  `json:"key"`  // 2027-01-31, a provider, a GPU, a run's id or a sweep's key; "": what belongs to none
	Name       string  `json:"name"` // to show; never ""
	Spent      float64 `json:"spent_usd"`
	Seconds    float64 `json:"seconds"`
	GPUSeconds float64 `json:"gpu_seconds"`
	Machines   int     `json:"machines"`
	// UnpricedSeconds is the part of Seconds whose price is not known, and so not in Spent.
	UnpricedSeconds float64 `json:"unpriced_seconds"`
	Pruned          bool    `json:"pruned"` // the run or the named sweep is no longer stored
}
