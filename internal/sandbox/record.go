package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// maxSteps bounds the history of a request that waits for days.
const maxSteps = 200

// record is what a handle knows of its machine: the journal's entry, and the provider's last word.
type record struct {
	id        string
	journal   *journal.Journal // nil unless this state folder reserved the machine
	logger    *slog.Logger
	requester bool // this handle asked for the machine

	writeMu sync.Mutex // keeps entry in the journal's order

	mu      sync.Mutex
	entry   journal.Entry
	meter   provider.Meter // runs from when this handle first sees the start
	machine provider.Machine
	steps   []journal.Step
	lastErr error // of an attempt that is being repeated
}

func newRecord(entry journal.Entry, logger *slog.Logger) *record {
	entry.Notes = withNotes(entry.Notes, nil)
	return &record{id: entry.ID, logger: logger, entry: entry}
}

func (r *record) journaled() bool { return r.journal != nil }

// snapshot returns the entry, whose maps and slices are not to be changed.
func (r *record) snapshot() journal.Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.metered(r.entry)
}

// metered brings the MeteredTo of a running entry up to now. The caller holds mu.
func (r *record) metered(e journal.Entry) journal.Entry {
	if !e.StartedAt.IsZero() && e.EndedAt.IsZero() {
		var carriedOn time.Time // from the reading of a process that may have died long ago
		if e.Boot != "" && e.Boot == provider.BootID() {
			carriedOn = new(provider.MeterFrom(e.MeteredTo.Add(-e.Uptime))).Read()
		}
		e.MeteredTo = r.meter.Read(time.Now(), e.StartedAt, e.MeteredTo, r.machine.MeteredTo, carriedOn)
		e.Uptime, e.Boot = e.MeteredTo.Sub(r.meter.Origin()), provider.BootID()
	}
	return e
}

// stamp has a change start from the meter's reading, so that every write stores that.
func (r *record) stamp(change func(*journal.Entry) error) func(*journal.Entry) error {
	return func(e *journal.Entry) error {
		r.mu.Lock()
		*e = r.metered(*e)
		r.mu.Unlock()
		return change(e)
	}
}

// storeMeter writes the meter's reading, if the journal's is older than age, so that later processes go on from there.
func (r *record) storeMeter(age time.Duration) {
	r.mu.Lock()
	stored := r.entry
	due := r.metered(stored).MeteredTo.Sub(stored.Clock(stored.StartedAt)) > age
	r.mu.Unlock()
	if due && r.journaled() {
		r.note(func(*journal.Entry) {})
	}
}

func (r *record) state() State {
	r.mu.Lock()
	defer r.mu.Unlock()
	return State{Entry: r.metered(r.entry), Machine: r.machine, Detached: r.journaled() && r.entry.Owner == ""}
}

// update changes the entry, in the journal first if it is there.
func (r *record) update(change func(*journal.Entry) error) error {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	if !r.journaled() {
		return r.updateInMemory(change)
	}
	entry, err := r.journal.Update(r.id, r.stamp(change))
	if err == nil {
		r.setEntry(entry)
	}
	return err
}

// note is update for facts that hold whether or not the journal can be written.
func (r *record) note(change func(*journal.Entry)) {
	if err := r.updateAnyway(change); err != nil {
		r.logger.Warn("could not update the journal", "sandbox", r.id, "error", err)
	}
}

// updateAnyway makes the change in memory if the journal fails, since this
// process, at least, must still be able to end the machine.
func (r *record) updateAnyway(change func(*journal.Entry)) error {
	always := func(e *journal.Entry) error { change(e); return nil }
	err := r.update(always)
	if err != nil {
		r.writeMu.Lock()
		defer r.writeMu.Unlock()
		_ = r.updateInMemory(always)
	}
	return err
}

func (r *record) updateInMemory(change func(*journal.Entry) error) error {
	entry := r.snapshot()
	entry.Notes, entry.Jobs = maps.Clone(entry.Notes), slices.Clone(entry.Jobs)
	err := change(&entry)
	if err == nil {
		r.setEntry(entry)
	}
	return err
}

// reload picks up what other processes have written to the entry.
func (r *record) reload() {
	if !r.journaled() {
		return
	}
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	switch entry, err := r.journal.Read(r.id); {
	case err == nil:
		r.setEntry(entry)
	case errors.Is(err, fs.ErrNotExist):
		// The request was refused, so its owner will never write that it was answered.
		_ = r.updateInMemory(func(e *journal.Entry) error { e.Requested = true; return nil })
	}
}

