// Package diskcopy copies one machine's home folder to another's, through the client.
package diskcopy

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/remote"
)

//go:embed remote.sh
var remoteScript string

const (
	// maxPasses bounds the chase after a source that never rests.
	maxPasses = 4
	// exitMoved is how remote.sh says that files changed while it read them.
	exitMoved = 75
)

func step(args ...string) string { return shell.Call(remoteScript, args...) }

func saysMoved(err error) bool {
	exit, exited := errors.AsType[*remote.ExitError](err)
	return exited && exit.Code == exitMoved
}

// Mirror makes the home folder of to equal to that of from: content, modes,
// times, links, and owners where to has root or sudo. Only what differs is
// sent. Sockets, lost+found and other file systems are left out. Both machines
// need GNU find, tar and coreutils. It returns once the copy is written out.
//
// The source may be running. Files that change while they are read are sent
// again, a few times; one that never rests arrives as it was last read.
func Mirror(ctx context.Context, from, to provider.Shell) error {
	return MirrorSnapshot(ctx, from, to, time.Time{})
}

// MirrorSnapshot is Mirror for a target that may be a snapshot of the source's
// volume, taken while it was in use. Such a snapshot can hold a file's new times
// and its old content, so files changed since mounted are compared by checksum.
func MirrorSnapshot(ctx context.Context, from, to provider.Shell, mounted time.Time) error {
	want, have, err := both(ctx, from, to, list)
	if err != nil {
		return errs.Errorf("list the disks: %w", err)
	}
	var options []string
	if want.hasZstd && have.hasZstd {
		options = []string{"--use-compress-program=zstd"}
	}
	changes := compare(want, have, mounted)
	if err := changes.settleDoubts(ctx, from, to); err != nil {
		return errs.Errorf("compare the disks: %w", err)
	}
	for pass := 1; ; pass++ {
		moved, err := changes.apply(ctx, from, to, want, options)
		if err != nil {
			return err
		}
		if !moved && !want.moved || pass == maxPasses {
			return flush(ctx, to)
		}
		have.entries = want.entries
		if want, err = list(ctx, from); err != nil {
			return errs.Errorf("list the source: %w", err)
		}
		changes = compare(want, have, time.Time{})
		changes.send = append(changes.send, changes.doubtful...)
	}
}

// flush is not left to the release, which gives up after seconds and ends the machine regardless.
func flush(ctx context.Context, to provider.Shell) error {
	if err := to.Run(ctx, step("flush"), nil, nil); err != nil {
		return errs.Errorf("flush the target: %w", err)
	}
	return nil
}

func both[T any](ctx context.Context, from, to provider.Shell, ask func(context.Context, provider.Shell) (T, error)) (source, target T, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { source, err = ask(ctx, from); return blame("source", err) })
	group.Go(func() (err error) { target, err = ask(ctx, to); return blame("target", err) })
	err = group.Wait()
	return source, target, err
}

func blame(side string, err error) error {
	if err == nil {
		return nil
	}
	return errs.Errorf("on the %s: %w", side, err)
}

func (p *plan) settleDoubts(ctx context.Context, from, to provider.Shell) error {
	if len(p.doubtful) == 0 {
		return nil
	}
	source, target, err := both(ctx, from, to, func(ctx context.Context, sh provider.Shell) (map[string]string, error) {
		return hash(ctx, sh, p.doubtful)
	})
	for _, name := range p.doubtful {
		if source[name] == "" || source[name] != target[name] {
			p.send = append(p.send, name)
		}
	}
	return err
}

// apply reports whether the source changed while it was read.
func (p *plan) apply(ctx context.Context, from, to provider.Shell, want listing, options []string) (moved bool, err error) {
	if len(p.send)+len(p.remove) == 0 {
		return false, nil
	}
	for _, task := range []struct {
		step  string
		names []string
	}{{"unlock", p.unlock}, {"remove", p.remove}} {
		if len(task.names) == 0 {
			continue
		}
		if err := to.Run(ctx, step(task.step), terminated(task.names), nil); err != nil {
			return false, errs.Errorf("clear the target: %w", err)
		}
	}
	names := p.archive(want)
	if len(names) == 0 {
		return false, nil
	}

	reader, writer := io.Pipe()
	group, ctx := errgroup.WithContext(ctx)
	// Closing the pipe only once a failure is recorded keeps the first cause.
	defer context.AfterFunc(ctx, func() { _ = reader.Close() })()
	group.Go(func() error {
		err := from.Run(ctx, step(append([]string{"pack"}, options...)...), terminated(names), writer)
		if moved = saysMoved(err); err != nil && !moved {
			return errs.Errorf("read the source: %w", err)
		}
		return writer.Close()
	})
	group.Go(func() error {
		if err := to.Run(ctx, step(append([]string{"unpack"}, options...)...), reader, nil); err != nil {
			return errs.Errorf("write the target: %w", err)
		}
		_, _ = io.Copy(io.Discard, reader) // tar may stop before the archive's padding
		return nil
	})
	err = group.Wait()
	return moved, err
}
