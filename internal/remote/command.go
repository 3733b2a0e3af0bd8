package remote

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// Command is a request that runs while its caller waits.
type Command struct {
	Request
	Stdin          io.Reader // nil: empty
	Stdout, Stderr io.Writer // nil: discarded
	Merge          bool      // stderr goes into Stdout, in order
	Terminal       *Terminal
}

// Run implements provider.Shell.
func (h *Host) Run(ctx context.Context, script string, stdin io.Reader, stdout io.Writer) error {
	process, err := h.Start(ctx, Command{Request: Request{Script: script}, Stdin: stdin, Stdout: stdout})
	if err != nil {
		return err
	}
	return process.Wait()
}

// Start returns once the command runs, under bash (else sh) in the login
// environment. The caller must then call Wait, which moves its streams.
func (h *Host) Start(ctx context.Context, command Command) (*Process, error) {
	if err := command.Validate(); err != nil {
		return nil, err
	}
	facts, err := h.Facts(ctx)
	if err != nil {
		return nil, err
	}
	process := &Process{host: h, ctx: ctx, command: command}
	source := h.logins.take
	if command.Terminal != nil {
		source = func(ctx context.Context, _ sshconn.Effort) (*session, error) {
			return h.openTerminal(ctx, facts, &command.Terminal.Terminal)
		}
	}
	var sent []string // the tokens of the copies that may be running
	err = h.once(ctx, facts, func(claim string) (answer string, err error) {
		if process.session, err = source(ctx, sshconn.Persist); err != nil {
			return "", err
		}
		answer, err = process.submit(facts, claim)
		if answer == "" || ctx.Err() != nil {
			sent = append(sent, process.session.token)
		}
		if errors.Is(err, errUnusable) {
			h.logins.discard()
			source = h.openLogin
		}
		return answer, err
	})
	if err != nil && ctx.Err() != nil && len(sent) > 0 {
		return nil, process.interrupted(h.stop(sent...))
	}
	if err != nil {
		return nil, err
	}
	return process, nil
}

func (h *Host) openLogin(ctx context.Context, effort sshconn.Effort) (*session, error) {
	facts, err := h.Facts(ctx)
	if err != nil {
		return nil, openError{err}
	}
	token := newToken()
	opened, err := h.pool.Open(ctx, sshconn.Interactive, effort, sshconn.Program{Line: taggedLine(token)})
	if err != nil {
		return nil, openError{err}
	}
	s := newSession(opened, token)
	h.logIn(s, facts)
	return s, nil
}

func (h *Host) logIn(s *session, facts Facts) {
	script, login := h.supervised(facts, s.token)
	h.send(s, marking(s.token)+script+`gpudev_mark "exit $outcome"`)
	_, _ = io.WriteString(s.Stdin, login) // the session's readers report a failure
}

// openTerminal goes step by step, since a terminal would echo or cut what came too early.
func (h *Host) openTerminal(ctx context.Context, facts Facts, terminal *sshconn.Terminal) (*session, error) {
	token := newToken()
	opened, err := h.pool.Open(ctx, sshconn.Interactive, sshconn.Persist, sshconn.Program{Line: terminalLine(token), Terminal: terminal})
	if err != nil {
		return nil, openError{err}
	}
	s := newSession(opened, token)
	s.terminal = true
	defer s.abortWith(ctx)()
	var noise Tail
	answer, err := s.stdout.next(&noise)
	if err == nil {
		h.logIn(s, facts)
		answer, err = s.stdout.next(&noise)
	}
	switch {
	case errors.Is(err, io.EOF):
		err = neverStarted(s, noise.String())
	case err == nil && answer != "ready":
		err = Request{}.refusal(facts, answer)
	case err == nil:
		return s, nil
	}
	s.Close()
	return nil, err
}

// submit sends the request and waits for its answer. It closes the session unless the command started.
func (p *Process) submit(facts Facts, claim string) (string, error) {
	s := p.session
	request := claim + p.command.lines(facts) + "gpudev_mark \"$gpudev_answer\"\n"
	if s.spare {
		request = "gpudev_fresh 2>/dev/null || gpudev_refuse stale\n" + request
	}
	if p.command.Merge {
		request += "exec 2>&1\n"
	}
	if p.command.Stdin == nil && p.command.Terminal == nil {
		request += "exec </dev/null\n"
	}
	unhook := s.abortWith(p.ctx)
	p.host.send(s, request)
	var noise, complaints Tail
	answer, err := s.stdout.next(&noise)
	if p.command.Terminal == nil && (err == nil || errors.Is(err, io.EOF)) {
		// The connection may die between the two marks. Wait finds that out.
		_, _ = s.stderr.next(&complaints)
	}
	if !unhook() {
		return "", context.Cause(p.ctx)
	}
	switch {
	case answer == "started" || answer == "unclaimed":
		return answer, nil
	case errors.Is(err, io.EOF):
		err = neverStarted(s, noise.String()+"\n"+complaints.String())
	case answer == "stale" || s.spare && strings.HasPrefix(answer, "exit"):
		err = errUnusable
	case err == nil:
		err = p.command.refusal(facts, answer)
	}
	s.Close()
	return answer, err
}

// interrupted is the error of a command whose context ended.
func (p *Process) interrupted(stopErr error) error {
	err := p.ctx.Err()
	if cause := context.Cause(p.ctx); errors.Is(cause, err) {
		err = cause
	} else {
		err = errs.Errorf("%w (%w)", cause, err)
	}
	if stopErr != nil {
		// Not wrapped: the context is why the call failed.
		return errs.Errorf("%w; the command may still be running: %s", err, stopErr.Error())
	}
	return errs.Errorf("the command was stopped: %w", err)
}
