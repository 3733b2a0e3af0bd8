package gpudev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	flushSilence = 10 * time.Second // without progress, after which a flush has failed
	longestFlush = 5 * time.Minute  // some 35 GB on a plain cloud volume
	flushNotes   = 2 * time.Second  // between the notes of its progress in the journal
)

// closeConnection first lets commands stop and the disk be written out, if the machine is still there.
func (s *Sandbox) closeConnection() {
	host, access := s.connection()
	if host == nil {
		return
	}
	defer func() { _ = host.Close() }()
	if s.isGone() {
		return
	}
	// The switch must not take an owner that is saving its work for a dead one.
	defer s.keepRenewing(s.client.alive)()
	stopped := make(chan struct{})
	go func() { s.operations.Wait(); close(stopped) }()
	pause(context.Background(), commandGrace, stopped)
	if s.snapshot().End != nil && isClosed(s.ready) {
		s.flush(func(ctx context.Context, progress io.Writer) error { return runFlush(ctx, host, access, progress) })
	}
}

// flushFromAfar is for a handle that has never logged in, such as Reap's.
func (s *Sandbox) flushFromAfar() {
	if s.requester || isClosed(s.ready) || s.isGone() || s.Info().Status != StatusActive {
		return
	}
	s.flush(func(ctx context.Context, progress io.Writer) error {
		access, err := s.findAccess(ctx)
		if err != nil {
			return err
		}
		host := s.newHost(access)
		defer func() { _ = host.Close() }()
		return runFlush(ctx, host, access, progress)
	})
}

func runFlush(ctx context.Context, host *remote.Host, access provider.Access, progress io.Writer) error {
	if access.Flush == "" {
		return nil
	}
	return host.ControlTo(ctx, access.Flush, progress)
}

// flush holds up the release only while data is reaching the disk, and not past the
// machine's deadline. Where another handle began the release, the machine may be
// going down already, and a failure is no news.
func (s *Sandbox) flush(writeOut func(ctx context.Context, progress io.Writer) error) {
	entry := s.snapshot()
	if entry.Disk == "" {
		return
	}
	limit := longestFlush
	if !entry.ExpiresAt.IsZero() {
		limit = min(limit, max(time.Until(entry.ExpiresAt), flushSilence))
	}
	ctx, cancel := context.WithTimeoutCause(s.client.alive, limit, errors.New("its time ran out"))
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	stalled := time.AfterFunc(flushSilence, func() { giveUp(fmt.Errorf("it made no progress for %v", flushSilence)) })
	defer stalled.Stop()
	if err := writeOut(ctx, flushProgress{s, stalled}); err != nil && s.endedHere.Load() {
		s.emit(Event{Kind: EventWarning, Message: fmt.Sprintf("Could not flush the disk, so its last writes may be lost: %v", err)})
	}
}

// flushProgress takes whatever a flush prints for a sign that it is getting further.
type flushProgress struct {
	sandbox *Sandbox
	stalled *time.Timer
}

func (p flushProgress) Write(line []byte) (int, error) {
	p.stalled.Stop() // a slow journal is no stalled flush
	defer p.stalled.Reset(flushSilence)
	if time.Since(p.sandbox.snapshot().FlushingAt).Abs() >= flushNotes {
		p.sandbox.record(func(e *journal.Entry) { e.FlushingAt = time.Now() })
	}
	if p.sandbox.flushMoved.Swap(new(time.Now())) == nil {
		p.sandbox.emit(Event{Kind: EventNotice, Message: "Waiting for the last writes to reach the disk"})
	}
	return len(line), nil
}
