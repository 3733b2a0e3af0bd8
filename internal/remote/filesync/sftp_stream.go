package filesync

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	maxPacket  = 256 << 10 // of an answer, as in OpenSSH and pkg/sftp
	lengthSize = 4
	headerSize = lengthSize + 1 + 4 // a packet's length, type and id
)

// sharedStream is an SFTP session's stream, on which volleys travel between the
// packets of pkg/sftp. It remembers its first failure.
type sharedStream struct {
	stream  io.ReadWriteCloser
	in      *bufio.Reader
	failure atomic.Pointer[error]

	unread    int        // of the packet that pkg/sftp is reading
	writing   sync.Mutex // held from a packet's first byte to its last
	unwritten int        // of the packet that pkg/sftp is writing

	mu      sync.Mutex
	lastID  uint32 // counts down, away from pkg/sftp's
	waiting map[uint32]*request
}

func newSharedStream(stream io.ReadWriteCloser) *sharedStream {
	return &sharedStream{stream: stream, in: bufio.NewReaderSize(stream, lengthSize+maxPacket), waiting: map[uint32]*request{}}
}

// Read gives pkg/sftp its packets, and on the way hands the volleys theirs.
func (s *sharedStream) Read(p []byte) (int, error) {
	for s.unread == 0 {
		if err := s.route(); err != nil {
			_ = s.fail(err)
			// A server whose answers go unread blocks its writers, and pkg/sftp would wait for those.
			closeQuietly(s.stream)
			return 0, err
		}
	}
	n, err := s.in.Read(p[:min(len(p), s.unread)])
	s.unread -= n
	return n, s.lose(err)
}

func (s *sharedStream) route() error {
	header, err := s.in.Peek(headerSize)
	if err != nil {
		return s.lose(err)
	}
	length, kind, id := binary.BigEndian.Uint32(header), header[lengthSize], binary.BigEndian.Uint32(header[lengthSize+1:])
	if length < headerSize-lengthSize || length > maxPacket {
		return errs.Errorf("%w: an SFTP packet of %d bytes", errProtocol, length)
	}
	size := lengthSize + int(length)
	packet, err := s.in.Peek(size)
	if err != nil {
		return s.lose(err)
	}
	s.mu.Lock()
	r := s.waiting[id]
	delete(s.waiting, id)
	s.mu.Unlock()
	if r == nil {
		s.unread = size
		return nil
	}
	r.finish(r.take(kind, &fields{rest: packet[headerSize:]}))
	_, err = s.in.Discard(size)
	return err
}

// Write is for pkg/sftp, which writes one packet at a time, in parts.
func (s *sharedStream) Write(p []byte) (int, error) {
	if s.unwritten == 0 {
		s.writing.Lock()
		s.unwritten = lengthSize + int(binary.BigEndian.Uint32(p))
	}
	n, err := s.stream.Write(p)
	if s.unwritten -= n; s.unwritten == 0 || err != nil {
		s.unwritten = 0
		s.writing.Unlock()
	}
	return n, s.lose(err)
}

// writePackets leaves a failure to the requests that wait.
func (s *sharedStream) writePackets(packets []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := s.stream.Write(packets)
	_ = s.lose(err)
}

// expect returns the id under which a request will be answered.
func (s *sharedStream) expect(r *request) uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID--
	if broken := s.failure.Load(); broken != nil {
		r.finish(*broken)
	} else {
		s.waiting[s.lastID] = r
	}
	return s.lastID
}

// Close is what pkg/sftp calls once it reads no more.
func (s *sharedStream) Close() error {
	_ = s.fail(errs.Errorf("%w: the SFTP session cannot go on", errProtocol))
	return s.stream.Close()
}

func (s *sharedStream) lose(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errors.ErrUnsupported):
		return s.fail(err)
	}
	return s.fail(errs.Errorf("%w: the SFTP session ended: %s", errs.ErrConnectionLost, err.Error()))
}

func (s *sharedStream) fail(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure.CompareAndSwap(nil, &err)
	for _, r := range s.waiting {
		r.finish(err)
	}
	clear(s.waiting)
	return err
}
