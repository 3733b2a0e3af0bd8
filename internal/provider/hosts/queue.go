package hosts

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// request is one that this client made. If it waits, it stands in line on every
// host that could serve it, and the first to offer GPUs is chosen.
type request struct {
	provider.Request
	driver  *driver
	created time.Time
	anyType bool

	mu        sync.Mutex
	places    map[string]*place // by boot, so that two ways into a host make one
	chosen    *place
	inLine    bool // the hosts' own word on it may be passing
	calledOff bool
	lastErr   error
}

// place is a request's place in one host's line.
type place struct {
	stock
	position int
}

// joinLines returns once the hosts that answer have the request.
func (r *request) joinLines(ctx context.Context, hosts []*host) (provider.Machine, error) {
	r.mu.Lock()
	r.inLine = true
	r.mu.Unlock()
	_, err := r.driver.gather(ctx, hosts, func(_ context.Context, h *host) (answer, error) {
		first := make(chan error, 1)
		r.driver.background(func() { r.standInLine(h, first) })
		select {
		case err := <-first:
			if err != nil && !errors.Is(err, errs.ErrNoCapacity) {
				return answer{}, err
			}
		case <-r.driver.life.Done():
		}
		return answer{host: h}, nil
	}, func([]answer) bool { return r.bestPlace() != nil })
	if ctx.Err() != nil {
		return provider.Machine{}, err
	}
	return r.queued(), nil
}

// standInLine keeps the request on one host until a host is chosen, and on that one until it starts.
func (r *request) standInLine(h *host, first chan<- error) {
	life := r.driver.life
	var p *place
	for over := false; !over; over = over || !wait.Sleep(life, time.Second, nil) {
		var err error
		if p == nil {
			p, err = r.findPlace(life, h)
			over = p == nil && (err == nil || errors.Is(err, errs.ErrNoCapacity) || !r.undecided())
		}
		if p != nil {
			over, err = r.renew(life, p)
		}
		if !errors.Is(err, errs.ErrNoCapacity) {
			r.mu.Lock()
			r.lastErr = err
			r.mu.Unlock()
		}
		if first != nil {
			first <- err
			first = nil
		}
	}
}

// findPlace returns nil for a host on which the request has one already.
func (r *request) findPlace(ctx context.Context, h *host) (*place, error) {
	s, err := r.survey(ctx, h)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil || r.places[s.boot] != nil || r.chosen != nil || r.calledOff {
		return nil, err
	}
	r.places[s.boot] = &place{stock: s}
	return r.places[s.boot], nil
}

func (r *request) undecided() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.chosen == nil && !r.calledOff
}

func (r *request) renew(ctx context.Context, p *place) (over bool, _ error) {
	r.mu.Lock()
	chosen, calledOff, s := r.chosen, r.calledOff, p.stock
	r.mu.Unlock()
	boot, mode := "", modeWait
	switch {
	case calledOff:
		return true, nil
	case chosen == p:
		boot, mode = s.boot, modeStart
	case chosen != nil:
		_, err := s.host.call(ctx, callTimeout, "end", r.ID, "", withdrawn)
		return true, err // without word from here, it lapses
	}
	found, err := r.ask(ctx, s, boot, mode)
	if err != nil {
		return false, err
	}
	if chosen == p && found.state != waiting && found.state != offered {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.inLine = false
		return true, nil
	}
	r.mu.Lock()
	p.boot, p.position = found.boot, found.machine().QueuePosition
	r.mu.Unlock()
	if chosen != nil || found.state == waiting {
		return false, nil
	}
	if err := r.choose(p); err != nil {
		return false, err
	}
	return r.renew(ctx, p)
}

// choose settles on p, unless a host has been chosen.
func (r *request) choose(p *place) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.chosen != nil || r.calledOff {
		return nil
	}
	if err := r.settleOn(p.host, p.boot); err != nil {
		return err
	}
	r.chosen = p
	return nil
}

func (r *request) bestPlace() (best *place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.places {
		if p.position > 0 && (best == nil || p.position < best.position) {
			best = p
		}
	}
	return cmp.Or(r.chosen, best)
}

func (r *request) queued() provider.Machine {
	machine, best := provider.Machine{ID: r.ID, Status: provider.Queued}, r.bestPlace()
	r.mu.Lock()
	defer r.mu.Unlock()
	if best != nil {
		machine.QueuePosition = best.position
	} else if r.lastErr != nil {
		machine.Detail = r.lastErr.Error()
	}
	return machine
}

// standing returns where the request is, if that is settled. r may be nil.
func (r *request) standing() (notes provider.Notes, inLine bool) {
	if r == nil {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.chosen != nil {
		notes = r.chosen.host.notes(r.chosen.boot)
	}
	return notes, r.inLine
}

// callOff stops the renewals, and returns the hosts that have had the request. r may be nil.
func (r *request) callOff() (hosts []*host) {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calledOff, r.inLine = true, false
	for _, p := range r.places {
		hosts = append(hosts, p.host)
	}
	return hosts
}

func (d *driver) request(id string) *request {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.requests[id]
}

func (d *driver) forget(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.requests, id)
}
