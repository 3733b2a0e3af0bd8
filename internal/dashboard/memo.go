package dashboard

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	// bucketEvery is how often a view that polls may ask a bucket, which bills each request.
	bucketEvery   = 30 * time.Second
	bucketTimeout = time.Minute
)

// memo keeps a bucket's answers, and its failures, for bucketEvery. Its zero value is ready.
type memo[Answer any] struct {
	mu      sync.Mutex
	answers map[string]*answer[Answer]
}

type answer[Answer any] struct {
	get func() (Answer, error)
	at  time.Time // zero until it has come; under the memo's lock
}

// get puts one question for all who wait for it. ctx is the client's, so that no one browser can end it.
func (m *memo[Answer]) get(ctx context.Context, key string, ask func(context.Context) (Answer, error)) (Answer, error) {
	m.mu.Lock()
	maps.DeleteFunc(m.answers, func(_ string, a *answer[Answer]) bool { return !a.at.IsZero() && time.Since(a.at) > bucketEvery })
	if m.answers == nil {
		m.answers = map[string]*answer[Answer]{}
	}
	a := m.answers[key]
	if a == nil {
		a = &answer[Answer]{}
		a.get = sync.OnceValues(func() (Answer, error) {
			ctx, cancel := context.WithTimeout(ctx, bucketTimeout)
			defer cancel()
			found, err := ask(ctx)
			m.mu.Lock()
			defer m.mu.Unlock()
			a.at = time.Now()
			return found, err
		})
		m.answers[key] = a
	}
	m.mu.Unlock()
	return a.get()
}
