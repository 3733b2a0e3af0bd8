package runner

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/inputs"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// planInputs notes what each input holds now, so that every machine can be given the same.
func (r *Runner) planInputs(ctx context.Context, spec Spec, plan *runstore.Plan) error {
	for _, given := range slices.Sorted(maps.Keys(spec.Inputs)) {
		name, err := WorkPath("RunSpec.Inputs", given)
		if err != nil {
			return err
		}
		if name == "." || plan.Checkpoint != "" && overlap(name, plan.Checkpoint) {
			return errs.Invalid("%.80q of {RunSpec.Inputs} would replace the working folder or {RunSpec.Checkpoint}", given).Hint(`give it a path of its own, such as "data"`)
		}
		for other := range plan.Inputs {
			if overlap(name, other) {
				return errs.Invalid("%q and %q of {RunSpec.Inputs} overlap", other, name)
			}
		}
		input, err := r.planInput(ctx, name, spec.Inputs[given], spec.KnownInputs[name])
		if err != nil {
			return err
		}
		if strings.HasPrefix(input.Source, modelSource) && !strings.Contains(input.Source, "@") {
			r.Notice(spec.Machine.OnEvent, "Input %s is the model %v", name, versionOf(input.Stored.Versions[0]))
		}
		if plan.Inputs == nil {
			plan.Inputs = map[string]runstore.Input{}
		}
		plan.Inputs[name] = input
	}
	return nil
}

func (r *Runner) planInput(ctx context.Context, name, given string, known runstore.Input) (input runstore.Input, err error) {
	if isStoredSource(given) {
		if input, err = r.planStoredInput(ctx, given, known); err != nil {
			return input, errs.Errorf("%s of {RunSpec.Inputs}: %w", name, err)
		}
		return input, nil
	}
	source, err := absolutePath(given)
	if err != nil || source == "" {
		return input, errs.Invalid("%.80q of {RunSpec.Inputs} needs a local file or folder", name).Hint(`or write "model:NAME" or "storage:NAME"`)
	}
	if home, err := absolutePath("~"); err == nil && Holds(source, home) != "" || Holds(source, r.store.Root()) != "" {
		return input, errs.Invalid("%s of {RunSpec.Inputs} holds your home or state folder, where keys are kept", source)
	}
	input, err = r.readInput(ctx, source, known)
	if errors.Is(err, fs.ErrNotExist) && strings.ContainsAny(given, ":@") {
		return input, errs.Invalid("%s of {RunSpec.Inputs}: %w", name, err).Hint(`for what is stored, write "model:NAME@3" or "storage:NAME"`)
	} else if err != nil {
		return input, errs.Invalid("%s of {RunSpec.Inputs}: %w", name, err)
	}
	return input, nil
}

func overlap(a, b string) bool { return inside(a, b) != "" || inside(b, a) != "" }

// readInput reads no content while the stamp is one that this client, or known, has seen.
func (r *Runner) readInput(ctx context.Context, source string, known runstore.Input) (runstore.Input, error) {
	unlock, err := r.turns.lock(ctx, source)
	if err != nil {
		return known, err
	}
	defer unlock()
	if seen, found := r.inputs.Load(source); found {
		known = seen.(runstore.Input)
	} else if known.Source != source {
		known = runstore.Input{}
	}
	version, err := inputs.Read(ctx, source, inputs.Version{Stamp: known.Stamp, Digest: known.Digest})
	input := runstore.Input{Source: source, Stamp: version.Stamp, Digest: version.Digest}
	if err == nil {
		r.inputs.Store(source, input)
	}
	return input, err
}

// sendLocalInput looks at the source afterwards, which also covers a change during the upload.
func (r *Runner) sendLocalInput(ctx context.Context, machine Machine, input runstore.Input, to string, mirror bool) error {
	options := sandbox.TransferOptions{Options: filesync.Options{FollowLinks: true, Mirror: mirror}}
	if _, err := machine.Upload(ctx, input.Source, "./"+to, options); err != nil {
		return err
	}
	now, err := r.readInput(ctx, input.Source, input)
	if err == nil && now.Digest != input.Digest {
		return errs.Invalid("%s has changed since the run or sweep began", input.Source).Hint("put it back as it was, or start anew")
	}
	return err
}

// InputSources returns a plan's inputs as a spec names them.
func InputSources(plan runstore.Plan) map[string]string {
	sources := make(map[string]string, len(plan.Inputs))
	for name, input := range plan.Inputs {
		sources[name] = input.Source
	}
	return sources
}
