package gpudev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/model"
	"github.com/gpudev-go/gpudev/internal/prune"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/state/secrets"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// Code says which code a run had. It is zero for a run without a folder.
type Code struct {
	// Snapshot names the stored copy of RunSpec.Dir. It is the same for
	// files with the same names, contents and right to run.
	Snapshot string
	Commit   string // git's HEAD; "" outside a repository
	Dirty    bool   // the folder differed from Commit
}

func newCode(code runstore.Code) Code {
	return Code{Snapshot: code.Snapshot, Commit: code.Commit, Dirty: code.Dirty}
}

// SecretInfo describes a secret, without its value.
type SecretInfo struct {
	Name  string
	SetAt time.Time
}

func (c *Client) secrets() secrets.Store { return secrets.Open(c.store.Root()) }

// SetSecret stores a value of up to 64 KiB for RunSpec.Secrets, or replaces
// it. The name is that of the variable. The value is kept in the state folder,
// unencrypted and with mode 0600, and no call reads it back.
func (c *Client) SetSecret(name, value string) error {
	return c.names.public(c.secrets().Set(name, value))
}

// Secrets lists the secrets, by name.
func (c *Client) Secrets() ([]SecretInfo, error) {
	all, err := c.secrets().List()
	return convertAll(all, func(info secrets.Info) SecretInfo { return SecretInfo(info) }), c.names.public(err)
}

// DeleteSecret removes a secret, or returns [ErrNotFound]. A run that names it cannot start again. One that has been given the
// value keeps a copy in the state folder until it ends, to mask its log.
func (c *Client) DeleteSecret(name string) error { return c.names.public(c.secrets().Delete(name)) }

// PruneSpec says which runs [Client.PruneRuns] deletes.
type PruneSpec struct {
	// OlderThan is how long ago a run must have ended. 0 means 30 days; negative, any time.
	OlderThan time.Duration
	// Outputs also deletes the runs whose outputs or checkpoint lie in the state
	// folder, and those with them. A RunSpec.OutputDir is never touched.
	Outputs bool
	// DryRun only says what would be deleted.
	DryRun bool
}

// Pruned is what [Client.PruneRuns] did.
type Pruned struct {
	Runs        []string // the ids of those that were deleted
	WithOutputs []string // old enough, and spared for their outputs
	Bytes       int64    // freed, by runs and stored code together
}

// PruneRuns deletes old runs with their logs and results, and then the stored
// code that no run names. It spares a run whose machine may still be billed, or
// whose checkpoint another needs. A named sweep goes whole or not at all. It is
// safe while runs are going.
func (c *Client) PruneRuns(ctx context.Context, spec PruneSpec) (Pruned, error) {
	return call(ctx, c, func(ctx context.Context) (Pruned, error) {
		result, err := prune.Run(ctx, c.runs, c.store, prune.Spec(spec))
		return Pruned(result), err
	})
}

// Model is one version of a model, which never changes.
type Model struct {
	Name      string
	Version   int
	CreatedAt time.Time
	Size      int64
	FileCount int
	Digest    string  // the same for files with the same names, contents and right to run
	Origin    *Origin // nil if it was published from a local path

	// Only [Client.Model] fills these. Evaluations are oldest first.
	Files       []StoredFile
	Evaluations []Evaluation
}

func newModel(v artifact.Version) Model {
	m := Model{Name: v.Name.Name, Version: v.Number, CreatedAt: v.CreatedAt, Size: v.Size, FileCount: v.Files}
	if v.Files > 0 {
		m.Digest = v.Digest.String()
	}
	if v.Origin != nil {
		m.Origin = new(newOrigin(*v.Origin))
	}
	return m
}

func describedModel(details model.Details) Model {
	m := newModel(details.Version)
	m.Files, m.Evaluations = convertAll(details.Files, newStoredFile), convertAll(details.Scores, newEvaluation)
	return m
}

func (c *Client) library() model.Library {
	return model.Library{Runner: c.runs, Sweeps: c.sweeps, Events: c.group, StateDir: c.store.Root()}
}

func (c *Client) version(ctx context.Context, get func(context.Context) (artifact.Version, error)) (Model, error) {
	version, err := call(ctx, c, get)
	return newModel(version), err
}

// String gives "NAME@3".
func (m Model) String() string { return fmt.Sprintf("%s@%d", m.Name, m.Version) }

