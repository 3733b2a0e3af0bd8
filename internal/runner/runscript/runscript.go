// Package runscript holds what a run executes on its sandbox. Its files lie in
// the sandbox's run folder, which is not on the disk.
package runscript

import (
	_ "embed"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

var (
	//go:embed command.sh
	commandScript string
	//go:embed inspect.sh
	inspectScript string
	//go:embed entry.py
	entryProgram string
)

// JobID names the job of a run. A sandbox serves one attempt.
const JobID = "run"

// Job is the script that runs a shell line or else calls a Python function.
// The machine is given back collectWithin after it ends, unless that is negative.
func Job(runDir, checkpoint, command, entry string, collectWithin time.Duration) string {
	program := ""
	if entry != "" {
		program = entryProgram
	}
	return shell.Call(commandScript, runDir, seconds(collectWithin), checkpoint, command, entry, program)
}

// What State prints.
const (
	Absent    = "absent" // it was never started
	Running   = "running"
	Succeeded = "succeeded" // it exited with 0, unasked
	Over      = "over"      // it ended in any other way, unasked
	Killed    = "killed"    // its end was asked for
)

// State prints how far the job has got.
func State(runDir string) string { return shell.Call(inspectScript, runDir, "state") }

// Hold keeps the machine for d from now, or until its deadline if d is
// negative. It prints how many seconds ago the command ended. One that
// leaves no sign of when counts as having ended at the first Hold.
func Hold(runDir string, d time.Duration) string {
	return shell.Call(inspectScript, runDir, "hold", seconds(d))
}

// Metrics prints up to limit bytes of the metrics, from offset.
func Metrics(runDir string, offset, limit int64) string {
	return shell.Call(inspectScript, runDir, "read", "metrics", strconv.FormatInt(offset+1, 10), strconv.FormatInt(limit, 10))
}

// Result prints up to limit bytes of the result.
func Result(runDir string, limit int64) string {
	return shell.Call(inspectScript, runDir, "read", "result", "1", strconv.FormatInt(limit, 10))
}

// Log prints the job's "stdout" or "stderr" so far, from offset.
func Log(runDir, stream string, offset int64) string {
	return shell.Call(inspectScript, runDir, "log", stream, strconv.FormatInt(offset+1, 10))
}

// Exists prints "yes" if there is anything at path.
func Exists(runDir, path string) string { return shell.Call(inspectScript, runDir, "exists", path) }

func seconds(d time.Duration) string {
	if d < 0 {
		return ""
	}
	// The clock that it is added to is already up to a second late.
	return strconv.FormatInt(int64(d/time.Second)+1, 10)
}
