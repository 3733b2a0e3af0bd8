package filesync

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/pkg/sftp"
)

func (t *sftpTree) apply(ctx context.Context, steps []step) error {
	if len(steps) > filesAtOnce && steps[len(steps)-1].action == makeFolder {
		t.sftp.expectBatches()
	}
	for len(steps) > 0 {
		s, err := t.sftp.small()
		if err != nil {
			return err
		}
		n := leading(steps, func(one step) bool { return one.action == makeFolder })
		if n > 0 {
			err = t.makeFolders(ctx, s, steps[:n])
		} else {
			// Steps of one kind and depth do not depend on each other.
			n = leading(steps, func(one step) bool { return one.action == steps[0].action && depth(one.path) == depth(steps[0].path) })
			err = t.applyAtOnce(ctx, s, steps[:n])
		}
		if err != nil {
			return err
		}
		steps = steps[n:]
	}
	return nil
}

func leading(steps []step, alike func(step) bool) int {
	n := 0
	for n < len(steps) && alike(steps[n]) {
		n++
	}
	return n
}

// makeFolders asks for all levels at once, parents first. What fails, be it only for a server's own order, is tried by itself.
func (t *sftpTree) makeFolders(ctx context.Context, s *sftpSession, steps []step) error {
	for part := range slices.Chunk(steps, foldersAtOnce) {
		v, made := s.volley(), make([]*request, len(part))
		for i, one := range part {
			made[i] = v.makeFolder(t.full(one.path))
		}
		v.wait()
		err := eachIndex(ctx, requestsAtOnce, len(part), func(_ context.Context, i int) error {
			if made[i].err == nil {
				return nil
			}
			return t.applyStep(s, part[i])
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *sftpTree) applyStep(s *sftpSession, one step) error {
	name := t.full(one.path)
	switch one.action {
	case makeRoot:
		return s.makeAll(t.root)
	case makeFolder:
		return s.makeAll(name)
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
		when := time.Unix(int64(wholeSeconds(one.mtime)), 0)
		return s.check("set the time of", name, s.Chtimes(name, when, when))
	default:
		v := s.volley()
		moved := v.rename(name, t.full(one.to))
		v.wait()
		return s.check("rename", name, moved.err)
	}
}

func (s *sftpSession) makeAll(name string) error {
	err := s.Mkdir(name)
	if refused(err) {
		err = s.MkdirAll(name) // its parent is missing, or another transfer has made it
	}
	return s.check("create", name, err)
}

func (t *sftpTree) applyAtOnce(ctx context.Context, s *sftpSession, steps []step) error {
	return each(ctx, requestsAtOnce, steps, func(_ context.Context, one step) error { return t.applyStep(s, one) })
}

func (t *sftpTree) put(ctx context.Context, files []payload, folders []*entry) (map[string]*entry, error) {
	var size int64
	for _, file := range files {
		size += file.size
	}
	if err := t.sftp.withBatch(size, func(s *sftpSession) error { return t.putFiles(ctx, s, files) }); err != nil {
		return nil, err
	}
	return nil, t.finish(ctx, folders)
}

func (t *sftpTree) putFiles(ctx context.Context, s *sftpSession, files []payload) error {
	var plain, links []payload
	for _, file := range files {
		if file.kind == symlink {
			links = append(links, file)
		} else {
			plain = append(plain, file)
		}
	}
	return both(ctx, func(ctx context.Context) error {
		return inGroups(ctx, s, plain, func(_ context.Context, group []payload) error { return t.putGroup(s, group) })
	}, func(ctx context.Context) error {
		return each(ctx, requestsAtOnce, links, func(_ context.Context, link payload) error {
			temp := t.full(link.temp)
			return t.place(s, []payload{link}, []error{s.check("link", temp, s.Symlink(link.link, temp))})
		})
	})
}

// putGroup takes three round trips: to create the files, to fill them, and to name them.
func (t *sftpTree) putGroup(s *sftpSession, files []payload) error {
	v, created := s.volley(), make([]*request, len(files))
	for i, file := range files {
		created[i] = v.create(t.full(file.temp))
	}
	v.wait()
	written, stamped := make([][]*request, len(files)), make([]*request, len(files))
	for i, file := range files {
		if created[i].err == nil {
			written[i] = fill(v, created[i].handle, file)
			// After the close, which every server keeps behind the writes.
			stamped[i] = v.setModeAndTime(t.full(file.temp), file.entry)
		}
	}
	v.wait()
	failures := make([]error, len(files))
	for i, file := range files {
		temp := t.full(file.temp)
		if failures[i] = s.check("create", temp, created[i].err); failures[i] == nil {
			failures[i] = cmp.Or(s.check("write", temp, firstFailure(written[i])), s.check("set the mode and time of", temp, stamped[i].err))
		}
	}
	return t.place(s, files, failures)
}

// fill writes and closes a file. One that is not for all to read gets its mode before any data.
func fill(v *volley, handle string, file payload) (requests []*request) {
	if file.perm&0o044 != 0o044 {
		requests = append(requests, v.setMode(handle, 0o600))
	}
	for offset := 0; offset < len(file.data); offset += packetSize {
		requests = append(requests, v.write(handle, file.data[offset:min(offset+packetSize, len(file.data))], offset))
	}
	return append(requests, v.close(handle))
}

// place gives their final names to the temporary files that have no failure, and removes the others.
func (t *sftpTree) place(s *sftpSession, files []payload, failures []error) (first error) {
	v, moved := s.volley(), make([]*request, len(files))
	for i, file := range files {
		if failures[i] == nil {
			moved[i] = v.rename(t.full(file.temp), t.full(file.path))
		}
	}
	v.wait()
	for i, file := range files {
		err := failures[i]
		if err == nil {
			err = s.check("rename", t.full(file.temp), moved[i].err)
		}
		if err != nil {
			v.remove(t.full(file.temp))
			first = cmp.Or(first, renamed(err, file.temp, file.path))
		}
	}
	v.wait()
	return first
}

// finish sets folders' times and modes all at once, unless a mode bars the way to others.
func (t *sftpTree) finish(ctx context.Context, folders []*entry) error {
	if len(folders) == 0 || slices.ContainsFunc(folders, func(e *entry) bool { return e.perm&0o100 == 0 }) {
		return t.apply(ctx, finishFolders(folders))
	}
	s, err := t.sftp.small()
	if err != nil {
		return err
	}
	for part := range slices.Chunk(folders, foldersAtOnce) {
		v, set := s.volley(), make([]*request, len(part))
		for i, e := range part {
			set[i] = v.setModeAndTime(t.full(e.path), e)
		}
		v.wait()
		for i, e := range part {
			if err := s.check("set the mode and time of", t.full(e.path), set[i].err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *sftpTree) writeRange(ctx context.Context, path string, part span, data io.Reader) error {
	s, err := t.sftp.session(bulkFrom)
	if err != nil {
		return err
	}
	name := t.full(path)
	file, err := s.OpenFile(name, os.O_WRONLY)
	if err = s.check("create", name, err); err == nil {
		err = s.check("write", name, cmp.Or(writePackets(file, part, data), file.Close()))
	}
	return cmp.Or(err, ctx.Err())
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
