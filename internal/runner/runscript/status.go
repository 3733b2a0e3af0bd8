package runscript

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/remote"
)

// State is how far a job has got.
type State string

// The states of a job.
const (
	Absent    State = "absent"    // it was never started
	Running   State = "running"   // also while it is being stopped
	Succeeded State = "succeeded" // it exited with 0, unasked
	Over      State = "over"      // it ended in any other way, unasked
	Killed    State = "killed"    // its end was asked for
)

// Status is what a machine knows of its job. The times are Unix nanoseconds by
// the machine's clock for files, or 0 for none. Where only seconds are known,
// StoppedAt is rounded up and the others down.
type Status struct {
	State      State
	ExitedZero bool // asked or not
	AtLimit    bool // the keeper's stop came first
	// MachineSpent and OwnSpent say that it came for want of the machine's money, or of the run's own.
	MachineSpent, OwnSpent bool
	GPUUse                 int64 // the size of that file

	// Restarted says that the machine started again under the command, and kept its files.
	Restarted bool

	StartedAt, EndedAt int64
	// StoppedAt is later than every write from before the stop, and no later than any write after TERM.
	StoppedAt int64
	// KilledAt is when the command was cut short: by KILL after the grace, by a signal
	// that no stop sent, or with its machine, for which the last heartbeat stands.
	KilledAt int64
}

// PrintStatus prints what ParseStatus reads.
func PrintStatus(runDir string) string {
	return remote.SurveyScript() + shell.Call(runningScript+statusScript, runDir, "")
}

// PrintKept prints what PrintStatus would after Recover, so never Running. It changes nothing.
func PrintKept(keep string) string { return shell.Call(runningScript+statusScript, keep, "kept") }

const (
	jobDir     = "jobs/" + JobID + "/"
	exitPrefix = jobDir + "exit."

	// A shell reports a signal as 128 plus its number.
	firstSignalCode, termCode, lastSignalCode = 129, 143, 192
)

// fileLine is a name, a size, seconds, and a time that may have a fraction.
var fileLine = regexp.MustCompile(`^(\S+) (\d{1,18}) (-?\d{1,10}) [^.]*(?:\.(\d{1,9}))?`)

type fileInfo struct{ size, modified int64 }

// ParseStatus reads what PrintStatus or PrintKept printed.
func ParseStatus(text string) (Status, error) {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	state := State(lines[0])
	valid := state == Absent || state == Running || state == Over
	files, outcome := map[string]fileInfo{}, ""
	for _, line := range lines[1:] {
		match := fileLine.FindStringSubmatch(line)
		if match == nil {
			valid = false
			break
		}
		name := match[1]
		if rest, found := strings.CutPrefix(name, exitPrefix); found {
			name, outcome, state = exitPrefix, rest, Over
		}
		size, _ := strconv.ParseInt(match[2], 10, 64)
		whole, _ := strconv.ParseInt(match[3], 10, 64)
		fraction, _ := strconv.ParseInt((match[4] + "000000000")[:9], 10, 64)
		files[name] = fileInfo{size, time.Unix(whole, fraction).UnixNano()}
	}
	if !valid {
		return Status{}, errs.Errorf("the status of the run's job reads %.200q", text)
	}
	return statusOf(state, outcome, files), nil
}

func statusOf(state State, outcome string, files map[string]fileInfo) Status {
	_, asked := files[jobDir+"killed"]
	_, atLimit := files["run/at-limit"]
	_, machineSpent := files["run/spent-machine"]
	_, ownSpent := files["run/spent-own"]
	status := Status{
		State: state, ExitedZero: outcome == "0", AtLimit: atLimit, MachineSpent: machineSpent, OwnSpent: ownSpent,
		GPUUse: files[string(GPUUse)].size,
		// A job of an earlier release has only the second.
		StartedAt: cmp.Or(files["run/started"].modified, files["run/pid"].modified),
		StoppedAt: files["run/stopped"].modified,
		KilledAt:  files["run/cut"].modified,
	}
	_, status.Restarted = files["run/restarted"]
	if status.StoppedAt != 0 && status.StoppedAt%int64(time.Second) == 0 {
		status.StoppedAt += int64(time.Second)
	}
	if state != Over {
		return status
	}
	if asked {
		status.State = Killed
	} else if outcome == "0" {
		status.State = Succeeded
	}
	status.EndedAt = cmp.Or(files["run/ended"].modified, files[exitPrefix].modified)
	code, err := strconv.Atoi(strings.TrimSuffix(outcome, "-signal"))
	lost, signalled := err != nil, code >= firstSignalCode && code <= lastSignalCode
	if status.StartedAt != 0 && (lost || signalled && (!asked || code != termCode)) {
		status.KilledAt = cmp.Or(status.KilledAt, status.EndedAt, files["run/heartbeat"].modified)
	}
	return status
}
