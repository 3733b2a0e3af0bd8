//go:build linux || darwin

package tree

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// step bounds one call into the kernel, so that a large copy can be cancelled.
const step = 64 << 20

func (c *copier) file(path string, stat *unix.Stat_t) error {
	if stat.Nlink < 2 {
		return c.content(path)
	}
	c.linking.Lock()
	defer c.linking.Unlock()
	id := identity{uint64(stat.Dev), stat.Ino, stat.Mtim} //nolint:unconvert // 32 bits on macOS
	if first, seen := c.linked[id]; seen {
		return os.Link(c.target+first, c.target+path)
	}
	err := c.content(path)
	if err == nil {
		c.linked[id] = path
	}
	return err
}

// content works on bare descriptors: for small files, os.File would double the system calls.
func (c *copier) content(path string) error {
	source, target := c.source+path, c.target+path
	from, err := unix.Open(source, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return readError(source, err)
	}
	defer func() { _ = unix.Close(from) }()
	var before, after unix.Stat_t
	if err := unix.Fstat(from, &before); err != nil {
		return pathError("stat", source, err)
	}
	if before.Mode&unix.S_IFMT != unix.S_IFREG {
		return errVanished
	}
	for tries := attempts; ; before = after {
		if err := errors.Join(c.write(from, target, &before), unix.Fstat(from, &after)); err != nil {
			return pathError("copy", source, err)
		}
		if after.Mtim == before.Mtim && after.Size == before.Size {
			break
		}
		if tries--; tries == 0 {
			c.mu.Lock()
			c.unsteady = append(c.unsteady, path[1:])
			c.mu.Unlock()
			break
		}
		if err := os.Remove(target); err != nil {
			return err
		}
	}
	return c.finish(target, &before)
}

// copyData copies the parts of a file that are not holes.
func copyData(ctx context.Context, from, to int, stat *unix.Stat_t) error {
	if stat.Blocks*512 >= stat.Size {
		return copySpan(ctx, from, to, 0, stat.Size)
	}
	for offset := int64(0); offset < stat.Size; {
		start, err := unix.Seek(from, offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		end, errEnd := unix.Seek(from, start, unix.SEEK_HOLE)
		if err != nil || errEnd != nil || end <= offset {
			start, end = offset, stat.Size // this file system cannot tell
		}
		if err := copySpan(ctx, from, to, start, min(end, stat.Size)); err != nil {
			return err
		}
		offset = end
	}
	return unix.Ftruncate(to, stat.Size)
}

func copySpan(ctx context.Context, from, to int, offset, end int64) error {
	for offset < end {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		n, err := copyRange(from, to, offset, int(min(end-offset, step)))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 || err != nil {
			return err // a file that has shrunk is noticed by the caller
		}
		offset += int64(n)
	}
	return nil
}

// copyThroughMemory copies up to size bytes, and returns 0 at the file's end.
func copyThroughMemory(from, to int, offset int64, size int) (int, error) {
	buffer := make([]byte, min(size, 1<<20))
	n, err := unix.Pread(from, buffer, offset)
	if n <= 0 {
		return 0, err
	}
	if n, err = unix.Pwrite(to, buffer[:n], offset); n == 0 && err == nil {
		err = io.ErrShortWrite
	}
	return n, err
}

// create makes target and lets fill write it.
func create(target string, fill func(to int) error) error {
	to, err := unix.Open(target, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(to), unix.Close(to))
}
