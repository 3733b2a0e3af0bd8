// Package memory gives the runner machines and a store that live in memory.
// On testing/synctest's clock, a day of training takes a moment.
package memory

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// BootTime is how long a machine takes to be ready. It is billed.
const BootTime = time.Minute

const liveOwner = "client"

// Cloud is a runner.Source. Set its fields before its first use.
type Cloud struct {
	Rate money.Rate
	// DiskPrice is that of a clone, an hour. It is quoted in the rate of a machine that has one, and billed by itself.
	DiskPrice money.Micros
	// OutputGB is the traffic of each download.
	OutputGB float64
	// Program is the command of every run. It returns the exit code.
	Program func(*Process) int
	// Setup is every RunSpec.Setup, likewise. Nil succeeds at once.
	Setup func(*Process) int
	// Boot, if set, hears of each new machine, and says how long it takes in place of BootTime.
	Boot func(*Machine) time.Duration

	client *life

	mu       sync.Mutex
	machines []*Machine
	disks    map[string]time.Time // when each was made
	stored   time.Duration        // for how long the deleted ones existed
	faults   Faults
	limits   limits.Limits
	peak     int
	exposure money.Micros
	byID     map[string]*Machine
}

// Faults are the ways in which a cloud can fail.
type Faults struct {
	Capacity    int   // the most machines at once; 0: any, and negative: none
	Download    error // of every download
	Journal     error // of reading an ended machine's entry
	Unconfirmed bool  // no release is confirmed
	NoExtension bool  // no deadline can be moved
}

// SetFaults may be called at any time.
func (c *Cloud) SetFaults(faults Faults) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults = faults
}

// Check implements runner.Source.
func (c *Cloud) Check(_ context.Context, spec sandbox.Spec) ([]string, money.Rate, error) {
	rate := c.rate(spec)
	if spec.MaxSpend > 0 && rate.Affords(spec.MaxSpend) < sandbox.MinLifetime {
		return nil, rate, errs.Invalid("%w: below the minimum charge", errs.ErrSpendLimit)
	}
	return []string{"memory"}, rate, nil
}

func (c *Cloud) rate(spec sandbox.Spec) money.Rate {
	rate := c.Rate
	if spec.Disk != "" {
		rate.Hourly += c.DiskPrice
	}
	return rate
}

// Reserve implements runner.Source.
func (c *Cloud) Reserve(ctx context.Context, _ []string, spec sandbox.Spec, announce sandbox.Announce) (runner.Machine, error) {
	id := strings.ToLower(rand.Text())
	if _, _, err := c.Check(ctx, spec); err != nil {
		return nil, err
	}
	if err := cmp.Or(ctx.Err(), announce(journal.Entry{ID: id}), c.client.act()); err != nil {
		return nil, err
	}
	m, err := c.create(id, spec)
	for errors.Is(err, errMustWait) {
		if !wait.Sleep(ctx, askLimitsEvery, nil) {
			return nil, ctx.Err()
		}
		m, err = c.create(id, spec)
	}
	if err != nil {
		return nil, err
	}
	boot := BootTime
	if c.Boot != nil {
		boot = c.Boot(m)
	}
	if !wait.Sleep(ctx, boot, m.life.Done()) || m.Err() != nil {
		return nil, errors.Join(cmp.Or(m.Err(), ctx.Err()), m.Cancel())
	}
	return m, nil
}

func (c *Cloud) create(id string, spec sandbox.Spec) (*Machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	live := c.billing()
	if c.faults.Capacity != 0 && live >= c.faults.Capacity {
		return nil, errs.ErrNoCapacity
	}
	now := time.Now()
	entry := journal.Entry{
		ID: id, Provider: "memory", Owner: liveOwner, GPU: "H100", GPUCount: max(spec.GPUCount, 1), Disk: spec.Disk, Rate: c.rate(spec),
		MaxSpend: spec.MaxSpend, Duration: spec.Duration, CreatedAt: now, StartedAt: now, Run: spec.Run, Sweep: spec.Sweep,
	}
	if spec.MaxSpend > 0 {
		entry.MaxDuration = entry.Rate.Affords(spec.MaxSpend)
		entry.Duration = min(entry.Duration, entry.MaxDuration)
	}
	entry, err := c.admit(entry, spec)
	if err != nil {
		return nil, err
	}
	entry.ExpiresAt = now.Add(entry.Duration)
	m := &Machine{cloud: c, entry: entry, files: map[string]file{}, processes: map[string]*Process{}, sparing: map[string]bool{}}
	m.life, m.stop = context.WithCancelCause(context.Background())
	m.expiry = time.AfterFunc(entry.Duration, func() { m.end(expiry(m.Entry())) })
	c.machines, c.peak = append(c.machines, m), max(c.peak, live+1)
	if c.byID == nil {
		c.byID = map[string]*Machine{}
	}
	c.byID[id] = m
	c.noteExposure()
	return m, nil
}

