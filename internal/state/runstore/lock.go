package runstore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/state"
)

// A suspended process keeps its file locks. So a run's lock is the last of a
// row of files, and a driver is deposed by adding another.

const heartbeatEvery = time.Second

// Lock makes its holder the driver of a run.
type Lock struct {
	Unlock func()
	Lost   func() bool // the holder has been deposed or the run deleted, so it must change nothing more
}

// Heartbeat changes every second while a driver is able to work.
type Heartbeat struct {
	Lock int
	At   int64
}

func (f Folder) lockPath(number int) string {
	if number == 0 {
		return f.Path("lock")
	}
	return f.Path("lock-" + strconv.Itoa(number))
}

func (f Folder) lastLock() (number int) {
	for ; ; number++ {
		if _, err := os.Stat(f.lockPath(number + 1)); err != nil {
			return number
		}
	}
}

// TryLock returns nil if the run has a driver.
func (f Folder) TryLock() (*Lock, error) {
	number := f.lastLock()
	unlock, err := state.TryLock(f.lockPath(number))
	if unlock == nil {
		return nil, err
	}
	stop := wait.Alongside(context.Background(), func(ctx context.Context) {
		for more := true; more; more = wait.Sleep(ctx, heartbeatEvery, nil) {
			_ = os.Chtimes(f.lockPath(number), time.Time{}, time.Now())
		}
	})
	lost := func() bool {
		_, err := os.Stat(f.lockPath(number))
		return errors.Is(err, fs.ErrNotExist) || f.lastLock() != number
	}
	return &Lock{Unlock: func() { stop(); unlock() }, Lost: lost}, nil
}

// Driven reports whether a live process drives the run.
func (f Folder) Driven() bool { return state.Held(f.lockPath(f.lastLock())) }

// Heartbeat returns the driver's latest.
func (f Folder) Heartbeat() Heartbeat {
	beat := Heartbeat{Lock: f.lastLock()}
	if info, err := os.Stat(f.lockPath(beat.Lock)); err == nil {
		beat.At = info.ModTime().UnixNano()
	}
	return beat
}

// Depose frees the lock of the driver whose heartbeat this was.
func (f Folder) Depose(beat Heartbeat) error {
	file, err := os.OpenFile(f.lockPath(beat.Lock+1), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}
