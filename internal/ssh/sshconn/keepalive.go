package sshconn

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Silence is counted in ticks rather than by the clock, so that a process that
// was suspended does not blame the link.
const (
	ticksToProbe = 2
	ticksToDeath = 10
)

type timing struct {
	silence   time.Duration // after which a connection is dead
	handshake time.Duration
	redial    time.Duration // for how long a call tries to get a connection
}

var shortened sync.Map // address to timing

// Shorten is for tests: new connections to addr are dead after this much
// silence, and their other waits shrink too, until restore is called.
func Shorten(addr string, silence time.Duration) (restore func()) {
	shortened.Store(addr, timing{silence: silence, handshake: max(2*silence, 3*time.Second), redial: max(silence, time.Second)})
	return func() { shortened.Delete(addr) }
}

func timingFor(addr string) timing {
	if short, ok := shortened.Load(addr); ok {
		return short.(timing)
	}
	return timing{silence: 25 * time.Second, handshake: 20 * time.Second, redial: 8 * time.Second}
}

// keepAlive returns once the connection is dead.
func (c *Conn) keepAlive() {
	silence := timingFor(c.pool.addr).silence
	ticker := time.NewTicker(silence / ticksToDeath)
	defer ticker.Stop()
	var probing atomic.Bool
	for silent := 0; ; {
		select {
		case <-c.wire.dead:
			return
		case <-ticker.C:
		}
		c.pool.retireIfIdle(c)
		if silent++; c.wire.alive.Swap(false) {
			silent = 0
		}
		if silent >= ticksToDeath {
			c.wire.fail(errs.Errorf("%w for %v", errSilent, silence))
		} else if silent >= ticksToProbe && probing.CompareAndSwap(false, true) {
			c.pool.Go(func() {
				_, _, _ = c.client.SendRequest("keepalive@openssh.com", true, nil)
				probing.Store(false)
			})
		}
	}
}
