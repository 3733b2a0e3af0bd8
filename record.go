package gpudev

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// snapshot returns the entry, whose maps and slices are not to be changed.
func (s *Sandbox) snapshot() journal.Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entry
}

// update changes the entry, in the journal first if it is there.
func (s *Sandbox) update(change func(*journal.Entry) error) error {
	s.recording.Lock()
	defer s.recording.Unlock()
	if !s.journaled {
		return s.updateInMemory(change)
	}
	entry, err := s.client.journal.Update(s.id, change)
	if err == nil {
		s.setEntry(entry)
	}
	return err
}

// record is update for facts that hold whether or not the journal can be written.
func (s *Sandbox) record(change func(*journal.Entry)) {
	if err := s.updateAnyway(change); err != nil {
		s.client.logger.Warn("could not update the journal", "sandbox", s.id, "error", err)
	}
}

// updateAnyway makes the change in memory if the journal fails, since this
// process, at least, must still be able to end the machine.
func (s *Sandbox) updateAnyway(change func(*journal.Entry)) error {
	always := func(e *journal.Entry) error { change(e); return nil }
	err := s.update(always)
	if err != nil {
		s.recording.Lock()
		defer s.recording.Unlock()
		_ = s.updateInMemory(always)
	}
	return err
}

func (s *Sandbox) updateInMemory(change func(*journal.Entry) error) error {
	entry := s.snapshot()
	entry.Notes, entry.Jobs = maps.Clone(entry.Notes), slices.Clone(entry.Jobs)
	err := change(&entry)
	if err == nil {
		s.setEntry(entry)
	}
	return err
}

// reload picks up what other processes have written to the entry.
func (s *Sandbox) reload() {
	if !s.journaled {
		return
	}
	s.recording.Lock()
	defer s.recording.Unlock()
	switch entry, err := s.client.journal.Read(s.id); {
	case err == nil:
		s.setEntry(entry)
	case errors.Is(err, fs.ErrNotExist):
		// The request was refused, so its owner will never write that it was answered.
		_ = s.updateInMemory(func(e *journal.Entry) error { e.Requested = true; return nil })
	}
}

// setEntry keeps what only memory knows, after a write to the journal has failed.
func (s *Sandbox) setEntry(entry journal.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry.Notes = withNotes(s.entry.Notes, entry.Notes)
	entry.End = cmp.Or(entry.End, s.entry.End)
	entry.HostKey = cmp.Or(entry.HostKey, s.entry.HostKey)
	if entry.ExpiresAt.IsZero() {
		entry.ExpiresAt = s.entry.ExpiresAt
	}
	entry.Requested = entry.Requested || s.entry.Requested
	entry.Released = entry.Released || s.entry.Released
	s.entry = entry
}

func withNotes(notes, newer map[string]string) map[string]string {
	merged := make(map[string]string, len(notes)+len(newer))
	maps.Copy(merged, notes)
	maps.Copy(merged, newer)
	return merged
}

func (s *Sandbox) saveNotes(notes provider.Notes) error {
	return s.updateAnyway(func(e *journal.Entry) { e.Notes = withNotes(e.Notes, notes) })
}

func (s *Sandbox) ref() provider.Ref {
	entry := s.snapshot()
	return provider.Ref{ID: s.id, Created: entry.CreatedAt, Notes: withNotes(entry.Notes, nil), Save: s.saveNotes}
}

// noteJob tells Reap of a job that spares the sandbox, or no longer does.
func (s *Sandbox) noteJob(id string, waited bool) error {
	err := s.update(func(e *journal.Entry) error {
		e.Jobs = slices.DeleteFunc(e.Jobs, func(job string) bool { return job == id })
		if !waited {
			e.Jobs = append(e.Jobs, id)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("record job %s: %w", id, err)
	}
	return nil
}
