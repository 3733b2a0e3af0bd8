package osdc

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/diskcopy"
	"github.com/gpudev-go/gpudev/internal/state"
)

// The names of the CPU reservations that a clone makes.
const (
	checkHelper = "gpudev-clone-source" // writes nothing; that it started proves the backup before it complete
	copyHelper  = "gpudev-clone-target"
)

const helperDuration = 8 * time.Hour

var errCloneRefused = errors.New("OSDC could not clone the disk")

// cloning is one CloneDisk. The server's clone only points at the source's
// newest completed snapshot, however old that is.
type cloning struct {
	*driver
	provider.Clone
	region *region
	record row    // the source's
	marker string // the file that says the target is unfinished
	begun  bool   // the target may exist
}

func (d *driver) CloneDisk(ctx context.Context, clone provider.Clone) (provider.Disk, error) {
	r, record, err := d.locateDisk(ctx, clone.Location, clone.Source)
	if err != nil {
		return provider.Disk{}, err
	}
	files := d.diskFiles(r, clone.Target)
	unlock, err := state.TryLock(files.cloneLock())
	if err != nil {
		return provider.Disk{}, err
	}
	if unlock == nil {
		return provider.Disk{}, errs.Errorf("%w: another clone is making %s", errs.ErrDiskExists, clone.Target)
	}
	defer unlock()

	c := &cloning{driver: d, Clone: clone, region: r, record: record, marker: files.unfinished()}
	resumed, err := c.checkTarget(ctx)
	if err != nil {
		return provider.Disk{}, err
	}
	// Read first, so that the clone is at least this new.
	inherited, err := d.diskFiles(r, clone.Source).readStamp()
	if err != nil {
		return provider.Disk{}, err
	}
	if err := c.run(ctx, resumed); err != nil {
		return provider.Disk{}, c.undo(ctx, err)
	}
	if !clone.LastSnapshot {
		if err := state.WriteJSON(files.stamp(), inherited); err != nil {
			return provider.Disk{}, err
		}
	}
	if err := os.Remove(c.marker); err != nil {
		return provider.Disk{}, err
	}
	return r.describeDisk(row{"disk_name": str(clone.Target), "size_gb": record["size_gb"], "created_at": str(r.now().UTC().Format(time.RFC3339))}, item{}), nil
}

// checkTarget reports whether the target is this clone's own, left by a process that died.
func (c *cloning) checkTarget(ctx context.Context) (resumed bool, err error) {
	if _, err := os.Stat(c.diskFiles(c.region, c.Source).unfinished()); err == nil {
		return false, errs.Errorf("%w: %s is itself a clone that has not finished", errs.ErrDiskInUse, c.Source)
	}
	// Without this table a failure would look like a long wait.
	if _, err := c.region.read(ctx, operationsTable, row{"operation_id": str(uuid.NewString())}); err != nil {
		return false, err
	}
	record, err := c.region.disk(ctx, c.Target)
	if err != nil {
		return false, err
	}
	source, _ := os.ReadFile(c.marker)
	switch {
	case record.flag("is_deleted"):
		return false, nameUsedUp(c.Target)
	case record != nil && string(source) == c.Source && record.text("cloned_from") == c.Source:
		return true, c.checkUnused(ctx, record)
	case record == nil:
		uses, err := c.uses(ctx, c.region, c.Target, nil)
		if err != nil || !c.holder(c.region, uses).exists() {
			return false, err
		}
	}
	return false, c.targetExists()
}

// checkUnused keeps a resumed clone from writing over work that was done on its
// target meanwhile, from the CLI or another state folder.
func (c *cloning) checkUnused(ctx context.Context, record row) error {
	uses, err := c.uses(ctx, c.region, c.Target, record)
	if err != nil || !slices.ContainsFunc(uses, func(it item) bool { return it.name() != copyHelper && (it.hadVolume() || it.live()) }) {
		return err
	}
	return errors.Join(c.targetExists(), os.Remove(c.marker))
}

func (c *cloning) targetExists() error { return diskExists(c.region, c.Target) }

func (c *cloning) run(ctx context.Context, resumed bool) error {
	if c.LastSnapshot {
		return c.pointAtSnapshot(ctx)
	}
	// Clones of an idle disk take turns, so that the first one's proof serves the rest.
	unlock, err := state.Lock(ctx, c.diskFiles(c.region, c.Source).sourceLock())
	if err != nil {
		return err
	}
	defer unlock()
	holder, backedUp, err := c.awaitSource(ctx, resumed)
	if err != nil {
		return err
	}

	var source provider.Lease
	running := holder.exists() && !backedUp
	switch {
	case backedUp:
		unlock()
		return c.pointAtSnapshot(ctx)
	case running:
		unlock()
		source, err = c.Machines.Attach(ctx, holder.id())
	default:
		c.Notify("Waiting for the last backup of " + c.Source + ", with a CPU reservation")
		source, err = c.reserve(ctx, c.Source, checkHelper)
	}
	if err != nil {
		return errs.Errorf("reach %s: %w", c.Source, err)
	}
	// The client goes on with a release that is slow, and reports it; the clone is whole regardless.
	defer func() { _ = source.Release() }()
	if err := source.Run(ctx, "sync", nil, nil); err != nil {
		return errs.Errorf("flush %s: %w", c.Source, err)
	}
	if err := c.pointAtSnapshot(ctx); err != nil || !running && !resumed {
		return err
	}
	return c.catchUp(ctx, source, holder.time("created_at"))
}

