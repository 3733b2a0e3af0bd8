package testkit

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Attendants returns the process ids of a state folder's attendants, on Linux.
// Their lock would not tell: an attendant gives it up between rounds of work.
func Attendants(stateDir string) (pids []int) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		line, _ := os.ReadFile(filepath.Join(process, "cmdline"))
		if bytes.HasSuffix(line, []byte("\x00--gpudev-attendant\x00"+stateDir+"\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			pids = append(pids, pid)
		}
	}
	return pids
}

// AwaitAttendants fails the test unless a state folder's attendants exit by themselves.
// Those of a test that has failed are killed.
func AwaitAttendants(t testing.TB, stateDir string) {
	t.Helper()
	gone := func() bool { return len(Attendants(stateDir)) == 0 }
	if gone() || !t.Failed() && assert.Eventually(t, gone, 5*time.Minute, 100*time.Millisecond, "the attendant's end") {
		return
	}
	for _, pid := range Attendants(stateDir) {
		if process, err := os.FindProcess(pid); err == nil {
			_ = process.Kill()
		}
	}
	t.FailNow()
}
