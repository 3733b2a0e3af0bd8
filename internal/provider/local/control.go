//go:build linux || darwin

package local

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const (
	// maxSocketPath is the longest that every system takes.
	maxSocketPath = 103
	askTime       = 30 * time.Second
)

type verb string

const (
	doWatch   verb = "watch"
	doEnd     verb = "end"
	doPreempt verb = "preempt"
	doDrop    verb = "drop"
	doDetach  verb = "detach"
	doExtend  verb = "extend"
)

// order is the one message that a control connection brings. The supervisor
// replies, and replies again at each change, until it exits.
type order struct {
	Do verb          `json:"do"`
	By time.Duration `json:"by,omitzero"`
}

type reply struct {
	Error     string `json:"error,omitzero"`
	OverLimit bool   `json:"overLimit,omitzero"`
}

func (s sandboxDir) dial(ctx context.Context) (net.Conn, error) {
	path := s.path(controlFile)
	if len(path) > maxSocketPath {
		link := "/tmp/gpudev-" + rand.Text()
		if err := os.Symlink(path, link); err != nil {
			return nil, err
		}
		defer func() { _ = os.Remove(link) }()
		path = link
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// converse sends an order and passes on each reply, until more says no or the
// supervisor exits. It is an error to get no reply at all.
func (s sandboxDir) converse(ctx context.Context, o order, more func(reply) bool) error {
	conn, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := json.NewEncoder(conn).Encode(o); err != nil {
		return err
	}
	replies := json.NewDecoder(conn)
	for heard := false; ; heard = true {
		var r reply
		if err := replies.Decode(&r); err != nil {
			if heard || ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		}
		if !more(r) {
			return nil
		}
	}
}

// follow sends an order, and calls changed at each change until the supervisor has exited.
func (s sandboxDir) follow(ctx context.Context, o order, changed func()) error {
	return s.converse(ctx, o, func(reply) bool {
		changed()
		return true
	})
}

// ask sends an order and returns once it has been carried out.
func (s sandboxDir) ask(ctx context.Context, o order) error {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	var answer reply
	err := s.converse(ctx, o, func(r reply) bool {
		answer = r
		return false
	})
	switch {
	case err != nil:
		return s.unheard(err)
	case answer.OverLimit:
		return errs.Errorf("%w: %s", errs.ErrSpendLimit, answer.Error)
	case answer.Error != "":
		return errors.New(answer.Error)
	}
	return nil
}

// unheard explains why a supervisor did not reply.
func (s sandboxDir) unheard(err error) error {
	id := filepath.Base(string(s))
	r, missing := s.read()
	switch {
	case missing != nil:
		return errs.Errorf("local sandbox %s: %w", id, errs.ErrNotFound)
	case r.Status == provider.Expired:
		return errs.Errorf("local sandbox %s: %w", id, errs.ErrExpired)
	case r.Status.Ended():
		cause := r.machine(s).Cause
		if cause == nil {
			cause = errs.ErrCancelled
		}
		return errs.Errorf("local sandbox %s: %w", id, cause)
	case r.elsewhere():
		return r.elsewhereError()
	}
	return errs.Errorf("the supervisor of local sandbox %s does not answer: %w", id, err)
}
