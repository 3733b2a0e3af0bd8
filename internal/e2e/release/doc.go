// Package release tests the module as its users get it: from a git clone, and
// as a zip from a module proxy. Both work offline, from the module cache.
//
// The zip is tested only with GPUDEV_TEST_RELEASE=1. It needs a module cache of
// its own, so its first run compiles every dependency again.
package release
