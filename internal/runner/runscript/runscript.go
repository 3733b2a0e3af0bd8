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

// State is how far a job has got.
type State string

// What PrintState prints.
const (
	Absent    State = "absent" // it was never started
	Running   State = "running"
	Succeeded State = "succeeded" // it exited with 0, unasked
	Over      State = "over"      // it ended in any other way, unasked
	Killed    State = "killed"    // its end was asked for
)

// PrintState prints the job's State.
func PrintState(runDir string) string { return shell.Call(inspectScript, runDir, "state") }

// Hold keeps the machine for d from now, or until its deadline if d is
// negative. It prints how many seconds ago the command ended. One that
// leaves no sign of when counts as having ended at the first Hold.
func Hold(runDir string, d time.Duration) string {
	return shell.Call(inspectScript, runDir, "hold", seconds(d))
}

// File is something that a command writes, by its path in the run folder.
type File string

// The files of a command.
const (
	Stdout  File = "jobs/" + JobID + "/stdout"
	Stderr  File = "jobs/" + JobID + "/stderr"
	Metrics File = "run/metrics"
	Result  File = "run/result"
)

// NoLimit makes Read print all that there is.
const NoLimit = -1

// Read prints up to limit bytes of a file, from offset.
func Read(runDir string, file File, offset, limit int64) string {
	return shell.Call(inspectScript, runDir, "read", string(file), strconv.FormatInt(offset+1, 10), strconv.FormatInt(limit, 10))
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
