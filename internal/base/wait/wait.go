// Package wait holds the small steps of polling, retrying and working side by side.
package wait

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// EndingWith returns a child of ctx that also ends with other, for the same cause.
func EndingWith(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Sleep waits for d or for wake, which may be nil. It is false once ctx has ended.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// Backoff is the pause between attempts that began at start: a quarter of the time spent so far.
func Backoff(start time.Time, most time.Duration) time.Duration {
	return min(5*time.Millisecond+time.Since(start)/4, most)
}

// Wake signals the reader of a channel with room for one, without blocking.
func Wake(reader chan<- struct{}) {
	select {
	case reader <- struct{}{}:
	default:
	}
}

// IsClosed reports whether a channel that nobody sends on is closed.
func IsClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// Gather asks about every item at once. One failure hides no other's results.
func Gather[Item, Result any](items []Item, ask func(Item) ([]Result, error)) ([]Result, error) {
	results := make([][]Result, len(items))
	problems := make([]error, len(items))
	var asking sync.WaitGroup
	for i, item := range items {
		asking.Go(func() { results[i], problems[i] = ask(item) })
	}
	asking.Wait()
	return slices.Concat(results...), errors.Join(problems...)
}

// Alongside runs work in a goroutine. stop ends its context, and waits for it.
func Alongside(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