// awaitSource returns once the source is known to be all in a completed
// snapshot, or is running, or is free to be reserved.
func (c *cloning) awaitSource(ctx context.Context, resumed bool) (holder item, backedUp bool, err error) {
	for start, told := time.Now(), false; ; told = true {
		uses, err := c.uses(ctx, c.region, c.Source, c.record)
		if err != nil {
			return holder, false, err
		}
		holder, backedUp = c.holder(c.region, uses), !resumed && c.backedUp(uses)
		if backedUp || !holder.exists() || holder.status() == provider.Active {
			return holder, backedUp, nil
		}
		if time.Since(start) > 2*c.pace.Allocation {
			return holder, false, inUse(c.Source, holder)
		}
		if !told {
			c.Notify("Waiting for reservation " + short(holder.id()) + ", which is starting with " + c.Source)
		}
		if err := sleep(ctx, c.pace.Settle); err != nil {
			return holder, false, err
		}
	}
}

// backedUp reports whether the newest completed snapshot has all that was
// written. The record's flags are cleared too early to tell by themselves.
func (c *cloning) backedUp(uses []item) bool {
	last := slices.IndexFunc(uses, item.hadVolume)
	if last < 0 { // it may have no snapshot at all
		return false
	}
	it := uses[last]
	if it.name() == checkHelper {
		return slices.ContainsFunc(uses[last+1:], item.hadVolume)
	}
	return !it.live() && c.region.now().Sub(it.endedAt()) > c.pace.Backup && c.record.count("snapshot_count") > 0 &&
		!c.record.flag("is_backing_up") && c.record.count("pending_snapshot_count") == 0
}

func (c *cloning) reserve(ctx context.Context, disk, name string) (provider.Lease, error) {
	return c.Machines.Reserve(ctx, provider.Want{
		GPU: helperType, Duration: helperDuration, Name: name, Disk: disk, DiskLocation: c.region.name, RequireDisk: true,
	})
}

// pointAtSnapshot is the server's own clone.
func (c *cloning) pointAtSnapshot(ctx context.Context) error {
	if ctx.Err() != nil { // while the target's name is still free
		return context.Cause(ctx)
	}
	if err := state.WriteFile(c.marker, []byte(c.Source)); err != nil {
		return err
	}
	operation, first := uuid.NewString(), c.diskFiles(c.region, c.Source).firstClone()
	if c.record.count("snapshot_count") == 0 {
		if err := state.WriteJSON(first, ticket{operation, time.Now()}); err != nil {
			return err
		}
	}
	c.begun = true
	err := c.region.send(ctx, message{Action: "clone_disk", SourceDisk: c.Source, TargetDisk: c.Target,
		OperationID: operation, RequestedAt: c.region.now().UTC().Format(time.RFC3339)})
	if errors.Is(err, errs.ErrAuth) {
		_ = os.Remove(first)
	}
	if err != nil {
		return err
	}
	return await(ctx, c.pace.Allocation, func() (bool, error) {
		result, err := c.region.read(ctx, operationsTable, row{"operation_id": str(operation)})
		if result == nil {
			return false, err
		}
		if result.text("status") != "completed" {
			return true, errs.Errorf("%w: %s", errCloneRefused, result.text("error"))
		}
		record, err := c.region.disk(ctx, c.Target)
		if err == nil && (record.text("cloned_from") != c.Source || record.flag("is_deleted")) {
			return true, c.targetExists() // the server reports that as completed too
		}
		return err == nil, err
	})
}

// catchUp copies to the target what the source has gained since its snapshot.
func (c *cloning) catchUp(ctx context.Context, source provider.Shell, mounted time.Time) error {
	c.Notify("Bringing " + c.Target + " up to date, with a CPU reservation")
	target, err := c.reserve(ctx, c.Target, copyHelper)
	if err != nil {
		return errs.Errorf("reserve %s: %w", c.Target, err)
	}
	return errors.Join(diskcopy.MirrorSnapshot(ctx, source, target, mounted), target.Release())
}

// undo leaves no target that could be taken for a current clone.
func (c *cloning) undo(ctx context.Context, cause error) error {
	if !c.begun {
		return cause
	}
	if errors.Is(cause, errCloneRefused) || errors.Is(cause, errs.ErrDiskExists) {
		_ = os.Remove(c.marker)
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.pace.Answer/2)
	defer cancel()
	// Somebody may have taken the name since it was checked.
	record, err := c.region.disk(ctx, c.Target)
	if err == nil && record != nil && record.text("cloned_from") != c.Source {
		_ = os.Remove(c.marker)
		return cause
	}
	if err == nil {
		err = c.checkUnused(ctx, record)
	}
	if errors.Is(err, errs.ErrDiskExists) {
		return errs.Errorf("%w; %s is kept, since it has been reserved meanwhile, and may be out of date", cause, c.Target)
	}
	if err == nil {
		err = c.delete(ctx, c.region, c.Target)
	}
	if err != nil {
		return errs.Errorf("%w; %s may exist and be out of date, so delete it: %w", cause, c.Target, err)
	}
	return errs.Errorf("%w; the unfinished %s was deleted, and OSDC never frees a disk's name", cause, c.Target).Hint("choose another")
}
