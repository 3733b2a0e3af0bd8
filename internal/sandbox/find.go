package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Get finds a sandbox by its id or a prefix of it, or by the name of a live one. It may return one beside an error.
func (m *Manager) Get(ctx context.Context, ref string) (*Sandbox, error) {
	if ref == "" || !ValidName(ref) {
		return nil, errs.Invalid("%.80q is no sandbox id or name", ref).Hint("{Client.List} shows them")
	}
	if s, err := m.Recorded(ref); err == nil {
		return s, s.Refresh(ctx)
	}

	matches, problem := m.named(ctx, ref)
	if len(matches) == 0 {
		matches, problem = m.find(ctx, provider.Filter{Prefix: strings.ToLower(ref), Ended: true})
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return nil, ambiguous(ref, matches)
	case problem != nil:
		return nil, errs.Errorf("look for sandbox %q: %w", ref, problem)
	}
	return nil, errs.Errorf("%w: no sandbox has the id or name %q", errs.ErrNotFound, ref).Hint("{Client.List} shows the live ones")
}

func ambiguous(ref string, matches []*Sandbox) error {
	ids := make([]string, min(len(matches), 10))
	for i := range ids {
		ids[i] = matches[i].id
	}
	return errs.Invalid("%q fits %d sandboxes", ref, len(matches)).Hint("give an id: %s", strings.Join(ids, ", "))
}

// named returns the live sandboxes of this name. It may return some beside an error.
func (m *Manager) named(ctx context.Context, name string) ([]*Sandbox, error) {
	found, err := m.find(ctx, provider.Filter{})
	return slices.DeleteFunc(found, func(s *Sandbox) bool {
		state := s.State()
		return state.Entry.Name != name || state.Status().Ended()
	}), err
}

// List returns the sandboxes with any of these statuses, else the live ones. It may return some beside an error.
func (m *Manager) List(ctx context.Context, statuses []provider.Status) ([]*Sandbox, error) {
	found, err := m.find(ctx, provider.Filter{Ended: slices.ContainsFunc(statuses, provider.Status.Ended)})
	return slices.DeleteFunc(found, func(s *Sandbox) bool {
		status := s.State().Status()
		return len(statuses) == 0 && status.Ended() || len(statuses) > 0 && !slices.Contains(statuses, status)
	}), err
}

// find joins what the providers list with what the journal knows, since either may lack a machine.
func (m *Manager) find(ctx context.Context, filter provider.Filter) ([]*Sandbox, error) {
	listed, listErr := wait.Gather(m.backends.enabled, func(b *backend) ([]*Sandbox, error) {
		machines, err := b.driver.List(ctx, filter)
		var found []*Sandbox
		for _, machine := range machines {
			if !strings.HasPrefix(machine.ID, filter.Prefix) {
				continue
			}
			if s := m.listedHandle(b, machine); s != nil {
				found = append(found, s)
			}
		}
		return found, b.wrap(err)
	})
	seen := map[string]bool{}
	for _, s := range listed {
		seen[s.id] = true
	}

	entries, liveErr := m.journal.Live()
	var endedErr error
	if filter.Ended {
		var ended []journal.Entry
		ended, endedErr = m.journal.Ended(filter.Prefix)
		entries = append(entries, ended...)
	}
	entries = slices.DeleteFunc(entries, func(e journal.Entry) bool {
		skip := seen[e.ID] || !strings.HasPrefix(e.ID, filter.Prefix)
		seen[e.ID] = true
		return skip
	})
	unlisted, refreshErr := wait.Gather(entries, func(entry journal.Entry) ([]*Sandbox, error) {
		s, err := m.handle(entry)
		if s == nil {
			return nil, err
		}
		if err = s.Refresh(ctx); errors.Is(err, provider.ErrElsewhere) {
			return nil, nil
		}
		return []*Sandbox{s}, err
	})

	found := slices.Concat(listed, unlisted)
	slices.SortFunc(found, func(x, y *Sandbox) int {
		return cmp.Or(x.record.snapshot().CreatedAt.Compare(y.record.snapshot().CreatedAt), cmp.Compare(x.id, y.id))
	})
	return found, errors.Join(listErr, liveErr, endedErr, refreshErr)
}

// listedHandle returns a handle on a machine that a provider has listed. It is nil for news of a
// journaled machine's end, which must be read with its notes, since those may say why.
func (m *Manager) listedHandle(b *backend, machine provider.Machine) *Sandbox {
	s := m.handleOn(b, machine.ID)
	switch {
	case s.record.snapshot().Released:
	case s.record.journaled() && machine.Status.Ended():
		return nil
	case !m.tracks(s): // a listing may lag behind what a handle that is in use knows
		s.observe(machine)
	}
	return s
}

// handleOn returns a handle on a provider's machine, whether or not the journal has it.
func (m *Manager) handleOn(b *backend, id string) *Sandbox {
	if s, err := m.Recorded(id); err == nil {
		return s
	}
	return m.newSandbox(b, journal.Entry{ID: id, Provider: b.name}, false)
}

// Entry returns the journal's entry with exactly this id, or fs.ErrNotExist.
func (m *Manager) Entry(id string) (journal.Entry, error) {
	if strings.ContainsAny(id, `/\.:`) {
		return journal.Entry{}, fs.ErrNotExist
	}
	return m.journal.Read(id)
}

// Recorded returns a handle on what Entry finds, and does not ask the provider.
func (m *Manager) Recorded(id string) (*Sandbox, error) {
	entry, err := m.Entry(id)
	if err != nil {
		return nil, err
	}
	s, err := m.handle(entry)
	if s == nil {
		return nil, cmp.Or(err, missingProvider(entry.Provider))
	}
	return s, nil
}

// handle returns this client's handle on an entry, or nil if it may not use that provider.
func (m *Manager) handle(entry journal.Entry) (*Sandbox, error) {
	for _, s := range m.handles() {
		if s.id == entry.ID && !s.private.Load() {
			return s, nil
		}
	}
	b, err := m.backends.recorded(entry.Provider)
	if b == nil {
		return nil, err
	}
	return m.newSandbox(b, entry, true), nil
}
