package memory

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	askLimitsEvery = 10 * time.Second
	renewEvery     = time.Minute
)

var errMustWait = errors.New("other machines have what it needs")

// SetLimits gives the cloud a state folder's limits for a day, which never ends, and for GPUs. They do not count traffic.
func (c *Cloud) SetLimits(to limits.Limits) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limits = to
}

// Entries returns those of all machines so far, in order.
func (c *Cloud) Entries() (entries []journal.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.machines {
		entries = append(entries, m.entry)
	}
	return entries
}

// status is called with the lock.
func (c *Cloud) status() limits.Status {
	status := limits.Status{GPULimit: c.limits.GPUs, Day: limits.Period{Limit: c.limits.Day, Spent: c.bill()}}
	for _, m := range c.machines {
		if !m.entry.Released {
			status.Day.Held += m.entry.Held(time.Now())
			status.GPUs, status.Machines = status.GPUs+m.entry.GPUCount, status.Machines+1
		}
	}
	return status
}

// admit is called with the lock.
func (c *Cloud) admit(e journal.Entry, spec sandbox.Spec) (journal.Entry, error) {
	e, err := sandbox.Admission{Entry: e, Spec: spec}.Decide(c.status())
	if sandbox.MustWait(err) {
		err = errMustWait
	}
	return e, err
}

// KeepHolding implements runner.Machine.
func (m *Machine) KeepHolding(ctx context.Context) {
	for wait.Sleep(ctx, renewEvery, nil) {
		alive := m.cloud.client.err() == nil
		m.locked(func() {
			if alive && m.entry.Hold.Step > 0 && !m.entry.Released {
				m.renewHold()
			}
		})
	}
}

// renewHold is called with the lock.
func (m *Machine) renewHold() {
	lifetime := m.entry.Hold.Wanted
	if step := m.entry.Hold.Step; step > 0 {
		lifetime = min(lifetime, time.Since(m.entry.StartedAt)+step)
	}
	m.entry = m.cloud.status().Grant(m.entry, lifetime)
	m.entry.ExpiresAt = m.entry.StartedAt.Add(m.entry.Duration)
	m.meter()
	m.cloud.noteExposure()
}

// HoldAll implements runner.Machine.
func (m *Machine) HoldAll(context.Context) error {
	err := m.cloud.client.act()
	if err == nil {
		m.locked(func() {
			m.entry.Hold.Step = 0
			m.renewHold()
		})
	}
	return err
}
