package sweep

import (
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// ledger holds a sweep's money. Every machine is paid for from an account, and
// its deadline never lies beyond what that holds. The accounts, open and
// closed, never add up to more than the limit, so the limit holds without a client.
type ledger struct {
	limit money.Micros // 0: none
	open  []*account
	// Of the closed accounts: what they have cost, and what they may yet, as when a release is not confirmed.
	spent, committed money.Micros
	kept             keptClones
	hourly           money.Micros // of one machine
}

// account pays for a shared machine, or for all the machines of one run.
type account struct {
	held money.Micros
	// raising says that its machine's deadline is being moved, for pending of what it holds. That may yet be given back.
	raising bool
	pending money.Micros
	payee   payee

	capped   bool // it is a trial's own limit, or none, and so is never raised
	unmoving bool // its provider has refused to move a deadline
}

// payee is what an account pays for.
type payee interface {
	spent() money.Micros
	// billing returns its machine, if it has one, as it would be without the state folder's limits, and the most by which that may be prolonged.
	billing() (entry journal.Entry, room time.Duration, found bool)
	// book stores what the account holds.
	book(held money.Micros) error
	// withdraw gives up a request that has no machine yet, if that loses no work, so that the account closes.
	withdraw() bool
}

func (l *ledger) openAccount(held money.Micros, to payee) *account {
	a := &account{held: held, payee: to}
	l.open = append(l.open, a)
	return a
}

// close books what an account has cost, and frees the rest. a is nil for that of an earlier call.
func (l *ledger) close(a *account, spent, committed money.Micros) {
	l.open = slices.DeleteFunc(l.open, func(other *account) bool { return other == a })
	l.spent, l.committed = l.spent+spent, l.committed+max(spent, committed)
}

// free is what is neither spent nor held.
func (l *ledger) free() money.Micros { return max(l.limit-l.worstCase()-l.forKeptClones(), 0) }

// overdrawn holds if the limit has been lowered, or clones have outlived a client for long.
func (l *ledger) overdrawn() bool { return l.limit > 0 && l.worstCase() > l.limit }

func (l *ledger) worstCase() money.Micros {
	sum := l.committed + l.kept.cost()
	for _, a := range l.open {
		sum += a.held
	}
	return sum
}

// left is what machines may yet spend, held or not.
func (l *ledger) left() money.Micros { return l.unspent() - l.forKeptClones() }

func (l *ledger) unspent() money.Micros {
	return max(l.limit-l.committed-l.openSpent()-l.kept.cost(), 0)
}

// forKeptClones is what those cost in the time that the machines take to spend the rest.
func (l *ledger) forKeptClones() money.Micros {
	if l.kept.hourly == 0 {
		return 0
	}
	machines := l.hourly * money.Micros(max(len(l.open), 1))
	return money.Micros(float64(l.unspent()) * float64(l.kept.hourly) / float64(l.kept.hourly+machines))
}

// total is the bill so far.
func (l *ledger) total() money.Micros { return l.spent + l.openSpent() + l.kept.cost() }

func (l *ledger) openSpent() (sum money.Micros) {
	for _, a := range l.open {
		sum += a.payee.spent()
	}
	return sum
}

// grant is what a new account gets, if at least least is free. A deadline cannot be brought forward,
// so it gets no more than would last as long as the others' would, with this many machines at work.
func (l *ledger) grant(machines int, least money.Micros) (_ money.Micros, fits bool) {
	if l.limit == 0 {
		return 0, true
	}
	free := l.free()
	return min(max(l.left()/money.Micros(max(machines, 1)), least), free), free >= least
}
