package gpudev

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// request journals one attempt and makes it. Beside an error it returns the
// sandbox, released, if there may have been one.
func (c *Client) request(ctx context.Context, w wish, from candidate, limit money.Micros, announce func(id string) error) (*Sandbox, error) {
	keys, err := c.keys.Installable()
	if err != nil {
		return nil, err
	}
	owner, err := c.identity(ctx)
	if err != nil {
		return nil, err
	}
	req := provider.Request{Want: w.want, ID: uuid.NewString(), Offer: from.offer, Keys: keys}
	if req.AnyGPU {
		req.AnyGPU, req.GPU, req.GPUCount = false, from.offer.GPU, from.offer.GPUCount
	}
	req.Duration, req.MaxDuration = from.lifetime(w.spec.Duration, limit)
	req.Guard = watchdog.Config{Dir: watchdog.Dir(req.ID)}
	// A detached sandbox is still owned until Reserve hands it over, since nobody knows of it before.
	spared := w.spec.OrphanTimeout < 0 || w.want.Unattended
	if !spared {
		req.OwnerLock = owner.LockPath
	}
	if !spared && !w.spec.Detach {
		req.Guard.Orphan, req.Guard.FirstContact = w.spec.OrphanTimeout, min(w.spec.ReadyTimeout, defaultOrphanTimeout)
	}

	entry := journal.Entry{
		ID: req.ID, Provider: from.backend.name, Owner: owner.Token, Spared: spared,
		Name: req.Name, GPU: cmp.Or(from.offer.GPU, req.GPU), GPUCount: from.offer.GPUCount, Disk: req.Disk, Image: req.Image, Spot: req.Spot,
		Rate: from.offer.Rate, MaxSpend: limit, Duration: req.Duration, MaxDuration: req.MaxDuration, CreatedAt: time.Now(),
	}
	if announce != nil {
		if err := announce(req.ID); err != nil {
			return nil, err
		}
	}
	if err := c.journal.Add(entry); err != nil {
		return nil, err
	}
	s := c.newSandbox(from.backend, entry, true)
	s.onEvent, s.requester, s.owned, s.orphanTimeout = w.spec.OnEvent, true, true, req.Guard.Orphan
	req.Save, req.Notify = s.saveNotes, s.notice
	return s, s.create(ctx, req)
}

func (s *Sandbox) create(ctx context.Context, req provider.Request) error {
	s.step("Requesting " + describeGPUs(cmp.Or(req.GPU, req.Offer.GPU), req.GPUCount) + " on " + s.backend.name + describePrice(req))
	machine, err := s.backend.driver.Create(ctx, req)
	switch {
	case err == nil:
		s.record(func(e *journal.Entry) { e.Requested = true; s.learn(e, machine) })
		s.observe(machine)
		if s.backend.traits.Expiry == provider.ExpiryByClient {
			s.emit(Event{Kind: EventWarning, Message: "This machine cannot end itself: only this program, or Reap, keeps its deadline"})
		}
		return nil
	case provider.IsRefused(err):
		if err := s.client.journal.Forget(s.id); err != nil {
			s.client.logger.Warn("could not clear a refused request from the journal", "sandbox", s.id, "error", err)
		}
		if ctx.Err() != nil {
			return s.named(interruption(ctx))
		}
		return s.backend.wrap(err)
	}
	// It may have been running since the request, so a limit must count that.
	s.record(func(e *journal.Entry) { e.Requested, e.StartedAt = true, e.CreatedAt })
	if ctx.Err() != nil {
		return s.abort(interruption(ctx))
	}
	return s.abort(s.backend.wrap(err))
}

func describePrice(req provider.Request) string {
	if req.Offer.Rate.Hourly == 0 {
		return ""
	}
	return fmt.Sprintf(" at %v/h for up to %s", req.Offer.Rate.Hourly, human.Duration(req.Duration))
}