// Origin describes the run that made or scored a model. It holds no value of RunSpec.Env or Secrets. Where one stood in the
// command or an argument, it is replaced by "$NAME". Values that a text may have by chance are left: those under 4 bytes and,
// unless the variable is a secret or named like one, numbers and those under 6.
type Origin struct {
	Run, RunName, Sweep string
	Code                Code
	Command             string            // RunSpec.Command or Entry
	Failure             string            // such as "exit status 3", if the command is known not to have succeeded
	Params, Args        map[string]string // Trial.Env and RunSpec.Args; where both have a name, the run used Params
	Provider, GPU       string
	GPUCount            int
	Spent               USD
	Metrics             map[string]float64 // the last value of each, unless that is NaN or infinite
}

func newOrigin(o artifact.Origin) Origin {
	return Origin{
		Run: o.Run, RunName: o.RunName, Sweep: o.Sweep, Code: Code{Snapshot: o.Snapshot, Commit: o.Commit, Dirty: o.Dirty}, Command: o.Command, Failure: o.Failure,
		Params: o.Params, Args: o.Args, Provider: o.Provider, GPU: o.GPU, GPUCount: o.GPUCount, Spent: usd(o.Spent), Metrics: o.Metrics,
	}
}

// StoredFile describes a file or folder in the store.
type StoredFile struct {
	Name      string // with slashes: within its model, or as the storage calls take it
	IsDir     bool
	Size      int64 // of a folder: of all its files
	FileCount int
	ModTime   time.Time // of a name in storage: when it was put
}

func newStoredFile(file model.File) StoredFile { return StoredFile(file) }

// PublishSpec says what becomes a model's next version.
type PublishSpec struct {
	Name string // up to 80 letters, digits, '.', '_' and '-', of which the first is a letter or digit
	// Run is the id of a run or trial that has ended, or its name for the latest of that name. With a
	// bucket, it may be the id of one that another state folder started. "" publishes a local path.
	Run string
	// Path is a file or folder. With Run, it is a path from the working folder,
	// among the outputs or the checkpoint, and "." is all of those.
	Path string
}

// PublishModel makes the next version of a model. Two publishers never get the
// same number, and no number is used again. Only what the newest lacks is sent,
// and from a run's outputs in a bucket nothing passes through this computer.
// A call that is interrupted leaves no version, and the next goes on from it.
//
// Links are followed, and ignored files are stored. Credentials, such as .env, are left out with a notice, and so is .git;
// a line "!NAME" in a local folder's .gpudevignore stores one. A folder without files, with a broken link, a pipe or a
// socket, or that holds the home or state folder, is refused; so are outputs that changed after their run. A version holds
// up to 1,000,000 files and folders, 100 deep.
func (c *Client) PublishModel(ctx context.Context, spec PublishSpec) (Model, error) {
	return c.version(ctx, func(ctx context.Context) (artifact.Version, error) {
		return c.library().Publish(ctx, model.PublishSpec(spec))
	})
}

// Models lists the versions of a model, or with "" of all, by name and then
// oldest first. A damaged record is reported beside the others.
func (c *Client) Models(ctx context.Context, name string) ([]Model, error) {
	versions, err := call(ctx, c, func(ctx context.Context) ([]artifact.Version, error) { return c.library().List(ctx, name) })
	return convertAll(versions, newModel), err
}

// ModelVersions lists the numbers of a model's versions, lowest first. Damaged ones are among them, so that they can be deleted.
func (c *Client) ModelVersions(ctx context.Context, name string) ([]int, error) {
	return call(ctx, c, func(ctx context.Context) ([]int, error) { return c.library().Numbers(ctx, name) })
}

// Model describes a version, with its files and evaluations. Here and elsewhere
// ref is "NAME@3", or "NAME" for the newest, and a missing one is [ErrNotFound].
func (c *Client) Model(ctx context.Context, ref string) (Model, error) {
	details, err := call(ctx, c, func(ctx context.Context) (model.Details, error) { return c.library().Describe(ctx, ref) })
	return describedModel(details), err
}

// GetOptions adjust [Client.GetModel] and [Client.GetStorage].
type GetOptions struct {
	// Overwrite replaces local files that have other content. Without it, one is an error.
	Overwrite bool
}

