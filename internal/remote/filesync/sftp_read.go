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
	var size int64
	for _, e := range files {
		size += e.size
	}
	s, err := t.sftp.session(size)
	if err != nil {
		return nil, err
	}
	contents := make([]content, len(files))
	return contents, eachIndex(ctx, filesAtOnce, len(files), func(ctx context.Context, i int) error {
		name, data := t.full(files[i].path), make([]byte, files[i].size)
		file, err := s.Open(name)
		if err == nil {
			err = s.readAt(ctx, file, data, 0)
			var info fs.FileInfo
			_ = both(ctx,
				func(context.Context) error { return file.Close() },
				func(context.Context) error { info, _ = s.Stat(name); return nil })
			if err == nil && info != nil {
				contents[i] = content{data: data, whole: true, after: newEntry(name, info).stamp}
			}
		}
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return s.check("read", name, err)
	})
}

// readAt fills data, a packet a request: pkg/sftp completes a short answer only to those.
func (s *sftpSession) readAt(ctx context.Context, file *sftp.File, data []byte, offset int64) error {
	return eachIndex(ctx, packetsAhead, (len(data)+packetSize-1)/packetSize, func(_ context.Context, i int) error {
		packet := data[i*packetSize : min((i+1)*packetSize, len(data))]
		if n, err := file.ReadAt(packet, offset+int64(i*packetSize)); n < len(packet) {
			return cmp.Or(err, io.EOF)
		}
		return nil
	})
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
