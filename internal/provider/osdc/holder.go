package osdc

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// diskFiles is the stem of a disk's files in the state folder.
type diskFiles string

func (d *driver) diskFiles(r *region, name string) diskFiles {
	return diskFiles(filepath.Join(d.dir, "disks", r.name, name))
}

func (f diskFiles) lock() string       { return string(f) + ".lock" }
func (f diskFiles) ticket() string     { return string(f) + ".json" }       // the last reservation made here
func (f diskFiles) cloneLock() string  { return string(f) + ".clone.lock" } // held while it is a clone's target
func (f diskFiles) sourceLock() string { return string(f) + ".source.lock" }
func (f diskFiles) unfinished() string { return string(f) + ".unfinished" }  // holds the source's name until the clone is current
func (f diskFiles) firstClone() string { return string(f) + ".first-clone" } // the ticket of a clone that takes its first snapshot
func (f diskFiles) stamp() string      { return string(f) + ".stamp" }
func (f diskFiles) dropTicket()        { _ = os.Remove(f.ticket()) }

// uses lists the reservations that have named a disk, newest launch first.
func (d *driver) uses(ctx context.Context, r *region, name string, record row) ([]item, error) {
	indexed, err := r.items(ctx, is("disk_name", name))
	if err != nil {
		return nil, err
	}
	return d.confirm(ctx, r, name, record, indexed)
}

// confirm makes up for the index's lag: it reads live items again, and adds
// those that the disk's record and this state folder know of.
func (d *driver) confirm(ctx context.Context, r *region, name string, record row, indexed []item) ([]item, error) {
	var uses []item
	ids := []string{record.text("attached_to_reservation")}
	for _, it := range indexed {
		if d.holds(r, it) {
			ids = append(ids, it.id())
		} else {
			uses = append(uses, it)
		}
	}
	last, err := d.lastRequest(r, name)
	if err != nil {
		return nil, err
	}
	if time.Since(last.Sent) < d.pace.Delivery+d.pace.Answer { // by then the index has it
		ids = append(ids, last.ID)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if id == "" || slices.ContainsFunc(uses, func(it item) bool { return it.id() == id }) {
			continue
		}
		it, err := r.item(ctx, id)
		if err != nil {
			return nil, err
		}
		if !it.exists() && id == last.ID && time.Since(last.Sent) < 5*d.pace.Answer {
			it.row = row{"reservation_id": str(id), "disk_name": str(name)}
		}
		if it.revived() {
			d.cancelAgain(ctx, r, it)
		}
		uses = append(uses, it)
	}
	uses = slices.DeleteFunc(uses, func(it item) bool { return it.disk() != name })
	slices.SortFunc(uses, func(a, b item) int { return b.time("launched_at").Compare(a.time("launched_at")) })
	return uses, nil
}

// lastRequest reads a disk's ticket. The server takes any name, and one that we would refuse is kept out of paths.
func (d *driver) lastRequest(r *region, name string) (ticket, error) {
	if !provider.DiskName.MatchString(name) {
		return ticket{}, nil
	}
	return readTicket(d.diskFiles(r, name).ticket())
}

// holds reports whether a reservation has its disk, or may yet attach it. The
// disk's own in_use flag is cleared too early to tell.
func (d *driver) holds(r *region, it item) bool {
	return it.live() || d.doubt(it, nil) == d.pace.Allocation && r.now().Sub(it.endedAt()) < d.pace.Allocation
}

func (d *driver) holder(r *region, uses []item) item {
	for _, it := range uses {
		if d.holds(r, it) {
			return it
		}
	}
	return item{}
}

func inUse(name string, holder item) error {
	if !holder.live() {
		return errs.Errorf("%w: reservation %s is %s, but OSDC may still attach %s to it", errs.ErrDiskInUse, holder.id(), holder.status(), name).
			Hint("try again in a few minutes")
	}
	return errs.Errorf("%w: %s is held by reservation %s (%s)", errs.ErrDiskInUse, name, holder.id(), holder.status()).Hint("cancel that first")
}

