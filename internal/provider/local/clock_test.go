//go:build linux || darwin

package local

import (
	"os"
	"time"
)

// SetBackVariable names a file. While that exists, a supervisor's clock is an hour behind.
const SetBackVariable = "GPUDEV_TEST_SET_BACK"

// A supervisor starts in an init function, so this must come before those.
var _ = func() bool {
	if mark := os.Getenv(SetBackVariable); mark != "" {
		wallClock = func() time.Time {
			if exists(mark) {
				return time.Now().Add(-time.Hour)
			}
			return time.Now()
		}
	}
	return true
}()
