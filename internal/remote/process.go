package remote

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

const (
	killDelay = 5 * time.Second
	// A caller waits this long for a stop, which then goes on without it.
	stopWait     = killDelay + 4*time.Second
	stopLifetime = 2 * time.Minute
	endOfInput   = "\x04"
)

// Process is a command that has started.
type Process struct {
	host    *Host
	ctx     context.Context
	command Command
	session *session
	stderr  Tail

	toStdout, toStderr io.Writer // they never fail
}

// Wait moves the command's streams until it ends, and returns nil, an
// *ExitError, ErrConnectionLost or the context's error. If the context ends or
// one of the streams fails, all that the command started is stopped. Wait does
// not wait for a blocked Read of Stdin.
func (p *Process) Wait() error {
	s := p.session
	failed := make(chan error, 3) // one for each stream
	p.toStdout = &guardedWriter{to: p.command.Stdout, name: "Stdout", failed: failed}
	p.toStderr = io.MultiWriter(&p.stderr, &guardedWriter{to: p.command.Stderr, name: "Stderr", failed: failed})
	if p.command.Merge || p.command.Terminal != nil {
		p.toStdout, p.toStderr = io.MultiWriter(&p.stderr, p.toStdout), io.Discard
	}
	go p.feed(failed)
	if terminal := p.command.Terminal; terminal != nil {
		p.host.pool.Go(func() { terminal.followSize(s) })
	}
	ended := make(chan error, 1)
	go func() { ended <- p.collect() }()

	var streamErr error
	select {
	case err := <-ended:
		p.linger()
		p.host.logins.prime()
		if exit, ok := errors.AsType[*ExitError](err); ok {
			exit.Stderr = p.stderr.String()
		}
		select {
		case streamErr = <-failed:
			return streamErr
		default:
			return err
		}
	case streamErr = <-failed:
	case <-p.ctx.Done():
	}
	stopErr := p.host.stop(s.token)
	timeout := stragglerWait
	if stopErr != nil {
		timeout = 0
	}
	timer := time.AfterFunc(timeout, s.Close)
	<-ended
	timer.Stop()
	s.Close()
	if streamErr != nil {
		return streamErr
	}
	return p.interrupted(stopErr)
}

func (p *Process) feed(failed chan<- error) {
	stdin, buffer, last := p.session.Stdin, []byte(nil), byte('\n')
	if p.command.Stdin != nil {
		buffer = make([]byte, readSize)
	}
	for buffer != nil {
		n, err := p.command.Stdin.Read(buffer)
		if n > 0 {
			if _, err := stdin.Write(buffer[:n]); err != nil {
				return // the command wants no more
			}
			last = buffer[n-1]
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			// Stdin stays open, or the command would take a part for the whole.
			failed <- errs.Errorf("read the command's Stdin: %w", err)
			return
		}
	}
	switch {
	case p.command.Terminal == nil:
		_ = stdin.Close()
	case last == '\n' || last == '\r':
		_, _ = io.WriteString(stdin, endOfInput)
	default: // the first one only ends the line
		_, _ = io.WriteString(stdin, endOfInput+endOfInput)
	}
}

// collect copies the output up to the supervisor's marks, which follow all that
// the foreground wrote. The streams themselves may be held open by a child.
func (p *Process) collect() error {
	s := p.session
	done := make(chan struct{})
	defer close(done)
	p.host.pool.Go(func() {
		// A supervisor that was killed writes no marks.
		if exit, err := s.Wait(); err == nil && exit.Signal != "" {
			select {
			case <-done:
			case <-p.host.pool.Context().Done():
			case <-time.After(killDelay):
				s.Abort(io.EOF)
			}
		}
	})
	var group sync.WaitGroup
	var stderrErr error
	if p.command.Terminal == nil {
		group.Go(func() { _, stderrErr = s.stderr.next(p.toStderr) })
	}
	word, err := s.stdout.next(p.toStdout)
	group.Wait()
	if err == nil && !errors.Is(stderrErr, io.EOF) {
		err = stderrErr
	}
	if err == nil {
		return outcomeError(strings.TrimPrefix(word, "exit "), &p.stderr)
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	exit, err := s.Wait()
	if err == nil {
		if err = exitError(exit, &p.stderr); err == nil {
			err = errors.New("the shell ended without the command's exit status")
		}
	}
	return err
}

// guardedWriter reports its first failure, and discards from then on so that the command is never blocked.
type guardedWriter struct {
	to     io.Writer
	name   string
	failed chan<- error
}

func (w *guardedWriter) Write(p []byte) (int, error) {
	if w.to != nil {
		if err := writeAll(w.to, p); err != nil {
			w.to = nil
			w.failed <- errs.Errorf("write the command's %s: %w", w.name, err)
		}
	}
	return len(p), nil
}

func writeAll(w io.Writer, p []byte) error {
	n, err := w.Write(p)
	if err == nil && n < len(p) {
		return io.ErrShortWrite
	}
	return err
}

// stop ends the processes that carry one of the tokens.
func (h *Host) stop(tokens ...string) error {
	return h.stopInBackground("", shell.Quote(strings.Join(tokens, "|")))
}

// stopInBackground returns after stopWait if the machine is out of reach, and keeps trying.
func (h *Host) stopInBackground(preamble, token string) error {
	result := make(chan error, 1)
	h.pool.Go(func() {
		ctx, cancel := context.WithTimeout(h.pool.Context(), stopLifetime)
		defer cancel()
		for {
			err := h.signalAll(ctx, preamble, token)
			if !sshconn.Transient(err) || h.pool.Sleep(ctx, time.Second) != nil {
				result <- err
				return
			}
		}
	})
	select {
	case err := <-result:
		return err
	case <-time.After(stopWait):
		return errors.New("the sandbox has not confirmed the stop")
	}
}

// signalAll runs stop.sh after a preamble. token is a shell word.
func (h *Host) signalAll(ctx context.Context, preamble, token string) error {
	grace := strconv.Itoa(int(killDelay / time.Second))
	survivors, err := h.query(ctx, preamble+"set -- "+token+" "+grace+"\n"+SurveyScript()+shell.Compact(stopScript))
	if survivors = strings.TrimSpace(survivors); err == nil && survivors != "" {
		return errs.Errorf("the processes %s outlived KILL: they belong to another user, or are stuck in a driver", survivors)
	}
	return err
}
