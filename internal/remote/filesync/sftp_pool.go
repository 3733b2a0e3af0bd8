package filesync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/pkg/sftp"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	packetSize     = 32 << 10 // what every server must accept
	packetsAhead   = 64       // a channel's window
	filesAtOnce    = 128      // open handles
	requestsAtOnce = 512      // of those that need no handle
)

// sftpPool opens an attempt's SFTP sessions as they are needed: one for small
// requests, and some on the bulk lane. All end with the attempt's context,
// since nothing else frees a call that is blocked in pkg/sftp.
type sftpPool struct {
	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.WaitGroup
	small   func() (*sftpSession, error)
	bulk    []func() (*sftpSession, error)
	turn    atomic.Uint32
}

func newSFTPPool(ctx context.Context, remote Remote, bulk int) *sftpPool {
	p := new(sftpPool)
	p.ctx, p.cancel = context.WithCancel(ctx)
	p.small = sync.OnceValues(func() (*sftpSession, error) { return p.open(remote, false) })
	for range bulk {
		p.bulk = append(p.bulk, sync.OnceValues(func() (*sftpSession, error) { return p.open(remote, true) }))
	}
	return p
}

// session returns one that suits so many bytes.
func (p *sftpPool) session(size int64) (*sftpSession, error) {
	if size < bulkFrom {
		return p.small()
	}
	return p.bulk[int(p.turn.Add(1))%len(p.bulk)]()
}

func (p *sftpPool) open(remote Remote, bulk bool) (*sftpSession, error) {
	stream, err := remote.SFTP(p.ctx, bulk)
	if err != nil {
		return nil, err
	}
	s := &sftpSession{stream: &watchedStream{ReadWriteCloser: stream}}
	p.closing.Go(func() {
		<-p.ctx.Done()
		closeQuietly(stream)
	})
	if s.Client, err = sftp.NewClientPipe(s.stream, s.stream); err != nil {
		return nil, s.check("start", "SFTP", err)
	}
	p.closing.Go(func() {
		<-p.ctx.Done()
		closeQuietly(s.Client)
	})
	return s, nil
}

func (p *sftpPool) close() {
	p.cancel()
	p.closing.Wait()
}

type sftpSession struct {
	*sftp.Client
	stream *watchedStream
}

// check must see the outcome of every request, nil too: pkg/sftp takes some
// failures of the stream for the end of a file or of a listing.
func (s *sftpSession) check(op, path string, err error) error {
	if broken := s.stream.failure.Load(); broken != nil {
		return *broken
	}
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if status, ok := errors.AsType[*sftp.StatusError](err); ok && op == "write" && status.FxCode() == sftp.ErrSSHFxFailure {
		err = errs.Errorf("the sandbox refused the data, most likely since its disk is full; free some space and call again: %w", err)
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// watchedStream remembers its first failure.
type watchedStream struct {
	io.ReadWriteCloser
	failure atomic.Pointer[error]
}

func (w *watchedStream) Read(p []byte) (int, error) {
	n, err := w.ReadWriteCloser.Read(p)
	return n, w.note(err)
}

func (w *watchedStream) Write(p []byte) (int, error) {
	n, err := w.ReadWriteCloser.Write(p)
	return n, w.note(err)
}

func (w *watchedStream) note(err error) error {
	if err == nil {
		return nil
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		err = errs.Errorf("%w: the SFTP session ended: %s", errs.ErrConnectionLost, err.Error())
	}
	w.failure.CompareAndSwap(nil, &err)
	return err
}
