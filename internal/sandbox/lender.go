package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Bill charges to a run the machines that a driver borrows for a copy. The zero value charges nobody.
type Bill struct {
	Left     func() (money.Micros, error) // 0: no limit
	Announce Announce
	// These are as in Spec.
	Run, Sweep   string
	WaitForMoney bool
}

// lender gives a driver sandboxes under the same guards as a user's.
type lender struct {
	manager *Manager
	backend *backend
	bill    Bill

	// A copy may ask for two machines at once, so each gets half of what the run had left.
	mu         sync.Mutex
	half, free money.Micros

	// The first of them is admitted with room for both, or each copy could have one and wait for another.
	pairing sync.Mutex
	paired  bool
}

func (l *lender) Reserve(ctx context.Context, want provider.Want) (provider.Lease, error) {
	spec := Spec{MachineSpec: journal.MachineSpec{GPU: want.GPU, Duration: want.Duration}, Run: l.bill.Run, Sweep: l.bill.Sweep}
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	r := request{spec: spec.withDefaults(), want: want, backends: []*backend{l.backend}, forCopy: true}
	r.want.Duration = r.spec.Duration
	admitted := func(bool) {}
	if want.OneOfTwo {
		l.pairing.Lock()
		r.firstOfTwo, r.secondOfTwo = !l.paired, l.paired
		var once sync.Once
		admitted = func(was bool) { once.Do(func() { l.paired = l.paired || was; l.pairing.Unlock() }) }
		defer admitted(false)
	}
	if !r.secondOfTwo { // else the first is billing meanwhile, and may be what holds the money
		r.spec.Patient, r.spec.WaitForMoney = l.bill.Run != "" || l.bill.Sweep != "", l.bill.WaitForMoney
	}
	part, err := l.take()
	if err != nil {
		return nil, err
	}
	var asked []string
	settle := sync.OnceFunc(func() { l.giveBack(part, asked) })
	announce := func(entry journal.Entry) error {
		defer admitted(true)
		l.mu.Lock()
		defer l.mu.Unlock()
		asked = append(asked, entry.ID)
		if l.bill.Announce == nil {
			return nil
		}
		return l.bill.Announce(entry)
	}
	var s *Sandbox
	if err = l.limit(ctx, &r, part); err == nil {
		s, err = l.manager.reserve(ctx, r, announce)
	}
	if err != nil {
		settle()
		return nil, err
	}
	return loan{s, func() error { defer settle(); return s.Cancel() }}, nil
}

// take sets one machine's money aside; 0 if there is no limit.
func (l *lender) take() (money.Micros, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.half == 0 {
		if l.bill.Left == nil {
			return 0, nil
		}
		left, err := l.bill.Left()
		if left == 0 {
			return 0, err
		}
		l.half, l.free = (left+1)/2, left
	}
	part := min(l.half, l.free)
	if part <= 0 {
		return 0, errs.Errorf("%w: nothing is left for a machine to copy the disk", errs.ErrSpendLimit).Hint("raise {Spec.MaxSpend}")
	}
	l.free -= part
	return part, nil
}

// giveBack frees what these sandboxes can no longer cost of their part.
func (l *lender) giveBack(part money.Micros, ids []string) {
	for _, id := range ids {
		switch entry, err := l.manager.journal.Read(id); {
		case errors.Is(err, fs.ErrNotExist): // it was refused
		case err != nil || !entry.Released:
			return
		default:
			part -= entry.Spent(time.Now())
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free += part
}

// limit holds a machine to its part, if its price is known.
func (l *lender) limit(ctx context.Context, r *request, part money.Micros) error {
	if part == 0 {
		return nil
	}
	r.want.Limited = true
	candidates, err := l.manager.shortlist(ctx, *r)
	if err == nil && candidates[0].offer.Priced {
		r.spec.MaxSpend = part
	}
	return err
}

func (l *lender) Attach(ctx context.Context, id string) (provider.Lease, error) {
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
