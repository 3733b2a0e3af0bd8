package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/runner/staging"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// stagingOf is for the next attempt. A machine that is lent is not the run's to release.
func stagingOf(record *runstore.Record) runstore.Staging {
	if record.Plan.Bucket.Location == "" || record.Plan.LentBy != "" {
		return runstore.Staging{}
	}
	return runstore.Staging{Prefix: staging.Prefix(record.Plan.Bucket.Name, len(record.Attempts)+1)}
}

// mayBeStaged reports whether the bucket may have what the machine had.
func mayBeStaged(record *runstore.Record) bool {
	attempt := record.Current()
	return attempt != nil && attempt.Staging.Prefix != "" && !record.Collected
}

func (r *Run) stagingArea(plan runstore.Plan, attempt runstore.Attempt) (*artifact.Store, staging.Area, error) {
	bucket, err := r.runner.bucketOf(plan)
	if bucket == nil {
		return nil, staging.Area{}, cmp.Or[error](err, errs.Errorf("its record names no bucket"))
	}
	return bucket, staging.Area{Blobs: bucket.Blobs(), Prefix: attempt.Staging.Prefix}, nil
}

func (r *Run) stagingState(ctx context.Context, record *runstore.Record) (*artifact.Store, staging.State, error) {
	bucket, area, err := r.stagingArea(record.Plan, *record.Current())
	if err != nil {
		return nil, staging.State{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	state, err := area.State(ctx)
	return bucket, state, err
}

// isStaged is false if the bucket does not answer.
func (r *Run) isStaged(ctx context.Context, record *runstore.Record) bool {
	if !mayBeStaged(record) {
		return false
	}
	_, state, _ := r.stagingState(ctx, record)
	return state.Confirmed
}

// stagingProgram returns runscript.Config.Staging. Without one the machine only waits for a client, so no failure stops the run.
func (d *driver) stagingProgram(ctx context.Context) string {
	if !mayBeStaged(&d.record) {
		return ""
	}
	program, until, err := d.offerStaging(ctx)
	switch {
	case err != nil && ctx.Err() == nil:
		d.emit(event.Warning, "%s cannot send its outputs to %s by itself, so its machine will wait for a client: %v", d.title(), d.record.Plan.Bucket.Location, err)
	case err == nil && until.Before(d.machine.Entry().ExpiresAt):
		d.emit(event.Notice, "%s can send its outputs to %s by itself only until %s. After that, its machine will wait for a client",
			d.title(), d.record.Plan.Bucket.Location, until.Local().Format(time.DateTime))
	}
	return program
}

func (d *driver) offerStaging(ctx context.Context) (program string, until time.Time, _ error) {
	plan := d.record.Plan
	bucket, area, err := d.stagingArea(plan, *d.record.Current())
	if err != nil {
		return "", until, err
	}
	presigner, isBucket := bucket.Presigner()
	if !isBucket {
		return "", until, errors.ErrUnsupported
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	// Or another client could put an earlier attempt's files over this one's.
	if err := d.clearAreas(ctx, d.record.Attempts[:len(d.record.Attempts)-1]); err != nil {
		return "", until, err
	}
	request := staging.Request{
		Marker: staging.Marker{
			CreatedAt: time.Now().UTC(), Outputs: plan.Outputs, Checkpoint: plan.Checkpoint, CheckpointEvery: plan.CheckpointEvery,
			Origin: *d.Origin(), Hourly: d.machine.Entry().Rate.Hourly,
		},
		Secrets: d.secretsToMask(plan.Secrets), Rescue: staging.Rescue{Exclude: notRescued, Files: maxRescuedFiles, Size: maxRescuedSize}, ResultLimit: maxResultSize,
	}
	if workDir(&d.record) == "." {
		request.Private = keptFolder
	}
	for _, output := range plan.Outputs {
		name, pattern := splitPattern(output)
		request.Outputs = append(request.Outputs, staging.Output{Path: []byte(path.Clean(name)), Pattern: []byte(pattern)})
	}
	return area.Offer(ctx, presigner, request)
}

// stageOnDisk adds what staging must heed on a disk.
func (d *driver) stageOnDisk(config *runscript.Config) {
	if plan := d.record.Plan; config.Staging != "" && d.record.Current().Kept == runstore.OnDisk {
		config.ForgetStaged = true
		// Without a CollectWithin, keptWait is all of the margin that this machine may spend.
		config.CutStaging = plan.Machine.MaxSpend > 0 && plan.CollectWithin == 0
	}
}

// collectStaged collects the run from its bucket, if its machine has confirmed that all is there. An error leaves it uncollected.
func (d *driver) collectStaged(ctx context.Context) error {
	if !mayBeStaged(&d.record) {
		return nil
	}
	before := d.record.Clone()
	err := d.takeStaged(ctx)
	if err == nil {
		return nil
	}
	d.record = before
	d.publish(d.record)
	switch {
	case errors.Is(err, errDeposed):
		return err
	case errors.Is(err, store.ErrDamaged):
		d.emit(event.Warning, "%s cannot use what its machine left in %s: %v", d.title(), d.record.Plan.Bucket.Location, err)
		return nil
	case d.machine != nil && d.machine.Err() == nil:
		return nil // the machine has it all too
	case d.record.Current().Kept == runstore.OnComputer:
		return nil // and so has its home folder
	case ctx.Err() == nil && d.folder.StopRequested() && !d.how.attending && !d.how.noReserve:
		return nil // the way to end a run whose bucket has gone
	}
	return errs.Errorf("%s may have its outputs and log in %s, which could not be fetched: %w", d.id, d.record.Plan.Bucket.Location, err).
		Hint("try again with `gpudev result %s` or {Run.Wait}, or give them up with `gpudev stop %s`", d.id, d.id)
}

func (d *driver) takeStaged(ctx context.Context) error {
	cameAt := time.Now()
	bucket, state, err := d.stagingState(ctx, &d.record)
	if err != nil || !state.Confirmed {
		return err
	}
	left, err := state.Read(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // it has been deleted just now
	} else if err != nil {
		return err
	}
	files, output := stagedFiles{bucket, state.Area, left}, d.localOutput(&d.record)
	if err := files.copyTo(ctx, output, runscript.Order, runscript.Stdout, runscript.Stderr, runscript.Metrics, runscript.GPUUse); err != nil {
		return err
	}
	if !state.Adopted {
		notify := func(news event.Event) { d.emit(news.Kind, "%s: %v", d.title(), news.Message) }
		if err := files.adopt(ctx, d.Origin(), notify); err != nil {
			return err
		}
	}
	d.record.Current().Started = true
	outcome := d.stagedOutcome(left, output.lastLines())
	if d.cutByPreemption(outcome) {
		return nil
	}
	d.record.Outcome = outcome
	d.noteStagedProblems(left)
	d.noteUncollected(left.Status, cameAt)
	d.record.InBucket = d.record.InBucket || len(left.Outputs)+len(left.Rescued)+len(left.Checkpoint) > 0
	d.record.Collected, d.record.OutputsLost, d.record.OutputsLocal = true, false, false
	if err := d.save(); err != nil {
		return err
	}
	if d.machine != nil && d.machine.Err() == nil {
		d.forgetKept(ctx) // its keeper may not get to it before the release
	}
	return nil
}

// cutByPreemption holds for a command that a signal ended as its machine was taken back. A restart goes on from its checkpoint.
func (d *driver) cutByPreemption(outcome *runstore.Outcome) bool {
	exit, exited := errors.AsType[*sandbox.ExitError](outcomeError(&runstore.Record{Outcome: outcome}))
	return exited && exit.Killed() && d.machine != nil && replaceable(&d.record, d.machine.Err(), d.machine.Owned())
}

// stagedOutcome is the machine's word, unless it tells only that a client's stop ended the command.
func (d *driver) stagedOutcome(left *staging.Left, lastLines string) *runstore.Outcome {
	if left.Status.AtLimit {
		return &runstore.Outcome{ExitCode: -1, Failure: lasting(d.limitError(left.Status))}
	}
	if left.Status.State == runscript.Killed && d.record.Outcome != nil {
		return d.record.Outcome
	}
	return exitOf(left, lastLines)
}

func exitOf(left *staging.Left, lastLines string) *runstore.Outcome {
	outcome := &runstore.Outcome{Exited: true}
	if exit, failed := errors.AsType[*remote.ExitError](remote.OutcomeError(left.Outcome, lastLines)); failed {
		outcome.ExitCode, outcome.Signal, outcome.Stderr = exit.Code, exit.Signal, exit.Stderr
	}
	return outcome
}

func (d *driver) noteStagedProblems(left *staging.Left) {
	if left.LogCut {
		d.emit(event.Warning, "%s has a log that is cut short: the disk that held it was full", d.title())
	}
	if folder := d.record.Plan.Checkpoint; folder != "" && len(left.Saves.Files) == 0 && left.Status.State == runscript.Succeeded {
		d.emit(event.Warning, "%s saved nothing in %q, which {RunSpec.Checkpoint} names", d.title(), folder)
	}
	if len(left.Missing) > 0 && !d.record.Outcome.Early {
		rescued := errs.Plain("All that it wrote in its working folder has been fetched")
		if count, size := (artifact.Contents{Tree: left.Rescued}).Totals(); count > 0 {
			rescued = d.rescuedText(size, 0, count)
		}
		d.noteMissing(left.Missing, rescued)
	}
	if left.Oversized {
		d.addProblem(errs.Invalid("the result is over 16 MiB").Hint("write it to a file among {RunSpec.Outputs}"))
	}
}

// explainUnstaged says why a machine has waited, and been billed, in spite of the bucket.
func (d *driver) explainUnstaged(ctx context.Context) {
	if !mayBeStaged(&d.record) || !d.record.Current().Started || d.machine == nil || d.machine.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	var reason remote.Capture
	if d.machine.Job().Read(ctx, runscript.Unstaged, 0, 1024, &reason) == nil && reason.String() != "" {
		d.emit(event.Notice, "%s could not send its outputs to %s by itself, so its machine has waited: %q", d.title(), d.record.Plan.Bucket.Location, strings.TrimSpace(reason.String()))
	}
}

// clearStaging follows the release. It spares confirmed files that the run has had to go without, for `gpudev storage` to take up or delete.
func (d *driver) clearStaging(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	attempts := d.record.Attempts
	if last := len(attempts) - 1; last >= 0 && attempts[last].Staging.Prefix != "" && (d.record.OutputsLost || attempts[last].Lost) {
		_, area, err := d.stagingArea(d.record.Plan, attempts[last])
		if err != nil {
			return
		}
		if state, err := area.State(ctx); err != nil || state.Confirmed {
			attempts = attempts[:last]
		}
	}
	_ = d.clearAreas(ctx, attempts) // they only take up room
}

func (d *driver) clearAreas(ctx context.Context, attempts []runstore.Attempt) error {
	for _, attempt := range slices.Backward(attempts) {
		if attempt.Staging.Prefix == "" {
			continue
		}
		_, area, err := d.stagingArea(d.record.Plan, attempt)
		if err == nil {
			err = area.Clear(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
