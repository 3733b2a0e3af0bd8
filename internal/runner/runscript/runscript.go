// Package runscript holds what a run executes on its sandbox. Its files lie in
// the sandbox's run folder, which is not on the disk. All scripts but Job are
// for plain sh, and are safe to repeat and to run at once.
package runscript

import (
	_ "embed"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/gpuload"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/remote"
)

var (
	//go:embed command.sh
	commandScript string
	//go:embed keeper.sh
	keeperScript string
	//go:embed keep.sh
	keepScript string
	//go:embed stage.sh
	stageScript string
	//go:embed sample.sh
	sampleScript string
	//go:embed running.sh
	runningScript string
	//go:embed process.sh
	processScript string
	//go:embed stop.sh
	stopScript string
	//go:embed detach.sh
	detachScript string
	//go:embed schedule.sh
	scheduleScript string
	//go:embed status.sh
	statusScript string
	//go:embed recover.sh
	recoverScript string
	//go:embed forget.sh
	forgetScript string
	//go:embed inspect.sh
	inspectScript string
)

// Beside the job's folder, RunDir/run/ holds these. A stamp is an empty file, which needs no room on the disk.
//
//	result, metrics           what the command wrote
//	gpu                       the keeper's readings of the command's GPUs
//	pid                       the wrapper's; without it the command has not begun
//	started, ended            stamps
//	stopper, swept            a link to the first stop's process id, and a stamp of its end
//	clear                     a stamp: the job is over, and none of its processes is left
//	at-limit, stopped, cut    stamps: that stop was the keeper's; it sent TERM; the grace ran out
//	spent-machine, spent-own  stamps: the keeper stopped it as traffic had taken the machine's money, or the run's
//	status.<code>             how the trainer ended under a stop
//	boot, beat, restarted     which start of the machine ran the job; stamps: the keeper lives; a restart ended the job
//	stop-in                   the last StopIn
//	release, hold             room for release-at, for the keeper and for Hold
//	collect-in                the seconds to wait for collection, for whoever finds the keeper gone; blank: until the deadline
//	staging-beat, unstaged    a stamp: Config.Staging has made progress; why it failed
//	python/                   see python.go
//	heartbeat                 a stamp, only in a kept or recovered folder

// JobID names the job in a run folder, which serves one attempt.
const JobID = "run"

// Config describes a run's job.
type Config struct {
	Checkpoint string // a folder to make first
	Command    string // a shell line, unless Entry is set
	Entry      string // a Python function, as file.py::name
	// Args and Variables fill the entry's parameters. Variables are a trial's: they win, and need not fit one.
	Args, Variables map[string]string
	// StopIn is the time from the start until the keeper stops the command. 0 or less: never.
	StopIn time.Duration
	Grace  time.Duration // for that stop
	// Margin, unless 0, has the keeper also stop the command that long before the money runs out, by the machine's watchdog.Meter.
	Margin time.Duration
	// Paid is how long a tenant's own money would last without traffic. 0: it has no limit of its own.
	Paid time.Duration
	// CollectWithin is how long the machine waits after the end. Negative: until
	// its deadline. 0: as long as the command ran, and at least an hour.
	CollectWithin time.Duration
	// Keep is a folder, from the sandbox's home, for copies that outlive the machine. "": none.
	Keep string
	// GPUs is how many of the visible ones it gets, from FirstGPU. 0: all.
	FirstGPU, GPUs int
	// Vendor, unless "", has the keeper sample those GPUs.
	Vendor gpuload.Vendor
	// SampleAll adds those of the sandbox's GPUs that the command's variables hide, for a run that pays for them all.
	SampleAll bool
	// Staging is a Python program of one line, or "". If no Hold follows the command's end, it is run in the
	// working folder, with the run folder as its argument. Its success releases the machine at once.
	Staging string
	// CutStaging has a positive CollectWithin count from the command's end, and end a Staging that takes longer.
	CutStaging bool
	// ForgetStaged has Staging's success remove Keep. If that is NAME-3, NAME-2 and NAME-1 go too.
	ForgetStaged bool
}

