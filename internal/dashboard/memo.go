package dashboard

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

const (
	// bucketEvery is how often a view that polls may ask a bucket, which bills each request.
	bucketEvery   = 30 * time.Second
	bucketTimeout = time.Minute
)

// memo keeps a bucket's answers, and its failures, for bucketEvery. Its zero value is ready.
type memo[Found any] struct {
	mu      sync.Mutex
	answers map[string]*answer[Found]
}

type answer[Found any] struct {
	done  chan struct{} // closed once the rest is set
	found Found
	err   error
	at    time.Time
}

func (a *answer[Found]) stale() bool {
	return wait.IsClosed(a.done) && time.Since(a.at) > bucketEvery
}

// get puts one question for all who wait for it. It is a call of the client's, and does not end with one browser's ctx.
func (m *memo[Found]) get(ctx context.Context, client *lifecycle.Group, key string, ask func(context.Context) (Found, error)) (none Found, _ error) {
	m.mu.Lock()
	maps.DeleteFunc(m.answers, func(_ string, a *answer[Found]) bool { return a.stale() })
	if m.answers == nil {
		m.answers = map[string]*answer[Found]{}
	}
	a := m.answers[key]
	if a == nil {
		a = &answer[Found]{done: make(chan struct{})}
		m.answers[key] = a
		go func() {
			defer close(a.done)
			a.found, a.err = behind(client, bucketTimeout, ask)
			a.at = time.Now()
		}()
	}
	m.mu.Unlock()
	select {
	case <-a.done:
		return a.found, a.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