// setEntry keeps what only memory knows, after a write to the journal has failed.
func (r *record) setEntry(entry journal.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry.Notes = withNotes(r.entry.Notes, entry.Notes)
	entry.End = cmp.Or(entry.End, r.entry.End)
	entry.HostKey = cmp.Or(entry.HostKey, r.entry.HostKey)
	if entry.ExpiresAt.IsZero() {
		entry.ExpiresAt = r.entry.ExpiresAt
	}
	entry.Requested = entry.Requested || r.entry.Requested
	entry.Released = entry.Released || r.entry.Released
	r.entry = entry
}

// setMachine takes in the provider's news, and returns what was known before.
func (r *record) setMachine(seen provider.Machine) (before provider.Machine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before = r.machine
	if !before.Status.Ended() {
		r.machine = mergeMachine(before, seen)
	}
	return before
}

func (r *record) setLastErr(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastErr = err
}

// takeStatus returns the provider's last word, and any failure to get a newer one, which it clears.
func (r *record) takeStatus() (status provider.Status, lastErr error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	status, lastErr = r.machine.Status, r.lastErr
	r.lastErr = nil
	return status, lastErr
}

func (r *record) lastError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lastErr
}

// lastNews is what to tell somebody who has waited in vain.
func (r *record) lastNews() errs.Text {
	machine := r.state().Machine
	news := "it was " + string(cmp.Or(machine.Status, provider.Pending))
	if machine.Detail != "" {
		news += ": " + machine.Detail
	}
	if err := r.lastError(); err != nil {
		return errs.Sprintf("%s; last error: %v", news, err)
	}
	return errs.Plain(news)
}

// isGone reports whether the machine is known to have stopped.
func (r *record) isGone() bool {
	state := r.state()
	return state.Entry.Released || state.Machine.Status.Ended()
}

// beingRequested reports whether a live owner has yet to hear back from the
// provider, which until then may call the machine gone, or create it after an End.
func (r *record) beingRequested() bool {
	entry := r.snapshot()
	return r.journaled() && !entry.Requested && r.journal.Alive(entry.Owner)
}

func withNotes(notes, newer map[string]string) map[string]string {
	merged := make(map[string]string, len(notes)+len(newer))
	maps.Copy(merged, notes)
	maps.Copy(merged, newer)
	return merged
}

func (r *record) saveNotes(notes provider.Notes) error {
	return r.updateAnyway(func(e *journal.Entry) { e.Notes = withNotes(e.Notes, notes) })
}

func (r *record) ref() provider.Ref {
	entry := r.snapshot()
	return provider.Ref{ID: r.id, Created: entry.CreatedAt, Notes: withNotes(entry.Notes, nil), Save: r.saveNotes}
}

// noteJob tells Reap of a job that spares the sandbox, or no longer does.
func (r *record) noteJob(id string, waited bool) error {
	err := r.update(func(e *journal.Entry) error {
		e.Jobs = slices.DeleteFunc(e.Jobs, func(job string) bool { return job == id })
		if !waited {
			e.Jobs = append(e.Jobs, id)
		}
		return nil
	})
	if err != nil {
		return errs.Errorf("record job %s: %w", id, err)
	}
	return nil
}

func (r *record) markDetached() error {
	return r.update(func(e *journal.Entry) error {
		e.Owner, e.Spared = "", true
		r.storeSteps(e)
		return nil
	})
}

func (r *record) addStep(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept := min(len(r.steps), maxSteps-1)
	r.steps = append(r.steps[:kept:kept], journal.Step{Time: time.Now(), Message: message})
}

// storeSteps puts the history, which only the requester sees being made, in the entry.
func (r *record) storeSteps(e *journal.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.requester {
		e.Steps = r.steps
	}
}

// pinHostKey trusts the first key that it sees, for the life of the reservation.
func (r *record) pinHostKey(_ string, _ net.Addr, key ssh.PublicKey) error {
	offered := string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))
	if r.snapshot().HostKey == "" {
		r.note(func(e *journal.Entry) { e.HostKey = cmp.Or(e.HostKey, offered) })
	}
	if pinned := r.snapshot().HostKey; pinned != offered {
		kind, _, _ := strings.Cut(pinned, " ")
		return errs.Errorf("the host key is now %s, not the %s key seen at first contact: the machine was reset or is another's",
			ssh.FingerprintSHA256(key), kind).Hint("cancel it and reserve anew")
	}
	return nil
}
