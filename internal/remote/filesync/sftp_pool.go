package filesync

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pkg/sftp"
	"golang.org/x/sync/semaphore"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	packetSize     = 32 << 10 // what every server must accept
	packetsAhead   = 64       // a channel's window
	filesAtOnce    = 128      // open handles that any server has
	foldersAtOnce  = 4096     // in one volley
	mostHandles    = 2048
	requestsAtOnce = 512 // of those that need no handle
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

	mu      sync.Mutex
	batches []int // how many each bulk session is working on
}

func newSFTPPool(ctx context.Context, remote Remote, bulk int) *sftpPool {
	p := &sftpPool{batches: make([]int, bulk)}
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

// withBatch lends the least busy session to a batch of small files, so that a slow one holds up no others.
func (p *sftpPool) withBatch(size int64, work func(*sftpSession) error) error {
	start := p.small
	if size >= bulkFrom {
		p.mu.Lock()
		i := slices.Index(p.batches, slices.Min(p.batches))
		p.batches[i]++
		p.mu.Unlock()
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.batches[i]--
		}()
		start = p.bulk[i]
	}
	s, err := start()
	if err != nil {
		return err
	}
	return work(s)
}

// expectBatches starts their sessions, which takes three round trips, beside other work.
func (p *sftpPool) expectBatches() {
	for _, start := range p.bulk {
		p.closing.Go(func() { _, _ = start() }) // whoever needs it gets the failure
	}
}

func (p *sftpPool) open(remote Remote, bulk bool) (*sftpSession, error) {
	stream, err := remote.SFTP(p.ctx, bulk)
	if err != nil {
		return nil, err
	}
	s := &sftpSession{stream: newSharedStream(stream), handles: semaphore.NewWeighted(mostHandles)}
	s.handles.TryAcquire(mostHandles - filesAtOnce)
	p.closing.Go(func() {
		<-p.ctx.Done()
		closeQuietly(stream)
	})
	if s.Client, err = sftp.NewClientPipe(s.stream, s.stream); err != nil {
		return nil, s.check("start", "SFTP", err)
	}
	p.closing.Go(func() {
		s.raiseHandles()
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
	stream  *sharedStream
	handles *semaphore.Weighted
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

// inGroups does the work on groups of items that each take a handle, on as many at once as the server has handles for.
func inGroups[T any](ctx context.Context, s *sftpSession, items []T, work func(ctx context.Context, group []T) error) error {
	return each(ctx, mostHandles/filesAtOnce, slices.Collect(slices.Chunk(items, filesAtOnce)), func(ctx context.Context, group []T) error {
		if err := s.handles.Acquire(ctx, int64(len(group))); err != nil {
			return err
		}
		defer s.handles.Release(int64(len(group)))
		return work(ctx, group)
	})
}

// raiseHandles allows more handles than filesAtOnce, if the server says that it has them.
func (s *sftpSession) raiseHandles() {
	if _, ok := s.HasExtension(limitsExtension); !ok {
		return
	}
	v := s.volley()
	limits := v.limits()
	v.wait()
	if limits.err == nil {
		const reserve = 64 // for large files, which are not counted
		s.handles.Release(max(int64(min(limits.mostHandles, mostHandles+reserve))-reserve-filesAtOnce, 0))
	}
}
