package filesync

import (
	"bytes"
	"cmp"
	"context"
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

// batch is files that get their names together, and folders that can be finished after them.
type batch struct {
	jobs    []*job
	folders []*entry
}

// batchLimit gets smaller with each lost connection, until a batch fits between the losses.
func (a *attempt) batchLimit() int64 { return batchBytes >> min(a.losses, 7) }

// atOnce is higher on a distant link, where some batches are on their way while others are worked on.
func (a *attempt) atOnce() int {
	if a.writesOverSFTP() {
		return max(a.stripes, batchesAtOnce) // each takes more round trips, and has a session to itself
	}
	return min(max(a.stripes, batchesAtOnce), mostBatches)
}

func (a *attempt) writesOverSFTP() bool {
	_, is := a.dest.(*sftpTree)
	return is
}

func (a *attempt) batches(jobs []*job) []batch {
	groups := inBatches(jobs, a.batchLimit(), jobEntry)
	if _, streams := a.dest.(streamWriter); streams && a.losses == 0 && len(groups) > 1 {
		groups = inShares(jobs, min(len(groups), streamsAtOnce))
	}
	batches := make([]batch, len(groups))
	for i, group := range groups {
		batches[i].jobs = group
	}
	return batches
}

func jobEntry(j *job) *entry { return j.entry }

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

// shareFolders gives each batch the folders that no other writes in, which mostly saves a last round trip. It returns the rest.
func shareFolders(batches []batch, folders []*entry) (rest []*entry) {
	if len(batches) == 0 {
		return folders
	}
	const several = -1
	writers := map[string]int{}
	for i, b := range batches {
		for _, j := range b.jobs {
			if other, written := writers[parent(j.to)]; !written {
				writers[parent(j.to)] = i
			} else if other != i {
				writers[parent(j.to)] = several
			}
		}
	}
	for _, e := range folders {
		barsOthers := len(batches) > 1 && e.perm&0o500 != 0o500
		if i := writers[e.path]; i == several || barsOthers {
			rest = append(rest, e)
		} else {
			batches[i].folders = append(batches[i].folders, e)
		}
	}
	return rest
}

// copyBatches reads the first batches while the destination takes the steps that must come before them.
func (a *attempt) copyBatches(ctx context.Context, before []step, batches []batch) error {
	ready := make(gate)
	return both(ctx, func(ctx context.Context) error {
		err := a.dest.apply(ctx, before)
		if err == nil {
			close(ready)
		}
		return err
	}, func(ctx context.Context) error {
		if dest, streams := a.dest.(streamWriter); streams {
			// One stream's failure ends the others without cutting them off, so that each can clear up after itself.
			return each(ctx, streamsAtOnce, batches, func(group context.Context, b batch) error {
				return a.streamTo(ctx, dest, b, ready, group.Err)
			})
		}
		if source, streams := a.source.(streamReader); streams && len(batches) > a.atOnce() {
			return each(ctx, streamsAtOnce, deal(batches), func(ctx context.Context, hand []batch) error {
				return a.streamFrom(ctx, source, hand, ready)
			})
		}
		return each(ctx, a.atOnce(), batches, func(ctx context.Context, b batch) error { return a.copyBatch(ctx, b, nil, ready) })
	})
}

// copyBatch takes the first reading of the batch's regular files, unless that is nil.
func (a *attempt) copyBatch(ctx context.Context, b batch, first []content, ready gate) error {
	data, err := a.readSteady(ctx, b.jobs, first)
	if err = cmp.Or(ready.wait(ctx), err); err != nil {
		return err
	}
	payloads, files := a.payloads(b.jobs, data)
	placed, err := a.dest.put(ctx, payloads, b.folders)
	if err != nil {
		return err
	}
	for _, j := range files {
		a.delivered(j, placed[j.to])
		a.meter.add(j.size)
	}
	return nil
}

// payloads leaves out the regular files that have no data, and returns the others' jobs too.
func (a *attempt) payloads(jobs []*job, data map[*job][]byte) (payloads []payload, files []*job) {
	for _, j := range jobs {
		content, steady := data[j]
		if j.kind == regular && !steady {
			a.leaveOut(j)
			continue
		}
		copied := *j.entry
		copied.path = j.to
		payloads = append(payloads, payload{entry: &copied, temp: a.tempOf(j), data: content, isNew: j.old == nil})
		if j.kind == regular {
			files = append(files, j)
		}
	}
	return payloads, files
}

func (a *attempt) tempOf(j *job) string { return tempFor(j.to, j.stamp, a.token).beside(j.to) }

func regularFiles(batch []*job) (jobs []*job, files []*entry) {
	for _, j := range batch {
		if j.kind == regular {
			jobs, files = append(jobs, j), append(files, j.entry)
		}
	}
	return jobs, files
}

// readSteady returns the content of those files that held still while they were read.
func (a *attempt) readSteady(ctx context.Context, batch []*job, first []content) (map[*job][]byte, error) {
	data := make(map[*job][]byte, len(batch))
	for reading := 0; reading < 2; reading++ {
		jobs, files := regularFiles(batch)
		if len(jobs) == 0 {
			break
		}
		if reading > 0 {
			if err := a.letClockTick(ctx); err != nil {
				return nil, err
			}
		}
		contents := first
		if reading > 0 || first == nil {
			var err error
			if contents, err = a.source.readFiles(ctx, files); err != nil {
				return nil, err
			}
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
