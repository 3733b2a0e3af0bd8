package sandbox

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshtarget"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	// A provider may put keys in place some time after sshd has started.
	installedKeyTimeout = 2 * time.Minute
	userKeyTimeout      = 15 * time.Second
	// reconnectTimeout is for a machine that is long past its boot, and does not answer.
	reconnectTimeout = time.Minute
)

// Connect returns a handle on a machine of the user's own.
func (m *Manager) Connect(ctx context.Context, target string) (*Sandbox, error) {
	access, err := sshtarget.Resolve(target, m.keys)
	if err != nil {
		return nil, err
	}
	s := m.newSandbox(nil, journal.Entry{ID: target, Provider: "ssh", CreatedAt: time.Now()}, false)
	s.record.setMachine(provider.Machine{
		Status: provider.Active, SSHCommand: "ssh ssh://" + strings.TrimPrefix(strings.TrimSpace(target), "ssh://"), Host: access.Addr, User: access.User,
	})
	conn, err := s.openLink(access)
	if err != nil {
		return nil, err
	}
	if err := conn.host.Ready(ctx); err != nil {
		return nil, errors.Join(s.named(err), conn.host.Close())
	}
	close(s.link.ready)
	s.startWatching()
	return s, nil
}

// WaitReady returns once a command has run over SSH.
func (s *Sandbox) WaitReady(ctx context.Context) error {
	err := s.awaitReady(ctx)
	if err != nil && ctx.Err() != nil {
		err = errs.Errorf("%w (%s)", ContextError(ctx), s.record.lastNews())
	}
	return s.named(err)
}

func (s *Sandbox) awaitReady(ctx context.Context) error {
	if s.Err() != nil || s.link.isReady() {
		return s.Err()
	}
	s.startWatching()
	ctx, cancel := wait.EndingWith(ctx, s.lease.life)
	defer cancel()
	select {
	case s.link.connecting <- struct{}{}:
		defer func() { <-s.link.connecting }()
	case <-ctx.Done():
		return cmp.Or(s.Err(), ctx.Err())
	}
	if s.link.isReady() {
		return s.Err()
	}
	if err := s.connect(ctx); err != nil {
		return cmp.Or(s.Err(), err)
	}
	if s.record.requester {
		s.announceReady()
	}
	close(s.link.ready)
	s.manager.group.Go(s.keepAlive)
	return nil
}

func (s *Sandbox) announceReady() {
	state := s.State()
	machine := catalog.Describe(state.Entry.GPU, state.Entry.GPUCount)
	message := "Ready — " + machine
	if state.Machine.SSHCommand != "" {
		message += " · " + state.Machine.SSHCommand
	}
	s.record.addStep("Ready")
	s.emit(event.Event{Kind: event.Ready, Message: errs.Plain(message), Machine: machine})
}

