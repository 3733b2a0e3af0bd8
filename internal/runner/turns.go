package runner

import (
	"context"
	"sync"

	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// turns is a lock for each of many names. Its zero value is ready.
type turns struct {
	mu   sync.Mutex
	held map[string]chan struct{} // closed at the unlock
}

func (t *turns) lock(ctx context.Context, name string) (unlock func(), _ error) {
	for {
		t.mu.Lock()
		free, held := t.held[name]
		if !held {
			defer t.mu.Unlock()
			return t.take(name), nil
		}
		t.mu.Unlock()
		select {
		case <-free:
		case <-ctx.Done():
			return nil, sandbox.ContextError(ctx)
		}
	}
}

func (t *turns) take(name string) (unlock func()) {
	if t.held == nil {
		t.held = map[string]chan struct{}{}
	}
	free := make(chan struct{})
	t.held[name] = free
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.held, name)
		close(free)
	}
}
