package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	readJournalEvery = time.Second
	// askEvery is how soon a guard clears away an ownerless machine that has stopped by itself.
	askEvery = 5 * time.Minute
	// meterEvery keeps the count of an ownerless machine's traffic fresh enough to stand as its last.
	meterEvery = time.Minute
	// retryEvery paces a guard whose provider does not answer.
	retryEvery = 15 * time.Second
	// maxRefusals is how often in a row a key must be refused, since a service in trouble refuses good ones too.
	maxRefusals = 3
	// releaseGrace leaves a release to the process that has begun it.
	releaseGrace = commandGrace + flushStall
	// longestRelease keeps a release that can never be confirmed from keeping a process for good.
	longestRelease = 24 * time.Hour
)

// leaveAttendant is called before each machine is asked for, since this process may die at any moment after.
func (m *Manager) leaveAttendant(b *backend, onEvent event.Listener) (left bool) {
	if m.LeaveAttendant == nil || b.traits.Local {
		return false
	}
	err := m.LeaveAttendant()
	if err != nil {
		m.group.Post(event.New(event.Warning, "No attendant guards this machine, so use {Client.Reap} if this program is killed: %v", err), onEvent)
	}
	return err == nil
}

// Guard is an attendant's work on other processes' sandboxes: Reap, as soon as it is called for.
type Guard struct {
	manager   *Manager
	elsewhere sync.Map // the ids of sandboxes of other accounts
}

// Guard returns the work for one call of Attend.
func (m *Manager) Guard() *Guard { return &Guard{manager: m} }

// IDs implements runner.Duties.
func (g *Guard) IDs() (ids []string, _ error) {
	entries, err := g.manager.journal.Live()
	for _, entry := range entries {
		if g.backendOf(entry) != nil {
			ids = append(ids, entry.ID)
		}
	}
	return ids, err
}

// backendOf returns nil for an entry that is not to be guarded here.
func (g *Guard) backendOf(entry journal.Entry) *backend {
	_, elsewhere := g.elsewhere.Load(entry.ID)
	if elsewhere || entry.Released || g.manager.owns(entry) {
		return nil
	}
	if b, _ := g.manager.backends.recorded(entry.Provider); b != nil && !b.traits.Local {
		return b
	}
	return nil
}

// Attend implements runner.Duties. It returns once the sandbox is released.
func (g *Guard) Attend(ctx context.Context, id string) error {
	ward := ward{manager: g.manager}
	defer ward.close()
	ownerSeen, asked, refusals := time.Now(), time.Now().Add(-retryEvery), 0
	for pause := time.Duration(0); wait.Sleep(ctx, pause, nil); {
		pause = readJournalEvery
		entry, err := g.manager.journal.Read(id)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err != nil || g.backendOf(entry) == nil {
			return nil
		}
		ownerLives := g.manager.journal.Alive(entry.Owner)
		if ownerLives {
			ownerSeen = time.Now()
		}
		every, due := checkEvery(entry, ownerLives, ownerSeen, time.Now())
		if !due || time.Since(asked) < every {
			continue
		}
		err = ward.reap(ctx, entry)
		asked = time.Now()
		refusals++
		if !errors.Is(err, errs.ErrAuth) {
			refusals = 0
		}
		switch {
		case errors.Is(err, provider.ErrElsewhere):
			g.elsewhere.Store(id, true)
		case refusals == maxRefusals, err != nil && entry.End != nil && time.Since(entry.End.Time) > longestRelease:
			return err
		}
	}
	return nil
}

// checkEvery says whether a guard has cause to ask the provider, and how often.
func checkEvery(entry journal.Entry, ownerLives bool, ownerSeen, now time.Time) (every time.Duration, due bool) {
	switch {
	case entry.End != nil:
		return retryEvery, now.Sub(entry.End.Time).Abs() > releaseGrace
	case ownerLives: // but it may be suspended
		return retryEvery, entry.Overdue(now.Add(-releaseGrace))
	case entry.Overdue(now):
		return retryEvery, true
	case endsWithOwner(entry): // one that was never ready has no files to rescue
		return retryEvery, !entry.ReadyBy.IsZero() || now.Sub(ownerSeen) >= entry.Grace
	case !entry.ReadyBy.IsZero(): // it may leave a queue at any moment, and then needs a login
		return retryEvery, true
	case entry.LimitsTraffic():
		return meterEvery, true
	}
	return askEvery, true
}

// ward is one guarded sandbox's way to its provider.
type ward struct {
	manager *Manager
	fresh   *backend // nil while the client's own will do
}

// reap reads the provider's settings anew if they do not fit, since a key or context may have changed while the attendant ran.
func (w *ward) reap(ctx context.Context, entry journal.Entry) error {
	s, err := w.manager.handle(entry)
	if s == nil {
		return err
	}
	if s.Err() == nil && s.outOfReach(ctx) != nil {
		w.close()
		if w.fresh, err = w.manager.backends.newBackend(w.manager.config.handle(entry.Provider), false); err != nil {
			return err
		}
		s = w.manager.newSandbox(w.fresh, entry, true)
		if err := s.outOfReach(ctx); err != nil {
			return err
		}
	}
	ended, err := s.reap(ctx)
	if !ended && err == nil && s.State().Status() == provider.Active && needsLogin(s.record.snapshot()) {
		w.logIn(ctx, s.backend, s.record.snapshot())
	}
	return err
}

// needsLogin is true of an ownerless machine whose own guards, which a login starts, may not be running, or whose traffic nobody counts.
func needsLogin(entry journal.Entry) bool {
	if len(entry.Jobs) > 0 {
		return entry.LimitsTraffic() && !servesRuns(entry) // whoever follows a run is logged in
	}
	return entry.Spared && (!entry.ReadyBy.IsZero() || entry.LimitsTraffic())
}

// logIn ends nothing if it fails, since the fault may be this computer's key or network.
func (w *ward) logIn(ctx context.Context, b *backend, entry journal.Entry) {
	s := w.manager.newSandbox(b, entry, true)
	s.private.Store(true)
	defer s.letGo(lifecycle.ErrClosed)
	ctx, cancel := context.WithTimeout(ctx, 2*watchdogTimeout)
	defer cancel()
	err := s.WaitReady(ctx)
	if err == nil && s.billsTraffic() {
		err = s.readMeter(true)
	}
	if err != nil {
		w.manager.logger.Debug("could not log in", "sandbox", s.id, "error", err)
	}
}

func (w *ward) close() { closeDriver(w.fresh) }

// closeDriver is for a backend that is not one of the client's set, and may be nil.
func closeDriver(b *backend) {
	if b == nil {
		return
	}
	if closer, ok := b.driver.(io.Closer); ok {
		_ = closer.Close()
	}
}

// outOfReach says why the handle's provider settings can do nothing for the machine, if they cannot.
func (s *Sandbox) outOfReach(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	if _, err := s.backend.driver.Get(ctx, s.record.ref()); errors.Is(err, provider.ErrElsewhere) || errors.Is(err, errs.ErrAuth) {
		return s.named(s.backend.wrap(err))
	}
	return nil
}
