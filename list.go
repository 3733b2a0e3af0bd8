package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Get finds a sandbox by its id or a prefix of it, ended ones too, or by the
// name of a live one. It does not take ownership. It returns [ErrNotFound], or
// [ErrInvalid] if ref fits several. Given a whole id that the provider does not
// answer about, it returns the handle beside the error, so that it can be cancelled.
func (c *Client) Get(ctx context.Context, ref string) (*Sandbox, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	if ref == "" || !validName(ref) {
		return nil, fmt.Errorf("%w: %.80q is no sandbox id or name; List shows them", ErrInvalid, ref)
	}
	if s, err := c.recorded(ref); s != nil && err == nil {
		return s, s.named(s.refresh(ctx))
	}

	live, problem := c.find(ctx, provider.Filter{})
	matches := slices.DeleteFunc(slices.Clone(live), func(s *Sandbox) bool {
		info := s.Info()
		return info.Name != ref || info.Status.ended()
	})
	if prefix := strings.ToLower(ref); len(matches) == 0 {
		matches, problem = c.find(ctx, provider.Filter{Prefix: prefix, Ended: true})
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		ids := make([]string, min(len(matches), 10))
		for i := range ids {
			ids[i] = matches[i].id
		}
		return nil, fmt.Errorf("%w: %q fits %d sandboxes; give an id: %s", ErrInvalid, ref, len(matches), strings.Join(ids, ", "))
	case problem != nil:
		return nil, fmt.Errorf("look for sandbox %q: %w", ref, problem)
	}
	return nil, fmt.Errorf("%w: no sandbox has the id or name %q; List shows the live ones", ErrNotFound, ref)
}

// List returns the sandboxes with any of these statuses, oldest first; with
// none given, the live ones. It does not take ownership. If a provider fails,
// it returns the rest beside the error.
func (c *Client) List(ctx context.Context, statuses ...Status) ([]*Sandbox, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	found, err := c.find(ctx, provider.Filter{Ended: slices.ContainsFunc(statuses, Status.ended)})
	return slices.DeleteFunc(found, func(s *Sandbox) bool {
		status := s.Info().Status
		return len(statuses) == 0 && status.ended() || len(statuses) > 0 && !slices.Contains(statuses, status)
	}), err
}

// find joins what the providers list with what the journal knows, since either may lack a machine.
func (c *Client) find(ctx context.Context, filter provider.Filter) ([]*Sandbox, error) {
	listed, listErr := gather(c.backends.enabled, func(b *backend) ([]*Sandbox, error) {
		machines, err := b.driver.List(ctx, filter)
		var found []*Sandbox
		for _, machine := range machines {
			if strings.HasPrefix(machine.ID, filter.Prefix) {
				found = append(found, c.listedHandle(b, machine))
			}
		}
		return found, b.wrap(err)
	})
	seen := map[string]bool{}
	for _, s := range listed {
		seen[s.id] = true
	}

	entries, liveErr := c.journal.Live()
	var endedErr error
	if filter.Ended {
		var ended []journal.Entry
		ended, endedErr = c.journal.Ended(filter.Prefix)
		entries = append(entries, ended...)
	}
	entries = slices.DeleteFunc(entries, func(e journal.Entry) bool {
		skip := seen[e.ID] || !strings.HasPrefix(e.ID, filter.Prefix)
		seen[e.ID] = true
		return skip
	})
	unlisted, refreshErr := gather(entries, func(entry journal.Entry) ([]*Sandbox, error) {
		s, err := c.handle(entry)
		if s == nil {
			return nil, err
		}
		if err = s.refresh(ctx); errors.Is(err, provider.ErrElsewhere) {
			return nil, nil
		}
		return []*Sandbox{s}, s.named(err)
	})

	found := slices.Concat(listed, unlisted)
	slices.SortFunc(found, func(x, y *Sandbox) int {
		return cmp.Or(x.snapshot().CreatedAt.Compare(y.snapshot().CreatedAt), cmp.Compare(x.id, y.id))
	})
	return found, errors.Join(listErr, liveErr, endedErr, refreshErr)
}

// listedHandle returns a handle on a machine that a provider has listed.
func (c *Client) listedHandle(b *backend, machine provider.Machine) *Sandbox {
	s := c.handleOn(b, machine.ID)
	// A listing may lag behind what a handle that is in use knows.
	if !s.snapshot().Released && !c.tracks(s) {
		s.observe(machine)
	}
	return s
}

// handleOn returns a handle on a provider's machine, whether or not the journal has it.
func (c *Client) handleOn(b *backend, id string) *Sandbox {
	if s, _ := c.recorded(id); s != nil {
		return s
	}
	return c.newSandbox(b, journal.Entry{ID: id, Provider: b.name}, false)
}

// recorded returns a handle on the journal's entry with exactly this id, or nil.
func (c *Client) recorded(id string) (*Sandbox, error) {
	if strings.ContainsAny(id, `/\.:`) {
		return nil, nil
	}
	entry, err := c.journal.Read(id)
	if err != nil {
		return nil, err
	}
	return c.handle(entry)
}

// handle returns this client's handle on an entry, or nil if it may not use that provider.
func (c *Client) handle(entry journal.Entry) (*Sandbox, error) {
	for _, s := range c.handles() {
		if s.id == entry.ID && !s.private.Load() {
			return s, nil
		}
	}
	b, err := c.backends.recorded(entry.Provider)
	if b == nil {
		return nil, err
	}
	return c.newSandbox(b, entry, true), nil
}

func (c *Client) tracks(s *Sandbox) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found := c.active[s]
	return found
}
