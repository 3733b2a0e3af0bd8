package artifact

import (
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

// scratchLife is how long an interrupted upload's scratch folder waits to be used again.
const scratchLife = time.Hour

// Scratch lends a folder of the state folder, for files on their way to AddLocal. What is kept
// in it is there for the same upload's next call, unless that is long in coming.
func (u *Upload) Scratch() (dir string, release func(keep bool), _ error) {
	all := filepath.Join(u.store.resumes, "scratch")
	others, _ := os.ReadDir(all) // there may be none yet
	for _, other := range others {
		if info, err := other.Info(); err == nil && other.Name() != u.ID() && time.Since(info.ModTime()) > scratchLife {
			if unlock, _ := state.TryLock(filepath.Join(all, other.Name(), "lock")); unlock != nil {
				unlock()
				_ = os.RemoveAll(filepath.Join(all, other.Name())) // else the next call tries
			}
		}
	}
	own := filepath.Join(all, u.ID())
	unlock, err := state.TryLock(filepath.Join(own, "lock"))
	if err == nil && unlock == nil {
		err = errs.Errorf("another process is at work on the same upload of %s", u.name.title())
	}
	if err != nil {
		return "", nil, err
	}
	return filepath.Join(own, "files"), func(keep bool) {
		_ = os.Chtimes(own, time.Now(), time.Now())
		if unlock(); !keep {
			_ = os.RemoveAll(own) // else it expires
		}
	}, nil
}
