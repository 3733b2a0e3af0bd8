package runner

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// repeat is a spec, filled in from the run that it resumes or reruns, if any.
type repeat struct {
	Spec
	earlier runstore.Record
	params  map[string]string
}

func (r *Runner) repeatOf(spec Spec) (_ repeat, err error) {
	p := repeat{Spec: spec}
	switch {
	case spec.Resume != "" && spec.Rerun != "":
		return p, errs.Invalid("{RunSpec.Resume} and {RunSpec.Rerun} rule each other out")
	case spec.Resume != "":
		p.earlier, err = r.resumable(spec.Resume)
	case spec.Rerun != "":
		p.earlier, err = r.rerunnable(spec)
	default:
		return p, nil
	}
	if err != nil {
		return p, err
	}
	p.fillMachine()
	p.fillWork()
	if err := p.fillVariables(); err != nil {
		return p, err
	}
	id := p.earlier.ID
	if savesOnlyChanges(&p.earlier) {
		r.Notice(spec.Machine.OnEvent, "%s is from a release that did not note its variables: {RunSpec.Env} must give those that it needs", id)
	}
	for _, name := range slices.Sorted(maps.Keys(p.params)) {
		if was := p.earlier.Params[name]; was != p.params[name] {
			r.Notice(spec.Machine.OnEvent, "%s is %.80q, where %s had %.80q", name, p.params[name], id, was)
		}
	}
	for _, name := range p.earlier.Plan.Secrets {
		if _, given := spec.Env[name]; given {
			r.Notice(spec.Machine.OnEvent, "%s stays a secret, as in %s, so its value in {RunSpec.Env} is not used", name, id)
		}
	}
	if changed := CompareEnv(&p.earlier, p.Env).Changed; len(changed) > 0 {
		r.Notice(spec.Machine.OnEvent, "{RunSpec.Env} has another value for %s than %s had", strings.Join(changed, ", "), id)
	}
	if spec.Dir == "" && p.Dir != "" && p.Code.Snapshot == "" {
		r.Notice(spec.Machine.OnEvent, "%s did not store its code, so %s is taken as it is now", id, p.Dir)
	}
	return p, nil
}

func (r *Runner) rerunnable(spec Spec) (runstore.Record, error) {
	run, err := r.find(spec.Rerun)
	if err != nil {
		return runstore.Record{}, err
	}
	record := run.Record()
	if record.Plan.Dir != "" && record.Plan.Code.Snapshot == "" && spec.Dir == "" {
		return record, errs.Invalid("%s is from a release that did not store its code", run.id).Hint("give {RunSpec.Dir}, which was %s", record.Plan.Dir)
	}
	if n := len(record.Continues); n > 0 {
		r.Notice(spec.Machine.OnEvent, "%s went on from the checkpoint of %s, and its rerun starts without one", run.id, record.Continues[n-1])
	}
	return record, nil
}

func (p *repeat) fillMachine() {
	plan := p.earlier.Plan
	now, was := &p.Machine.MachineSpec, plan.Machine
	if plan.CloneOf != "" && (!p.earlier.Cloned || p.Rerun != "") {
		was.Disk = plan.CloneOf // see record
	}
	if now.GPU == "" {
		now.GPU, now.GPUCount = inheritGPUs(was.GPU, was.GPUCount, now.GPUCount)
		now.Spot = now.Spot || was.Spot
		now.MinGPUMemoryGB, now.MaxHourlyPrice = cmp.Or(now.MinGPUMemoryGB, was.MinGPUMemoryGB), cmp.Or(now.MaxHourlyPrice, was.MaxHourlyPrice)
	}
	if now.Disk == "" {
		now.Disk, now.RequireDisk = was.Disk, was.Disk != ""
	}
	if !plan.DefaultDuration {
		now.Duration = cmp.Or(now.Duration, was.Duration)
	}
	now.MaxSpend = cmp.Or(now.MaxSpend, was.MaxSpend)
	now.Jupyter = now.Jupyter || was.Jupyter
	now.Image, now.Ref = cmp.Or(now.Image, was.Image), cmp.Or(now.Ref, was.Ref)
	now.ReadyTimeout, now.OrphanTimeout = cmp.Or(now.ReadyTimeout, was.ReadyTimeout), cmp.Or(now.OrphanTimeout, was.OrphanTimeout)
}

