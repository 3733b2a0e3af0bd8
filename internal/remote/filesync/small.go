package filesync

import (
	"bytes"
	"cmp"
	"context"
	"sync"
)

// Small files travel in batches, through memory, so that each is known to be
// whole before the destination sees any of it.
const (
	smallFile     = 4 << 20
	batchBytes    = 4 << 20
	batchFiles    = 512
	batchesAtOnce = 4
	mostBatches   = 6
	batchNames    = 96 << 10 // bytes of paths, which become one command line
)

// batches get smaller with each lost connection, until they fit between the losses.
func (a *attempt) batches(jobs []*job) [][]*job {
	return inBatches(jobs, int64(batchBytes>>min(a.losses, 7)), func(j *job) *entry { return j.entry })
}

func inBatches[T any](items []T, limit int64, file func(T) *entry) [][]T {
	var batches [][]T
	var size int64
	start, names := 0, 0
	for i, item := range items {
		e := file(item)
		if i > start && (size+e.size > limit || i-start == batchFiles || names > batchNames) {
			batches = append(batches, items[start:i])
			start, size, names = i, 0, 0
		}
		size, names = size+e.size, names+len(e.path)
	}
	if start < len(items) {
		batches = append(batches, items[start:])
	}
	return batches
}

// copyBatches reads the first batches while the destination takes the steps that must come before them.
func (a *attempt) copyBatches(ctx context.Context, before []step, batches [][]*job, folders []*entry) error {
	prepare := sync.OnceValue(func() error { return a.dest.apply(ctx, before) })
	return both(ctx, func(context.Context) error { return prepare() }, func(ctx context.Context) error {
		// On a distant link, more of them are on their way while others are worked on.
		return each(ctx, min(max(a.stripes, batchesAtOnce), mostBatches), batches, func(ctx context.Context, batch []*job) error {
			data, err := a.readSteady(ctx, batch)
			if err = cmp.Or(prepare(), err); err != nil {
				return err
			}
			return a.putSmall(ctx, batch, data, folders)
		})
	})
}

func (a *attempt) putSmall(ctx context.Context, batch []*job, data map[*job][]byte, folders []*entry) error {
	var payloads []payload
	var files []*job
	for _, j := range batch {
		content, steady := data[j]
		if j.kind == regular && !steady {
			a.leaveOut(j)
			continue
		}
		copied := *j.entry
		copied.path = j.to
		payloads = append(payloads, payload{&copied, tempFor(j.to, j.stamp, a.token).beside(j.to), content})
		if j.kind == regular {
			files = append(files, j)
		}
	}
	placed, err := a.dest.put(ctx, payloads, folders)
	if err != nil {
		return err
	}
	for _, j := range files {
		a.delivered(j, placed[j.to])
		a.meter.add(j.size)
	}
	return nil
}

// readSteady returns the content of those files that held still while they were read.
func (a *attempt) readSteady(ctx context.Context, batch []*job) (map[*job][]byte, error) {
	data := make(map[*job][]byte, len(batch))
	for reading := 0; reading < 2; reading++ {
		var jobs []*job
		var files []*entry
		for _, j := range batch {
			if j.kind == regular {
				jobs, files = append(jobs, j), append(files, j.entry)
			}
		}
		if len(jobs) == 0 {
			break
		}
		if reading > 0 {
			if err := a.letClockTick(ctx); err != nil {
				return nil, err
			}
		}
		contents, err := a.source.readFiles(ctx, files)
		if err != nil {
			return nil, err
		}
		batch = nil
		for i, j := range jobs {
			c := contents[i]
			ok, confirm := a.acceptable(j, c.after)
			if !ok || !c.whole || reading > 0 && !bytes.Equal(c.data, data[j]) {
				delete(data, j)
				continue
			}
			if data[j] = c.data; confirm {
				batch = append(batch, j)
			}
		}
	}
	return data, nil
}
