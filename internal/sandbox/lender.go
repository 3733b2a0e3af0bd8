package sandbox

import (
	"context"
	"io"

	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Bill charges to a run the machines that a driver borrows for a copy. The zero value charges nobody.
type Bill struct {
	Left     func() (money.Micros, error) // 0: no limit
	Announce Announce
}

// lender gives a driver sandboxes under the same guards as a user's.
type lender struct {
	manager *Manager
	backend *backend
	bill    Bill
}

func (l lender) Reserve(ctx context.Context, want provider.Want) (provider.Lease, error) {
	spec := Spec{MachineSpec: journal.MachineSpec{GPU: want.GPU, Duration: want.Duration}}
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	r := request{spec: spec.withDefaults(), want: want, backends: []*backend{l.backend}}
	r.want.Duration = r.spec.Duration
	if err := l.limit(ctx, &r); err != nil {
		return nil, err
	}
	s, err := l.manager.reserve(ctx, r, l.bill.Announce)
	if err != nil {
		return nil, err
	}
	return loan{s, s.Cancel}, nil
}

// limit holds a machine to what the run has left, if its price is known.
func (l lender) limit(ctx context.Context, r *request) error {
	if l.bill.Left == nil {
		return nil
	}
	left, err := l.bill.Left()
	if left == 0 {
		return err
	}
	r.want.Limited = true
	candidates, err := l.manager.shortlist(ctx, *r)
	if err == nil && candidates[0].offer.Priced {
		r.spec.MaxSpend = left
	}
	return err
}

func (l lender) Attach(ctx context.Context, id string) (provider.Lease, error) {
	s := l.manager.handleOn(l.backend, id)
	shared := l.manager.tracks(s)
	s.private.Store(!shared)
	release := func() error {
		if !shared {
			s.letGo(lifecycle.ErrClosed)
		}
		return nil
	}
	err := s.Refresh(ctx)
	if err == nil {
		err = s.WaitReady(ctx)
	}
	if err != nil {
		_ = release()
		return nil, err
	}
	return loan{s, release}, nil
}

type loan struct {
	sandbox *Sandbox
	release func() error
}

func (l loan) Run(ctx context.Context, script string, stdin io.Reader, stdout io.Writer) error {
	return l.sandbox.do(ctx, func(op *operation) error { return op.host.Run(op.ctx, script, stdin, stdout) })
}

func (l loan) Release() error { return l.release() }
