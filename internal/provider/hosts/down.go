package hosts

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/state"
)

// downFor takes in a call that began at start and failed, and returns for how
// long the host has been down. Silence alone proves nothing, since this computer
// may be the one that is cut off: the port must be refused, or another host answer.
func (h *host) downFor(ctx context.Context, start time.Time, err error) time.Duration {
	if !sshconn.Transient(err) || ctx.Err() != nil {
		return 0
	}
	down := errors.Is(err, syscall.ECONNREFUSED) || h.anotherAnswers(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return 0
	case !down:
		h.downSince = time.Time{}
		return 0
	case h.downSince.IsZero() || start.Sub(h.downUntil) > callTimeout:
		// The link may have come back only now, so the count starts here.
		h.downSince = time.Now()
	}
	h.downUntil = time.Now()
	return time.Since(h.downSince)
}

func (h *host) anotherAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, _ := wait.Gather(h.driver.hosts, func(other *host) ([]bool, error) {
		if other == h {
			return nil, nil
		}
		if _, err := other.call(ctx, 2*look, "ping"); err != nil {
			return nil, err
		}
		cancel()
		return []bool{true}, nil
	})
	return len(answers) > 0
}

// abandon has the sandbox ended as soon as any client of this state folder reaches its host.
func (h *host) abandon(name string) error {
	d := h.driver
	if err := d.abandoned.add(name, h.target); err != nil {
		return err
	}
	h.mu.Lock()
	chasing := h.chasing
	h.chasing = true
	h.mu.Unlock()
	if !chasing {
		d.background(h.chase)
	}
	return nil
}

func (h *host) chase() {
	d := h.driver
	for start := time.Now(); h.keepChasing() && wait.Sleep(d.life, time.Second+wait.Backoff(start, 15*time.Second), nil); {
		_, _ = h.call(d.life, callTimeout, "list") // every call carries the abandoned
	}
}

func (h *host) keepChasing() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.chasing = slices.Contains(slices.Collect(maps.Values(h.driver.abandoned.list())), h.target)
	return h.chasing
}

// abandoned is a folder with a file for each sandbox that was given up without
// its host's knowing. It has the sandbox's name, and holds the target. Every
// host is told, since one that shares a disk with the silent one may want it.
type abandoned string

// owed maps sandboxes' names to their targets.
type owed map[string]string

var sandboxName = regexp.MustCompile(`^[0-9a-f-]{36}\.[0-9a-f]+$`)

func abandonedIn(dir string) abandoned { return abandoned(filepath.Join(dir, "abandoned")) }

func (a abandoned) add(name, target string) error {
	if err := os.MkdirAll(string(a), 0o700); err != nil {
		return err
	}
	return state.WriteFile(filepath.Join(string(a), name), []byte(target))
}

func (a abandoned) has(name string) bool {
	_, err := os.Stat(filepath.Join(string(a), name))
	return err == nil
}

func (a abandoned) list() owed {
	entries, _ := os.ReadDir(string(a))
	found := owed{}
	for _, entry := range entries {
		target, err := os.ReadFile(filepath.Join(string(a), entry.Name()))
		if err == nil && sandboxName.MatchString(entry.Name()) {
			found[entry.Name()] = string(target)
		}
	}
	return found
}

// settle forgets those that their own host has been told of.
func (a abandoned) settle(told owed, target string) {
	for name, its := range told {
		if its == target {
			_ = os.Remove(filepath.Join(string(a), name)) // else it is told again
		}
	}
}

func (o owed) names() []string { return slices.Sorted(maps.Keys(o)) }
