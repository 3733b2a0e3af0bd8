package testkit

import (
	"flag"
	"runtime"
	"strconv"
)

// Parallel is for the TestMain of tests that mostly wait. It lets n run at once
// even on few cores, unless -parallel says otherwise.
func Parallel(n int) {
	if !flag.Parsed() {
		_ = flag.Set("test.parallel", strconv.Itoa(max(n, runtime.GOMAXPROCS(0))))
	}
}
