package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

const rememberBadHost = 24 * time.Hour

// bootLimits say when a host is left for another. Zero is no limit but Spec.ReadyTimeout.
type bootLimits struct {
	load  time.Duration // until the provider calls the machine active
	login time.Duration // from then until the client is in
}

// bootLimits leaves a slow host only while there is time to try another.
func (r *request) bootLimits(from candidate, readyBy time.Time, slowHosts int) bootLimits {
	if !from.backend.traits.BadHosts || r.spec.NoWait {
		return bootLimits{}
	}
	limits := bootLimits{load: r.spec.ReadyTimeout / 4, login: r.spec.ReadyTimeout / 6}
	// The user's own image may be so large that every host is slow.
	ownImage := !slices.Contains([]string{"", provider.ImageCUDAPyTorch, provider.ImageROCmPyTorch}, r.spec.Image)
	if time.Until(readyBy) < 2*limits.load || slowHosts > 0 && ownImage {
		limits.load = 0
	}
	return limits
}

// within runs work for up to limit, or without one for 0.
func within(ctx context.Context, limit time.Duration, work func(context.Context) error) (late bool, _ error) {
	if limit == 0 {
		return false, work(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := work(limited)
	return err != nil && ctx.Err() == nil && limited.Err() != nil, err
}

// blameHost marks a failure to boot as the host's, where hosts are known to be at fault.
func (s *Sandbox) blameHost(err error) error {
	if !s.record.requester || !s.backend.traits.BadHosts {
		return err
	}
	return errs.Errorf("%w: %w", provider.ErrBadHost, err)
}

// badHost is a file in the state folder, whose time of change is when the host failed.
type badHost struct {
	Provider string `json:"provider"`
	Host     string `json:"host"`
	Reason   string `json:"reason"`
}

func (m *Manager) badHostsDir() string { return filepath.Join(m.stateDir, "bad-hosts") }

func (m *Manager) badHostPath(c candidate) string {
	sum := sha256.Sum256([]byte(c.place()))
	return filepath.Join(m.badHostsDir(), hex.EncodeToString(sum[:8])+".json")
}

// noteIfBadHost remembers the host if err blames it, and forgets those whose day is over.
func (m *Manager) noteIfBadHost(c candidate, err error) {
	if !errors.Is(err, provider.ErrBadHost) || c.offer.Host == "" {
		return
	}
	files, _ := os.ReadDir(m.badHostsDir())
	for _, file := range files {
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > rememberBadHost {
			_ = os.Remove(filepath.Join(m.badHostsDir(), file.Name()))
		}
	}
	if err := state.WriteJSON(m.badHostPath(c), badHost{c.backend.name, c.offer.Host, err.Error()}); err != nil {
		m.logger.Warn("could not remember a bad host", "error", err)
	}
}

// failedAt is zero for a host that has not failed within a day.
func (m *Manager) failedAt(c candidate) time.Time {
	if c.offer.Host == "" {
		return time.Time{}
	}
	info, err := os.Stat(m.badHostPath(c))
	if err != nil || time.Since(info.ModTime()).Abs() > rememberBadHost {
		return time.Time{}
	}
	return info.ModTime()
}

// badHostsLast moves bad hosts to the end, the latest failure last. They are not
// dropped, since the fault may have been this computer's network.
func (m *Manager) badHostsLast(candidates []candidate) []candidate {
	failed := map[string]time.Time{}
	for _, c := range candidates {
		failed[c.place()] = m.failedAt(c)
	}
	slices.SortStableFunc(candidates, func(x, y candidate) int { return failed[x.place()].Compare(failed[y.place()]) })
	return candidates
}

// place tells candidates apart as far as their hosts are known.
func (c candidate) place() string { return c.backend.name + "/" + c.offer.Host }
