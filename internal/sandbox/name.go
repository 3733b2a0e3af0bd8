package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const namePoll = 250 * time.Millisecond

// ReserveUnique is Reserve, unless a live sandbox has spec.Name.
func (m *Manager) ReserveUnique(ctx, owner context.Context, spec Spec) (*Sandbox, error) {
	if spec.Name == "" {
		return m.Reserve(ctx, owner, spec)
	}
	if _, err := m.backends.resolve(spec); err != nil {
		return nil, err
	}
	// It is held throughout, as the name is in no entry between one offer and the next.
	unlock, err := m.claimName(ctx, spec.Name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return m.Reserve(ctx, owner, spec)
}

// GetOrReserve returns the live sandbox of spec.Name, or else a new, detached one.
func (m *Manager) GetOrReserve(ctx, owner context.Context, spec Spec) (*Sandbox, error) {
	if spec.Name == "" {
		return nil, errs.Invalid("{Spec.Name} is empty").Hint("give the name by which the next call finds the sandbox")
	}
	spec.Detach = true
	r, err := m.backends.resolve(spec)
	if err != nil {
		return nil, err
	}
	// Whoever holds it may yet leave a bad host for another, so what it has so far does not count.
	unlock, err := state.Lock(ctx, m.nameLock(spec.Name))
	if err != nil {
		return nil, errs.Errorf("wait for another call that reserves %q: %w", spec.Name, err)
	}
	defer unlock()
	// A call that was killed may have left one half made.
	if _, err := m.reap(ctx, func(entry journal.Entry) bool { return entry.Name == spec.Name }); err != nil {
		m.logger.Warn("could not reap the holder of a name", "name", spec.Name, "error", err)
	}
	live, _ := m.named(ctx, spec.Name)
	live = slices.DeleteFunc(live, func(s *Sandbox) bool { return s.Err() != nil })
	switch len(live) {
	case 0:
		return m.Reserve(ctx, owner, spec)
	case 1:
		return m.takeUp(ctx, live[0], r)
	}
	return nil, ambiguous(spec.Name, live)
}

// takeUp returns a sandbox that was found by its name, as Reserve would a new one.
func (m *Manager) takeUp(ctx context.Context, s *Sandbox, r request) (*Sandbox, error) {
	entry := s.record.snapshot()
	if !r.metBy(s.backend, entry) {
		disk := "no disk"
		if entry.Disk != "" {
			disk = "the disk " + entry.Disk
		}
		return nil, errs.Invalid("{Spec.Name} %q is the live sandbox %s, with %s on %s and %s, which is not what was asked for",
			entry.Name, human.ShortID(s.id), catalog.Describe(entry.GPU, entry.GPUCount), s.backend.name, disk).Hint("cancel it, or give another name")
	}
	if field := r.unmetBy(s.backend, entry); field != "" {
		return nil, errs.Invalid("%s is not known to hold for %q, which is the live sandbox %s", field, entry.Name, human.ShortID(s.id)).
			Hint("change that to use the sandbox as it is, or else cancel it or give another name")
	}
	m.leaveAttendant(s.backend, r.spec.OnEvent) // the first may have gone with a reboot
	if !r.spec.NoWait {
		ctx, cancel := context.WithTimeoutCause(ctx, r.spec.ReadyTimeout, notReadyError(r.spec.ReadyTimeout))
		defer cancel()
		if err := s.WaitReady(ctx); err != nil {
			return nil, err
		}
	}
	news := "Using the live sandbox " + human.ShortID(s.id)
	if !entry.ExpiresAt.IsZero() {
		news += ", which has " + human.Duration(entry.Left(time.Now())) + " left"
	}
	m.group.Post(event.New(event.Notice, "%s", news), r.spec.OnEvent)
	return s, nil
}

// metBy reports whether Reserve could have chosen such a machine.
func (r *request) metBy(b *backend, entry journal.Entry) bool {
	gpu, _ := catalog.Lookup(entry.GPU)
	return entry.Disk == r.want.Disk && slices.ContainsFunc(r.choices, func(c choice) bool {
		// A rehearsal has what the computer has, and a provider's default may have no GPU.
		sameGPUs := (c.gpu == "" || c.gpu == entry.GPU) && (c.count == entry.GPUCount || c.gpu == "" && c.count == 1 && entry.GPUCount == 0) &&
			(gpu.Name == "" || r.suits(gpu) == nil)
		return slices.Contains(c.backends, b) && (sameGPUs || b.name == LocalName)
	})
}

// unmetBy names a setting, beside those of metBy, that a live sandbox may break. It is "" if there is none.
// Of one from another state folder, only what its provider says is known.
func (r *request) unmetBy(b *backend, live journal.Entry) errs.Name {
	spec, entry := r.spec, live.Unheld()
	free := entry.Rate.Hourly == 0 && (entry.Free || b.name == LocalName)
	switch {
	case spec.MaxSpend > 0 && !free && (entry.MaxSpend == 0 || entry.MaxSpend > spec.MaxSpend):
		return "Spec.MaxSpend"
	case spec.MaxHourlyPrice > 0 && !free && (entry.Rate.Hourly == 0 || entry.Rate.Hourly > spec.MaxHourlyPrice):
		return "Spec.MaxHourlyPrice"
	case b.name == LocalName: // it rehearses the rest
	case !slices.Contains([]string{"", entry.Image, entry.AskedImage}, spec.Image):
		return "Spec.Image"
	case spec.Ref != "" && spec.Ref != entry.Ref:
		return "Spec.Ref"
	case entry.Spot && !spec.Spot && entry.GPU != "cpu-spot":
		return "Spec.Spot"
	}
	return ""
}

func (m *Manager) nameLock(name string) string {
	sum := sha256.Sum256([]byte(name))
	return filepath.Join(m.stateDir, "journal", "locks", "name-"+hex.EncodeToString(sum[:8]))
}

// claimName waits only until another claimant has a sandbox to name, or has given up.
func (m *Manager) claimName(ctx context.Context, name string) (unlock func(), err error) {
	for {
		if unlock, err = state.TryLock(m.nameLock(name)); err != nil {
			return nil, err
		}
		// A provider that does not answer must not keep the others from being used.
		if live, _ := m.named(ctx, name); len(live) > 0 {
			if unlock != nil {
				unlock()
			}
			return nil, errs.Invalid("{Spec.Name} %q is taken by the live sandbox %s on %s", name, human.ShortID(live[0].id), live[0].backend.name).
				Hint("use that one, cancel it, or give another name")
		}
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-ctx.Done():
			return nil, errs.Errorf("reserve: %w", ContextError(ctx))
		case <-time.After(namePoll):
		}
	}
}
