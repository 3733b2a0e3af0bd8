package runner

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// On a disk, on this computer and on the user's own hosts, an attempt's files
// outlive its machine, and another machine with the same home folder can fetch them.

const (
	// keptFolder holds copies of the logs, metrics and result, under the home folder.
	keptFolder = ".gpudev/runs"
	// mostReopenings is how many machines one call may reserve to fetch them, and all attendants together.
	mostReopenings = 3
	// reopenedLifetime is the most that fetching may take. The machine ends sooner without its collector.
	reopenedLifetime = 6 * time.Hour
)

// keptWait is how long such a machine waits for a collector.
func keptWait(record *runstore.Record) time.Duration {
	const usual = 5 * time.Minute
	if attempt := record.Current(); attempt.Kept == runstore.OnDisk && record.Plan.Machine.MaxSpend > 0 {
		// The rest of the margin pays for the machine that fetches them.
		return cmp.Or(record.Plan.CollectWithin, min(attempt.Margin/3, usual))
	}
	return cmp.Or(record.Plan.CollectWithin, usual)
}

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

// dropHomes removes the kept home folders of the first attempts.
func (d *driver) dropHomes(attempts int) {
	for _, provider := range d.record.Plan.Providers {
		for number := 1; number <= attempts; number++ {
			d.dropHome(provider, number)
		}
	}
}

func (d *driver) dropHome(provider string, number int) {
	var attempt runstore.Attempt
	if number <= len(d.record.Attempts) && d.record.Attempts[number-1].Provider == provider {
		attempt = d.record.Attempts[number-1]
	}
	here, hasHome := provider == sandbox.LocalName, attempt.Kept == runstore.OnComputer
	// What a host that went down has of the work is worth keeping, until a later attempt's outputs are here.
	if !here && attempt.Started && (!d.record.Collected || d.record.OutputsLost) {
		if d.record.Collected && hasHome {
			d.emit(event.Warning, "%s has files that were not fetched %v; delete them when you have them", d.title(), d.whereKept(number))
		}
		return
	}
	// The plan may name a provider that this client lacks, and that the run never used.
	if err := d.runner.source.DropHome(provider, d.attemptName(number)); err != nil && (here || hasHome) {
		d.emit(event.Notice, "%s leaves a home folder behind: %v", d.title(), err)
	}
}

func (d *driver) whereKept(number int) errs.Text {
	switch attempt := d.record.Attempts[number-1]; {
	case attempt.Kept == runstore.OnDisk:
		return errs.Sprintf("on disk %s, in %s and %s", d.record.Plan.Machine.Disk, path.Join("~", workDir(&d.record)), path.Join("~", d.keep(number)))
	case attempt.Provider == sandbox.LocalName:
		return errs.Plain("on this computer")
	}
	return errs.Sprintf("on its host, in homes/%s under {HostsConfig.Dir}", d.attemptName(number))
}

// releaseKept ends a live machine whose files outlive it. An attendant's tries would else keep it billed to its deadline.
func (d *driver) releaseKept(ctx context.Context) (released bool) {
	attempt := d.record.Current()
	if attempt == nil || attempt.Kept == "" || d.machine.Err() != nil || d.lock.Lost() {
		return false
	}
	// After an interruption or a lost link, the command may still be saving.
	if status, err := d.machine.Job().Status(ctx); err != nil || ctx.Err() != nil || status.State == runscript.Running {
		return false
	}
	_ = d.machine.Cancel() // it warns by itself
	return true
}

// takeUpDisk fetches the logs that the lost attempt left on the disk, and takes that attempt up again if it had succeeded.
func (d *driver) takeUpDisk(ctx context.Context) (finished bool, err error) {
	number := len(d.record.Attempts)
	if number == 0 || d.record.Attempts[number-1].Kept != runstore.OnDisk {
		return false, nil
	}
	output := d.outputOf(&d.record, d.machine)
	output.source = d.machine.Job().KeptIn(d.keep(number))
	var status runscript.Status
	err = persist(ctx, func(ctx context.Context) (err error) {
		if status, err = output.source.Status(ctx); err != nil {
			return err
		}
		return output.pullAll(ctx, status)
	})
	if err != nil || status.State != runscript.Succeeded {
		return false, err
	}
	return true, d.recoverJob(ctx, errs.ErrPreempted)
}

