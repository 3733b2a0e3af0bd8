package tree

import "golang.org/x/sys/unix"

func (c *copier) write(from int, target string, stat *unix.Stat_t) error {
	return create(target, func(to int) error {
		if stat.Size > 0 && !c.noReflinks.Load() {
			if unix.IoctlFileClone(to, from) == nil {
				return nil
			}
			c.noReflinks.Store(true) // copy_file_range still shares blocks where it can
		}
		return copyData(c.ctx, from, to, stat)
	})
}

func copyRange(from, to int, offset int64, size int) (int, error) {
	in, out := offset, offset
	if n, err := unix.CopyFileRange(from, &in, to, &out, size, 0); n > 0 && err == nil {
		return n, nil
	}
	return copyThroughMemory(from, to, offset, size)
}
