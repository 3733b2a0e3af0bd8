package sandbox

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	flushStall     = 10 * time.Second // without progress, after which a flush has failed
	longestFlush   = 5 * time.Minute  // some 35 GB on a plain cloud volume
	flushNoteEvery = 2 * time.Second  // between the notes of its progress in the journal
)

// flushRemote is for a handle that has never logged in, such as Reap's.
func (s *Sandbox) flushRemote() {
	if s.record.requester || !s.runsUnvisited() {
		return
	}
	s.flush(func(ctx context.Context, progress io.Writer) error {
		return s.visit(ctx, func(conn connection) error { return conn.flush(ctx, progress) })
	})
}

func (c connection) flush(ctx context.Context, progress io.Writer) error {
	if c.access.Flush == "" {
		return nil
	}
	return c.host.ControlTo(ctx, c.access.Flush, progress)
}

// flush holds up the release only while data is reaching the disk, and not past the
// machine's deadline. Where another handle began the release, the machine may be
// going down already, and a failure is no news.
func (s *Sandbox) flush(writeOut func(ctx context.Context, progress io.Writer) error) {
	entry := s.record.snapshot()
	if entry.Disk == "" {
		return
	}
	limit := min(longestFlush, max(entry.Left(time.Now()), flushStall))
	ctx, cancel := context.WithTimeoutCause(s.alive(), limit, errors.New("its time ran out"))
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	stalled := time.AfterFunc(flushStall, func() { giveUp(errs.Errorf("it made no progress for %v", flushStall)) })
	defer stalled.Stop()
	if err := writeOut(ctx, flushProgress{s, stalled}); err != nil && s.lease.endedHere.Load() {
		s.emit(event.New(event.Warning, "Could not flush the disk, so its last writes may be lost: %v", err))
	}
}

// flushProgress takes whatever a flush prints for a sign that it is getting further.
type flushProgress struct {
	sandbox *Sandbox
	stalled *time.Timer
}

func (p flushProgress) Write(line []byte) (int, error) {
	p.stalled.Stop() // a slow journal is no stalled flush
	defer p.stalled.Reset(flushStall)
	s := p.sandbox
	if time.Since(s.record.snapshot().FlushingAt).Abs() >= flushNoteEvery {
		s.record.note(func(e *journal.Entry) { e.FlushingAt = time.Now() })
	}
	if s.lease.flushMoved.Swap(new(time.Now())) == nil {
		s.emit(event.New(event.Notice, "Waiting for the last writes to reach the disk"))
	}
	return len(line), nil
}