// Job is the script that runs the command, and starts its keeper.
func Job(runDir string, config Config) string {
	files, launcher := pythonFiles(config)
	stopIn, collectWithin := "", "0"
	if config.StopIn > 0 {
		stopIn = seconds(config.StopIn)
	}
	if config.CollectWithin != 0 {
		collectWithin = releaseIn(config.CollectWithin)
	}
	budget := ""
	if config.Margin > 0 {
		budget = seconds(config.Margin)
	}
	if config.Margin > 0 && config.Paid > 0 {
		budget += " " + seconds(config.Paid)
	}
	staging := fmt.Sprintf("cut_staging=%t forget_staged=%t\nforget() (\n%s)\n", config.CutStaging, config.ForgetStaged, forgetScript) + stageScript
	keeper := remote.SurveyScript() + sampler(config.Vendor) + shell.Compact(runningScript+keepScript+staging+keeperScript)
	arguments := shell.Join(runDir, config.Checkpoint, config.Command, launcher,
		keeper, stopper(), stopIn, seconds(config.Grace), collectWithin, config.Keep, budget) + " " + shell.Join(forPrintf(files)...)
	// On one line, or the shell's errors would put the user's command hundreds of lines down.
	return "gpudev_n='\n'; gpudev_staging=" + shell.Quote(config.Staging) + "; set -- " +
		strings.ReplaceAll(arguments, "\n", `'"$gpudev_n"'`) + "\n" + narrowGPUs(config) + fmt.Sprintf("gpudev_sample_all=%t\n", config.SampleAll) + shell.Compact(commandScript)
}

func sampler(vendor gpuload.Vendor) string {
	if vendor == "" {
		return ""
	}
	return gpuload.Functions(vendor) + shell.Compact(sampleScript)
}

// Stop sends TERM to the topmost processes that are not shells, and to shells
// with a trap for it. Once those have ended, or after grace, it kills the rest,
// and waits for the job's outcome and logs. A later Stop waits for the first.
func Stop(runDir string, grace time.Duration) string {
	return shell.Call(detachScript, stopper(), runDir, seconds(grace), "")
}

func stopper() string {
	return remote.SurveyScript() + shell.Compact(runningScript+processScript+stopScript)
}

// StopIn moves the keeper's stop to d from now.
func StopIn(runDir string, d time.Duration) string {
	return shell.Call(scheduleScript, runDir, "stop", seconds(d))
}

// Hold keeps the machine for d from now, or until its deadline if d is
// negative. The keeper never overrides it.
func Hold(runDir string, d time.Duration) string {
	return shell.Call(scheduleScript, runDir, "release", releaseIn(d))
}

// Recover puts the files of a kept folder, given by its absolute path, into the
// run folder of a new machine. A command that never ended is then a lost job.
// It does nothing if nothing was kept, or if the machine has a job.
func Recover(runDir, keep string) string { return shell.Call(recoverScript, runDir, keep) }

// Forget removes a kept folder, given by its absolute path.
func Forget(keep string) string { return shell.Call(forgetScript, keep) }

// File is something that a command writes, by its path in the run folder.
type File string

// The files of a command.
const (
	Stdout  File = "jobs/" + JobID + "/stdout"
	Stderr  File = "jobs/" + JobID + "/stderr"
	Order   File = "jobs/" + JobID + "/order"
	Metrics File = "run/metrics"
	Result  File = "run/result"
	// GPUUse has lines for gpuload.Parse.
	GPUUse File = "run/gpu"
	// Unstaged says why Config.Staging failed.
	Unstaged File = "run/unstaged"
)

// StartStamp is the path of the file that is made as the command starts.
func StartStamp(runDir string) string { return runDir + "/run/started" }

// NoLimit makes Read print all that there is.
const NoLimit = -1

// Read prints up to limit bytes of a file, from offset.
func Read(runDir string, file File, offset, limit int64) string {
	return shell.Call(inspectScript, runDir, "read", string(file), strconv.FormatInt(offset+1, 10), strconv.FormatInt(limit, 10))
}

// Exists prints "yes" if there is anything at path.
func Exists(runDir, path string) string { return shell.Call(inspectScript, runDir, "exists", path) }

// seconds rounds up.
func seconds(d time.Duration) string {
	return strconv.FormatFloat(math.Ceil(max(d, 0).Seconds()), 'f', 0, 64)
}

// releaseIn is "" for never.
func releaseIn(d time.Duration) string {
	if d < 0 {
		return ""
	}
	// The clock that it is added to is already up to a second late.
	return strconv.FormatInt(int64(d/time.Second)+1, 10)
}
