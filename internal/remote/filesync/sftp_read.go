package filesync

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/pkg/sftp"
)

func (t *sftpTree) readFiles(ctx context.Context, files []*entry) ([]content, error) {
	s, err := t.sftp.forBatch(totalSize(files))
	if err != nil {
		return nil, err
	}
	contents, all := make([]content, len(files)), make([]*fileRead, len(files))
	for i, e := range files {
		contents[i].data = make([]byte, e.size)
		all[i] = &fileRead{name: t.full(e.path), content: &contents[i]}
	}
	return contents, inGroups(ctx, s, all, func(_ context.Context, group []*fileRead) error { return s.readGroup(group) })
}

// fileRead is a small file on its way.
type fileRead struct {
	*content
	name         string
	opened, stat *request
	reads        []*request // one for each packet
}

// readGroup takes three round trips, unless the server answers a read only in part.
func (s *sftpSession) readGroup(files []*fileRead) error {
	v := s.volley()
	for _, f := range files {
		f.opened = v.open(f.name)
	}
	v.wait()
	open := slices.DeleteFunc(slices.Clone(files), func(f *fileRead) bool { return f.opened.err != nil })
	for _, f := range open {
		for offset := 0; offset < len(f.data); offset += packetSize {
			f.reads = append(f.reads, f.read(v, offset, min(offset+packetSize, len(f.data))))
		}
	}
	for more := true; more; {
		v.wait()
		more = false
		for _, f := range open {
			more = f.readRest(v) || more
		}
	}
	for _, f := range open {
		v.close(f.opened.handle)
		f.stat = v.stat(f.name)
	}
	v.wait()
	for _, f := range files {
		err := cmp.Or(f.opened.err, firstFailure(f.reads))
		if err == nil && f.stat.err == nil {
			f.whole, f.after = true, f.stat.stamp
			continue
		}
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		if err := s.check("read", f.name, err); err != nil {
			return err
		}
		f.data = nil
	}
	return nil
}

func (f *fileRead) read(v *volley, from, to int) *request {
	return v.read(f.opened.handle, from, to-from, func(data []byte) { copy(f.data[from:], data) })
}

// readRest asks for what short answers have left out, and reports whether there was any.
func (f *fileRead) readRest(v *volley) (asked bool) {
	for i, r := range f.reads {
		if r.err == nil && r.unread > 0 {
			end := min((i+1)*packetSize, len(f.data))
			f.reads[i], asked = f.read(v, end-r.unread, end), true
		}
	}
	return asked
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
