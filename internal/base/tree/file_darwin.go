package tree

import "golang.org/x/sys/unix"

func (c *copier) write(from int, target string, stat *unix.Stat_t) error {
	if !c.noReflinks.Load() {
		if unix.Fclonefileat(from, unix.AT_FDCWD, target, 0) == nil {
			return nil
		}
		c.noReflinks.Store(true)
	}
	return create(target, func(to int) error { return copyData(c.ctx, from, to, stat) })
}

func copyRange(from, to int, offset int64, size int) (int, error) {
	return copyThroughMemory(from, to, offset, size)
}
