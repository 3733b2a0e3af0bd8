package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// clockSlack allows for a watchdog that counts whole seconds, on its own clock.
const clockSlack = 2 * time.Second

// observe takes in the provider's news, and ends the handle if the machine has ended.
func (s *Sandbox) observe(seen provider.Machine) {
	before := s.record.setMachine(seen)
	entry := s.record.snapshot()
	changed := entry
	if s.learn(&changed, seen); !reflect.DeepEqual(entry, changed) {
		s.record.note(func(e *journal.Entry) { s.learn(e, seen) })
		entry = s.record.snapshot()
	}
	if line := statusLine(seen); !seen.Status.Ended() && line != "" && line != statusLine(before) && !s.link.isReady() && s.record.requester {
		s.step(line)
	}
	wait.Wake(s.news)

	switch {
	case s.followEnd(), !seen.Status.Ended():
	case s.record.journaled():
		s.end(s.causeOf(seen, entry))
	case s.Err() == nil:
		s.endUnowned(s.causeOf(seen, entry))
	}
}

func mergeMachine(old, m provider.Machine) provider.Machine {
	m.Status = cmp.Or(m.Status, old.Status)
	m.Location, m.SSHCommand = cmp.Or(m.Location, old.Location), cmp.Or(m.SSHCommand, old.SSHCommand)
	m.Instance, m.InstanceType = cmp.Or(m.Instance, old.Instance), cmp.Or(m.InstanceType, old.InstanceType)
	m.Host, m.NodeIP, m.User = cmp.Or(m.Host, old.Host), cmp.Or(m.NodeIP, old.NodeIP), cmp.Or(m.User, old.User)
	m.Jupyter, m.JupyterURL = m.Jupyter || old.Jupyter, cmp.Or(m.JupyterURL, old.JupyterURL)
	m.Multinode = m.Multinode || old.Multinode
	return m
}

// learn copies into the entry what later processes need to know of a machine.
func (s *Sandbox) learn(e *journal.Entry, m provider.Machine) {
	e.Notes = withNotes(e.Notes, m.Notes)
	e.Name, e.Disk, e.Image = cmp.Or(e.Name, m.Name), cmp.Or(e.Disk, m.Disk), cmp.Or(m.Image, e.Image)
	e.Spot = e.Spot || m.Spot
	if m.GPU != "" {
		e.GPU, e.GPUCount = m.GPU, m.GPUCount
	}
	if !s.record.journaled() {
		e.Rate.Hourly = cmp.Or(m.Hourly, e.Rate.Hourly)
	}
	setTime := func(field *time.Time, to time.Time) {
		if !to.IsZero() && !field.Equal(to) {
			*field = to.Round(0) // the wall clock, which goes on while a laptop sleeps
		}
	}
	if e.CreatedAt.IsZero() {
		setTime(&e.CreatedAt, m.CreatedAt)
	}
	setTime(&e.StartedAt, m.StartedAt)
	setTime(&e.EndedAt, m.EndedAt)
	// A label on a machine may still show the deadline from before an Extend.
	if m.ExpiresAt.After(e.ExpiresAt) || s.backend.traits.Expiry == provider.ExpiryByProvider {
		setTime(&e.ExpiresAt, m.ExpiresAt)
	}
}

func statusLine(m provider.Machine) string {
	line := m.Detail
	switch {
	case m.Status == provider.Queued && line == "":
		line = "Queued"
	case m.Status == provider.Queued:
		line = "Queued: " + line
	case m.Status == provider.Preparing && line == "":
		line = "Preparing"
	}
	if m.Status == provider.Queued && m.QueuePosition > 0 {
		line += fmt.Sprintf(" (position %d)", m.QueuePosition)
	}
	return line
}

func (s *Sandbox) causeOf(m provider.Machine, entry journal.Entry) error {
	endedAt := m.EndedAt
	if endedAt.IsZero() {
		endedAt = entry.Clock(time.Now())
	}
	onTime := !entry.ExpiresAt.IsZero() && !endedAt.Add(clockSlack).Before(entry.ExpiresAt)
	switch {
	case s.record.journaled() && outOfMoney(entry, entry.Clock(time.Now())) && !errors.Is(m.Cause, errs.ErrPreempted):
		return spentOnTraffic(entry)
	// A machine that ended itself on time looks to most providers like one that failed.
	case s.record.journaled() && onTime && (m.EndedAt.IsZero() || !errors.Is(m.Cause, errs.ErrPreempted)),
		m.Status == provider.Expired && (m.Cause == nil || errors.Is(m.Cause, errs.ErrExpired)):
		return expiry(entry)
	case m.Cause != nil:
		return m.Cause
	case m.Status == provider.Cancelled:
		return errs.Errorf("%w: it was ended from elsewhere", errs.ErrCancelled)
	}
	return errs.Errorf("%w: %s", errs.ErrFailed, cmp.Or(m.Detail, s.backend.name+" gives no reason"))
}
