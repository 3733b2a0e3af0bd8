package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	noFolderLimit = "no limit for a day or a month"
	// worthWaitingFor is the least lifetime that Spec.WaitForMoney takes while others hold the rest.
	worthWaitingFor = time.Hour
	askLimitsEvery  = 2 * time.Second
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

// admission is a request for one machine, before the limits.
type admission struct {
	entry        journal.Entry // as its own limits have it
	waitForMoney bool
}

// mustWait says that other machines have what a request needs.
type mustWait struct {
	admission
	reason string
}

func (w *mustWait) Error() string { return w.reason }

// decide returns the entry that the limits grant, or a refusal, or a *mustWait.
func (a admission) decide(status limits.Status) (journal.Entry, error) {
	e, holding := a.entry, a.entry.Hold.Step
	asked := min(e.Duration, cmp.Or(holding, e.Duration))
	e.Hold = journal.Hold{}
	if isHeld(e, status) {
		e = status.GrantNew(a.entry, asked)
	}
	machine := catalog.Describe(e.GPU, e.GPUCount)
	switch {
	case e.Hold.Short && a.waitForMoney && status.Day.Held > 0 && e.Duration < min(asked, worthWaitingFor):
		return e, &mustWait{a, "money that other work holds: " + status.Describe()}
	case e.Hold.Short && e.Duration < MinLifetime:
		return e, status.Refuse(fmt.Sprintf("%s at %v/h", machine, e.Rate.Hourly))
	case status.GPULimit > 0 && e.GPUCount > status.GPULimit:
		return e, tooManyGPUs(e.GPU, e.GPUCount, status.GPULimit)
	case status.GPULimit > 0 && e.GPUCount > 0 && status.GPUs+e.GPUCount > status.GPULimit:
		return e, &mustWait{a, fmt.Sprintf("%s: %d of the limit of %d are in use", human.Count(e.GPUCount, "GPU"), status.GPUs, status.GPULimit)}
	}
	return e, nil
}

func tooManyGPUs(gpu string, count, limit int) error {
	return errs.Invalid("%s is more than the limit of %s", catalog.Describe(gpu, count), human.Count(limit, "GPU")).
		Hint("ask for fewer, or raise the limit with {Client.SetLimits}")
}

// admit writes the entry to the journal, with the lifetime that the state folder's limits grant.
func (m *Manager) admit(ctx context.Context, r request, b *backend, entry journal.Entry) (granted journal.Entry, err error) {
	if b.renews() {
		entry.Hold.Step = r.spec.HoldFor
	}
	err = m.limits.Admit(ctx, entry.ID, func(status limits.Status) (err error) {
		if granted, err = (admission{entry, r.spec.WaitForMoney}).decide(status); err != nil {
			return err
		}
		if granted.Hold.Short {
			m.group.Post(event.New(event.Warning, "The limits pay for only %s of %s, not %s: %s", human.Duration(granted.Duration),
				catalog.Describe(entry.GPU, entry.GPUCount), human.Duration(entry.Duration), status.Describe()), r.spec.OnEvent)
		}
		return m.journal.Add(granted)
	})
	return granted, err
}

// runWithinLimits searches again whenever the state folder's limits have made room, since offers change meanwhile.
func (s *search) runWithinLimits(ctx context.Context) (*Sandbox, error) {
	defer s.giveUpTurn()
	s.reapHolders(ctx)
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

// reapHolders frees what dead clients' machines hold of a dollar limit, which might cut this request short.
func (s *search) reapHolders(ctx context.Context) {
	m := s.manager
	if folder, _ := m.limits.Limits(); !folder.OnDollars() { // the search reports an error
		return
	}
	ctx, cancel := context.WithTimeout(ctx, backgroundGrace)
	defer cancel()
	_, err := m.reap(ctx, func(e journal.Entry) bool {
		return e.End == nil && e.Held(time.Now()) > 0 && endsWithOwner(e) && !m.journal.Alive(e.Owner)
	})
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
	if !s.hasTurn {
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
			_, err = blocked.decide(status)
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
