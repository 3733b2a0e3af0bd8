package runner

import (
	"context"
	"errors"
	"os"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func (d *driver) restart(ctx context.Context, cause error) {
	d.record.Restarts++
	d.emit(event.Run, "%s lost its machine (%v); restart %d of %d", d.title(), cause, d.record.Restarts, d.record.Plan.Restarts)
	d.dropAttempt(ctx)
}

func (d *driver) dropAttempt(ctx context.Context) {
	giveBack := d.leaveTenancy()
	if attempt := d.record.Current(); attempt != nil {
		attempt.Lost = true
	}
	d.record.Outcome, d.record.OutputsLost = nil, false
	_ = os.Remove(d.folder.Files().Result()) // there is one only if the command had ended
	// Before its job is cleared away, or a crash would leave a run that waits for that job.
	d.saveOrWarn()
	giveBack(ctx)
	d.use(nil)
}

func (d *driver) fail(cause error) {
	if errors.Is(cause, errStoppedEarly) {
		d.conclude(&runstore.Outcome{ExitCode: -1, Early: true})
		return
	}
	d.record.Outcome = &runstore.Outcome{ExitCode: -1}
	if d.record.Current() != nil && d.machine.Err() != nil && !worthReopening(&d.record, facts{machineErr: d.machine.Err()}) {
		d.record.OutputsLost = true
		if len(d.record.Plan.Outputs) > 0 {
			cause = errs.Errorf("%w; the outputs were not fetched", cause)
		}
	}
	d.conclude(&runstore.Outcome{ExitCode: -1, Failure: lasting(cause)})
}

func (d *driver) abandonOutputs(cause error) {
	switch {
	case d.record.Outcome.Early:
		if d.record.Plan.HasOutputs() {
			d.emit(event.Warning, "%s was being stopped early, and its sandbox ended before its last files were fetched: %v", d.title(), cause)
		}
	case !d.record.OutputsLost: // else the outcome says so
		d.addProblem(errs.Errorf("the sandbox ended before the outputs were fetched: %w", cause))
	}
	d.record.OutputsLost, d.record.Collected = true, true
	d.saveOrWarn()
}

func (d *driver) conclude(outcome *runstore.Outcome) {
	d.record.Outcome = outcome
	d.saveOrWarn()
}

// concludeWithExit gives the run the outcome that following the command gave, if it has an exit status.
func (d *driver) concludeWithExit(end lastNews, followErr error) (exited bool) {
	outcome := &runstore.Outcome{Exited: true, Unfetched: !end.fetched}
	if exit, ok := errors.AsType[*sandbox.ExitError](followErr); ok {
		outcome.ExitCode, outcome.Signal, outcome.Stderr = exit.Code, exit.Signal, exit.Stderr
	} else if followErr != nil {
		if end.State != runscript.Succeeded {
			return false
		}
		d.emit(event.Warning, "%s: %v", d.title(), followErr) // only its log has suffered
	}
	d.conclude(outcome)
	return true
}

func (d *driver) addProblem(err error) {
	if d.record.Problem != nil {
		err = errors.Join(*d.record.Problem, err)
	}
	d.record.Problem = lasting(err)
}

// lasting leaves out an unconfirmed release, of which Record.Unconfirmed has the latest word.
func lasting(err error) *journal.Failure { return new(journal.NewFailure(err).Lasting()) }

func (d *driver) save() error {
	if d.lock.Lost() {
		return errDeposed
	}
	d.record.Bills, d.record.Plan.Machine.MaxSpend = d.bills(&d.record, d.entry), d.limit()
	err := d.folder.Save(&d.record)
	d.publish(d.record)
	d.view.noteChange()
	return err
}

// saveOrWarn is for the steps towards a release, which a full disk must not hold up.
func (d *driver) saveOrWarn() {
	if err := d.save(); err != nil && !errors.Is(err, errDeposed) {
		d.emit(event.Warning, "%v", err)
	}
}
