package gpudev

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// Disk is a home folder that outlives sandboxes. [Spec.Disk] creates one.
type Disk struct {
	Name      string
	Provider  string
	Location  string // the region, else the provider; where a name is ambiguous, calls take "location/name"
	InUse     bool
	SandboxID string // of the sandbox that holds it, if known
	SizeGB    int    // 0: unknown, or not fixed
	Snapshots int    // where the provider keeps any
	CreatedAt time.Time
}

// CloneOption changes what [Client.CloneDisk] does.
type CloneOption func(*cloneOptions)

type cloneOptions struct {
	lastSnapshot bool
	bill         bill
}

// LastSnapshot accepts the provider's last snapshot of the source, however
// old. On OSDC that saves the minutes of bringing the clone up to date.
func LastSnapshot() CloneOption { return func(o *cloneOptions) { o.lastSnapshot = true } }

// Disks lists the disks on all enabled providers that have them. If one
// fails, it returns the others' beside the error.
func (c *Client) Disks(ctx context.Context) ([]Disk, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	keepers, err := c.backends.diskKeepers()
	if err != nil {
		return nil, err
	}
	return listDisks(ctx, keepers)
}

func listDisks(ctx context.Context, keepers []*backend) ([]Disk, error) {
	return gather(keepers, func(b *backend) ([]Disk, error) {
		found, err := b.driver.(provider.DiskKeeper).Disks(ctx)
		disks := make([]Disk, len(found))
		for i, disk := range found {
			disks[i] = b.publicDisk(disk)
		}
		slices.SortFunc(disks, func(x, y Disk) int { return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.Location, y.Location)) })
		return disks, b.wrap(err)
	})
}

// CloneDisk makes target a copy of what source holds now, whether or not a
// sandbox is running on it. The clone lies in the same location, and outlives
// any change to the source. A failed clone leaves no target.
//
// It returns [ErrNotFound] for a missing source and [ErrDiskExists] for a
// taken target. Some providers need a small machine for the copy, and bill it.
func (c *Client) CloneDisk(ctx context.Context, source, target string, opts ...CloneOption) (Disk, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return Disk{}, err
	}
	defer exit()
	var options cloneOptions
	for _, apply := range opts {
		if apply != nil {
			apply(&options)
		}
	}
	targetLocation, targetName, err := splitDisk("the clone's target", target)
	if err != nil {
		return Disk{}, err
	}
	from, err := c.locateDisk(ctx, "the clone's source", source)
	if err != nil {
		return Disk{}, err
	}
	if !slices.Contains([]string{"", from.location, from.backend.name}, targetLocation) {
		return Disk{}, fmt.Errorf("%w: a clone lies where its source does; write the target as %q", ErrInvalid, targetName)
	}
	return c.cloneDisk(ctx, from, targetName, options)
}

func (c *Client) cloneDisk(ctx context.Context, from diskPlace, target string, options cloneOptions) (Disk, error) {
	start := time.Now()
	disk, err := from.keeper.CloneDisk(ctx, provider.Clone{
		Location: from.location, Source: from.name, Target: target, LastSnapshot: options.lastSnapshot,
		Machines: lender{c, from.backend, options.bill},
		Notify:   func(message string) { c.events.post(Event{Kind: EventStatus, Message: message}, nil) },
	})
	if err != nil {
		return Disk{}, fmt.Errorf("clone %s to %s: %w", from.name, target, from.backend.wrap(err))
	}
	message := fmt.Sprintf("Cloned %s → %s (%s)", from.name, target, human.Duration(time.Since(start)))
	c.events.post(Event{Kind: EventDisk, Message: message}, nil)
	return from.backend.publicDisk(disk), nil
}

// DeleteDisk removes a disk and all on it. It returns [ErrNotFound], or
// [ErrDiskInUse] while a sandbox holds it.
func (c *Client) DeleteDisk(ctx context.Context, name string) error {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return err
	}
	defer exit()
	place, err := c.locateDisk(ctx, "the disk", name)
	if err != nil {
		return err
	}
	return c.deleteDisk(ctx, place)
}

func (c *Client) deleteDisk(ctx context.Context, place diskPlace) error {
	c.freeDisk(ctx, place.name)
	if err := place.keeper.DeleteDisk(ctx, place.location, place.name); err != nil {
		return fmt.Errorf("delete disk %s: %w", place.name, place.backend.wrap(err))
	}
	c.events.post(Event{Kind: EventDisk, Message: "Deleted " + place.name}, nil)
	return nil
}

func (b *backend) publicDisk(d provider.Disk) Disk {
	return Disk{
		Name: d.Name, Provider: b.name, Location: cmp.Or(d.Location, b.name), InUse: d.InUse, SandboxID: d.Holder,
		SizeGB: d.SizeGB, Snapshots: d.Snapshots, CreatedAt: d.CreatedAt,
	}
}