func (p *repeat) fillWork() {
	plan := p.earlier.Plan
	if p.Command == "" && p.Entry == "" {
		p.Command, p.Entry = plan.Command, plan.Entry
	}
	if p.Setup = cmp.Or(p.Setup, plan.Setup); p.Inputs == nil {
		p.Inputs, p.KnownInputs = InputSources(plan), plan.Inputs
	}
	if p.Outputs == nil {
		p.Outputs = plan.Outputs
	}
	if p.Dir == "" {
		p.Dir, p.Code = plan.Dir, plan.Code
	}
	if p.Code.Snapshot != "" {
		p.Withhold = nil // the snapshot is made
	}
	gone := func(name string) bool { _, err := os.Lstat(name); return err != nil }
	p.Withhold = append(slices.DeleteFunc(slices.Clone(plan.Withhold), gone), p.Withhold...)
	p.Checkpoint, p.Restarts = cmp.Or(p.Checkpoint, plan.Checkpoint), cmp.Or(p.Restarts, plan.Restarts, -1)
	p.CheckpointEvery, p.StopGrace = cmp.Or(p.CheckpointEvery, plan.CheckpointEvery), cmp.Or(p.StopGrace, plan.StopGrace)
	p.FetchMargin, p.CollectWithin = cmp.Or(p.FetchMargin, plan.FetchMargin), cmp.Or(p.CollectWithin, plan.CollectWithin)
}

// fillVariables merges by name. It asks for the values that were deleted with the run's end, rather than train on without them.
func (p *repeat) fillVariables() error {
	plan := p.earlier.Plan
	p.params, p.Env, p.Args = maps.Clone(p.earlier.Params), maps.Clone(p.Env), maps.Clone(p.Args)
	// A trial's variable wins over both, so it takes their value: but not the template's, which it won over before.
	for param := range p.params {
		as := ExportedName(param)
		if value, given := p.Env[as]; given && p.earlier.EnvHashes[as] == "" {
			p.params[param] = value
			delete(p.Env, as)
		}
		for name, value := range p.Args {
			if sameParameter(name, param) {
				p.params[param] = value
				delete(p.Args, name)
			}
		}
	}
	if maps.Equal(p.params, p.earlier.Params) {
		p.Machine.Name = cmp.Or(p.Machine.Name, p.earlier.Name)
	}
	if p.Entry != "" {
		p.Args = mergeArgs(plan.Args, p.Args)
	}
	// An env file often has the same variable, which would no longer be masked.
	maps.DeleteFunc(p.Env, func(name, _ string) bool { return slices.Contains(plan.Secrets, name) })
	p.Secrets = slices.Concat(plan.Secrets, p.Secrets)
	inEnv := func(name string) bool { _, given := p.Env[name]; return given }
	missing := slices.DeleteFunc(EnvNames(&p.earlier), func(name string) bool { return inEnv(name) || slices.Contains(p.Secrets, name) })
	if len(missing) > 0 {
		return errs.Invalid("{RunSpec.Env} lacks %s, which %s had", strings.Join(missing, ", "), p.earlier.ID).
			Hint("give them again: a run's variables are deleted when it ends")
	}
	return CheckParams(p.params, p.Secrets)
}

func sameParameter(a, b string) bool { return strings.EqualFold(ExportedName(a), ExportedName(b)) }

// mergeArgs lets a given arg replace the earlier one of its exact name, or else of another spelling.
func mergeArgs(earlier, given map[string]string) map[string]string {
	args := map[string]string{}
	maps.Copy(args, earlier)
	for name := range given {
		if _, exact := earlier[name]; !exact {
			maps.DeleteFunc(args, func(other, _ string) bool { return sameParameter(name, other) })
		}
	}
	maps.Copy(args, given)
	return args
}

// record starts the new run's. It keeps a trial off the disk that its sweep cloned.
func (p *repeat) record(id string, plan runstore.Plan) runstore.Record {
	record := runstore.Record{ID: id, Name: p.Machine.Name, Params: p.params}
	if p.Resume != "" {
		record.Continues = append(slices.Clone(p.earlier.Continues), p.earlier.ID)
	}
	if was := p.earlier.Plan; was.CloneOf != "" && plan.Machine.Disk == was.CloneOf {
		plan.CloneOn, plan.CloneOf, plan.Machine.Disk = was.CloneOn, was.CloneOf, CloneName(was.CloneOf, id)
	}
	record.Plan = plan
	return record
}

func (p *repeat) isTrial() bool { return slices.Contains(p.earlier.EnvNames, trialVariable) }

func (r *Runner) reuseOf(p *repeat) Reuse {
	who := "The rerun of " + p.earlier.ID
	if p.Resume != "" {
		who = "The resume of " + p.earlier.ID
	}
	return Reuse{
		Outputs: append(r.outputsOf(p.earlier.Continues), p.earlier.Plan.OutputRoot),
		Dir:     p.earlier.Plan.Dir, Who: who, Hint: errs.Sprintf("Give {RunSpec.Dir} to run that as it is now"),
	}
}

// checkInputs refuses to repeat a run on other data, unless the caller has named the inputs again.
func (p *repeat) checkInputs(plan runstore.Plan) error {
	for name, was := range p.KnownInputs {
		if plan.Inputs[name].Digest != was.Digest {
			return errs.Invalid("%s has changed since %s had it", was.Source, p.earlier.ID).Hint("to take it as it is now, give {RunSpec.Inputs} again")
		}
	}
	return nil
}