// takeDisk refuses a disk that the server would fail on, start empty or give
// to two pods, and else notes the request as its holder.
func (d *driver) takeDisk(ctx context.Context, r *region, req provider.Request, notes provider.Notes) error {
	files := d.diskFiles(r, req.Disk)
	unlock, err := state.Lock(ctx, files.lock())
	if err != nil {
		return err
	}
	defer unlock()

	record, err := r.disk(ctx, req.Disk)
	blind := denied(err) // the published policy does not grant the disks table
	if err != nil && (!blind || req.RequireDisk) {
		return err
	}
	uses, err := d.uses(ctx, r, req.Disk, record)
	if err != nil {
		return err
	}
	if holder := d.holder(r, uses); holder.exists() {
		return inUse(req.Disk, holder)
	}
	if record.flag("is_deleted") {
		if req.RequireDisk {
			return noDisk(req.Disk)
		}
		return errs.Invalid("disk %s was deleted, and OSDC would discard all that is written under that name", req.Disk).Hint("choose another")
	}
	if source, err := os.ReadFile(files.unfinished()); err == nil && req.Name != copyHelper {
		return errs.Errorf("%w: the clone from %s to %s has not finished", errs.ErrDiskInUse, source, req.Disk).
			Hint("wait for it, or call CloneDisk again")
	}
	if record == nil && (!blind || !slices.ContainsFunc(uses, item.hadVolume)) {
		if err := d.notElsewhere(ctx, r, req.Disk); err != nil {
			return err
		}
		if req.RequireDisk {
			return noDisk(req.Disk)
		}
	}
	if err := d.awaitBackupStart(ctx, r, req.Disk, uses); err != nil {
		return err
	}
	if err := d.awaitExpiredPod(ctx, r, req, uses); err != nil {
		return err
	}
	if last := slices.IndexFunc(uses, item.hadVolume); last >= 0 && r.now().Sub(uses[last].endedAt()) > d.pace.Backup {
		notes[noteForeign] = yes
	}
	return state.WriteJSON(files.ticket(), ticket{req.ID, time.Now()})
}

// awaitBackupStart holds back a spot pod's successor. The server writes
// "cancelled" before it starts the backup, and a reclaimed node has let go of
// its volume, so a request in between would get the snapshot before.
func (d *driver) awaitBackupStart(ctx context.Context, r *region, name string, uses []item) error {
	last := slices.IndexFunc(uses, item.hadVolume)
	if last < 0 || !uses[last].spot() || uses[last].status() != provider.Cancelled {
		return nil
	}
	left := min(d.pace.Snapshot-r.now().Sub(uses[last].endedAt()), d.pace.Snapshot)
	if left <= 0 {
		return nil
	}
	err := await(ctx, left, func() (bool, error) {
		record, err := r.disk(ctx, name)
		return record.flag("is_backing_up"), err
	})
	if errors.Is(err, errNoAnswer) { // the flag is cleared early, or may not be read
		return nil
	}
	return err
}

// listingName has the time at which a snapshot's file listing was made.
var listingName = regexp.MustCompile(`/pending-(\d+)-contents\.txt$`)

// awaitExpiredPod holds back the successor of a pod that the server expired. That
// keeps its volume until the snapshot is complete, and a request would fail after two minutes.
// The one sign of the end is the record's new listing. Without it, the expiry job's time limit is waited out.
func (d *driver) awaitExpiredPod(ctx context.Context, r *region, req provider.Request, uses []item) error {
	last := slices.IndexFunc(uses, item.hadVolume)
	if last < 0 || uses[last].status() != provider.Expired || uses[last].cause() != nil {
		return nil
	}
	expired := uses[last].endedAt()
	left := min(d.pace.Allocation-r.now().Sub(expired), d.pace.Allocation)
	if left <= 0 {
		return nil
	}
	tell := sync.OnceFunc(func() {
		req.Notify("Waiting up to " + human.Duration(left) + " for disk " + req.Disk + ", which is still attached to an expired pod while it is backed up")
	})
	err := await(ctx, left, func() (bool, error) {
		record, err := r.disk(ctx, req.Disk)
		match := listingName.FindStringSubmatch(record.text("latest_snapshot_content_s3"))
		if match != nil && (row{"": str(match[1])}).time("").Unix() >= expired.Unix() {
			return true, nil
		}
		tell()
		return false, err
	})
	if errors.Is(err, errNoAnswer) {
		return nil
	}
	return err
}

func (d *driver) notElsewhere(ctx context.Context, here *region, name string) error {
	for _, other := range d.regions() {
		if other == here.name {
			continue
		}
		r, err := d.region(ctx, other)
		if err != nil {
			return err
		}
		record, err := r.disk(ctx, name)
		exists := record != nil && !record.flag("is_deleted")
		if denied(err) {
			var uses []item
			uses, err = r.items(ctx, is("disk_name", name))
			exists = slices.ContainsFunc(uses, item.hadVolume)
		}
		if exists {
			return errs.Invalid("disk %s is in %s, but this request runs in %s, and OSDC's regions share no disks (spot machines are in %s)", name, other, here.name, spotRegion).
				Hint("choose another disk, or change {Spec.Spot}")
		}
		if err != nil && !denied(err) && !undeployed(err) {
			return errs.Errorf("find out whether disk %s is in %s: %w", name, other, err)
		}
	}
	return nil
}
