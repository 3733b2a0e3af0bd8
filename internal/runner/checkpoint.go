package runner

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func viewOf(plan runstore.Plan) string { return filepath.Join(plan.OutputDir, plan.Checkpoint) }

// generations holds the checkpoint on this computer.
func (d *driver) generations() checkpoint.Generations {
	return checkpoint.Generations{OutputDir: d.record.Plan.OutputDir, Checkpoint: d.record.Plan.Checkpoint, RunID: d.id, Notify: d.passOn}
}

func (d *driver) passOn(news event.Event) { d.emit(news.Kind, "%s: %v", d.title(), news.Message) }

// newCopier is for the driver's machine. It is nil if the run's bucket has no valid location, which versions reports.
func (d *driver) newCopier() *checkpoint.Copier {
	folder, period := d.checkpointFolder(), d.record.Plan.CheckpointEvery
	if !checkpointInBucket(d.record.Plan) {
		return checkpoint.NewCopier(d.generations(), folder, period)
	}
	versions, err := d.versions()
	if err != nil {
		return nil
	}
	notice := func(text errs.Text) { d.emit(event.Notice, "%s: %v", d.title(), text) }
	return checkpoint.NewBucketCopier(versions, bucketFolder{folder, transfer{machine: d.machine, artifacts: versions.Artifacts, notice: notice}}, period)
}

// hasGeneration counts an empty one too.
func (d *driver) hasGeneration(ctx context.Context) (bool, error) {
	if !checkpointInBucket(d.record.Plan) {
		return d.generations().Exist(), nil
	}
	versions, err := d.versions()
	if err != nil {
		return false, err
	}
	newest, err := versions.Newest(ctx)
	return newest.Exists(), err
}

// mayHaveCheckpoint leaves a bucket's failure for the restore to deal with.
func (d *driver) mayHaveCheckpoint(ctx context.Context) bool {
	has, err := d.hasGeneration(ctx)
	return has || err != nil
}

// dropCheckpoint deletes every generation.
func (d *driver) dropCheckpoint(ctx context.Context) error {
	if !checkpointInBucket(d.record.Plan) {
		return d.generations().Remove()
	}
	return d.outlastBucket(ctx, "drop its checkpoint", collectPatience, func() error {
		versions, _ := d.versions() // outlastBucket has checked it
		return versions.Remove(ctx)
	})
}

// checkpointFolder is a checkpoint.Folder.
type checkpointFolder struct {
	machine Machine
	path    string
}

func (d *driver) checkpointFolder() checkpointFolder {
	return checkpointFolder{d.machine, d.workspace().path(d.record.Plan.Checkpoint)}
}

func (f checkpointFolder) List(ctx context.Context) (filesync.Listing, error) {
	return f.machine.ListFiles(ctx, f.path, filesync.Options{FollowLinks: true})
}

func (f checkpointFolder) Fetch(ctx context.Context, local string, files []filesync.File) ([]string, error) {
	return f.machine.Fetch(ctx, f.path, local, files)
}

func (f checkpointFolder) Send(ctx context.Context, local string, mirror bool) error {
	_, err := f.machine.Upload(ctx, local, f.path, sandbox.TransferOptions{Options: filesync.Options{Mirror: mirror}})
	return err
}

var errCommandOver = errors.New("the command is over")

// lookAtCheckpoint leaves a command's last saves to the collector, even if the news of its end is late.
func (d *driver) lookAtCheckpoint(ctx context.Context) (again time.Duration, err error) {
	if d.copier == nil {
		_, err = d.versions()
		return d.record.Plan.CheckpointEvery, err
	}
	again, err = d.copier.Look(ctx, func(ctx context.Context) error {
		status, err := d.machine.Job().Status(ctx)
		if err == nil && (status.State != runscript.Running || status.StoppedAt != 0 || d.lock.Lost()) {
			return errCommandOver
		}
		return err
	})
	if errors.Is(err, errCommandOver) {
		err = nil
	}
	return again, err
}

func (d *driver) finishCheckpoint(ctx context.Context, status runscript.Status, patience time.Duration) error {
	if d.record.Plan.Checkpoint == "" || status.State == runscript.Absent {
		return nil
	}
	left, err := d.copyLastSaves(ctx, status, patience)
	if left.Nothing && status.State == runscript.Succeeded {
		d.emit(event.Warning, "%s saved nothing in %q, which {RunSpec.Checkpoint} names", d.title(), d.record.Plan.Checkpoint)
	}
	return err
}

func (d *driver) copyLastSaves(ctx context.Context, status runscript.Status, patience time.Duration) (left checkpoint.Left, err error) {
	err = d.outlastBucket(ctx, "copy its last checkpoint", patience, func() (err error) {
		left, err = d.copier.Finish(ctx, endingOf(status))
		return err
	})
	return left, err
}

func endingOf(status runscript.Status) checkpoint.Ending {
	ending := checkpoint.Ending{ExitedZero: status.ExitedZero, KilledAt: status.KilledAt}
	switch status.State {
	case runscript.Over:
		ending.FailedAt = status.EndedAt
	case runscript.Killed, runscript.Running:
		ending.StoppedAt = status.StoppedAt
	}
	return ending
}

// salvageCheckpoint copies what a lost machine left on the disk, which may be newer than the last generation.
func (d *driver) salvageCheckpoint(ctx context.Context) (doubted bool, _ error) {
	attempts := len(d.record.Attempts)
	if d.record.Plan.Checkpoint == "" || d.record.Plan.Machine.Disk == "" || attempts == 0 {
		return false, nil
	}
	status, err := d.machine.Job().KeptIn(d.keep(attempts)).Status(ctx)
	if err != nil {
		return false, err
	}
	left, err := d.copyLastSaves(ctx, status, restorePatience)
	return left.Doubted, err
}

// salvageAfterRestart copies the saves that a restarted machine still has, before it is given up.
func (d *driver) salvageAfterRestart(ctx context.Context, status runscript.Status) {
	err := persist(ctx, func(ctx context.Context) error {
		return errors.Join(d.machine.Job().Hold(ctx, collectHold), d.finishCheckpoint(ctx, status, collectPatience))
	})
	if err != nil && ctx.Err() == nil {
		d.emit(event.Warning, "%s could not copy its last checkpoint from the restarted machine: %v", d.title(), err)
	}
}

func (d *driver) restoreCheckpoint(ctx context.Context, doubted bool) error {
	plan, restarting := d.record.Plan, len(d.record.Attempts) > 0
	if plan.Checkpoint == "" {
		return nil
	}
	// What a disk's own folder held before the run has no copy here.
	usersOwn := (plan.Machine.Disk != "" || plan.LentBy == runstore.ByCaller) && workDir(&d.record) == "." && !restarting
	d.dropFetched()
	restored := false
	err := d.outlastBucket(ctx, "restore its checkpoint", restorePatience, func() (err error) {
		restored, err = d.copier.Restore(ctx, !usersOwn)
		if err == nil && !restored && doubted {
			err = d.copier.Clear(ctx)
		}
		return err
	})
	if err == nil && !restored && restarting {
		d.emit(event.Notice, "%s has saved no whole checkpoint yet, so none is restored", d.title())
	}
	return errs.About("restore the checkpoint", err)
}
