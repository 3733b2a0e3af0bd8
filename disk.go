package gpudev

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Disk is a home folder that outlives sandboxes. [Client.CreateDisk] makes one,
// and so does [Spec.Disk] on first use.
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

func newDisk(d sandbox.Disk) Disk {
	return Disk{
		Name: d.Name, Provider: d.Provider, Location: d.Location, InUse: d.InUse, SandboxID: d.Holder,
		SizeGB: d.SizeGB, Snapshots: d.Snapshots, CreatedAt: d.CreatedAt,
	}
}

// CloneOption changes what [Client.CloneDisk] does.
type CloneOption func(*cloneOptions)

type cloneOptions struct{ lastSnapshot bool }

// LastSnapshot accepts the provider's last snapshot of the source, however
// old. On OSDC that saves the minutes of bringing the clone up to date.
func LastSnapshot() CloneOption { return func(o *cloneOptions) { o.lastSnapshot = true } }

// Disks lists the disks on all enabled providers that have them. If one
// fails, it returns the others' beside the error.
func (c *Client) Disks(ctx context.Context) ([]Disk, error) {
	disks, err := call(ctx, c, c.sandboxes.Disks)
	return convertAll(disks, newDisk), err
}

// CreateDisk makes an empty disk, of the size that the provider is configured
// for, and reserves no machine. "location/name" chooses the provider, region
// or host, and is needed if several enabled providers have disks. A provider
// that bills disks does so until [Client.DeleteDisk].
//
// It returns [ErrDiskExists] for a taken name, and leaves that disk as it is.
func (c *Client) CreateDisk(ctx context.Context, name string) (Disk, error) {
	disk, err := call(ctx, c, func(ctx context.Context) (sandbox.Disk, error) { return c.sandboxes.CreateDisk(ctx, name) })
	return newDisk(disk), err
}

// CloneDisk makes target a copy of what source holds now, whether or not a
// sandbox is running on it. The clone lies in the same location, and outlives
// any change to the source. A failed clone leaves no target.
//
// It returns [ErrNotFound] for a missing source and [ErrDiskExists] for a
// taken target. Some providers need a small machine for the copy, and bill it.
func (c *Client) CloneDisk(ctx context.Context, source, target string, opts ...CloneOption) (Disk, error) {
	options := applyAll(opts)
	disk, err := call(ctx, c, func(ctx context.Context) (sandbox.Disk, error) {
		return c.sandboxes.CloneDisk(ctx, sandbox.Clone{Source: source, Target: target, LastSnapshot: options.lastSnapshot})
	})
	return newDisk(disk), err
}

// DeleteDisk removes a disk and all on it. It returns [ErrNotFound], or
// [ErrDiskInUse] while a sandbox holds it.
func (c *Client) DeleteDisk(ctx context.Context, name string) error {
	_, err := call(ctx, c, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.sandboxes.DeleteDisk(ctx, "", name) })
	return err
}
