package filesync

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
)

// A folder is read with several requests a round trip, since a server gives
// only some names to each (OpenSSH 100), and a further one must find the end.
const (
	firstReads = 2
	mostReads  = 128
)

// folderLister adds folders to a listing. It is safe for concurrent use.
type folderLister struct {
	tree    *sftpTree
	session *sftpSession

	mu      sync.Mutex
	listing *listing
}

type folderRead struct {
	dir    string
	opened *request
	reads  []*request
	err    error // io.EOF once all is read
}

func (l *folderLister) list(ctx context.Context, dirs []string) error {
	if len(dirs) > filesAtOnce {
		l.tree.sftp.expectBatches()
	}
	return inGroups(ctx, l.session, dirs, func(ctx context.Context, dirs []string) error {
		group := make([]*folderRead, len(dirs))
		for i, dir := range dirs {
			group[i] = &folderRead{dir: dir}
		}
		l.read(ctx, group)
		return each(ctx, len(group), slices.DeleteFunc(group, l.settle), func(_ context.Context, f *folderRead) error { return l.explain(f) })
	})
}

func (l *folderLister) read(ctx context.Context, group []*folderRead) {
	v := l.session.volley()
	for _, f := range group {
		f.opened = v.openFolder(l.tree.full(f.dir))
	}
	v.wait()
	open := slices.DeleteFunc(slices.Clone(group), func(f *folderRead) bool { f.err = f.opened.err; return f.err != nil })
	for reads := firstReads; len(open) > 0; reads = min(8*reads, mostReads) {
		for _, f := range open {
			f.reads = f.reads[:0]
			for range reads {
				f.reads = append(f.reads, v.readFolder(f.opened.handle, func(name string, e *entry) error { return l.add(f.dir, name, e) }))
			}
		}
		v.wait()
		closes := l.session.volley() // nothing depends on their answers
		open = slices.DeleteFunc(open, func(f *folderRead) bool {
			if f.err = cmp.Or(firstFailure(f.reads), ctx.Err()); f.err != nil {
				closes.close(f.opened.handle)
			}
			return f.err != nil
		})
		closes.send()
	}
}

func (l *folderLister) add(dir, name string, e *entry) error {
	e.path = join(dir, name)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listing.add(e)
}

// settle notes a folder that was read, is gone or may not be read, and reports whether it was one of those.
func (l *folderLister) settle(f *folderRead) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.opened.err == nil && errors.Is(f.err, io.EOF) {
		l.listing.listed(f.dir)
		return true
	}
	delete(l.listing.folders, f.dir) // a part must not pass for all of it
	if errors.Is(f.err, fs.ErrPermission) {
		l.listing.denied[f.dir] = true
		return true
	}
	return errors.Is(f.err, fs.ErrNotExist)
}

// explain is for a failure that has no code, which counts for nothing only if there is no such folder.
func (l *folderLister) explain(f *folderRead) error {
	s, name := l.session, l.tree.full(f.dir)
	if !refused(f.err) && !errors.Is(f.err, io.EOF) {
		return f.err
	}
	if info, err := s.Stat(name); missing(s.check("stat", name, err)) || err == nil && !info.IsDir() {
		return nil
	}
	return s.check("list", name, f.err)
}
