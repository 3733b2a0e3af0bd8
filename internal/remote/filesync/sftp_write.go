package filesync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/sync/semaphore"
)

func (t *sftpTree) apply(ctx context.Context, steps []step) error {
	for len(steps) > 0 {
		s, err := t.sftp.small()
		if err != nil {
			return err
		}
		// Steps of one kind and depth do not depend on each other.
		n := 1
		for n < len(steps) && steps[n].action == steps[0].action && depth(steps[n].path) == depth(steps[0].path) {
			n++
		}
		if err := t.applyAtOnce(ctx, s, steps[:n]); err != nil {
			return err
		}
		steps = steps[n:]
	}
	return nil
}

func (t *sftpTree) applyStep(s *sftpSession, one step) error {
	name := t.full(one.path)
	switch one.action {
	case makeRoot:
		return s.check("create", t.root, s.MkdirAll(t.root))
	case makeFolder:
		err := s.Mkdir(name)
		if refused(err) {
			err = s.MkdirAll(name) // another transfer may have made it
		}
		return s.check("create", name, err)
	case createFile:
		file, err := s.OpenFile(name, os.O_WRONLY|os.O_CREATE)
		if err == nil {
			err = errors.Join(file.Chmod(0o600), file.Close())
		}
		return s.check("create", name, err)
	case removeFile:
		if err := s.check("remove", name, s.Remove(name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	case removeFolder:
		return s.check("remove", name, s.RemoveDirectory(name))
	case setMode:
		return s.check("set the mode of", name, s.Chmod(name, one.perm))
	case setTime:
		when := time.Unix(min(max(one.mtime/second, 0), math.MaxUint32), 0)
		return s.check("set the time of", name, s.Chtimes(name, when, when))
	default:
		if _, ok := s.HasExtension("posix-rename@openssh.com"); !ok {
			// This fails over an existing file, which is better than a moment without one.
			return s.check("rename", name, s.Rename(name, t.full(one.to)))
		}
		return s.check("rename", name, s.PosixRename(name, t.full(one.to)))
	}
}

func (t *sftpTree) put(ctx context.Context, files []payload, folders []*entry) (map[string]*entry, error) {
	if len(files) > 0 {
		var size int64
		for _, file := range files {
			size += file.size
		}
		s, err := t.sftp.session(size)
		if err != nil {
			return nil, err
		}
		handles := semaphore.NewWeighted(filesAtOnce)
		err = each(ctx, requestsAtOnce, files, func(ctx context.Context, file payload) error {
			err := t.putOne(ctx, s, file, handles)
			if err != nil {
				_ = s.Remove(t.full(file.temp))
			}
			return renamed(err, file.temp, file.path)
		})
		if err != nil {
			return nil, err
		}
	}
	return nil, t.finish(ctx, folders)
}

// finish sets folders' times and modes all at once, unless a mode bars the way to others.
func (t *sftpTree) finish(ctx context.Context, folders []*entry) error {
	steps := finishFolders(folders)
	if len(steps) == 0 || slices.ContainsFunc(folders, func(e *entry) bool { return e.perm&0o100 == 0 }) {
		return t.apply(ctx, steps)
	}
	s, err := t.sftp.small()
	if err != nil {
		return err
	}
	return t.applyAtOnce(ctx, s, steps)
}

func (t *sftpTree) applyAtOnce(ctx context.Context, s *sftpSession, steps []step) error {
	return each(ctx, requestsAtOnce, steps, func(_ context.Context, one step) error { return t.applyStep(s, one) })
}

func (t *sftpTree) putOne(ctx context.Context, s *sftpSession, p payload, handles *semaphore.Weighted) error {
	temp := t.full(p.temp)
	var err error
	if p.kind == symlink {
		err = s.check("link", temp, s.Symlink(p.link, temp))
	} else {
		err = t.writeTemp(ctx, s, p, handles)
	}
	if err != nil {
		return err
	}
	return t.applyStep(s, step{action: rename, path: p.temp, to: p.path})
}

// writeTemp keeps its handle for as few round trips as it can, since other files wait for it.
func (t *sftpTree) writeTemp(ctx context.Context, s *sftpSession, p payload, handles *semaphore.Weighted) error {
	private, later := &p.perm, []step{{action: setTime, path: p.temp, mtime: p.mtime}}
	if p.perm&0o044 == 0o044 {
		private, later = nil, append(later, step{action: setMode, path: p.temp, perm: p.perm})
	}
	if err := handles.Acquire(ctx, 1); err != nil {
		return err
	}
	err := s.write(t.full(p.temp), os.O_CREATE|os.O_EXCL, span{0, p.size}, bytes.NewReader(p.data), private)
	handles.Release(1)
	if err != nil {
		return err
	}
	return t.applyAtOnce(ctx, s, later)
}

func (t *sftpTree) writeRange(ctx context.Context, path string, part span, data io.Reader) error {
	s, err := t.sftp.session(bulkFrom)
	if err != nil {
		return err
	}
	return cmp.Or(s.write(t.full(path), 0, part, data, nil), ctx.Err())
}

// write sets a mode, if given, before any data can be read by others.
func (s *sftpSession) write(name string, flags int, part span, data io.Reader, perm *fs.FileMode) error {
	file, err := s.OpenFile(name, os.O_WRONLY|flags)
	if err = s.check("create", name, err); err != nil {
		return err
	}
	if perm != nil {
		err = file.Chmod(*perm)
	}
	if err == nil {
		err = writePackets(file, part, data)
	}
	return s.check("write", name, cmp.Or(err, file.Close()))
}

// writePackets keeps a window of writes in flight, and has read its last from data when it returns.
func writePackets(file *sftp.File, part span, data io.Reader) (err error) {
	var outcomes []chan error
	for done := int64(0); done < part.length && err == nil; done += packetSize {
		buffer := packetBuffers.Get().(*[packetSize]byte)
		packet := buffer[:min(part.length-done, packetSize)]
		if _, err = io.ReadFull(data, packet); err != nil {
			break
		}
		outcome, offset := make(chan error, 1), part.offset+done
		go func() {
			defer packetBuffers.Put(buffer)
			_, err := file.WriteAt(packet, offset)
			outcome <- err
		}()
		if outcomes = append(outcomes, outcome); len(outcomes) == packetsAhead {
			err, outcomes = <-outcomes[0], outcomes[1:]
		}
	}
	for _, outcome := range outcomes {
		err = cmp.Or(err, <-outcome)
	}
	return err
}
