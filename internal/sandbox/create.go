package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// create journals one attempt and then makes it. Beside an error it returns the
// sandbox, released, if there may have been one.
func (m *Manager) create(ctx context.Context, r request, from candidate, limit money.Micros, limits bootLimits, announce Announce) (*Sandbox, error) {
	keys, err := m.keys.Installable()
	if err != nil {
		return nil, err
	}
	owner, err := m.identity(ctx)
	if err != nil {
		return nil, err
	}
	req := provider.Request{Want: from.want, ID: uuid.NewString(), Offer: from.offer, Keys: keys}
	if req.AnyGPU {
		req.AnyGPU, req.GPU, req.GPUCount = false, from.offer.GPU, from.offer.GPUCount
	}
	if !from.backend.keepsHome(req.Want) {
		req.KeepHome = ""
	}
	req.Duration, req.MaxDuration = from.lifetime(r.spec.Duration, limit)
	_, req.Ceiling = from.lifetime(r.spec.Duration, r.spec.SpendCeiling)
	req.Guard = watchdog.Config{Dir: watchdog.Dir(req.ID)}
	// A detached sandbox is still owned until Reserve hands it over, since nobody knows of it before.
	spared := r.spec.OrphanTimeout < 0 || from.want.Unattended
	if !spared {
		req.OwnerLock = owner.LockPath
	}
	if !spared && !r.spec.Detach {
		req.Guard.Orphan, req.Guard.FirstContact = r.spec.OrphanTimeout, min(r.spec.ReadyTimeout, defaultOrphanTimeout)
	}

	entry := journal.Entry{
		ID: req.ID, Provider: from.backend.name, Owner: owner.Token, Spared: spared, Grace: r.spec.grace, ReadyBy: time.Now().Add(r.spec.ReadyTimeout),
		Name: req.Name, GPU: cmp.Or(from.offer.GPU, req.GPU), GPUCount: from.offer.GPUCount, Disk: req.Disk, Home: req.KeepHome, Image: req.Image, Spot: req.Spot,
		Rate: from.offer.Rate, Unpriced: !from.offer.Priced, MaxSpend: limit, Duration: req.Duration, MaxDuration: req.MaxDuration, CreatedAt: time.Now(),
		Free: from.offer.Priced && from.offer.Rate.Hourly == 0, AskedImage: req.Image, Ref: req.Ref, Run: r.spec.Run, Sweep: r.spec.Sweep,
	}
	if entry, err = m.admit(ctx, r, from.backend, entry); err != nil {
		return nil, err
	}
	req.Duration = entry.Duration
	if entry.MaxSpend != limit { // the machine's meter starts from what is held for it, and may be given more
		req.Ceiling = cmp.Or(req.LongestDuration(), maxDuration)
		_, req.MaxDuration = from.lifetime(entry.Duration, entry.MaxSpend)
	}
	if announce != nil {
		if err := announce(entry); err != nil {
			m.forget(entry.ID)
			return nil, err
		}
	}
	attended := m.leaveAttendant(from.backend, r.spec.OnEvent)
	s := m.newSandbox(from.backend, entry, true)
	s.link.limits = limits
	s.onEvent, s.record.requester = r.spec.OnEvent, true
	s.lease.owned, s.lease.orphanTimeout = true, req.Guard.Orphan
	req.Save, req.Notify = s.record.saveNotes, func(message string) { s.emit(event.New(event.Notice, "%s", message)) }
	err = s.callCreate(ctx, req)
	if err == nil && from.backend.traits.Expiry == provider.ExpiryByClient {
		s.warnOfNoWatchdog(attended)
	}
	return s, err
}

func (s *Sandbox) warnOfNoWatchdog(attended bool) {
	if attended {
		s.emit(event.New(event.Warning, "This machine cannot end itself: its deadline holds only while this computer is awake and online"))
	} else {
		s.emit(event.New(event.Warning, "This machine cannot end itself: only this program, or {Client.Reap}, keeps its deadline"))
	}
}

func (s *Sandbox) callCreate(ctx context.Context, req provider.Request) error {
	s.step("Requesting " + catalog.Describe(cmp.Or(req.GPU, req.Offer.GPU), req.GPUCount) + " on " + s.backend.name + describePrice(req))
	machine, err := s.backend.driver.Create(ctx, req)
	switch {
	case err == nil:
		s.record.note(func(e *journal.Entry) { e.Requested = true; s.learn(e, machine) })
		s.observe(machine)
		return nil
	case provider.IsRefused(err):
		s.manager.forget(s.id)
		if ctx.Err() != nil {
			return s.named(interruption(ctx))
		}
		return s.backend.wrap(blameDisk(req.Want, err))
	}
	// It may have been running since the request, so a limit must count that.
	s.record.note(func(e *journal.Entry) { e.Requested, e.StartedAt = true, e.CreatedAt })
	if ctx.Err() != nil {
		return s.abort(interruption(ctx))
	}
	return s.abort(s.backend.wrap(err))
}

// forget clears a request that came to nothing from the journal.
func (m *Manager) forget(id string) {
	if err := m.journal.Forget(id); err != nil {
		m.logger.Warn("could not clear a request from the journal", "sandbox", id, "error", err)
	}
}

func describePrice(req provider.Request) string {
	if req.Offer.Rate.Hourly == 0 {
		return ""
	}
	return fmt.Sprintf(" at %v/h for up to %s", req.Offer.Rate.Hourly, human.Duration(req.Duration))
}
