// Package remote runs scripts, commands and jobs on one machine over SSH.
//
// No script of a caller's is ever in a command line. A session starts a small sh that reads
// its work from its input, so sessions can be opened, and logged in, ahead of
// need: a command then takes one round trip. The shell writes marks into its
// output, which tell start-up noise from results and say when a command ended.
package remote

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"path"
	"strings"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

// Config describes a Host.
type Config struct {
	Access provider.Access // with HostKey and RunDir set
	Keys   *sshkeys.Ring
	Logger *slog.Logger
	OnLost func() // told of each connection that dies; must not block
}

// Host is safe for concurrent use.
type Host struct {
	access provider.Access
	pool   *sshconn.Pool

	logins      *stock
	plain, sftp [2]*stock // by lane

	probing chan struct{} // holds a value while the probe runs

	mu          sync.Mutex
	facts       *Facts
	spentClaims []string
	lingering   []*session
}

// Facts is what the probe found.
type Facts struct {
	Home, RunDir string // absolute
	HasBash      bool
	Noisy        bool // the login shell's start-up files print to stdout

	bash, claims string
	exactHead    bool
}

// New touches no network.
func New(config Config) *Host {
	h := &Host{access: config.Access, probing: make(chan struct{}, 1)}
	poolConfig := sshconn.Config{Access: config.Access, Keys: config.Keys, Logger: config.Logger, OnLost: config.OnLost}
	if config.Access.Verify != "" {
		poolConfig.Verify = h.verify
	}
	h.pool = sshconn.New(poolConfig)
	// The interactive stocks leave room on their connection for a command that finds none.
	h.logins = h.newStock(5, h.openLogin)
	for lane, most := range map[sshconn.Lane]int{sshconn.Interactive: 2, sshconn.Bulk: 8} {
		h.plain[lane] = h.newStock(most, h.opener(lane, sshconn.Program{Line: plainLine}))
		h.sftp[lane] = h.newStock(1, h.opener(lane, sshconn.Program{Subsystem: "sftp"}))
	}
	// A new session takes input only after two round trips, and a sweep sends up to four scripts in that time.
	h.plain[sshconn.Interactive].yieldsTo = h.logins
	return h
}

// Close frees every blocked call. It stops nothing on the machine.
func (h *Host) Close() error {
	h.pool.Close()
	return nil
}

// Ready makes one attempt to run a command. It fails with ErrAuth,
// sshconn.ErrHostKey or ErrConnectionLost, or because ctx ended.
func (h *Host) Ready(ctx context.Context) error {
	var err error
	if _, known := h.knownFacts(); known {
		err = h.ask(ctx, sshconn.DialOnce, ":", io.Discard)
	} else {
		_, err = h.probe(ctx, sshconn.DialOnce)
	}
	switch {
	case err == nil:
		h.logins.prime()
	case ctx.Err() == nil && !sshconn.Permanent(err) && !sshconn.Transient(err):
		return errs.Errorf("%w: %s runs no commands: %w", errs.ErrConnectionLost, h.access.Addr, err)
	}
	return err
}

// Facts probes the machine, the first time.
func (h *Host) Facts(ctx context.Context) (facts Facts, err error) {
	if facts, known := h.knownFacts(); known {
		return facts, nil
	}
	err = h.again(ctx, func() (err error) {
		facts, err = h.probe(ctx, sshconn.Persist)
		return err
	})
	return facts, err
}

// DialContext connects to an address as the machine sees it.
func (h *Host) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return h.pool.DialContext(ctx, network, addr)
}

func (h *Host) knownFacts() (Facts, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.facts == nil {
		return Facts{}, false
	}
	return *h.facts, true
}

func (h *Host) probe(ctx context.Context, effort sshconn.Effort) (Facts, error) {
	select {
	case h.probing <- struct{}{}:
		defer func() { <-h.probing }()
	case <-ctx.Done():
		return Facts{}, context.Cause(ctx)
	}
	if facts, known := h.knownFacts(); known {
		return facts, nil
	}
	claims := newToken()
	token := newToken()
	script := marking(token) + announce + shell.Call(probeScript, h.access.Home, h.access.RunDir, claims)
	opened, err := h.pool.Open(ctx, sshconn.Interactive, effort, sshconn.Program{Line: inlined(script)})
	if err != nil {
		return Facts{}, openError{err}
	}
	h.plain[sshconn.Interactive].prime()
	var out bytes.Buffer
	stream := h.newStream(ctx, newSession(opened, token))
	if err := stream.drain(&limitedWriter{&out, maxAnswer}); err != nil {
		return Facts{}, err
	}
	fields := strings.Split(out.String(), "\x00")
	if len(fields) != 4 || !path.IsAbs(fields[0]) || !path.IsAbs(fields[1]) {
		return Facts{}, errs.Errorf("sh gave no home folder, but %.80q", out.String())
	}
	facts := Facts{Home: fields[0], RunDir: path.Clean(fields[1]), Noisy: stream.noisy, exactHead: fields[2] == "exact", bash: strings.TrimSpace(fields[3])}
	facts.HasBash, facts.claims = facts.bash != "", path.Join(facts.RunDir, "claims", claims)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.facts = &facts
	return facts, nil
}

func (h *Host) verify(ctx context.Context, conn *sshconn.Conn) error {
	opened, err := conn.Open(ctx, sshconn.Program{Line: plainLine})
	if err != nil {
		return err
	}
	return h.startStream(ctx, newSession(opened, newToken()), announce, h.access.Verify).drain(io.Discard)
}

// ask runs one of this package's own short scripts, in no particular folder.
func (h *Host) ask(ctx context.Context, effort sshconn.Effort, script string, stdout io.Writer) error {
	s, err := h.plain[sshconn.Interactive].take(ctx, effort)
	if err != nil {
		return err
	}
	return h.startStream(ctx, s, announce, script).drain(&limitedWriter{stdout, maxAnswer})
}

// again repeats an idempotent call that met a connection which had died unnoticed.
func (h *Host) again(ctx context.Context, call func() error) error {
	for attempt := 1; ; attempt++ {
		err := call()
		if attempt == maxAttempts || ctx.Err() != nil || !sshconn.Transient(err) || errors.As(err, new(openError)) {
			return err
		}
	}
}

// query is ask, repeated if need be, for an idempotent script.
func (h *Host) query(ctx context.Context, script string) (string, error) {
	var out strings.Builder
	err := h.again(ctx, func() error {
		out.Reset()
		return h.ask(ctx, sshconn.Persist, script, &out)
	})
	return out.String(), err
}

const maxAnswer = 16 << 20

type limitedWriter struct {
	io.Writer
	room int
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.room -= len(p); w.room < 0 {
		return 0, errors.New("the sandbox's answer is over 16 MiB")
	}
	return w.Writer.Write(p)
}
