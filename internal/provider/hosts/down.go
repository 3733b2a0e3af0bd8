package hosts

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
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
	if err := h.driver.abandoned.add(name, h.address); err != nil {
		return err
	}
	h.chase()
	return nil
}

// chase calls the host in the background, until it knows of all that was given up on it.
func (h *host) chase() {
	h.mu.Lock()
	chasing := h.chasing
	h.chasing = true
	h.mu.Unlock()
	if chasing {
		return
	}
	d := h.driver
	d.background(func() {
		for start := time.Now(); h.keepChasing() && wait.Sleep(d.life, time.Second+wait.Backoff(start, 15*time.Second), nil); {
			_, _ = h.call(d.life, callTimeout, "list") // every call tells it
		}
	})
}

func (h *host) keepChasing() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.chasing = len(h.driver.abandoned.list().on(h))+len(h.driver.droppedHomes.list().on(h)) > 0
	return h.chasing
}
