// Package testkit holds what the tests of several packages share.
package testkit

import (
	"flag"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

// Skip skips a test that this machine cannot run. In CI it fails the test instead.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("GPUDEV_TEST_STRICT") != "" {
		t.Fatal("this test must not skip: " + reason)
	}
	t.Skip(reason)
}

// ReleaseOnly skips a test that compiles the module anew, unless GPUDEV_TEST_RELEASE is set, as it is in CI.
func ReleaseOnly(t testing.TB) {
	t.Helper()
	if os.Getenv("GPUDEV_TEST_RELEASE") == "" {
		t.Skip("set GPUDEV_TEST_RELEASE=1")
	}
}

// Samples is how many random cases a test tries: all with GPUDEV_TEST_RELEASE, and else a third.
func Samples(all int) int {
	if os.Getenv("GPUDEV_TEST_RELEASE") == "" {
		return all / 3
	}
	return all
}

// SampleProperties is for a TestMain. It applies Samples to rapid's checks, unless -rapid.checks says otherwise.
func SampleProperties() { _ = flag.Set("rapid.checks", strconv.Itoa(Samples(100))) }

// Program returns the path of a program that the test needs, or calls Skip.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Skip(t, "needs "+name+", which is not installed")
	return ""
}
