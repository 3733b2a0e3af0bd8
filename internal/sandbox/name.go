package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/state"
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

// claimName waits only until another claimant has a sandbox to name, or has given up.
func (m *Manager) claimName(ctx context.Context, name string) (unlock func(), err error) {
	sum := sha256.Sum256([]byte(name))
	path := filepath.Join(m.stateDir, "journal", "locks", "name-"+hex.EncodeToString(sum[:8]))
	for {
		if unlock, err = state.TryLock(path); err != nil {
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
