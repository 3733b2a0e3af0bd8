package runstore

import (
	"encoding/json"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// The JSON of these types is part of the state format.

// Trial is what a sweep remembers of one trial.
type Trial struct {
	Name string   `json:"name"`
	Runs []string `json:"runs"` // oldest first

	// Sampled is its place among the sampler's proposals, from 1.
	Sampled int               `json:"sampled,omitzero"`
	Params  map[string]string `json:"params,omitempty"`
	// Costs outlasts the runs' folders. It has what each run's own machines can cost at most, by
	// the run's id, and the trial's part of each shared machine, by that Machine's.
	Costs map[string]money.Micros `json:"costs,omitempty"`
	// Kept has the storage of its clones, by their names, from the end of their machines to that of the sweep.
	Kept map[string]Storage `json:"kept,omitempty"`
	// Score is the last value of the metric named Scored, as text, so that a listing need read no metrics.
	Scored string `json:"scored,omitempty"`
	Score  string `json:"score,omitempty"`
}

// Machine is one that a sweep's trials share.
type Machine struct {
	ID   string `json:"id"`
	Kind string `json:"kind"` // a Key of what was asked for, and put on it
	// Sandboxes lists every one that may have been billed for it, each before it is asked for. Ready is the one that came.
	Sandboxes []string `json:"sandboxes,omitempty"`
	Ready     string   `json:"ready,omitempty"`
	Template  string   `json:"template,omitempty"` // once it has been set up

	// Clone is its disk, from before that is made until it has been deleted.
	Clone     string  `json:"clone,omitempty"`
	CloneOn   string  `json:"clone_on,omitempty"`
	KeepClone bool    `json:"keep_clone,omitzero"`
	Storage   Storage `json:"storage,omitzero"`

	// Cost is the most that it may cost, and its bill once Closed.
	Cost   money.Micros `json:"cost,omitzero"`
	Closed bool         `json:"closed,omitzero"`
}

// Settings is a gpudev.SweepSpec, as its latest call planned it.
type Settings struct {
	Name   string        `json:"name"`
	Plan   Plan          `json:"plan"`
	Rate   money.Rate    `json:"rate,omitzero"` // of the best offer
	Each   money.Micros  `json:"each,omitzero"` // a trial's own limit
	Listed []ListedTrial `json:"listed,omitempty"`

	ClonePrice money.Micros `json:"clone_price,omitzero"` // of one clone, an hour

	Parallel     int             `json:"parallel"`
	MaxSpend     money.Micros    `json:"max_spend,omitzero"`
	KeepDisks    bool            `json:"keep_disks,omitzero"`
	Reuse        bool            `json:"reuse,omitzero"`
	TrialGPUs    float64         `json:"trial_gpus,omitzero"`
	Metric       string          `json:"metric,omitempty"`
	HighestFirst bool            `json:"highest_first,omitzero"`
	Samples      bool            `json:"samples,omitzero"`
	Sampler      json.RawMessage `json:"sampler,omitempty"` // a search.Recipe, if it is built in
	Adaptive     bool            `json:"adaptive,omitzero"`
	MaxTrials    int             `json:"max_trials,omitzero"`
	MaxFailures  int             `json:"max_failures,omitzero"`
	RetryFailed  bool            `json:"retry_failed,omitzero"`

	CreatedAt time.Time `json:"created_at"` // of the first call
	CalledAt  time.Time `json:"called_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	// Halt is why trials were left unstarted, and Problem what else went wrong that is no one trial's.
	Halt    *journal.Failure `json:"halt,omitempty"`
	Problem *journal.Failure `json:"problem,omitempty"`
}

// ListedTrial is one of gpudev.SweepSpec.Trials.
type ListedTrial struct {
	Name string            `json:"name"`
	Env  map[string]string `json:"env,omitempty"`
}
