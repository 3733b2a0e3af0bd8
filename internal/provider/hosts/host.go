package hosts

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshtarget"
)

const (
	// callTimeout is for a host whose sshd lives while its files or its commands hang.
	callTimeout = 40 * time.Second
	// surveyTimeout is longer, since a driver that is not loaded wakes each GPU in turn.
	surveyTimeout = 90 * time.Second
	maxAnswer     = 16 << 20
)

// host is one target, with this client's connections to it.
type host struct {
	address
	driver *driver
	name   string // its Location

	poolMu sync.Mutex // apart from mu, since ssh_config may run a slow command
	pool   *sshconn.Pool

	mu        sync.Mutex
	trouble   error // why it was last left out
	downSince time.Time
	downUntil time.Time // the last sign of that
	chasing   bool      // a goroutine is trying to reach it, for what was given up there
}

// answer is what a call printed.
type answer struct {
	host       *host
	boot, root string
	lines      [][]string // their words
}

// all returns the rest of each line that begins with word and has at least so many more.
func (a answer) all(word string, least int) (found [][]string) {
	for _, line := range a.lines {
		if len(line) > least && line[0] == word {
			found = append(found, line[1:])
		}
	}
	return found
}

func (a answer) says(word string) bool { return len(a.all(word, 0)) > 0 }

func (h *host) resolve() (provider.Access, error) { return sshtarget.Resolve(h.target, h.driver.keys) }

func (h *host) connections() (*sshconn.Pool, error) {
	h.poolMu.Lock()
	defer h.poolMu.Unlock()
	if h.driver.life.Err() != nil {
		return nil, sshconn.ErrClosed
	}
	if h.pool == nil {
		access, err := h.resolve()
		if err != nil {
			return nil, err
		}
		h.pool = sshconn.New(sshconn.Config{Access: access, Keys: h.driver.keys, Logger: h.driver.logger})
	}
	return h.pool, nil
}

func (h *host) disconnect() {
	h.poolMu.Lock()
	pool := h.pool
	h.poolMu.Unlock()
	if pool != nil {
		pool.Close()
	}
}

// call runs a function of calls.sh that is safe to repeat. Its errors name the target.
func (h *host) call(ctx context.Context, timeout time.Duration, words ...string) (answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errs.Errorf("%w: no answer for %v", errs.ErrConnectionLost, timeout))
	defer cancel()
	start := time.Now()
	found, err := h.callOnce(ctx, words...)
	if sshconn.Transient(err) && time.Since(start) < 5*time.Second { // the connection may have died unnoticed
		return h.callOnce(ctx, words...)
	}
	return found, err
}

func (h *host) callOnce(ctx context.Context, words ...string) (answer, error) {
	// Every host is told of all that were given up, since one that shares a disk with the silent one may want it.
	abandoned, dropped := h.driver.abandoned.list(), h.driver.droppedHomes.list().on(h)
	out, err := h.run(ctx, callScript(h.dir, abandoned.names(), dropped.names(), words))
	if err != nil {
		return answer{}, errs.About(h.target, err)
	}
	_, out, _ = strings.Cut(out, "\ngpudev-host ")
	head, out, whole := strings.Cut(out, "\n")
	if !whole {
		return answer{}, errs.Errorf("%s: its login ran no shell", h.target)
	}
	found := answer{host: h}
	found.boot, found.root, _ = strings.Cut(head, " ")
	for line := range strings.Lines(out) {
		found.lines = append(found.lines, strings.Fields(line))
	}
	h.driver.abandoned.remove(abandoned.on(h))
	h.driver.droppedHomes.remove(dropped)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.downSince = time.Time{}
	return found, nil
}

func (h *host) run(ctx context.Context, script string) (string, error) {
	pool, err := h.connections()
	if err != nil {
		return "", err
	}
	// The login shell parses this line, and it may be fish or csh.
	session, err := pool.Open(ctx, sshconn.Interactive, sshconn.DialOnce, sshconn.Program{Line: "exec sh"})
	if err != nil {
		return "", err
	}
	defer session.Close()
	defer context.AfterFunc(ctx, func() { session.Abort(context.Cause(ctx)) })()
	var stderr remote.Tail
	var streams sync.WaitGroup
	streams.Go(func() { _, _ = io.Copy(&stderr, session.Stderr) })
	streams.Go(func() {
		_, _ = io.WriteString(session.Stdin, script) // a failure shows in the exit
		_ = session.Stdin.Close()
	})
	out, err := io.ReadAll(io.LimitReader(session.Stdout, maxAnswer))
	if len(out) == maxAnswer {
		err = errors.New("its answer is over 16 MiB")
	}
	if err != nil {
		session.Abort(err)
	}
	streams.Wait()
	if err != nil {
		return "", err
	}
	exit, err := session.Wait()
	switch {
	case err != nil:
		return "", err
	case exit.Signal != "": // as when the host goes down
		return "", errs.Errorf("%w: its shell got SIG%s", errs.ErrConnectionLost, exit.Signal)
	case exit.Code != 0:
		return "", errs.Errorf("%s", cmp.Or(strings.Join(strings.Fields(stderr.String()), " "), "its shell failed, and gave no reason"))
	}
	return string(out), nil
}
