package snapshot

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/store"
)

// version is one reading of a file.
type version struct {
	Size, ModTime int64
	Content       store.Hash
	HeldBack      bool // it holds a key, and was not stored
	LFSPointer    bool
	Gone          bool
}

const (
	smallFile = 1 << 20
	readings  = 5
)

var errChanged = errors.New("keeps changing")

// readFile stores one version of a file, or with a nil writer only hashes it. One that only grows is taken as far as it went.
func readFile(ctx context.Context, writer *store.Writer, path string, vouched bool) (version, error) {
	for try := 1; ; try++ {
		if err := ctx.Err(); err != nil {
			return version{}, err
		}
		v, grew, err := readOnce(ctx, writer, path, vouched)
		switch {
		case !v.Gone && !errors.Is(err, errChanged):
			return v, err
		case try < readings:
			wait.Sleep(ctx, 10*time.Millisecond<<try, nil)
		case v.Gone, grew:
			return v, nil
		default:
			return v, errs.Errorf("%s %w", path, err).Hint("try again when its writer is done, or name it in .gpudevignore")
		}
	}
}

func readOnce(ctx context.Context, writer *store.Writer, path string, vouched bool) (v version, grew bool, _ error) {
	// It may have become a pipe, which would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		// It is also gone for a moment while an editor saves it.
		return version{Gone: errors.Is(err, fs.ErrNotExist)}, false, err
	}
	defer func() { _ = file.Close() }()
	before, err := file.Stat()
	if err != nil {
		return v, false, err
	}
	v.Size, v.ModTime = before.Size(), before.ModTime().UnixNano()
	rest := &io.LimitedReader{R: interruptible{ctx, file}, N: v.Size}
	content := bufio.NewReaderSize(rest, int(min(v.Size, smallFile)))
	head, err := content.Peek(int(min(v.Size, smallFile)))
	if errors.Is(err, io.EOF) {
		return v, false, errChanged
	} else if err != nil {
		return v, false, err
	}
	kind := project.Sniff(head[:min(len(head), project.SniffSize)], v.Size)
	v.HeldBack, v.LFSPointer = kind == project.Secret && !vouched, kind == project.LFSPointer
	switch {
	case v.HeldBack:
		return v, false, nil
	case writer != nil && v.Size <= smallFile:
		v.Content, err = writer.Add(head)
	default:
		// Hashed first, so that a large file that is stored already needs no room.
		if v.Content, err = store.Sum(content); err == nil && writer != nil && !writer.Intact(v.Content) {
			rest = &io.LimitedReader{R: interruptible{ctx, io.NewSectionReader(file, 0, v.Size)}, N: v.Size}
			v.Content, err = writer.Copy(rest)
		}
	}
	if err != nil {
		return v, false, errs.Errorf("copy %s: %w", path, err)
	}
	after, err := file.Stat()
	if err == nil && (rest.N > 0 || after.Size() != v.Size || !after.ModTime().Equal(before.ModTime())) {
		return v, rest.N == 0 && after.Size() > v.Size, errChanged
	}
	return v, false, err
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(data []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(data)
}
