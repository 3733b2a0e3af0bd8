package sweep

import (
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// lender is the fleet as one trial's run sees it.
type lender struct {
	fleet *fleet
	trial *trial
	cells int
	seat  *seat // that the run has
	next  *seat // that it will get from Borrow
	last  *seat // that it has given back
}

// lenderFor puts a trial in line at once, so that a machine that has just become free is kept for it.
func (f *fleet) lenderFor(t *trial) *lender {
	if t.lender == nil {
		t.lender = &lender{fleet: f, trial: t, cells: 1}
	}
	if t.run == nil {
		t.lender.next = t.lender.newSeat()
		f.waiting = append(f.waiting, t.lender.next)
	}
	return t.lender
}

func (l *lender) newSeat() *seat {
	return &seat{trial: l.trial, cells: l.cells, settled: make(chan struct{})}
}

// queueFirst is for a trial that has begun already.
func (l *lender) queueFirst() {
	if f := l.fleet; l.next == nil {
		l.next = l.newSeat()
		f.waiting = slices.Insert(f.waiting, 0, l.next)
		f.conclude(l.trial, running)
	}
}

// Borrow implements runner.Lender.
func (l *lender) Borrow(ctx context.Context) (loan runner.Loan, err error) {
	f := l.fleet
	var s *seat
	f.locked(func() {
		l.queueFirst()
		s = l.next
	})
	select {
	case <-s.settled:
	case <-ctx.Done():
		return loan, sandbox.ContextError(ctx)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.next = nil; s.err != nil {
		return loan, s.err
	}
	l.seat, l.trial.began = s, time.Now()
	share := float64(s.cells) / float64(f.layout.slots())
	return runner.Loan{Machine: s.machine.handle, Template: s.machine.stored.Template, Slot: f.layout.slot(s.group, s.cells), Share: share}, nil
}

// Vacate implements runner.Lender.
func (l *lender) Vacate(ending runner.Ending) (again error) {
	f := l.fleet
	if f.followsMetrics() {
		f.readMetrics(l.trial, true)
	}
	f.locked(func() {
		s := l.seat
		if s == nil {
			return
		}
		m := s.machine
		m.charge()
		s.vacated, m.retired = true, m.retired || ending.Stuck || len(ending.Changed) > 0
		f.noteChanged(ending.Changed)
		switch again = l.reasonToRepeat(s, ending); {
		case again != nil:
			l.queueFirst()
		case ending.Succeeded:
			f.conclude(l.trial, succeeded)
		case ending.FolderLimit != nil:
			m.retired = true
			f.meetFolderLimit(l.trial, ending.FolderLimit)
			f.conclude(l.trial, stopped)
		case ending.Final && !ending.AtOwnLimit:
			if ending.AtLimit && !m.account.unmoving { // before the next trial is let into the same last minutes
				f.cutAfter = max(f.cutAfter, time.Since(l.trial.began), time.Second)
			}
			f.conclude(l.trial, stopped)
		default:
			f.conclude(l.trial, failed)
		}
	})
	return again
}

func (l *lender) reasonToRepeat(s *seat, ending runner.Ending) error {
	switch {
	case ending.Final:
	case len(ending.Changed) > 0 && s.joined:
		return errs.Errorf("%w (%s)", runner.ErrTainted, ending.Changed[0])
	case ending.OutOfMemory && s.crowded:
		l.cells = min(2*s.cells, l.fleet.layout.cells)
		return errs.Errorf("it ran out of GPU memory beside other trials, and now gets %d of %d parts of a GPU", l.cells, l.fleet.layout.cells)
	}
	return nil
}

// noteChanged has later machines give each trial a copy of these files.
func (f *fleet) noteChanged(paths []string) {
	for _, path := range paths {
		if !slices.Contains(f.private, path) {
			f.private = append(f.private, path)
		}
	}
	if len(paths) > 0 && f.firstTime("changed") {
		f.runner.Notice(f.spec.Run.Machine.OnEvent,
			"A trial wrote into %s, a large file that the trials on its machine share. That machine is replaced, and trials now get a copy of the file", paths[0])
	}
}

// Return implements runner.Lender.
func (l *lender) Return(money.Micros) (cost money.Micros) {
	f := l.fleet
	f.locked(func() {
		s := l.seat
		if s == nil {
			return
		}
		if record := l.trial.run.Record(); record.OutputsLost {
			keepFor(f.runner, &s.machine.stored, &record)
			f.warnUnstored(s.machine.book(s.machine.account.held))
		}
		l.fleet.leaveSeat(s)
		l.seat, l.last, cost = nil, s, s.cost
	})
	return cost
}

func (f *fleet) leaveSeat(s *seat) {
	f.waiting = slices.DeleteFunc(f.waiting, func(other *seat) bool { return other == s })
	if m := s.machine; m != nil {
		m.charge()
		m.seats = slices.DeleteFunc(m.seats, func(other *seat) bool { return other == s })
	}
}

// close gives up what the run has not. It reports whether a new machine could take the trial further than its last did.
func (l *lender) close(underWay, saved bool) (hopeful bool) {
	if l.next != nil {
		l.fleet.leaveSeat(l.next)
	}
	switch s := l.seat; {
	case s != nil && underWay && new(l.trial.run.Record()).Current() != nil:
		s.abandoned, s.machine.retired = l.trial.run.ID(), true
	case s != nil:
		l.fleet.leaveSeat(s)
	}
	return l.last != nil && l.last.machine.account.unmoving && (saved || !l.last.first)
}

// reclaim frees the seats of abandoned runs that somebody else has since collected.
func (f *fleet) reclaim() {
	for _, m := range f.machines {
		for _, s := range slices.Clone(m.seats) {
			if s.abandoned == "" {
				continue
			}
			if run, err := f.runner.Open(s.abandoned, nil); err == nil && new(run.Record()).Ended() {
				f.leaveSeat(s)
				f.storeOrWarn(s.trial)
			}
		}
	}
}
