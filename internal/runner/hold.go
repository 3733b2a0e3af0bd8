package runner

import (
	"cmp"
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Under the state folder's dollar limits, a machine holds all that it could cost until
// its deadline. Work that somebody attends holds less, and renews that as it goes.

// HoldFor is how far ahead a machine holds money while somebody attends the plan's runs on it.
func HoldFor(plan runstore.Plan) time.Duration {
	if plan.DefaultDuration {
		return time.Hour + plan.FetchMargin
	}
	return max(plan.Machine.Duration, time.Hour) + plan.FetchMargin
}

// newSpec says whose a machine is, and how it meets the state folder's limits.
func (d *driver) newSpec() sandbox.Spec {
	return sandbox.Spec{Name: cmp.Or(d.record.Name, d.id), OnEvent: d.onEvent, Run: d.id, Sweep: d.record.SweepKey(), Patient: true, WaitForMoney: d.waitsForMoney()}
}

// waitsForMoney holds where nobody is there to act on a refusal, and for work that is half done.
func (d *driver) waitsForMoney() bool {
	return d.how.Line != nil || d.record.Submitted && !d.how.Owns || d.record.Restarts > 0
}

// hold returns Spec.HoldFor and Spec.Peers. A machine holds all that it could cost if the run has a
// limit of its own, or if nobody may be there to renew it. A trial then still leaves its peers their parts.
func (d *driver) hold() (ahead time.Duration, peers int) {
	switch plan := d.record.Plan; {
	case !plan.DefaultDuration || plan.Machine.MaxSpend > 0 && plan.SpendCeiling == 0:
	case d.how.Owns && !d.how.untilStarted:
		return HoldFor(plan), 0
	case d.how.Peers > 1:
		return HoldFor(plan), d.how.Peers
	}
	return 0, 0
}

// WarnOfSleep says, once for a client, what becomes of a new machine that only this computer keeps alive.
func (r *Runner) WarnOfSleep(machine Machine, spec sandbox.Spec) {
	entry := machine.Entry()
	if entry.Hold.Step == 0 || entry.Hold.Short || entry.CutBy() == "" || entry.Provider == sandbox.LocalName || r.warnedOfSleep.Swap(true) {
		return
	}
	r.Warn(spec.OnEvent, "Keep this computer awake: under the %s's limit, the machine is paid for %s ahead. If that is not renewed, it ends, "+
		"and without a disk or bucket only an earlier copy of the outputs is left. {Spec.MaxSpend} or {Spec.Duration} holds all at once", entry.Hold.Limit, human.Duration(entry.Duration))
}

// keepHolding renews the hold of this machine, which may be nil, in place of the last. Only a driver can move the command's stop with it.
func (d *driver) keepHolding(machine Machine) {
	if d.stopHolding != nil {
		d.stopHolding()
	}
	d.stopHolding = nil
	if machine != nil && machine.Entry().Hold.Step > 0 {
		d.stopHolding = wait.Alongside(context.Background(), machine.KeepHolding)
	}
}

// holdAll is for a run that is left with its command running, or with the only copy of its outputs on a machine of its own.
func (d *driver) holdAll() {
	attempt := d.record.Current()
	if d.machine == nil || attempt == nil || d.record.Plan.LentBy != "" || attempt.Sandbox != d.machine.Entry().ID {
		return
	}
	if d.record.Outcome == nil || attempt.Kept == "" {
		d.runner.HoldAll(d.machine, d.onEvent)
	}
}

// HoldAll is for a machine that is left with work on it, since nobody may be there to renew its hold.
func (r *Runner) HoldAll(machine Machine, onEvent event.Listener) {
	entry := machine.Entry()
	if entry.Hold.Step == 0 || machine.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), findTimeout)
	defer cancel()
	if err := machine.HoldAll(ctx); err != nil && machine.Err() == nil {
		r.Warn(onEvent, "Sandbox %s may end in %s, unless somebody is attached: %v", human.ShortID(entry.ID), human.Duration(machine.Entry().Left(time.Now())), err)
	}
	r.Extended(ctx, entry.ID)
}
