// Package inputs identifies the local files and folders that a run sends
// beside its code. They are read anew for each machine, so a sweep must notice
// when one changes half way.
package inputs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

const (
	maxTries   = 3
	maxWorkers = 8
	bufferSize = 256 << 10
	// clockTick bounds the step of the clock from which file times are taken.
	clockTick = 20 * time.Millisecond
)

// Version identifies an input. Stamp hashes names, sizes and modification
// times; Digest hashes names and contents. Both hash the right to run, and
// neither the source's own name.
type Version struct{ Stamp, Digest string }

// Read returns the version of a local file or folder. If known.Stamp still
// holds, it returns known and reads no content.
//
// It sees what filesync uploads with FollowLinks and no other option. So a link
// within the folder counts as a link, and one out of it as what it leads to.
// Dangling links, sockets, pipes and devices in a folder do not count. A source
// that keeps changing is filesync.ErrChanged.
func Read(ctx context.Context, source string, known Version) (Version, error) {
	for try := 1; ; try++ {
		version, err := read(ctx, source, known)
		if err == nil || ctx.Err() != nil {
			return version, err
		}
		if !errors.Is(err, filesync.ErrChanged) || try == maxTries {
			return Version{}, errs.Errorf("input %s: %w", source, err)
		}
	}
}

func read(ctx context.Context, source string, known Version) (Version, error) {
	entries, err := list(ctx, source)
	if err != nil {
		return Version{}, err
	}
	stamp := summarize(entries, func(e *entry) string { return fmt.Sprint(e.size, e.modified.Unix(), e.modified.Nanosecond()) })
	if stamp == known.Stamp && known.Digest != "" {
		return known, nil
	}
	letClockTick(ctx, entries)
	if err := hashFiles(ctx, entries); err != nil {
		return Version{}, err
	}
	return Version{stamp, summarize(entries, func(e *entry) string { return e.sum })}, nil
}

// summarize hashes the entries, with what describe says of each file. No field holds a NUL.
func summarize(entries []*entry, describe func(*entry) string) string {
	sum := sha256.New()
	for _, e := range entries {
		detail := e.link
		if e.isFile() {
			detail = describe(e)
		}
		fmt.Fprintf(sum, "%s\x00%s\x00%s\x00", e.kind, e.name, detail)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// letClockTick waits until a write can no longer leave a file with the time that was listed.
func letClockTick(ctx context.Context, entries []*entry) {
	now := time.Now()
	for _, e := range entries {
		if now.Sub(e.modified).Abs() < clockTick {
			wait.Sleep(ctx, clockTick, nil)
			return
		}
	}
}

func hashFiles(ctx context.Context, entries []*entry) error {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan *entry, maxWorkers)
	for range min(runtime.GOMAXPROCS(0), maxWorkers) {
		group.Go(func() error {
			buffer := make([]byte, bufferSize)
			for e := range queue {
				if err := e.hash(ctx, buffer); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(queue)
		for _, e := range entries {
			if !e.isFile() {
				continue
			}
			select {
			case queue <- e:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	return group.Wait()
}

// hash sets the sum of a file, if that is still as it was listed.
func (e *entry) hash(ctx context.Context, buffer []byte) error {
	// Without O_NONBLOCK, a file that has become a pipe would wait for a writer.
	file, err := os.OpenFile(e.real, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return changed(e.real)
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	sum := sha256.New()
	if _, err := io.CopyBuffer(sum, io.LimitReader(contextReader{ctx, file}, e.size), buffer); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() != e.size || !info.ModTime().Equal(e.modified) {
		return changed(e.real)
	}
	e.sum = hex.EncodeToString(sum.Sum(nil))
	return nil
}

func changed(path string) error {
	return errs.Errorf("%s %w", path, filesync.ErrChanged).Hint("wait until its writer is done")
}

type contextReader struct {
	ctx  context.Context
	from io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}
