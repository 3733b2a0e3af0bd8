// Package limits keeps a state folder's limits for a day, a month and the GPUs in use.
//
// A live machine holds all that it could cost until its deadline against the present day
// and month. Holds only shrink without a client, so every later day keeps its limit too.
//
//	limits/limits.json  the Limits; absent if there are none
//	limits/totals.json  what the day and the month have cost; made anew from the journal if it is lost
//	limits/lock         held while work is admitted
package limits

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// lockTimeout keeps a suspended process from holding up all others in silence.
const lockTimeout = 2 * time.Minute

// Limits has 0 for none. Its JSON is part of the state format.
type Limits struct {
	Day   money.Micros `json:"day,omitzero"`
	Month money.Micros `json:"month,omitzero"`
	GPUs  int          `json:"gpus,omitzero"`
}

// OnDollars reports whether there is a limit for the day or the month.
func (l Limits) OnDollars() bool { return l.Day > 0 || l.Month > 0 }

// Ledger is the "limits" part of a state folder.
type Ledger struct {
	dir     string
	journal *journal.Journal
	read    func() reading
}

// Open returns the ledger of a state folder, and touches nothing.
func Open(stateDir string) *Ledger {
	read := func() reading { return reading{time.Now().Round(0), provider.BootID(), provider.Uptime()} }
	return &Ledger{dir: filepath.Join(stateDir, "limits"), journal: journal.Open(stateDir), read: read}
}

func (l *Ledger) limitsPath() string { return filepath.Join(l.dir, "limits.json") }
func (l *Ledger) totalsPath() string { return filepath.Join(l.dir, "totals.json") }

func (l *Ledger) lock(ctx context.Context) (unlock func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lockTimeout, errors.New("another process holds it, and may be suspended"))
	defer cancel()
	return state.Lock(ctx, filepath.Join(l.dir, "lock"))
}

// Limits reads them.
func (l *Ledger) Limits() (Limits, error) {
	limits, err := state.ReadJSON[Limits](l.limitsPath())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Limits{}, nil
	case err == nil && (limits == Limits{} || min(limits.Day, limits.Month) < 0 || limits.GPUs < 0):
		err = errs.Errorf("%s is damaged: it has no valid limit", l.limitsPath())
	}
	if err != nil {
		return Limits{}, errs.Errorf("read the limits: %w", err).Hint("delete the file, then use {Client.SetLimits} again")
	}
	return limits, nil
}

// Update changes the limits. What the day and the month have cost so far counts against the new ones.
func (l *Ledger) Update(ctx context.Context, change func(*Limits) error) error {
	unlock, err := l.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	defer state.SyncDir(l.dir)
	before, err := l.Limits()
	limits := before
	if err == nil {
		err = change(&limits)
	}
	// The totals are kept up only under a dollar limit.
	if err == nil && !before.OnDollars() {
		err = remove(l.totalsPath())
	}
	if err == nil && limits.OnDollars() {
		_, err = l.recount(limits, "")
	}
	switch {
	case err != nil:
		return err
	case limits == Limits{}:
		return remove(l.limitsPath())
	}
	return state.WriteJSON(l.limitsPath(), limits)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Status changes nothing. It may return one beside an error, which then leaves out a damaged entry.
func (l *Ledger) Status() (Status, error) {
	limits, limitsErr := l.Limits()
	status, _, err := l.count(limits)
	return status, errors.Join(limitsErr, err)
}

// Admit calls book, which writes the journal's entry of this id, while no other work is
// being admitted. Without limits it takes no lock, and book gets the zero Status.
func (l *Ledger) Admit(ctx context.Context, id string, book func(Status) error) error {
	limits, err := l.Limits()
	if err != nil {
		return err
	}
	if limits == (Limits{}) {
		return book(Status{})
	}
	unlock, err := l.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if limits, err = l.Limits(); err != nil {
		return err
	}
	status, err := l.recount(limits, id)
	if err != nil {
		return err
	}
	return book(status)
}

// recount stores the totals, with the id of an entry that may be about to be written.
func (l *Ledger) recount(limits Limits, coming string) (Status, error) {
	status, totals, err := l.count(limits)
	if err != nil {
		return status, errs.Errorf("count what is in use, for the limits: %w", err)
	}
	if !limits.OnDollars() {
		return status, nil
	}
	// One that the journal has is counted already, and may have been closed.
	if _, err := l.journal.Read(coming); coming != "" && errors.Is(err, fs.ErrNotExist) {
		totals.Open[coming] = 0
	}
	if err := state.WriteJSON(l.totalsPath(), totals); err != nil {
		return status, errs.Errorf("store what is spent, for the limits: %w", err)
	}
	state.SyncDir(l.dir)
	return status, nil
}
