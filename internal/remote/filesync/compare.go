package filesync

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
)

// compare sorts files whose copies have their size and time, by the ledger or else by hash.
func (a *attempt) compare(ctx context.Context, candidates []*job, destNow int64) (same, changed []*job, err error) {
	var doubtful []*job
	var sources, copies []*entry
	for _, j := range candidates {
		sent, ok := a.sent[j.to]
		if j.size == 0 || ok && *sent == j.stamp || a.ledger.has(j.to, j.stamp, j.old.stamp) || a.hashed[fingerprint(j.to, j.stamp, j.old.stamp)] {
			same = append(same, j)
		} else {
			doubtful, sources, copies = append(doubtful, j), append(sources, j.entry), append(copies, j.old)
		}
	}
	if len(doubtful) == 0 {
		return same, nil, nil
	}
	var sourceSums, copySums map[string]digest
	err = both(ctx,
		func(ctx context.Context) (err error) { sourceSums, err = hashAll(ctx, a.source, sources); return err },
		func(ctx context.Context) (err error) { copySums, err = hashAll(ctx, a.dest, copies); return err })
	for _, j := range doubtful {
		if sum, ok := sourceSums[j.path]; !ok || sum != copySums[j.old.path] {
			changed = append(changed, j)
			continue
		}
		same = append(same, j)
		// A write to the copy would give it a new mtime, unless that is still the present.
		if written := (stamp{mtime: j.old.mtime}); !a.isFresh(j) && (!written.fresh(destNow) || !j.old.fresh(destNow)) {
			a.ledger.add(j.to, j.stamp, j.old.stamp)
			a.hashed[fingerprint(j.to, j.stamp, j.old.stamp)] = true
		}
	}
	return same, changed, err
}

// hashAll reads the files that their machine does not hash. It leaves out the missing and the unreadable.
func hashAll(ctx context.Context, from reader, files []*entry) (map[string]digest, error) {
	sums, err := from.hashFiles(ctx, files)
	if err != nil {
		return nil, err
	}
	if sums == nil {
		sums = map[string]digest{}
	}
	var mu sync.Mutex
	remaining := func(limit int64) []*entry {
		return slices.DeleteFunc(slices.Clone(files), func(e *entry) bool { _, ok := sums[e.path]; return ok || e.size > limit })
	}
	batches := inBatches(remaining(smallFile), batchBytes, func(e *entry) *entry { return e })
	err = each(ctx, batchesAtOnce, batches, func(ctx context.Context, batch []*entry) error {
		contents, err := from.readFiles(ctx, batch)
		if errors.Is(err, fs.ErrPermission) {
			return nil // they are tried one by one
		}
		for i, c := range contents {
			if err == nil && c.whole {
				sum := sha256.Sum256(c.data)
				mu.Lock()
				sums[batch[i].path] = sum
				mu.Unlock()
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return sums, each(ctx, batchesAtOnce, remaining(maxFile), func(ctx context.Context, e *entry) error {
		sum, err := readBlocks(ctx, from, e.path, span{0, e.size}, e.size)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, ErrChanged) {
			return nil
		}
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			sums[e.path] = sum[0]
		}
		return err
	})
}

// hashBlocks hashes the first size bytes of a file, block by block.
func hashBlocks(ctx context.Context, from reader, path string, size, block int64) ([]digest, error) {
	sums, err := from.hashBlocks(ctx, path, size, block)
	if err != nil || int64(len(sums)) == (size+block-1)/block {
		return sums, err
	}
	return readBlocks(ctx, from, path, span{0, size}, block)
}

func readBlocks(ctx context.Context, from reader, path string, part span, block int64) ([]digest, error) {
	data, err := from.readRange(ctx, path, part)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(data)
	var sums []digest
	for offset := int64(0); offset < part.length; offset += block {
		hash, length := sha256.New(), min(block, part.length-offset)
		if err := copyExactly(hash, data, length); err != nil {
			return nil, err
		}
		sums = append(sums, digest(hash.Sum(nil)))
	}
	return sums, nil
}

var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// copyExactly fails with ErrChanged if from ends early.
func copyExactly(to io.Writer, from io.Reader, length int64) error {
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(from, length), buffer[:])
	if err == nil && n < length {
		return ErrChanged
	}
	return err
}

// closeQuietly is for what was only read, or whose outcome is already known.
func closeQuietly(c io.Closer) { _ = c.Close() }
