package runner

import (
	"context"
	"sync/atomic"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// RunOn is Run on a machine that the caller holds, and keeps.
func (r *Runner) RunOn(ctx context.Context, machine Machine, spec Spec) Result {
	asked := spec.Machine.MachineSpec
	switch {
	case asked != journal.MachineSpec{Duration: asked.Duration, MaxSpend: asked.MaxSpend}:
		return Refused(spec.Machine.Name, errs.Invalid("the sandbox is the run's machine, so {RunSpec.Spec} takes only {Spec.Name}, {Spec.Duration} and {Spec.MaxSpend}"))
	case spec.Restarts > 0:
		return Refused(spec.Machine.Name, errs.Invalid("nothing replaces a sandbox that you hold, so {RunSpec.Restarts} cannot be kept").Hint("use {Client.Run}"))
	case asked.MaxSpend > 0 && machine.Entry().Rate.Hourly == 0:
		return Refused(spec.Machine.Name, errs.Invalid("the sandbox has no price, so {Spec.MaxSpend} would limit nothing").Hint("use {Spec.Duration}"))
	case machine.Err() != nil:
		return Refused(spec.Machine.Name, machine.Err())
	}
	spec.lent = true
	run, lock, err := r.findOrCreate(ctx, spec, attached)
	if err != nil {
		return Refused(spec.Machine.Name, err)
	}
	lender := &caller{ctx: ctx, run: run, machine: machine, env: spec.Env}
	return run.Attach(ctx, Attachment{Stdout: spec.Stdout, Stderr: spec.Stderr, Owns: true, Lock: lock, Lender: lender})
}

// caller lends all of the caller's machine.
type caller struct {
	ctx      context.Context
	run      *Run
	machine  Machine
	env      map[string]string
	template string
	changed  []string
	joined   atomic.Bool // another run has had the same template meanwhile
}

func (c *caller) Borrow(ctx context.Context) (loan Loan, err error) {
	loan = Loan{Machine: c.machine, Share: 1}
	plan, runner := c.run.Record().Plan, c.run.runner
	if plan.Setup == "" && len(plan.Inputs) == 0 {
		return loan, nil
	}
	unlock, err := runner.turns.lock(ctx, c.machine.Entry().ID)
	if err != nil {
		return loan, err
	}
	defer unlock()
	if err := c.checkHomeInputs(plan); err != nil {
		return loan, err
	}
	c.template, err = runner.MakeTemplate(ctx, c.machine, c.run.setup(plan, Pairs(c.env)))
	if err != nil {
		return loan, err
	}
	if plan.Dir == "" {
		runner.callers.Store(c, true)
		return loan, nil
	}
	for key := range runner.callers.Range {
		if other := key.(*caller); other.template == c.template {
			other.joined.Store(true)
			c.joined.Store(true)
		}
	}
	runner.callers.Store(c, true)
	loan.Template = c.template
	return loan, nil
}

func (c *caller) Vacate(ending Ending) error {
	c.changed = ending.Changed
	if len(c.changed) == 0 || !c.joined.Load() {
		return nil
	}
	return errs.OfKind(errs.ErrFailed, "%s, a large file that it shared with another run on this sandbox, was written into, so its result may be wrong", c.changed[0]).
		Hint("run it alone, or write to another name")
}

func (c *caller) Return(worth money.Micros) money.Micros {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), deleteTimeout)
	defer cancel()
	defer c.run.runner.callers.Delete(c)
	if len(c.changed) == 0 {
		return worth
	}
	// In turn, so that a run which is just getting the template still finds this one beside it.
	unlock, err := c.run.runner.turns.lock(ctx, c.machine.Entry().ID)
	if err == nil {
		defer unlock()
		err = persist(ctx, func(ctx context.Context) error { return c.machine.Freeze(ctx, "", c.template+spoiltMark, nil) })
	}
	if err != nil {
		c.run.emit(event.Warning, "%s wrote into %s, which later runs on this sandbox would start from: %v", c.run.title(), c.changed[0], err)
	} else {
		c.run.emit(event.Notice, "%s wrote into %s, a large file that the runs on this sandbox share, so the next is set up anew", c.run.title(), c.changed[0])
	}
	return worth
}

// Pairs returns variables as KEY=value.
func Pairs(env map[string]string) (pairs []string) {
	for name, value := range env {
		pairs = append(pairs, name+"="+value)
	}
	return pairs
}

// setup sends its output to the run's log.
func (r *Run) setup(plan runstore.Plan, env []string) Setup {
	files := r.folder.Files()
	return Setup{Plan: plan, Env: env, Stdout: appendTo(files.Stdout()), Stderr: appendTo(files.Stderr())}
}
