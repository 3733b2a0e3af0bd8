package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// leastVerdict is how long any provider gets to say why a connection dropped.
const leastVerdict = 3 * time.Second

// operation is one use of a sandbox's connection.
type operation struct {
	connection
	ctx context.Context // ends with the caller's context or with the sandbox

	sandbox *Sandbox
	caller  context.Context
	cancel  context.CancelFunc
}

// do makes work one operation.
func (s *Sandbox) do(ctx context.Context, work func(*operation) error) error {
	op, err := s.begin(ctx)
	if err != nil {
		return err
	}
	return op.finish(work(op))
}

// begin waits until the sandbox is ready. The caller must call finish, once.
func (s *Sandbox) begin(ctx context.Context) (*operation, error) {
	if err := s.WaitReady(ctx); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, cmp.Or(s.Err(), s.named(ContextError(ctx)))
	}
	conn, err := s.link.use(s.lease.life)
	if err != nil {
		return nil, err
	}
	op := &operation{connection: conn, sandbox: s, caller: ctx}
	op.ctx, op.cancel = wait.EndingWith(ctx, s.lease.life)
	return op, nil
}

// finish names the sandbox in err, and replaces a symptom with its cause.
func (op *operation) finish(err error) error {
	s := op.sandbox
	s.link.operations.Done()
	defer op.cancel()
	if err == nil {
		return nil
	}
	if cause := context.Cause(op.caller); isOutcome(cause) && errors.Is(err, cause) {
		return s.named(ContextError(op.caller))
	}
	exit, exited := errors.AsType[*ExitError](err)
	if exited && !exit.Killed() {
		return s.named(err)
	}
	if op.ctx.Err() == nil && !s.external() && (exited || errors.Is(err, errs.ErrConnectionLost)) {
		op.investigate()
	}
	switch {
	case op.caller.Err() != nil && isOutcome(err):
		return s.named(ContextError(op.caller))
	case op.caller.Err() != nil && !errors.Is(err, op.caller.Err()):
		return s.named(errs.Errorf("%w: %w", ContextError(op.caller), err))
	case op.caller.Err() == nil && s.Err() != nil:
		return s.Err()
	}
	return s.named(err)
}

// investigate returns once the machine has ended, has answered again, or has had its time.
func (op *operation) investigate() {
	s := op.sandbox
	ctx, cancel := context.WithTimeout(op.ctx, max(s.backend.traits.Verdict, leastVerdict))
	defer cancel()
	for start := time.Now(); ; {
		answers := s.refresh(ctx) == nil && s.Err() == nil && op.host.Ready(ctx) == nil
		if answers || !wait.Sleep(ctx, wait.Backoff(start, 2*time.Second), nil) {
			return
		}
	}
}