// GetModel copies a version's files into a local folder. Each is checked against
// its hash, and appears whole or not at all. Files that are there already are not fetched, and an
// interrupted call goes on from a hidden .gpudev-partial-* folder. A wrong hash is [ErrDamaged].
func (c *Client) GetModel(ctx context.Context, ref, dir string, options GetOptions) (Model, error) {
	return c.version(ctx, func(ctx context.Context) (artifact.Version, error) {
		return c.library().Get(ctx, ref, dir, options.Overwrite)
	})
}

// DeleteModel deletes one version with its evaluations, frees what no other has, and returns it.
// An unfinished run or sweep keeps its inputs for 7 days from their last use, if it may write to the store.
func (c *Client) DeleteModel(ctx context.Context, ref string) (Model, error) {
	return c.version(ctx, func(ctx context.Context) (artifact.Version, error) { return c.library().Delete(ctx, ref) })
}

// EvalSpec describes the scoring of a model.
type EvalSpec struct {
	// Model is "NAME@3", or "NAME" for the newest.
	Model string
	// Run gets the version in the folder "model" of its working folder. Its
	// snapshot leaves out the models and outputs that this state folder knows to lie
	// in Dir, unless git tracks them: name one in Inputs if it is needed. With Rerun,
	// an earlier evaluation scores this version with the code that it had then.
	Run RunSpec
	// Metric and Order rank the versions, as in [SweepSpec].
	Metric string
	Order  Order
}

func (spec EvalSpec) engine(n names) model.EvalSpec {
	return model.EvalSpec{Model: spec.Model, Run: spec.Run.engine(n), Metric: spec.Metric, HighestFirst: spec.Order != LowestFirst}
}

// Evaluation is the result of a run that has scored a version.
type Evaluation struct {
	Model string // "NAME@3"
	// ID is the same for scores that can be compared. It covers the snapshot, the
	// command or entry, Args, Setup, other Inputs, the image, the disk's name, the
	// names of Secrets, and Env. The values of Env count through a key that stays
	// in the state folder, so a team that shares a ranking uses Args.
	ID      string
	EndedAt time.Time
	Value   json.RawMessage // as in RunResult, with Env hidden as in Origin; nil if it is over 256 KiB
	Origin  Origin          // of the scoring run, with its metrics

	last json.RawMessage
}

func newEvaluation(s model.Scored) Evaluation {
	return Evaluation{Model: s.Model(), ID: s.Recipe.ID(), EndedAt: s.EndedAt, Value: s.Value, Origin: newOrigin(s.Origin), last: s.Last}
}

// Metric is [RunResult.Metric] of the scoring run.
func (e Evaluation) Metric(name string) (value float64, found bool) { return e.Result().Metric(name) }

// Result returns the score as a result whose Name is "NAME@3", for [WriteTable] and its kin.
func (e Evaluation) Result() RunResult {
	return RunResult{
		ID: e.Origin.Run, Name: e.Model, Code: e.Origin.Code, Value: e.Value, Metrics: []json.RawMessage{e.last}, Spent: e.Origin.Spent,
	}
}

// EvalResult is what came of an evaluation.
type EvalResult struct {
	Run    RunResult
	Model  string // the version that was scored, as "NAME@3"
	Metric string // EvalSpec.Metric, or its default
	Order  Order
	// Ranking has the latest score of each version, of any name, that the same
	// evaluation has scored, in the order of [Rank]. It is nil unless the run succeeded.
	Ranking []Evaluation
}

// Evaluate is [Client.Run] with a model as an input. If the run succeeds, its
// result is kept with the version, whichever process collects it. A notice says
// how other evaluations of the name differ from this one.
//
// A missing model, or code that has a "model" of its own, is refused before money is spent.
func (c *Client) Evaluate(ctx context.Context, spec EvalSpec) (EvalResult, error) {
	result, err := c.runWith(ctx, spec.Run, func(ctx context.Context, _ runner.Spec) runner.Result {
		run, err := c.library().Prepare(ctx, spec.engine(c.names))
		if err != nil {
			return runner.Refused(spec.Run.Spec.Name, err)
		}
		return c.runs.Run(ctx, run)
	})
	return c.rank(ctx, result, err)
}

