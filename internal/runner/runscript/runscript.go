// Package runscript holds what a run executes on its sandbox. Its files lie in
// the sandbox's run folder, which is not on the disk. All scripts but Job are
// for plain sh, and are safe to repeat and to run at once.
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

// Config describes a run's job.
type Config struct {
	Checkpoint string // a folder to make first
	Command    string // a shell line, unless Entry is set
	Entry      string // a Python function, as file.py::name
	// StopIn is the time from the start until the keeper stops the command. 0 or less: never.
	StopIn time.Duration
	Grace  time.Duration // for that stop
	// CollectWithin is how long the machine waits after the end. Negative: until
	// its deadline. 0: as long as the command ran, and at least an hour.
	CollectWithin time.Duration
	// Keep is a folder, from the sandbox's home, for copies that outlive the machine. "": none.
	Keep string
}

// Job is the script that runs the command, and starts its keeper.
func Job(runDir string, config Config) string {
	program := ""
	if config.Entry != "" {
		program = entryProgram
	}
	return shell.Call(commandScript, runDir, seconds(config.CollectWithin), config.Checkpoint, config.Command, config.Entry, program)
}

// Stop ends the command, which has grace to save, and all that it started.
func Stop(runDir string, grace time.Duration) string {
	return shell.Call(inspectScript, runDir, "stop", seconds(grace))
}

// StopIn moves the keeper's stop to d from now.
func StopIn(runDir string, d time.Duration) string {
	return shell.Call(inspectScript, runDir, "stop-in", seconds(d))
}

// Hold keeps the machine for d from now, or until its deadline if d is negative.
func Hold(runDir string, d time.Duration) string {
	return shell.Call(inspectScript, runDir, "hold", seconds(d))
}

// Recover puts the files of the kept folder into the run folder of a new machine.
func Recover(runDir, keep string) string { return shell.Call(inspectScript, runDir, "recover", keep) }

// PrintKept is PrintStatus for a kept folder.
func PrintKept(keep string) string { return shell.Call(inspectScript, keep, "state") }

// Forget removes a kept folder.
func Forget(keep string) string { return shell.Call(inspectScript, keep, "forget") }

// PrintStatus prints what ParseStatus reads.
func PrintStatus(runDir string) string { return shell.Call(inspectScript, runDir, "state") }

// File is something that a command writes, by its path in the run folder.
type File string

// The files of a command.
const (
	Stdout  File = "jobs/" + JobID + "/stdout"
	Stderr  File = "jobs/" + JobID + "/stderr"
	Order   File = "jobs/" + JobID + "/order"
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
