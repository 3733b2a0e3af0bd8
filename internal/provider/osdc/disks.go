package osdc

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// keepDeleted is how long a deleted disk's snapshots stay, as with the CLI.
const keepDeleted = 30 * 24 * time.Hour

// disk reads a disk's record, which stays when it is deleted.
func (r *region) disk(ctx context.Context, name string) (row, error) {
	return r.read(ctx, disksTable, row{"user_id": str(r.who.user), "disk_name": str(name)})
}

func (r *region) disks(ctx context.Context) ([]row, error) {
	records, err := r.query(ctx, disksTable, "", is("user_id", r.who.user))
	return slices.DeleteFunc(records, func(record row) bool { return record.flag("is_deleted") }), err
}

func (r *region) describeDisk(record row, holder item) provider.Disk {
	return provider.Disk{
		Name: record.text("disk_name"), Location: r.name, InUse: holder.exists(), Holder: holder.id(),
		SizeGB: record.count("size_gb"), Snapshots: record.count("snapshot_count"), CreatedAt: record.time("created_at"),
	}
}

func noDisk(name string) error {
	return errs.Errorf("%w: OSDC has no disk %s", errs.ErrNotFound, name).Hint("see {Client.Disks} for those that it has")
}

func (d *driver) Disks(ctx context.Context) ([]provider.Disk, error) {
	return everywhere(ctx, d, func(r *region) ([]provider.Disk, error) {
		records, err := r.disks(ctx)
		if err != nil || len(records) == 0 {
			return nil, err
		}
		live, err := r.items(ctx, notEnded()...)
		if err != nil {
			return nil, err
		}
		var disks []provider.Disk
		for _, record := range records {
			name := record.text("disk_name")
			naming := slices.DeleteFunc(slices.Clone(live), func(it item) bool { return it.disk() != name })
			uses, err := d.confirm(ctx, r, name, record, naming)
			if err != nil {
				return disks, err
			}
			disks = append(disks, r.describeDisk(record, d.holder(r, uses)))
		}
		return disks, nil
	})
}

func (d *driver) checkDiskLocation(location string) error {
	if location != "" && !slices.Contains(d.regions(), location) {
		return errs.Invalid("OSDC keeps your disks in %s, not in %q", strings.Join(d.regions(), " and "), location)
	}
	return nil
}

// locateDisk finds the one region that has a disk.
func (d *driver) locateDisk(ctx context.Context, location, name string) (*region, row, error) {
	if err := d.checkDiskLocation(location); err != nil {
		return nil, nil, err
	}
	type place struct {
		region *region
		record row
	}
	places, err := everywhere(ctx, d, func(r *region) ([]place, error) {
		if location != "" && location != r.name {
			return nil, nil
		}
		record, err := r.disk(ctx, name)
		if record == nil || record.flag("is_deleted") {
			return nil, err
		}
		return []place{{r, record}}, nil
	})
	switch {
	case len(places) > 1:
		return nil, nil, errs.Invalid("two regions have a disk %s", name).Hint("write %s/%s or %s/%s", places[0].region.name, name, places[1].region.name, name)
	case len(places) == 1 && (err == nil || denied(err)):
		return places[0].region, places[0].record, nil
	case err != nil:
		return nil, nil, err
	}
	return nil, nil, noDisk(name)
}

func (d *driver) DeleteDisk(ctx context.Context, location, name string) error {
	r, record, err := d.locateDisk(ctx, location, name)
	if err != nil {
		return err
	}
	unlock, err := state.Lock(ctx, d.diskFiles(r, name).lock())
	if err != nil {
		return err
	}
	defer unlock()
	uses, err := d.uses(ctx, r, name, record)
	if err != nil {
		return err
	}
	if holder := d.holder(r, uses); holder.exists() {
		return inUse(name, holder)
	}
	if err := d.noCloneDependsOn(ctx, r, name); err != nil {
		return err
	}
	return d.delete(ctx, r, name)
}

// noCloneDependsOn guards clones that are still only a pointer to this disk's snapshot.
func (d *driver) noCloneDependsOn(ctx context.Context, r *region, name string) error {
	records, err := r.disks(ctx)
	if err != nil {
		return err
	}
	for _, clone := range records {
		if clone.text("cloned_from") != name || clone.count("snapshot_count")+clone.count("pending_snapshot_count") > 0 {
			continue
		}
		uses, err := d.uses(ctx, r, clone.text("disk_name"), clone)
		if err != nil {
			return err
		}
		backedUp := func(it item) bool { return it.hadVolume() && !it.live() && it.cause() == nil }
		if !slices.ContainsFunc(uses, backedUp) {
			return errs.Errorf("%w: the clone %s has no snapshot of its own yet, and would be lost with %s", errs.ErrDiskInUse, clone.text("disk_name"), name).
				Hint("delete the clone first, or reserve and release it once")
		}
	}
	return nil
}

func (d *driver) delete(ctx context.Context, r *region, name string) error {
	now := r.now().UTC()
	err := r.send(ctx, message{Action: "delete_disk", DiskName: name, OperationID: uuid.NewString(),
		RequestedAt: now.Format(time.RFC3339), DeleteDate: now.Add(keepDeleted).Format(time.DateOnly)})
	if err != nil {
		return err
	}
	err = await(ctx, d.pace.Answer, func() (bool, error) {
		record, err := r.disk(ctx, name)
		return record.flag("is_deleted"), err
	})
	if err != nil {
		return errs.Errorf("disk %s is not deleted yet, though it still may be: %w", name, err)
	}
	files := d.diskFiles(r, name)
	files.dropTicket()
	_ = os.Remove(files.unfinished())
	_ = os.Remove(files.stamp())
	return nil
}
