package osdc

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// CreateDisk makes a record alone. The server makes the volume for the disk's first reservation.
func (d *driver) CreateDisk(ctx context.Context, wanted provider.NewDisk) (provider.Disk, error) {
	if err := d.checkDiskLocation(wanted.Location); err != nil {
		return provider.Disk{}, err
	}
	r, err := d.region(ctx, cmp.Or(wanted.Location, d.home))
	if err != nil {
		return provider.Disk{}, err
	}
	unlock, err := state.Lock(ctx, d.diskFiles(r, wanted.Name).lock())
	if err != nil {
		return provider.Disk{}, err
	}
	defer unlock()
	if err := d.checkNameIsFree(ctx, r, wanted); err != nil {
		return provider.Disk{}, err
	}
	err = r.send(ctx, message{Action: "create_disk", DiskName: wanted.Name, OperationID: uuid.NewString(), RequestedAt: r.now().UTC().Format(time.RFC3339)})
	if err != nil {
		return provider.Disk{}, err
	}
	var record row
	err = await(ctx, d.pace.Answer, func() (_ bool, err error) {
		record, err = r.disk(ctx, wanted.Name)
		return record != nil, err
	})
	switch {
	case err != nil:
		return provider.Disk{}, errs.Errorf("disk %s is not made yet, though it still may be: %w", wanted.Name, err)
	case record.flag("is_deleted") || record.text("cloned_from") != "": // somebody has taken the name meanwhile
		return provider.Disk{}, diskExists(r, wanted.Name)
	}
	return r.describeDisk(record, item{}), nil
}

// checkNameIsFree comes first, because the server reports a taken name as made.
func (d *driver) checkNameIsFree(ctx context.Context, r *region, wanted provider.NewDisk) error {
	other, _, err := d.locateDisk(ctx, wanted.Location, wanted.Name)
	if err == nil {
		return diskExists(other, wanted.Name)
	}
	if !errors.Is(err, errs.ErrNotFound) {
		return err
	}
	record, err := r.disk(ctx, wanted.Name)
	if err != nil {
		return err
	}
	if record.flag("is_deleted") {
		return nameUsedUp(wanted.Name)
	}
	uses, err := d.uses(ctx, r, wanted.Name, record)
	if record != nil || d.holder(r, uses).exists() {
		return diskExists(r, wanted.Name)
	}
	return err
}

func diskExists(r *region, name string) error {
	return errs.Errorf("%w: %s in %s", errs.ErrDiskExists, name, r.name).Hint("choose another name")
}

func nameUsedUp(name string) error {
	return errs.Errorf("%w: %s was deleted, and OSDC never frees a disk's name", errs.ErrDiskExists, name).Hint("choose another")
}
