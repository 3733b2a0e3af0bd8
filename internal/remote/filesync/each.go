package filesync

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// each does the work for every item, in order and at most limit at once, until one fails.
func each[T any](ctx context.Context, limit int, items []T, work func(context.Context, T) error) error {
	return eachIndex(ctx, limit, len(items), func(ctx context.Context, i int) error { return work(ctx, items[i]) })
}

func eachIndex(ctx context.Context, limit, count int, work func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(limit, count) {
		group.Go(func() error {
			for ctx.Err() == nil {
				i := int(next.Add(1)) - 1
				if i >= count {
					return nil
				}
				if err := work(ctx, i); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// both runs two things at once, and returns the first failure.
func both(ctx context.Context, first, second func(context.Context) error) error {
	return each(ctx, 2, []func(context.Context) error{first, second}, func(ctx context.Context, f func(context.Context) error) error { return f(ctx) })
}
