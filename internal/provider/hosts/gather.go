package hosts

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	// stragglerWait, and thrice the time so far, is what other hosts get once the answers would do.
	stragglerWait = 4 * time.Second
	// A host that was left out last time gets a glance if the answers would do, and else a look.
	glance, look = 200 * time.Millisecond, 5 * time.Second
)

// gather asks hosts at once, and returns the answers in their order beside an
// error for the rest. A slow host is left out once enough holds. Its call goes
// on, so that it is known to be back the next time.
func (d *driver) gather(ctx context.Context, hosts []*host, ask func(context.Context, *host) (answer, error), enough func([]answer) bool) ([]answer, error) {
	type reply struct {
		index  int
		answer answer
		err    error
	}
	replies, problems := make(chan reply, len(hosts)), make([]error, len(hosts))
	awaited := map[int]bool{} // true for those that did well last time
	for i, h := range hosts {
		problems[i] = h.lastTrouble()
		awaited[i] = problems[i] == nil
		d.background(func() {
			found, err := ask(d.life, h)
			h.setTrouble(err)
			replies <- reply{i, found, err}
		})
	}

	slots, start := make([]answer, len(hosts)), time.Now()
	var answers []answer
	var cutOff time.Time
	for len(awaited) > 0 {
		if cutOff.IsZero() && len(answers) > 0 && enough(answers) {
			cutOff = time.Now().Add(stragglerWait + 3*time.Since(start))
		}
		var timeUp <-chan time.Time
		switch hopeful := anyTrue(awaited); {
		case hopeful && !cutOff.IsZero():
			timeUp = time.After(time.Until(cutOff))
		case !cutOff.IsZero():
			timeUp = time.After(time.Until(start.Add(glance)))
		case !hopeful:
			timeUp = time.After(time.Until(start.Add(look)))
		}
		select {
		case r := <-replies:
			delete(awaited, r.index)
			slots[r.index], problems[r.index] = r.answer, r.err
			answers = filled(slots)
		case <-timeUp:
			for i := range awaited {
				if problems[i] == nil {
					problems[i] = errs.Errorf("%s: %w: it is slow to answer", hosts[i].target, errs.ErrConnectionLost)
					hosts[i].setTrouble(problems[i])
				}
			}
			clear(awaited)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-d.life.Done():
			return nil, context.Cause(d.life)
		}
	}
	return answers, errors.Join(problems...)
}

// gatherCall is gather for the same call on each host, of which any answer will do.
func (d *driver) gatherCall(ctx context.Context, hosts []*host, words ...string) ([]answer, error) {
	return d.gather(ctx, hosts, calling(callTimeout, words...), func([]answer) bool { return true })
}

func calling(timeout time.Duration, words ...string) func(context.Context, *host) (answer, error) {
	return func(ctx context.Context, h *host) (answer, error) { return h.call(ctx, timeout, words...) }
}

func anyTrue(flags map[int]bool) bool {
	for _, flag := range flags {
		if flag {
			return true
		}
	}
	return false
}

func filled(slots []answer) (answers []answer) {
	for _, a := range slots {
		if a.host != nil {
			answers = append(answers, a)
		}
	}
	return answers
}

func (h *host) lastTrouble() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.trouble
}

func (h *host) setTrouble(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.trouble = err
}
