//go:build linux || darwin

package local

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local/box"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
	"github.com/gpudev-go/gpudev/internal/state"
)

const (
	role = "sandbox"
	// glance is the time between two looks at the owner, the queue and the
	// meter, which a timer does not follow through a laptop's sleep.
	glance = 100 * time.Millisecond
)

// wallClock is a variable so that tests can set it back.
var wallClock = time.Now

func init() { box.Serve(role, supervise) }

// plan is what a supervisor is told.
type plan struct {
	Record                record
	Dir, Home, OwnerLock  string
	Duration, MaxDuration time.Duration
	Keys                  [][]byte
	Pool                  pool
	Claim                 claim
	NoNamespaces          string // why it has none
}

// supervisor is used by one goroutine; others send it orders.
type supervisor struct {
	plan
	box    *box.Box
	folder sandboxDir
	login  *login
	ticket *ticket
	server *sshserver.Server
	orders chan func()

	meter     provider.Meter // runs from the start
	releaseAt watchdog.ReleaseAt

	watchers map[chan<- struct{}]bool
}

func supervise(b *box.Box, p plan) error {
	s := &supervisor{plan: p, box: b, orders: make(chan func()), watchers: map[chan<- struct{}]bool{}}
	defer s.release()
	if err := s.prepare(); err != nil {
		return err
	}
	if err := s.advance(); err != nil {
		return err
	}
	if err := b.Ready(); err != nil {
		return err
	}
	for !s.Record.Status.Ended() {
		pause := glance
		if s.Record.Status == provider.Active {
			pause = min(pause, s.Record.ExpiresAt.Sub(s.now()))
		}
		select {
		case carryOut := <-s.orders:
			carryOut()
		case signal := <-b.Signals:
			s.Record.killed(fmt.Sprintf("its supervisor got the signal %q", signal))
		case <-time.After(pause):
		}
		s.review()
	}
	return nil
}

func (s *supervisor) prepare() error {
	if s.Record.Disk == "" {
		if err := os.MkdirAll(s.Home, 0o755); err != nil {
			return err
		}
	}
	caller, outside := readCaller(), sandboxDir(s.Dir)
	view, err := s.arrangeHome(caller)
	if err != nil {
		return err
	}
	s.folder = sandboxDir(s.Dir)
	if s.login, err = newLogin(s.folder, outside, s.Home, caller, view); err != nil {
		return err
	}
	// A relative name keeps the socket's path within the system's limit.
	if err := os.Chdir(s.Dir); err != nil {
		return err
	}
	control, err := net.Listen("unix", controlFile)
	if err != nil {
		return err
	}
	go sshserver.Accept(control, s.attend)

	r := &s.Record
	r.PID, r.RunDir, r.Path, r.HostKey = s.box.PID, s.folder.path(runDir), s.login.path, s.login.hostKey.PublicKey().Marshal()
	log.Printf("supervisor %d started; the home folder is %s", r.PID, s.Home)
	s.ticket, err = s.Pool.join(context.Background(), s.Claim)
	return err
}

// advance moves up the queue, and starts the sandbox once its GPUs are free.
func (s *supervisor) advance() error {
	r := &s.Record
	position, err := s.ticket.try(context.Background())
	switch {
	case err != nil:
		return err
	case position > 0 && position == r.Position:
		return nil
	case position > 0:
		log.Printf("number %d in the queue", position)
		r.Status, r.Position = provider.Queued, position
		return s.publish()
	}
	if s.server, err = s.login.serve(s.box, s.Keys, s.ticket.visible()); err != nil {
		return err
	}
	r.Status, r.Position, r.Addr = provider.Active, 0, s.server.Addr()
	r.StartedAt = s.meter.Read(wallClock())
	r.ExpiresAt = r.StartedAt.Add(s.Duration)
	r.MeterOrigin = s.meter.Origin()
	log.Printf("serving SSH at %s with CUDA_VISIBLE_DEVICES=%s", r.Addr, s.ticket.visible())
	return s.publish()
}

// now is the time that compares with StartedAt and ExpiresAt.
func (s *supervisor) now() time.Time {
	if s.Record.StartedAt.IsZero() {
		return wallClock()
	}
	return s.meter.Read(wallClock())
}

