package filesync

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"

	"github.com/pkg/sftp"
)

func (t *sftpTree) readFiles(ctx context.Context, files []*entry) ([]content, error) {
	contents, all := make([]content, len(files)), make([]*fileRead, len(files))
	for i, e := range files {
		all[i] = newFileRead(t.full(e.path), e.size, &contents[i])
	}
	return contents, t.sftp.withBatch(totalSize(files), func(s *sftpSession) error {
		return inGroups(ctx, s, all, func(ctx context.Context, group []*fileRead) (err error) {
			for len(group) > 0 && err == nil {
				group, err = s.readGroup(group)
				err = cmp.Or(err, ctx.Err())
			}
			return err
		})
	})
}

// fileRead is a small file on its way.
type fileRead struct {
	name         string
	into         *content
	data         []byte
	missing      []span // a packet each, at most
	opened, stat *request
	reads        []*request // of what is missing
}

func newFileRead(name string, size int64, into *content) *fileRead {
	f := &fileRead{name: name, into: into, data: make([]byte, size)}
	for offset := int64(0); offset < size; offset += packetSize {
		f.missing = append(f.missing, span{offset, min(size-offset, packetSize)})
	}
	return f
}

// readGroup takes two round trips, and returns the files of which the server answered a read only in part.
func (s *sftpSession) readGroup(files []*fileRead) (unfinished []*fileRead, err error) {
	v := s.volley()
	for _, f := range files {
		f.opened, f.reads = v.open(f.name), nil
	}
	v.wait()
	for _, f := range files {
		if f.opened.err == nil {
			f.ask(v)
		}
	}
	v.wait()
	for _, f := range files {
		switch err := cmp.Or(f.opened.err, firstFailure(f.reads)); {
		case errors.Is(err, io.EOF), errors.Is(err, fs.ErrNotExist): // it has shrunk, or is gone
		case err != nil:
			return nil, s.check("read", f.name, err)
		case f.stillMissing():
			unfinished = append(unfinished, f)
		case f.stat.err == nil:
			*f.into = content{data: f.data, whole: true, after: f.stat.stamp}
		}
	}
	return unfinished, s.check("read", files[0].name, nil)
}

func (f *fileRead) ask(v *volley) {
	for _, part := range f.missing {
		f.reads = append(f.reads, v.read(f.opened.handle, part, func(data []byte) { copy(f.data[part.offset:], data) }))
	}
	// The stamp must be from after the reads. Every server keeps the close behind them.
	v.close(f.opened.handle)
	f.stat = v.stat(f.name)
}

func (f *fileRead) stillMissing() bool {
	var missing []span
	for i, part := range f.missing {
		if unread := f.reads[i].unread; unread > 0 {
			missing = append(missing, span{part.offset + part.length - unread, unread})
		}
	}
	f.missing = missing
	return len(missing) > 0
}

func (t *sftpTree) readRange(ctx context.Context, name string, part span) (io.ReadCloser, error) {
	s, err := t.sftp.session(part.length)
	if err != nil {
		return nil, err
	}
	file, err := s.Open(t.full(name))
	if err = s.check("open", t.full(name), err); err != nil {
		return nil, err
	}
	return &sftpRange{ctx: ctx, session: s, file: file, unasked: part}, nil
}

// sftpRange reads ahead of its reader.
type sftpRange struct {
	ctx     context.Context
	session *sftpSession
	file    *sftp.File
	unasked span
	ahead   []*sftpPacket
}

type sftpPacket struct {
	buffer *[packetSize]byte
	data   []byte
	err    error
	done   chan struct{}
}

var packetBuffers = sync.Pool{New: func() any { return new([packetSize]byte) }}

func (r *sftpRange) Read(p []byte) (int, error) {
	for r.unasked.length > 0 && len(r.ahead) < packetsAhead {
		packet := &sftpPacket{buffer: packetBuffers.Get().(*[packetSize]byte), done: make(chan struct{})}
		offset, length := r.unasked.offset, min(r.unasked.length, packetSize)
		r.ahead, r.unasked = append(r.ahead, packet), span{offset + length, r.unasked.length - length}
		go func() {
			defer close(packet.done)
			n, err := r.file.ReadAt(packet.buffer[:length], offset)
			if packet.data = packet.buffer[:n]; int64(n) < length {
				packet.err = cmp.Or(err, io.EOF)
			}
		}()
	}
	if len(r.ahead) == 0 {
		return 0, io.EOF
	}
	next := r.ahead[0]
	select {
	case <-next.done:
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
	if len(next.data) == 0 {
		if err := r.session.check("read", r.file.Name(), next.err); !errors.Is(err, io.EOF) {
			return 0, err
		}
		return 0, io.EOF
	}
	n := copy(p, next.data)
	if next.data = next.data[n:]; len(next.data) == 0 && next.err == nil {
		packetBuffers.Put(next.buffer)
		r.ahead = r.ahead[1:]
	}
	return n, nil
}

func (r *sftpRange) Close() error {
	for _, packet := range r.ahead {
		<-packet.done
	}
	return r.file.Close()
}

func (t *sftpTree) readWhole(ctx context.Context) (reading, error) {
	result := reading{now: t.now()}
	s, err := t.sftp.small()
	if err != nil {
		return result, err
	}
	info, err := s.Stat(t.root)
	if err = s.check("read", t.root, err); err != nil {
		return result, err
	}
	result.before = newEntry(".", info)
	if err := checkWhole(t.root, result.before); err != nil {
		return result, err
	}
	file, err := s.Open(t.root)
	if err = s.check("open", t.root, err); err != nil {
		return result, err
	}
	data := &sftpRange{ctx: ctx, session: s, file: file, unasked: span{0, result.before.size + 1}}
	defer closeQuietly(data)
	var source io.Reader = data
	if result.before.size == 0 {
		source = file // /proc must be read in order
	}
	if result.data, err = readAll(t.root, source, result.before.size); err != nil {
		return result, s.check("read", t.root, err)
	}
	info, err = s.Stat(t.root)
	if err = s.check("read", t.root, err); err != nil {
		return result, err
	}
	result.after = newEntry(".", info).stamp
	return result, nil
}