func expiry(entry journal.Entry) error {
	switch {
	case entry.CutBy() != "":
		return sandbox.LimitReached(entry)
	case entry.EndsAtSpendLimit():
		return errs.ErrSpendLimit
	}
	return errs.ErrExpired
}

// noteExposure follows a new deadline. The caller holds the lock.
func (c *Cloud) noteExposure() {
	worst := c.bill()
	for _, m := range c.machines {
		if m.entry.Released {
			continue
		}
		most := m.entry.Rate.Worst(m.entry.Duration)
		if c.Rate.BillsTraffic() {
			most = m.entry.MaxSpend
		}
		worst += most - m.entry.Spent(time.Now())
	}
	c.exposure = max(c.exposure, worst)
}

// bill is for the machines' time and traffic, and for the clones whether or not a machine had them. The caller holds the lock.
func (c *Cloud) bill() (sum money.Micros) {
	for _, m := range c.machines {
		sum += c.Rate.Upfront + c.Rate.Cost(m.entry.Elapsed(time.Now())) + m.traffic
	}
	stored := c.stored
	for _, made := range c.disks {
		stored += time.Since(made)
	}
	return sum + money.Micros(stored.Hours()*float64(c.DiskPrice))
}

// Find implements runner.Source.
func (c *Cloud) Find(id string) (runner.Machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.byID[id]; m != nil {
		if c.faults.Journal != nil && m.entry.Released {
			return nil, c.faults.Journal
		}
		return m, nil
	}
	return nil, fs.ErrNotExist
}

// Entry implements runner.Source.
func (c *Cloud) Entry(id string) (journal.Entry, error) {
	m, err := c.Find(id)
	if err != nil {
		return journal.Entry{}, err
	}
	return m.Entry(), nil
}

// DropHome implements runner.Source. No home outlives a machine here.
func (*Cloud) DropHome(string, string) error { return nil }

// DiskProvider implements runner.Source.
func (*Cloud) DiskProvider(context.Context, string) (string, error) { return "memory", nil }

// ClonePrice implements runner.Source.
func (c *Cloud) ClonePrice(context.Context, string, string) (money.Micros, error) {
	return c.DiskPrice, nil
}

// CloneDisk implements runner.Source. A clone has only a name.
func (c *Cloud) CloneDisk(_ context.Context, clone sandbox.Clone) (sandbox.Disk, error) {
	if err := c.client.act(); err != nil {
		return sandbox.Disk{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.disks == nil {
		c.disks = map[string]time.Time{}
	}
	c.disks[clone.Target] = cmp.Or(c.disks[clone.Target], time.Now())
	return sandbox.Disk{}, nil
}

// DeleteDisk implements runner.Source.
func (c *Cloud) DeleteDisk(_ context.Context, _, disk string) error {
	if err := c.client.act(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.machines, func(m *Machine) bool { return m.entry.Disk == disk && !m.entry.Released }) {
		return errs.ErrDiskInUse
	}
	if made, found := c.disks[disk]; found {
		c.stored += time.Since(made)
	}
	delete(c.disks, disk)
	return nil
}

// Account is the cloud's own view of what it has rented out.
type Account struct {
	Bill     money.Micros
	Exposure money.Micros // the most that the bill could ever have come to, had no client acted again
	Reserved int          // machines so far
	Billing  int          // machines now
	Peak     int          // the most at once
	Clones   int          // that have not been deleted
}

// Account returns the present figures.
func (c *Cloud) Account() Account {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Account{Bill: c.bill(), Exposure: c.exposure, Reserved: len(c.machines), Billing: c.billing(), Peak: c.peak, Clones: len(c.disks)}
}

func (c *Cloud) billing() (n int) {
	for _, m := range c.machines {
		if !m.entry.Released {
			n++
		}
	}
	return n
}