// review ends the sandbox if its time has come.
func (s *supervisor) review() {
	r, now := &s.Record, s.now()
	switch {
	case r.Status.Ended():
	case r.Status == provider.Active && !now.Before(r.ExpiresAt):
		r.Status, r.EndedAt = provider.Expired, r.ExpiresAt
	case !exists(s.folder.path(aliveFile)):
		r.Status, r.Reason = provider.Cancelled, "its state folder was removed"
	case s.OwnerLock != "" && !state.Held(s.OwnerLock) && !watchdog.Spared(r.RunDir):
		r.Status, r.Reason = provider.Cancelled, "the program that reserved it has gone"
	case s.releaseAt.Due(r.RunDir, wallClock(), now):
		r.Status, r.Reason = provider.Cancelled, "nobody collected its run in time"
	case r.Status == provider.Queued:
		if err := s.advance(); err != nil {
			r.Status, r.Reason = provider.Failed, err.Error()
		}
	}
}

// release says why the sandbox ends before it cuts the connections, so that clients can ask.
func (s *supervisor) release() {
	r := &s.Record
	ended := r.Status.Ended()
	if ended {
		if r.EndedAt.IsZero() {
			r.EndedAt = s.now()
		}
		log.Println(r.Status, r.Reason)
		_ = s.folder.write(*r) // on a full disk it ends all the same, and reads as killed
	}
	if s.server != nil {
		s.server.Close()
	}
	s.box.KillAll()
	s.ticket.leave()
	if !ended {
		return // the starter may give the same locks to another supervisor
	}
	for _, disk := range s.box.Files[1:] {
		unlock(disk)
	}
	r.Swept = true
	_ = s.folder.write(*r)
	_, _ = tree.Remove(s.folder.path(homeDir)), tree.Remove(r.RunDir)
}

func (s *supervisor) publish() error {
	if err := s.folder.write(s.Record); err != nil {
		return err
	}
	for watcher := range s.watchers {
		select {
		case watcher <- struct{}{}:
		default:
		}
	}
	return nil
}

// attend serves one control connection. It stays open until the supervisor
// exits, which is how clients learn of that without polling.
func (s *supervisor) attend(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var o order
	orders, replies := json.NewDecoder(conn), json.NewEncoder(conn)
	if orders.Decode(&o) != nil {
		return
	}
	changes, gone := make(chan struct{}, 1), make(chan struct{})
	s.orders <- func() {
		_ = replies.Encode(s.obey(o))
		s.watchers[changes] = true
	}
	defer func() { s.orders <- func() { delete(s.watchers, changes) } }()
	go func() {
		defer close(gone)
		_ = orders.Decode(new(order))
	}()
	for {
		select {
		case <-changes:
			_ = json.NewEncoder(conn).Encode(reply{})
		case <-gone:
			return
		}
	}
}

func (s *supervisor) obey(o order) reply {
	r := &s.Record
	switch o.Do {
	case doWatch:
	case doEnd:
		r.Status = provider.Cancelled
	case doPreempt:
		r.Status, r.Reason, r.Preempted = provider.Failed, "the provider took it back", true
	case doDrop:
		if s.server != nil {
			s.server.DropConnections()
		}
	case doDetach:
		s.OwnerLock = ""
	case doExtend:
		return s.extend(o.By)
	default:
		return reply{Error: fmt.Sprintf("the gpudev that started this sandbox is too old to %s it", o.Do)}
	}
	return reply{}
}

func (s *supervisor) extend(by time.Duration) reply {
	if room := s.MaxDuration - s.Duration; s.MaxDuration > 0 && by > room {
		return reply{OverLimit: true, Error: fmt.Sprintf("the limit leaves room for %s more", room.Truncate(time.Second))}
	}
	before := s.Record.ExpiresAt
	if s.Record.Status == provider.Active {
		s.Record.ExpiresAt = before.Add(by)
	}
	if err := s.publish(); err != nil {
		s.Record.ExpiresAt = before
		return reply{Error: err.Error()}
	}
	s.Duration += by
	return reply{}
}
