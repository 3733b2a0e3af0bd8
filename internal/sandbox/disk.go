package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// Disk is a provider's disk. Its Location is never empty: it is the region, else the provider.
type Disk struct {
	provider.Disk
	Provider string
}

// Clone asks for a copy of a disk. Both may have "location/" before their names.
type Clone struct {
	Source, Target string
	// Provider has both disks. "": it is searched for.
	Provider     string
	LastSnapshot bool
	Bill         Bill
}

// Disks lists the disks on all enabled providers. It may return some beside an error.
func (m *Manager) Disks(ctx context.Context) ([]Disk, error) {
	keepers, err := m.backends.diskKeepers()
	if err != nil {
		return nil, err
	}
	return listDisks(ctx, keepers)
}

func listDisks(ctx context.Context, keepers []*backend) ([]Disk, error) {
	return wait.Gather(keepers, func(b *backend) ([]Disk, error) {
		found, err := b.driver.(provider.DiskKeeper).Disks(ctx)
		disks := make([]Disk, len(found))
		for i, disk := range found {
			disks[i] = b.disk(disk)
		}
		slices.SortFunc(disks, func(x, y Disk) int { return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.Location, y.Location)) })
		return disks, b.wrap(err)
	})
}

func (b *backend) disk(d provider.Disk) Disk {
	d.Location = cmp.Or(d.Location, b.name)
	return Disk{d, b.name}
}

// CreateDisk makes an empty disk.
func (m *Manager) CreateDisk(ctx context.Context, reference string) (Disk, error) {
	location, name, err := splitDisk(errs.Plain("the disk"), reference)
	if err != nil {
		return Disk{}, err
	}
	places, err := m.backends.placesForNewDisk(location, name)
	if err != nil {
		return Disk{}, err
	}
	notify := func(message string) { m.group.Post(event.New(event.Notice, "%s", message), nil) }
	var refusals []error
	for _, place := range places {
		made, err := place.keeper.CreateDisk(ctx, provider.NewDisk{Location: place.location, Name: name, Notify: notify})
		if err == nil {
			disk := place.backend.disk(made)
			m.group.Post(event.New(event.Disk, "Created %s/%s", disk.Location, name), nil)
			return disk, nil
		}
		if err = place.backend.wrap(err); !errors.Is(err, errs.ErrInvalid) {
			return Disk{}, errs.Errorf("create disk %s: %w", name, err)
		}
		refusals = append(refusals, err)
	}
	return Disk{}, errs.Errorf("create disk %s: %w", name, errors.Join(refusals...))
}

// CloneDisk makes the target a copy of what the source holds now.
func (m *Manager) CloneDisk(ctx context.Context, clone Clone) (Disk, error) {
	location, target, err := splitDisk(errs.Plain("the clone's target"), clone.Target)
	if err != nil {
		return Disk{}, err
	}
	from, err := m.locateDisk(ctx, errs.Plain("the clone's source"), clone.Provider, clone.Source)
	if err != nil {
		return Disk{}, err
	}
	if !slices.Contains([]string{"", from.location, from.backend.name}, location) {
		return Disk{}, errs.Invalid("a clone lies where its source does").Hint("write the target as %q", target)
	}
	start := time.Now()
	disk, err := from.keeper.CloneDisk(ctx, provider.Clone{
		Location: from.location, Source: from.name, Target: target, LastSnapshot: clone.LastSnapshot,
		Machines: &lender{manager: m, backend: from.backend, bill: clone.Bill},
		Notify:   func(message string) { m.group.Post(event.New(event.Status, "%s", message), nil) },
	})
	if err != nil {
		return Disk{}, errs.Errorf("clone %s to %s: %w", from.name, target, from.backend.wrap(err))
	}
	m.group.Post(event.New(event.Disk, "Cloned %s → %s (%s)", from.name, target, human.Duration(time.Since(start))), nil)
	return from.backend.disk(disk), nil
}

// ClonePrice is what a clone of a provider's disk costs an hour; 0 where the provider names no price.
func (m *Manager) ClonePrice(ctx context.Context, providerName, source string) (money.Micros, error) {
	from, err := m.locateDisk(ctx, errs.Plain("the clone's source"), providerName, source)
	pricer, charges := from.keeper.(provider.DiskPricer)
	if err != nil || !charges {
		return 0, err
	}
	price, err := pricer.ClonePrice(ctx, from.location, from.name)
	return price, from.backend.wrap(err)
}

// DeleteDisk removes a disk and all on it. With no provider named, it is searched for.
func (m *Manager) DeleteDisk(ctx context.Context, providerName, disk string) error {
	place, err := m.locateDisk(ctx, errs.Plain("the disk"), providerName, disk)
	if err != nil {
		return err
	}
	m.freeDisk(ctx, place.name)
	if err := place.keeper.DeleteDisk(ctx, place.location, place.name); err != nil {
		return errs.Errorf("delete disk %s: %w", place.name, place.backend.wrap(err))
	}
	m.group.Post(event.New(event.Disk, "Deleted %s", place.name), nil)
	return nil
}

// DiskProvider names the provider that has a Spec.Disk.
func (m *Manager) DiskProvider(ctx context.Context, disk string) (string, error) {
	place, err := m.locateDisk(ctx, specDisk, "", disk)
	if err != nil {
		return "", err
	}
	return place.backend.name, nil
}
