package sweep

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
)

// fleet is the machines that a sweep's trials share. The sweep's lock guards it.
type fleet struct {
	*sweep
	layout   layout
	machines []*machine // until their bills are known
	waiting  []*seat    // for a machine, in order

	private   []string      // files that trials write into, and so get copies of
	unmoving  bool          // the provider has refused to move a deadline
	setUpTook time.Duration // how long the last machine was billed for before it was ready
	everReady bool
	failures  int // of new machines, in a row
	lastErr   error
	retryAt   time.Time
}

func newFleet(s *sweep) *fleet {
	layout, _ := layoutOf(s.settings.TrialGPUs, s.plan.Machine) // makePlan has checked it
	return &fleet{sweep: s, layout: layout}
}

// arrange seats the waiting trials, releases the machines that none is on, and asks for those that are missing.
func (f *fleet) arrange() {
	for _, m := range f.machines {
		m.retired = m.retired || m.phase == ready && !f.worthSeating(m)
	}
	for len(f.waiting) > 0 && f.seat(f.waiting[0]) {
		f.waiting = f.waiting[1:]
	}
	usable, atWork := 0, false
	for _, m := range f.machines {
		if m.phase == ready && len(m.seats) == 0 {
			f.release(m)
		}
		if m.phase != closing && !m.retired {
			usable++
		}
		atWork = atWork || m.phase != ready || m.atWork()
	}

	wanted := f.wanted()
	for _, m := range slices.Backward(f.machines) {
		if usable > wanted && m.phase == booting && !m.retired {
			m.callOff()
			usable--
		}
	}
	for ; usable < wanted && f.ctx.Err() == nil; usable++ {
		if err := f.grow(wanted, atWork); err != nil {
			// A machine that is still there may take them, or leave its money.
			if !atWork {
				f.turnAway(err)
			}
			return
		}
		atWork = true
	}
}

// wanted is how many machines would seat all trials that have no place on a retired one.
func (f *fleet) wanted() int {
	cells := 0
	for _, t := range f.launched {
		if l := t.lender; l != nil && t.state == running && !t.withdrawn && (l.seat == nil || l.seat.vacated || !l.seat.machine.retired) {
			cells += l.cells
		}
	}
	slots := f.layout.slots()
	return (min(cells, f.settings.Parallel) + slots - 1) / slots
}

// worthSeating is false once a new machine would serve the next trial better.
func (f *fleet) worthSeating(m *machine) bool {
	entry := m.handle.Entry()
	left := entry.Until(entry.WorkDeadline(), time.Now())
	f.unmoving = f.unmoving || m.account.unmoving
	tooShort := f.unmoving && m.served > 0 && left-runner.FetchMargin(entry.Duration, f.plan.FetchMargin) < f.usualTime()
	return m.handle.Err() == nil && left >= 2*time.Second && !tooShort
}

// seat fills the oldest machines first, so that the others can go.
func (f *fleet) seat(s *seat) bool {
	for _, m := range f.machines {
		if m.phase != ready || m.retired {
			continue
		}
		if group, found := f.layout.place(m.taken(), s.cells); found {
			m.take(s, group)
			return true
		}
	}
	return false
}

// grow asks for one more machine, or says why not.
func (f *fleet) grow(wanted int, atWork bool) error {
	if f.failures > 0 {
		hopeful := f.everReady || errors.Is(f.lastErr, errs.ErrPreempted)
		if !hopeful || f.failures > max(f.plan.Restarts, 1)*wanted {
			return f.lastErr
		}
		if atWork && time.Now().Before(f.retryAt) || !atWork && errors.Is(f.lastErr, errs.ErrFolderLimit) {
			return f.lastErr
		}
	}
	// A machine should be able to work for as long as it takes to get ready.
	held, fits := f.ledger.grant(wanted, max(f.least(), f.settings.Rate.Worst(2*f.setUpTook)+f.settings.ClonePrice))
	if !fits {
		return f.outOfMoney()
	}
	return f.boot(held)
}

// noteFailure takes in a machine that never got ready.
func (f *fleet) noteFailure(err error) {
	f.failures, f.lastErr, f.retryAt = f.failures+1, err, time.Now().Add(time.Minute)
	if errors.Is(err, errs.ErrPreempted) {
		f.retryAt = time.Time{}
	}
	if scarce := errors.Is(err, errs.ErrNoCapacity) || errors.Is(err, errs.ErrTimeout); scarce && slices.ContainsFunc(f.machines, (*machine).atWork) {
		f.failures = 1 // the sweep's own machines may be all that there are
	}
	f.runner.Notice(f.spec.Run.Machine.OnEvent, "A machine of the sweep did not get ready: %v", err)
}

// turnAway ends the sweep, since it has no machine and can get none.
func (f *fleet) turnAway(cause error) {
	if runner.MetOwnSpendLimit(cause) {
		f.spentOut = true
	} else {
		f.halt = cmp.Or(f.halt, cause)
	}
	for _, s := range f.waiting {
		s.err = cause
		close(s.settled)
	}
	f.waiting = nil
}

// leave lets the machines that still hold a trial outlive this call.
func (f *fleet) leave() {
	for _, m := range f.machines {
		m.charge()
		f.runner.HoldAll(m.handle, f.spec.Run.Machine.OnEvent)
		m.handle.LeaveToJob()
	}
	f.warnUnstored(settleActive(f.memory))
}
