package remote

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// stragglerWait bounds the wait for output that a dead process may have left to a child.
const stragglerWait = time.Second

const announce = "gpudev_mark started\n"

// Stream is a script that runs under plain sh. Reading and writing may go on at
// once. The caller must call Close.
type Stream struct {
	session *session
	unhook  func() bool
	source  *stock // to refill after Close; may be nil

	stderr     Tail
	stderrDone chan struct{}

	begin    sync.Once
	answer   string
	beginErr error
	noisy    bool
}

// Open runs script under sh in the home folder, without login files. It does
// not wait for the machine, so a connection that had died unnoticed shows in
// Read or Wait. When ctx ends, blocked calls return its cause.
func (h *Host) Open(ctx context.Context, lane sshconn.Lane, script string) (*Stream, error) {
	facts, err := h.plainFacts(ctx, script)
	if err != nil {
		return nil, err
	}
	s, err := h.plain[lane].take(ctx, sshconn.Persist)
	if err != nil {
		return nil, err
	}
	stream := h.startStream(ctx, s, announce, atHome(facts)+script)
	stream.source = h.plain[lane]
	return stream, nil
}

// Control runs script as Open does, at most once, and waits for it.
func (h *Host) Control(ctx context.Context, script string) error {
	return h.ControlTo(ctx, script, io.Discard)
}

// ControlTo is Control for a script whose stdout is wanted.
func (h *Host) ControlTo(ctx context.Context, script string, stdout io.Writer) error {
	facts, err := h.plainFacts(ctx, script)
	if err != nil {
		return err
	}
	var stream *Stream
	err = h.once(ctx, facts, func(claim string) (string, error) {
		s, err := h.plain[sshconn.Interactive].take(ctx, sshconn.Persist)
		if err != nil {
			return "", err
		}
		stream = h.startStream(ctx, s, shell.Compact(claimScript)+claim+"gpudev_mark $gpudev_answer\n", atHome(facts)+script)
		if err = stream.started(); err != nil || stream.answer == "taken" {
			_ = stream.Close()
		}
		return stream.answer, err
	})
	if err != nil {
		return err
	}
	return stream.drain(stdout)
}

func (h *Host) plainFacts(ctx context.Context, script string) (Facts, error) {
	if strings.ContainsRune(script, 0) {
		return Facts{}, errs.Invalid("a script cannot hold a NUL byte")
	}
	return h.Facts(ctx)
}

func atHome(facts Facts) string {
	return "export HOME=" + shell.Quote(facts.Home) + "\ncd \"$HOME\" || exit\n"
}

// startStream sends script, after a preamble that writes one mark.
func (h *Host) startStream(ctx context.Context, s *session, preamble, script string) *Stream {
	stream := h.newStream(ctx, s)
	h.send(s, marking(s.token)+preamble+script)
	return stream
}

func (h *Host) newStream(ctx context.Context, s *session) *Stream {
	stream := &Stream{session: s, stderrDone: make(chan struct{})}
	stream.unhook = s.abortWith(ctx)
	h.pool.Go(func() {
		defer close(stream.stderrDone)
		var noise Tail
		if _, err := s.stderr.next(&noise); err != nil {
			_, _ = io.WriteString(&stream.stderr, noise.String())
			return
		}
		_, _ = io.Copy(&stream.stderr, s.stderr)
	})
	return stream
}

// started reads past whatever the login shell printed.
func (s *Stream) started() error {
	s.begin.Do(func() {
		var noise Tail
		s.answer, s.beginErr = s.session.stdout.next(&noise)
		s.noisy = len(noise.text) > 0
		if errors.Is(s.beginErr, io.EOF) {
			<-s.stderrDone
			s.beginErr = neverStarted(s.session, noise.String()+"\n"+s.stderr.String())
		}
	})
	return s.beginErr
}

// neverStarted explains a session that ended properly, but before its first mark.
func neverStarted(s *session, output string) error {
	if s.spare {
		return errs.Errorf("%w: %w", errs.ErrConnectionLost, errUnusable)
	}
	exit, _ := s.Wait()
	return errs.Errorf("the login shell ended with status %d before it started sh: %s", exit.Code, strings.TrimSpace(output)).
		Hint("check the account's shell and its start-up files")
}

// Read returns the script's stdout. It ends with io.EOF only if that is whole.
func (s *Stream) Read(p []byte) (int, error) {
	if err := s.started(); err != nil {
		return 0, err
	}
	return s.session.stdout.Read(p)
}

// Write feeds the script's stdin. If it fails because the script has ended, Wait says why.
func (s *Stream) Write(p []byte) (int, error) { return s.session.Stdin.Write(p) }

// CloseWrite ends the script's stdin.
func (s *Stream) CloseWrite() error { return s.session.Stdin.Close() }

// Wait returns nil, an *ExitError or ErrConnectionLost. It leaves stdout
// unread, and a script with over 2 MiB of it waits for a reader.
func (s *Stream) Wait() error {
	if err := s.started(); err != nil {
		return err
	}
	exit, err := s.session.Wait()
	if err != nil || exit == (sshconn.Exit{}) {
		return err
	}
	select {
	case <-s.stderrDone:
	case <-time.After(stragglerWait):
	}
	return exitError(exit, &s.stderr)
}

// Close frees blocked calls. A script that still runs finds its streams closed.
func (s *Stream) Close() error {
	s.unhook()
	s.session.Close()
	if s.source != nil {
		s.source.prime()
	}
	return nil
}

// drain sees a script with no input to its end.
func (s *Stream) drain(stdout io.Writer) error {
	defer s.Close() //nolint:errcheck // never fails
	_ = s.CloseWrite()
	if stdout == io.Discard {
		// Not waited for, since a daemon that the script started may hold the stream.
		go io.Copy(stdout, s) //nolint:errcheck // Wait has the error
	} else if _, err := io.Copy(stdout, s); err != nil {
		return err
	}
	return s.Wait()
}
