//go:build linux || darwin

package provider

import (
	"time"

	"golang.org/x/sys/unix"
)

// Uptime is the same in every process and, unlike Go's monotonic clock, counts a laptop's sleep.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(uptimeClock, &now) // without it, a Meter still never goes back
	return time.Duration(now.Nano())
}
