package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const (
	pollTimeout = time.Minute
	// storeMeterEvery bounds the time that is lost if this process is killed, and the clock then set back.
	storeMeterEvery = 30 * time.Second
)

// Refresh asks the provider about the sandbox. An ended one is no error.
func (s *Sandbox) Refresh(ctx context.Context) error { return s.named(s.refresh(ctx)) }

func (s *Sandbox) refresh(ctx context.Context) error {
	if s.external() || s.lease.isReleased() {
		return nil
	}
	if s.alive().Err() != nil {
		return lifecycle.ErrClosed
	}
	if s.record.reload(); s.record.snapshot().Released {
		s.followEnd()
		return nil
	}
	if s.record.beingRequested() {
		return nil
	}
	machine, err := s.read(ctx)
	if errors.Is(err, provider.ErrElsewhere) {
		return s.backend.wrap(err)
	}
	vanished := errors.Is(err, errs.ErrNotFound)
	if err == nil || vanished {
		s.readBill(ctx, vanished || machine.Status.Ended())
	}
	if vanished {
		cause := errs.Errorf("%w: it was deleted, and %s no longer has it", cmp.Or(s.backend.traits.Vanished, errs.ErrCancelled), s.backend.name)
		machine, err = provider.Machine{Status: provider.Failed, Cause: cause, EndedAt: endOfPaidTime(s.record.snapshot())}, nil
	}
	if err == nil {
		s.observe(machine)
	} else {
		s.followEnd()
	}
	// A provider that keeps the deadline may have moved it, so only its fresh word counts.
	trusted := err == nil || s.backend.traits.Expiry != provider.ExpiryByProvider
	if entry := s.record.snapshot(); trusted && s.record.journaled() && entry.Overdue(time.Now()) {
		s.end(expiry(entry))
	}
	s.record.storeMeter(storeMeterEvery)
	return s.backend.wrap(err)
}

// read asks again if a machine has ended and a note was saved meanwhile, since that may say why.
func (s *Sandbox) read(ctx context.Context) (provider.Machine, error) {
	for {
		ref := s.record.ref()
		machine, err := s.backend.driver.Get(ctx, ref)
		s.record.reload()
		ended := machine.Status.Ended() || errors.Is(err, errs.ErrNotFound)
		if !ended || maps.Equal(ref.Notes, s.record.snapshot().Notes) {
			return machine, err
		}
	}
}

// startWatching follows the machine from now on, so that its end is noticed.
func (s *Sandbox) startWatching() {
	s.watchOnce.Do(func() {
		if s.Err() != nil {
			return
		}
		s.manager.track(s)
		if !s.manager.group.Go(s.watch) {
			s.letGo(lifecycle.ErrClosed)
		}
	})
}

func (s *Sandbox) watch() {
	ctx, cancel := wait.EndingWith(s.lease.life, s.alive())
	defer cancel()
	if s.external() {
		<-ctx.Done()
	} else {
		s.poll(ctx)
	}
	if s.Err() == nil {
		s.letGo(lifecycle.ErrClosed)
	}
}

func (s *Sandbox) poll(ctx context.Context) {
	if watcher, ok := s.backend.driver.(provider.Watcher); ok {
		s.manager.group.Go(func() { watcher.Watch(ctx, s.record.ref(), func() { wait.Wake(s.recheck) }) })
	}
	if s.record.requester && s.record.snapshot().Hold.Step > 0 {
		s.manager.group.Go(func() { s.KeepHolding(ctx) })
	}
	if s.billsTraffic() {
		s.manager.group.Go(func() { s.followTraffic(ctx) })
	}
	if GPUVendor(s.record.snapshot()) != "" {
		s.manager.group.Go(func() { s.watchIdle(ctx) })
	}
	for start := time.Now(); wait.Sleep(ctx, s.nextPoll(start), s.recheck); {
		attempt, cancel := context.WithTimeout(ctx, pollTimeout)
		err := s.refresh(attempt)
		cancel()
		if err != nil && ctx.Err() == nil {
			s.manager.logger.Debug("could not read the status", "sandbox", s.id, "error", err)
			s.record.setLastErr(err)
			wait.Wake(s.news)
		}
	}
}

func (s *Sandbox) nextPoll(start time.Time) time.Duration {
	pause := 5 * time.Second
	if poll := s.backend.traits.Poll; poll != nil {
		pause = poll(time.Since(start), s.link.isReady())
	}
	if left := s.record.snapshot().Left(time.Now()); left > 0 {
		return min(pause, left)
	}
	return pause
}