// StartEvaluation is to [Client.Evaluate] as [Client.StartRun] is to Run: see [Run.EvalResult].
func (c *Client) StartEvaluation(ctx context.Context, spec EvalSpec) (*Run, error) {
	return c.leave(ctx, spec.Run, func(ctx context.Context, _ runner.Spec) (*runner.Run, error) {
		run, err := c.library().Prepare(ctx, spec.engine(c.names))
		if err != nil {
			return nil, err
		}
		return c.runs.Start(ctx, run)
	})
}

// Evaluates returns the version that the run scores, as "NAME@3", or "" if it is no evaluation.
func (r *Run) Evaluates() string { return model.Evaluates(r.engine) }

// EvalResult waits for an evaluation as [Run.Wait] does, and returns what
// [Client.Evaluate] would. For any other run it is [ErrInvalid].
func (r *Run) EvalResult(ctx context.Context) (EvalResult, error) {
	if r.Evaluates() == "" {
		return EvalResult{}, r.client.names.public(errs.Invalid("%s is not an evaluation", r.ID()))
	}
	result, err := r.Wait(ctx)
	return r.client.rank(ctx, result, err)
}

func (c *Client) rank(ctx context.Context, result RunResult, runErr error) (EvalResult, error) {
	if result.ID == "" || runErr != nil && ctx.Err() != nil {
		return EvalResult{Run: result}, runErr
	}
	ranking, err := call(ctx, c, func(ctx context.Context) (model.Ranking, error) { return c.library().Rank(ctx, result.ID) })
	ranked := EvalResult{Run: result, Model: ranking.Model, Metric: ranking.Metric, Ranking: convertAll(ranking.Rows, newEvaluation)}
	if ranking.HighestFirst {
		ranked.Order = HighestFirst
	}
	if err == nil {
		return ranked, runErr
	}
	return ranked, errors.Join(runErr, err)
}

// PutOptions adjust [Client.PutStorage].
type PutOptions struct {
	// Replace lets the name lose the files that the local path lacks. Without it, such a put is [ErrInvalid].
	Replace bool
}

// PutStorage stores a local file or folder, by the rules of [Client.PublishModel].
// It replaces all that the name had, at once. A name may have slashes, but cannot
// lie inside or above another, or under "runs", where runs keep their outputs.
// A name that is "", or ends in a slash, gets the last part of local added. It has at most 80 bytes.
// If two puts that exclude each other end at the same moment, one or both are [ErrInvalid].
func (c *Client) PutStorage(ctx context.Context, local, name string, options PutOptions) (StoredFile, error) {
	file, err := call(ctx, c, func(ctx context.Context) (model.File, error) {
		return c.library().Put(ctx, local, name, options.Replace)
	})
	return StoredFile(file), err
}

// ListStorage lists the names under a prefix, such as "data" for "data/train",
// or with "" all. For a name, or a path inside one, it lists the files. A prefix
// that matches nothing is [ErrNotFound]. A damaged record is reported beside the others.
// With "", over 100 runs are listed as the one folder "runs", without a size.
func (c *Client) ListStorage(ctx context.Context, prefix string) ([]StoredFile, error) {
	files, err := call(ctx, c, func(ctx context.Context) ([]model.File, error) { return c.library().ListStored(ctx, prefix) })
	return convertAll(files, newStoredFile), err
}

// GetStorage copies a name, a path inside one, or all names under a prefix, with the checks of [Client.GetModel]. A folder's
// contents land in local. A file lands at local, or inside it if that ends in a slash or is a folder. "" means the last part of
// name, in the current folder.
//
// If a machine has uploaded "runs/RUN" with no client attached, the first call to read it moves the files into place, and so
// needs the right to write to the bucket.
func (c *Client) GetStorage(ctx context.Context, name, local string, options GetOptions) error {
	_, err := call(ctx, c, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.library().GetStored(ctx, name, local, options.Overwrite)
	})
	return err
}

// DeleteStorage deletes a name that was put, or "runs/RUN" with any logs that wait there for their client. A prefix of names, or
// a path inside one, is [ErrInvalid]. So is a run that has not ended, which it can tell only for this state folder's. A delete
// begins with a small write, so a bucket that refuses every write for its quota refuses it too.
func (c *Client) DeleteStorage(ctx context.Context, name string) error {
	_, err := call(ctx, c, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.library().Remove(ctx, name) })
	return err
}