// recoverJob goes on with the last attempt on the driver's machine. cause ended its own.
func (d *driver) recoverJob(ctx context.Context, cause error) error {
	number, job := len(d.record.Attempts), d.machine.Job()
	err := persist(ctx, func(ctx context.Context) error {
		return errors.Join(job.Recover(ctx, d.keep(number)), job.Hold(ctx, collectHold))
	})
	if err != nil {
		return err
	}
	attempt := &d.record.Attempts[number-1]
	attempt.Lost, attempt.Started = false, true
	attempt.Reopened, attempt.EndedBy = d.machine.Entry().ID, cmp.Or(attempt.EndedBy, lasting(cause))
	return d.save()
}

// reopen goes on with the current attempt on a new machine. An error leaves the run uncollected.
func (d *driver) reopen(ctx context.Context, cause error) error {
	lost, attempt := d.machine, d.record.Current()
	if attempt.Reopened != "" {
		d.excusePreemption(cause)
	}
	err := d.reopenOnce(ctx, cause)
	for ctx.Err() == nil && d.excusePreemption(err) {
		err = d.reopenOnce(ctx, cause)
	}
	if err == nil {
		return nil
	}
	d.use(lost)
	defer d.saveOrWarn()

	where := d.whereKept(len(d.record.Attempts))
	here := attempt.Kept == runstore.OnComputer && attempt.Provider == sandbox.LocalName
	hopeless := MetOwnSpendLimit(err) || errors.Is(err, errs.ErrNotFound) || !here && d.folder.StopRequested() && !d.how.attending
	if !hopeless || ctx.Err() != nil {
		return errs.Errorf("%s has its outputs and log %v, and no machine could fetch them: %w", d.id, where, err).
			Hint("try again with `gpudev result %s` or {Run.Wait}", d.id)
	}
	attempt.Kept = ""
	d.addProblem(errs.Errorf("its outputs and log were left %v, since no machine could fetch them: %v", where, err))
	if d.record.Outcome == nil && lost != nil && !d.folder.StopRequested() {
		d.fail(errs.Errorf("%w: its machine has ended (%v), and how its command fared is not known", errs.ErrFailed, cause))
	}
	return nil
}

// excusePreemption has a restart pay for a fetching machine that was taken back, rather than one of the few tries.
func (d *driver) excusePreemption(err error) bool {
	if !errors.Is(err, errs.ErrPreempted) || d.record.Restarts >= d.record.Plan.Restarts {
		return false
	}
	attempt := d.record.Current()
	d.record.Restarts++
	d.reopenings, attempt.Reopenings = max(d.reopenings-1, 0), max(attempt.Reopenings-1, 0)
	return true
}

func (d *driver) reopenOnce(ctx context.Context, cause error) (err error) {
	attempt, sandboxes := d.record.Current(), len(d.record.Sandboxes)
	if d.reopenings++; d.reopenings > mostReopenings || d.how.attending && attempt.Reopenings >= mostReopenings {
		err = beyondClient{errs.Errorf("%d have tried", attempt.Reopenings)}
	} else if err = d.waitOut(ctx, errs.ErrUnconfirmed, d.cancelAll); err == nil {
		err = d.inLine(ctx, func() error { return d.reserveToFetch(ctx, attempt.Provider) })
	}
	if len(d.record.Sandboxes) > sandboxes {
		attempt.Reopenings++
	}
	if err != nil {
		return err
	}
	if err = d.recoverJob(ctx, cause); err != nil {
		return errors.Join(cmp.Or(EndOf(ctx, d.machine), err), d.machine.Cancel())
	}
	return nil
}

// reserveToFetch takes a machine without GPUs, where the provider has one.
func (d *driver) reserveToFetch(ctx context.Context, provider string) (err error) {
	plan := d.record.Plan.Machine
	spec := d.newSpec()
	spec.HoldFor = time.Hour // it is of no use without its collector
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
