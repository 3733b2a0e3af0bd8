package sandbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	noFolderLimit  = "no limit for a day or a month"
	askLimitsEvery = 2 * time.Second
)

// within says why the state folder's limits can never admit an offer, if they cannot.
func (r *request) within(folder limits.Limits, c candidate) error {
	switch offer := c.offer; {
	case folder.GPUs > 0 && offer.GPUCount > folder.GPUs:
		return tooManyGPUs(offer.GPU, offer.GPUCount, folder.GPUs)
	case !folder.OnDollars():
		return nil
	case !offer.Priced && !r.forCopy: // as under a run's own limit: a copy takes no GPU, and minutes
		return c.backend.unknownPrice(offer.GPU, noFolderLimit)
	case offer.Rate.Hourly > 0 && c.backend.traits.Expiry == provider.ExpiryByClient:
		return c.backend.needsNoClient("Client.SetLimits")
	}
	return nil
}

func tooManyGPUs(gpu string, count, limit int) error {
	return errs.Invalid("%s is more than the limit of %s", catalog.Describe(gpu, count), human.Count(limit, "GPU")).
		Hint("ask for fewer, or raise the limit with {Client.SetLimits}")
}

// admit writes the entry to the journal, with the lifetime that the state folder's limits grant.
func (m *Manager) admit(ctx context.Context, r request, b *backend, entry journal.Entry) (granted journal.Entry, err error) {
	asked := Admission{Entry: entry, Spec: r.spec, FirstOfTwo: r.firstOfTwo}
	if !b.renews() {
		asked.Spec.HoldFor = 0
	}
	decide := func(status limits.Status) (err error) {
		granted, err = asked.Decide(status)
		return err
	}
	r.reapOnce.Do(func() {
		m.reapIfShort(ctx, "", func(status limits.Status) bool { return decide(status) != nil || granted.Hold.Short })
	})
	err = m.limits.Admit(ctx, entry.ID, func(status limits.Status) error {
		if err := decide(status); err != nil {
			return err
		}
		if granted.Hold.Short {
			m.group.Post(event.New(event.Warning, "The limits pay for only %s of %s: %s", human.Duration(granted.Duration),
				catalog.Describe(entry.GPU, entry.GPUCount), status.Describe()), r.spec.OnEvent)
		}
		return m.journal.Add(granted)
	})
	return granted, err
}

// runWithinLimits searches again whenever the state folder's limits have made room, since offers change meanwhile.
func (s *search) runWithinLimits(ctx context.Context) (*Sandbox, error) {
	defer s.giveUpTurn()
	s.request.reapOnce = new(sync.Once)
	for told := false; ; told = true {
		sandbox, err := s.run(ctx)
		blocked, waits := errors.AsType[*mustWait](err)
		if !waits {
			return sandbox, err
		}
		if !told {
			s.manager.group.Post(event.New(event.Notice, "Waiting for %s", blocked.reason), s.request.spec.OnEvent)
		}
		if err := s.awaitRoom(ctx, blocked); err != nil {
			return nil, err
		}
		s.lastErr = nil
	}
}

// reapIfShort asks after the machines that no client watches, if what they hold would cut a request short. They may be long gone.
func (m *Manager) reapIfShort(ctx context.Context, except string, short func(limits.Status) bool) {
	if folder, _ := m.limits.Limits(); !folder.OnDollars() { // the admission reports an error
		return
	}
	if status, err := m.limits.Status(); err != nil || !short(status) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, backgroundGrace)
	defer cancel()
	_, err := m.reap(ctx, func(e journal.Entry) bool { return e.ID != except && !m.journal.Alive(e.Owner) })
	if err != nil {
		m.logger.Debug("could not reap what holds money", "error", err)
	}
}

// awaitRoom has this client's requests wait in the order in which they came.
func (s *search) awaitRoom(ctx context.Context, blocked *mustWait) error {
	m, spec := s.manager, s.request.spec
	if spec.Patient {
		defer func() { s.readyBy = time.Now().Add(spec.ReadyTimeout) }()
	} else {
		var cancel context.CancelFunc
		ctx, cancel = s.timed(ctx)
		defer cancel()
	}
	if !s.hasTurn && !s.request.secondOfTwo { // the head of the line may be waiting for what the first has
		select {
		case m.line <- struct{}{}:
			s.hasTurn = true
		case <-ctx.Done():
		}
	}
	for start := time.Now(); wait.Sleep(ctx, wait.Backoff(start, askLimitsEvery), nil); {
		m.reapInBackground(ctx, "")
		status, err := m.limits.Status()
		if err == nil {
			_, err = blocked.Decide(status)
		}
		still, waits := errors.AsType[*mustWait](err)
		if !waits {
			return nil
		}
		blocked = still
	}
	return errs.Errorf("reserve: %w (it was waiting for %s)", interruption(ctx), blocked.reason)
}

// admitted lets the next in line ask, and announces the entry.
func (s *search) admitted(entry journal.Entry) error {
	s.giveUpTurn()
	if s.announce == nil {
		return nil
	}
	return s.announce(entry)
}

func (s *search) giveUpTurn() {
	if s.hasTurn {
		s.hasTurn = false
		<-s.manager.line
	}
}
