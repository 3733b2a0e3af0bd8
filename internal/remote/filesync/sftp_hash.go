package filesync

import (
	"context"
	"crypto/sha256"
	"hash"
	"maps"
	"slices"
	"sync"
)

const (
	hashersAtOnce = 4
	hasherBytes   = 8 << 20 // less is not worth another process
	// hashedAtOnce counts batches. What the link has yet to carry of them waits in the server's memory.
	hashedAtOnce = 12
)

// hashFiles shares the work among several processes, since a slim image's tool is slow. With no tool it reads the small files.
func (t *sftpTree) hashFiles(ctx context.Context, files []*entry) (map[string]digest, error) {
	var mu sync.Mutex
	sums := map[string]digest{}
	inParts := func(limit int, parts [][]*entry, hashPart func(context.Context, []*entry) (map[string]digest, error)) error {
		return each(ctx, limit, parts, func(ctx context.Context, part []*entry) error {
			found, err := hashPart(ctx, part)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(sums, found)
			return err
		})
	}
	if t.hash != "" {
		return sums, inParts(hashersAtOnce, evenParts(files, min(totalSize(files)/hasherBytes+1, hashersAtOnce)), t.shellTree.hashFiles)
	}
	small := slices.DeleteFunc(slices.Clone(files), func(e *entry) bool { return e.size > smallFile })
	return sums, inParts(hashedAtOnce, inBatches(small, batchBytes, func(e *entry) *entry { return e }), t.hashByReading)
}

func totalSize(files []*entry) (size int64) {
	for _, e := range files {
		size += e.size
	}
	return size
}

// evenParts deals out files so that each part has about as many bytes.
func evenParts(files []*entry, count int64) [][]*entry {
	parts, sizes := make([][]*entry, count), make([]int64, count)
	for _, e := range files {
		least := slices.Index(sizes, slices.Min(sizes))
		parts[least], sizes[least] = append(parts[least], e), sizes[least]+e.size
	}
	return parts
}

// runningHash takes a file's packets as they arrive, so none is kept.
type runningHash struct {
	file   *entry
	hash   hash.Hash
	hashed int64
}

// hashByReading takes two round trips. It leaves out a file with any answer that fails, is short or comes out of turn.
func (t *sftpTree) hashByReading(ctx context.Context, files []*entry) (map[string]digest, error) {
	all := make([]*runningHash, len(files))
	for i, e := range files {
		all[i] = &runningHash{file: e, hash: sha256.New()}
	}
	err := t.sftp.withBatch(totalSize(files), func(s *sftpSession) error {
		return inGroups(ctx, s, all, func(_ context.Context, group []*runningHash) error { return t.hashGroup(s, group) })
	})
	sums := map[string]digest{}
	for _, h := range all {
		if h.hashed > 0 && h.hashed == h.file.size {
			sums[h.file.path] = digest(h.hash.Sum(nil))
		}
	}
	return sums, err
}

func (t *sftpTree) hashGroup(s *sftpSession, group []*runningHash) error {
	v, opened := s.volley(), make([]*request, len(group))
	for i, h := range group {
		opened[i] = v.open(t.full(h.file.path))
	}
	v.wait()
	for i, h := range group {
		if opened[i].err == nil {
			h.readAll(v, opened[i].handle)
			v.close(opened[i].handle)
		}
	}
	v.wait()
	return s.check("read", t.root, nil)
}

func (h *runningHash) readAll(v *volley, handle string) {
	size := h.file.size
	for offset := int64(0); offset < size; offset += packetSize {
		v.read(handle, span{offset, min(size-offset, packetSize)}, func(data []byte) {
			if offset == h.hashed {
				h.hash.Write(data)
				h.hashed += int64(len(data))
			}
		})
	}
}
