package tunnel

import (
	"bytes"
	"os"
	"sync"
	"time"
)

// maxUnread is more than the windows of all the sessions on an SSH connection,
// so SSH never makes the tunnel stop reading.
const maxUnread = 32 << 20

// inbox holds what has arrived until it is read.
type inbox struct {
	mu       sync.Mutex
	changed  sync.Cond
	data     bytes.Buffer
	err      error // follows the data
	deadline time.Time
	timer    *time.Timer
}

func newInbox() *inbox {
	in := &inbox{}
	in.changed.L = &in.mu
	return in
}

// Write wakes no reader: wake does, once for many messages.
func (in *inbox) Write(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.data.Len() >= maxUnread && in.err == nil {
		in.changed.Broadcast()
		in.changed.Wait()
	}
	if in.err != nil {
		return 0, in.err
	}
	return in.data.Write(p)
}

func (in *inbox) wake() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.changed.Broadcast()
}

// Read waits for data even if p is empty.
func (in *inbox) Read(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for {
		switch {
		case !in.deadline.IsZero() && !time.Now().Before(in.deadline):
			return 0, os.ErrDeadlineExceeded
		case in.data.Len() > 0:
			if in.data.Len() >= maxUnread {
				in.changed.Broadcast()
			}
			return in.data.Read(p)
		case in.err != nil:
			return 0, in.err
		}
		in.changed.Wait()
	}
}

// end gives err to readers, after the data. The first error stays.
func (in *inbox) end(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil {
		in.err = err
	}
	in.changed.Broadcast()
}

func (in *inbox) setDeadline(deadline time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.timer != nil {
		in.timer.Stop()
	}
	if in.deadline = deadline; !deadline.IsZero() {
		in.timer = time.AfterFunc(time.Until(deadline), in.wake)
	}
}
