package runner

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// On a disk and on this computer, an attempt's files outlive its machine, and
// another machine with the same home folder can fetch them.

const (
	// keptFolder holds copies of the logs, metrics and result, under the home folder.
	keptFolder = ".gpudev/runs"
	// keptWait is how long such a machine waits for a collector.
	keptWait = 5 * time.Minute
	// reopenedLifetime is the most that fetching may take. The machine ends sooner without its collector.
	reopenedLifetime = 6 * time.Hour
)

func keeping(entry journal.Entry) runstore.Keeping {
	switch {
	case entry.Disk != "":
		return runstore.OnDisk
	case entry.Home != "":
		return runstore.OnComputer
	}
	return ""
}

// attemptName names what is kept of an attempt, counted from 1.
func (r *Run) attemptName(number int) string { return r.id + "-" + strconv.Itoa(number) }

func (r *Run) keep(number int) string { return path.Join(keptFolder, r.attemptName(number)) }

// forgetKept clears a disk of the copies, once the originals are here.
func (d *driver) forgetKept(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	for i, attempt := range d.record.Attempts {
		if attempt.Kept == runstore.OnDisk {
			_ = d.machine.Job().Forget(ctx, d.keep(i+1)) // they only take up room
		}
	}
}

// dropHomes removes the home folders of the first attempts on this computer.
func (d *driver) dropHomes(attempts int) {
	if !slices.Contains(d.record.Plan.Providers, sandbox.LocalName) {
		return
	}
	for number := 1; number <= attempts; number++ {
		if err := d.runner.source.DropHome(sandbox.LocalName, d.attemptName(number)); err != nil {
			d.emit(event.Notice, "%s leaves a home folder behind: %v", d.title(), err)
		}
	}
}

// reopen goes on with the current attempt on a new machine. An error leaves the run uncollected.
func (d *driver) reopen(ctx context.Context, cause error) error {
	lost, attempt := d.machine, d.record.Current()
	err := d.waitOut(ctx, errs.ErrUnconfirmed, d.cancelAll)
	if err == nil {
		err = d.reserveToFetch(ctx, lost.Entry().Provider)
	}
	if err == nil {
		err = persist(ctx, func(ctx context.Context) error {
			job := d.machine.Job()
			return errors.Join(job.Recover(ctx, d.keep(len(d.record.Attempts))), job.Hold(ctx, collectHold))
		})
	}
	if err == nil {
		attempt.Reopened, attempt.Reopenings = d.machine.Entry().ID, attempt.Reopenings+1
		attempt.EndedBy = cmp.Or(attempt.EndedBy, lasting(cause))
		return d.save()
	}
	if d.machine != nil && d.machine != lost {
		err = errors.Join(err, d.machine.Cancel())
	}
	d.use(lost)

	where := errs.Plain("on this computer")
	if attempt.Kept == runstore.OnDisk {
		where = errs.Sprintf("on disk %s, in %s and %s", d.record.Plan.Machine.Disk, path.Join("~", workDir(&d.record)), path.Join("~", d.keep(len(d.record.Attempts))))
	}
	hopeless := errors.Is(err, errs.ErrSpendLimit) || errors.Is(err, errs.ErrNotFound) || attempt.Kept == runstore.OnDisk && d.folder.StopRequested()
	if !hopeless || ctx.Err() != nil {
		return errs.Errorf("%s has its outputs and log %v, and no machine could fetch them: %w", d.id, where, err).
			Hint("try again with `gpudev result %s` or {Run.Wait}", d.id)
	}
	attempt.Kept = ""
	d.addProblem(errs.Errorf("its outputs and log were left %v, since no machine could fetch them: %v", where, err))
	d.saveOrWarn()
	return nil
}

// reserveToFetch takes a machine without GPUs, where the provider has one.
func (d *driver) reserveToFetch(ctx context.Context, provider string) (err error) {
	plan := d.record.Plan.Machine
	spec := sandbox.Spec{Name: cmp.Or(d.record.Name, d.id), OnEvent: d.onEvent}
	spec.GPU, spec.Duration, spec.ReadyTimeout = provider+"/"+catalog.CPU, reopenedLifetime, plan.ReadyTimeout
	if d.record.Current().Kept == runstore.OnComputer {
		spec.KeepHome, spec.ReopenHome = d.attemptName(len(d.record.Attempts)), true
		return d.reserveFrom(ctx, []string{provider}, spec)
	}
	d.emit(event.Run, "%s fetches its outputs from disk %s, with a new machine", d.title(), plan.Disk)
	spec.Disk, spec.RequireDisk, spec.MaxHourlyPrice = plan.Disk, true, plan.MaxHourlyPrice
	if spec.MaxSpend, err = d.moneyLeft(); err != nil {
		return err
	}
	if _, _, err := d.runner.source.Check(ctx, spec); err != nil {
		spec.GPU, spec.GPUCount, spec.Spot, spec.Image = plan.GPU, plan.GPUCount, plan.Spot, plan.Image
	}
	return d.reserveFrom(ctx, []string{provider}, spec)
}
