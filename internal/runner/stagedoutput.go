package runner

import (
	"context"
	"io"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/runner/tensorboard"
	"github.com/gpudev-go/gpudev/internal/state"
)

// copyTo brings some of the job's files to their ends, and copies the result and the scalars of event files.
func (s stagedFiles) copyTo(ctx context.Context, o output, files ...runscript.File) error {
	for _, name := range files {
		to, copied := o.copyOf(name)
		masked, entry := o.masked(name, to), s.Job[name]
		file := s.bucket.OpenFile(ctx, entry)
		_, err := io.Copy(masked, io.NewSectionReader(file, copied, max(entry.Size-copied, 0)))
		if _ = file.Close(); err == nil {
			err = masked.Flush()
		}
		if err != nil {
			return err
		}
	}
	if err := s.copyResult(ctx, o); err != nil {
		return err
	}
	copies := make([]tensorboard.Copy, len(s.Events))
	for i, entry := range s.Events {
		copies[i] = tensorboard.Copy{Path: entry.Path, Size: entry.Size, Changed: time.Unix(0, entry.ModTime), Content: s.eventFile(ctx, i)}
	}
	return o.events.ReadCopies(time.Unix(0, s.Status.StartedAt), copies)
}

func (s stagedFiles) copyResult(ctx context.Context, o output) error {
	entry := s.Job[runscript.Result]
	if entry.Size == 0 || entry.Size > maxResultSize {
		return nil
	}
	file := s.bucket.OpenFile(ctx, entry)
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	return state.WriteFile(o.files.Result(), mask.ForJSON(o.secrets).Apply(text))
}

type readerAtFunc func(into []byte, offset int64) (int, error)

func (f readerAtFunc) ReadAt(into []byte, offset int64) (int, error) { return f(into, offset) }

// eventFile holds no piece in memory between reads, since there may be thousands.
func (s stagedFiles) eventFile(ctx context.Context, index int) io.ReaderAt {
	return readerAtFunc(func(into []byte, offset int64) (int, error) {
		file := s.bucket.OpenFile(ctx, s.Events[index])
		defer func() { _ = file.Close() }()
		return file.ReadAt(into, offset)
	})
}
