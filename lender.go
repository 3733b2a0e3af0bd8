package gpudev

import (
	"context"
	"io"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// lender gives a driver sandboxes under the same guards as a user's.
type lender struct {
	client  *Client
	backend *backend
	bill    bill
}

// bill charges borrowed machines to a run. The zero value charges nobody.
type bill struct {
	left func() (money.Micros, error) // 0: no limit
	note func(sandboxID string) error
}

func (l lender) Reserve(ctx context.Context, want provider.Want) (provider.Lease, error) {
	spec, err := Spec{GPU: want.GPU, Duration: want.Duration}.settled()
	if err != nil {
		return nil, err
	}
	want.Duration = spec.Duration
	w := wish{spec: spec, want: want, backends: []*backend{l.backend}}
	if err := l.limit(ctx, &w); err != nil {
		return nil, err
	}
	s, err := l.client.reserve(ctx, w, l.bill.note)
	if err != nil {
		return nil, err
	}
	return lease{s, s.Cancel}, nil
}

// limit holds a machine to what the run has left, if its price is known.
func (l lender) limit(ctx context.Context, w *wish) error {
	if l.bill.left == nil {
		return nil
	}
	left, err := l.bill.left()
	if left == 0 {
		return err
	}
	w.want.Limited = true
	candidates, err := l.client.shortlist(ctx, *w)
	if err == nil && candidates[0].offer.Priced {
		w.spec.MaxSpend = usd(left)
	}
	return err
}

func (l lender) Attach(ctx context.Context, id string) (provider.Lease, error) {
	s := l.client.handleOn(l.backend, id)
	shared := l.client.tracks(s)
	s.private.Store(!shared)
	release := func() error {
		if !shared {
			s.letGo(errClosed)
		}
		return nil
	}
	err := s.named(s.refresh(ctx))
	if err == nil {
		err = s.WaitReady(ctx)
	}
	if err != nil {
		_ = release()
		return nil, err
	}
	return lease{s, release}, nil
}

type lease struct {
	sandbox *Sandbox
	release func() error
}

func (l lease) Run(ctx context.Context, script string, stdin io.Reader, stdout io.Writer) error {
	op, err := l.sandbox.begin(ctx)
	if err != nil {
		return err
	}
	return op.finish(op.host.Run(op.ctx, script, stdin, stdout))
}

func (l lease) Release() error { return l.release() }
