// Package release tests the module as its users get it: from a git clone, and
// as a zip from a module proxy. Both work offline, from the module cache.
//
// They run only with GPUDEV_TEST_RELEASE=1, since each compiles the module again.
package release