// connect repeats its attempts until the machine is usable, or clearly never will be.
func (s *Sandbox) connect(ctx context.Context) error {
	limits := s.link.limits
	late, err := within(ctx, limits.load, s.awaitActive)
	if late {
		return s.blameHost(errs.Errorf("%w: it had not started after %s (%s)", errs.ErrTimeout, human.Duration(limits.load), s.record.lastNews()).
			Hint("raise {Spec.ReadyTimeout} to give each host longer"))
	}
	if err != nil {
		return err
	}
	var refusedSince time.Time
	for start := time.Now(); ; {
		temporary, err := s.attemptConnection(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		s.manager.logger.Debug("not ready yet", "sandbox", s.id, "error", err)
		s.record.setLastErr(err)
		if errors.Is(err, errs.ErrAuth) && refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		booted := !s.Owned() && time.Since(s.record.snapshot().CreatedAt) > DefaultReadyTimeout
		switch {
		case !temporary, errors.Is(err, sshconn.ErrHostKey), errors.Is(err, sshconn.ErrLoginKey), errors.Is(err, provider.ErrElsewhere),
			booted && (errors.Is(err, errs.ErrAuth) || time.Since(start) > reconnectTimeout):
			return err
		case errors.Is(err, errs.ErrAuth) && time.Since(refusedSince) > s.keyTimeout():
			return s.blameHost(err)
		case limits.login > 0 && time.Since(start) > limits.login:
			return s.blameHost(errs.Errorf("it let nobody in for %s: %w", human.Duration(limits.login), err))
		}
		if !wait.Sleep(ctx, wait.Backoff(start, 2*time.Second), nil) {
			return err
		}
	}
}

func (s *Sandbox) keyTimeout() time.Duration {
	if s.link.current().access.UserKeys || !s.record.journaled() {
		return userKeyTimeout
	}
	return installedKeyTimeout
}

func (s *Sandbox) awaitActive(ctx context.Context) error {
	if !s.record.requester && s.State().Status() != provider.Active {
		wait.Wake(s.recheck) // what this handle knows may be old
	}
	for {
		status, lastErr := s.record.takeStatus()
		switch {
		case status == provider.Active:
			return nil
		case errors.Is(lastErr, errs.ErrAuth), errors.Is(lastErr, provider.ErrElsewhere):
			return lastErr
		}
		select {
		case <-s.news:
		case <-ctx.Done():
			if lastErr != nil {
				s.record.setLastErr(lastErr)
			}
			return ctx.Err()
		}
	}
}

func (s *Sandbox) attemptConnection(ctx context.Context) (temporary bool, err error) {
	conn := s.link.current()
	if conn.host == nil {
		access, err := s.findAccess(ctx)
		if err != nil {
			return !errors.Is(err, errors.ErrUnsupported), err
		}
		if conn, err = s.openLink(access); err != nil {
			return false, err
		}
	}
	if err := conn.host.Ready(ctx); err != nil {
		return true, err
	}
	err = s.prepare(ctx)
	return errors.Is(err, errs.ErrConnectionLost), err
}

func (s *Sandbox) findAccess(ctx context.Context) (provider.Access, error) {
	access, err := s.backend.driver.Access(ctx, s.record.ref())
	access.RunDir = cmp.Or(access.RunDir, watchdog.Dir(s.id))
	if access.HostKey == nil {
		access.HostKey = s.record.pinHostKey
	}
	return access, s.backend.wrap(err)
}

func (s *Sandbox) openLink(access provider.Access) (connection, error) {
	return s.link.open(s.lease.life, func() connection { return s.newConnection(access) })
}

// runsUnvisited is true of a machine that is still up, and that this handle has never logged in to.
func (s *Sandbox) runsUnvisited() bool {
	return !s.link.isReady() && !s.record.isGone() && s.State().Status() == provider.Active
}

// visit runs work over a connection of its own, since an ended handle opens no link.
func (s *Sandbox) visit(ctx context.Context, work func(connection) error) error {
	access, err := s.findAccess(ctx)
	if err != nil {
		return err
	}
	conn := s.newConnection(access)
	defer func() { _ = conn.host.Close() }()
	return work(conn)
}

// newConnection touches no network.
func (s *Sandbox) newConnection(access provider.Access) connection {
	host := remote.New(remote.Config{
		Access: access, Keys: s.manager.keys, Logger: s.manager.logger.With("sandbox", s.id),
		OnLost: func() { wait.Wake(s.recheck); wait.Wake(s.link.redial) },
	})
	files := filesync.Config{Remote: filesync.OverSSH(host), Machine: s.id, LedgerDir: filepath.Join(s.manager.stateDir, "transfers")}
	if !s.external() {
		files.HomeAlias = homeAlias
	}
	return connection{access, host, filesync.New(files)}
}

// prepare does what a machine needs after a first login, and again after a restart.
func (s *Sandbox) prepare(ctx context.Context) error {
	if err := s.renew(ctx); err != nil {
		return err
	}
	preparer, ok := s.backend.driver.(provider.Preparer)
	if !ok {
		return nil
	}
	// Staging may take longer than the owner is allowed to be silent.
	defer s.keepRenewing(ctx)()
	return s.backend.wrap(preparer.Prepare(ctx, s.record.ref(), s.link.current().host, s.step))
}
