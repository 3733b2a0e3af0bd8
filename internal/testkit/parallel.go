package testkit

import (
	"flag"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Parallel is for the TestMain of tests that mostly wait. It lets n run at once
// even on few cores, unless -parallel says otherwise.
func Parallel(n int) {
	if !flag.Parsed() {
		_ = flag.Set("test.parallel", strconv.Itoa(max(n, runtime.GOMAXPROCS(0))))
	}
}

const apartVariable = "GPUDEV_TEST_APART"

// RanApart is t.Parallel for a slow top-level test that calls t.Setenv. It runs
// the test in a process of its own, and returns false only there.
func RanApart(t *testing.T) bool {
	t.Helper()
	if os.Getenv(apartVariable) == t.Name() {
		return false
	}
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+t.Name()+"$")
	if deadline, limited := t.Deadline(); limited {
		// It times out first, so that its stacks are shown.
		cmd.Args = append(cmd.Args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	cmd.Env = append(os.Environ(), apartVariable+"="+t.Name(), isolatedVariable+"=") // with a home folder of its own
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
	if strings.Contains(string(output), "--- SKIP: "+t.Name()+" ") {
		t.SkipNow()
	}
	require.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
	return true
}
