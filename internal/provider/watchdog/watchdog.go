// Package watchdog is the script by which a machine ends itself, at its
// deadline or when its owner has gone.
//
// It is steered by files in the sandbox's run folder, which the local
// provider reads too:
//
//	deadline          epoch seconds at which the machine ends
//	orphan            seconds without a new lease that end it; 0: never
//	lease             rewritten by the owner while it lives, with its time
//	release-at        epoch seconds at which an uncollected run, or a resumed bid, gives the machine back
//	jobs/<id>/        a job, which spares an orphan until jobs/<id>/waited exists
//
// Once it runs, setting the machine's clock back puts none of these off.
package watchdog

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

var (
	//go:embed watch.sh
	watchScript string
	//go:embed start.sh
	startScript string
	//go:embed disarm.sh
	disarmScript string
)

// Dir is the usual run folder of the sandbox with this id.
func Dir(id string) string { return "/tmp/gpudev-" + id }

// Config describes one machine's watchdog.
type Config struct {
	Dir string
	// Deadline is when the machine ends. It never moves an earlier one back.
	Deadline time.Time
	// Lifetime sets the deadline from the script's first start, if there is none.
	Lifetime time.Duration
	// Orphan is how long the owner may be silent. 0 leaves the switch as it is, off at first.
	Orphan time.Duration
	// FirstContact replaces a shorter Orphan until the owner is first heard.
	FirstContact time.Duration
	// EndLine is run by sh, again and again, until the machine is gone. It has
	// the environment that the script was started with.
	EndLine string
}

// Boot returns POSIX shell that starts the watchdog in the background, unless
// it runs already, and returns. It leaves the calling shell as it was.
func Boot(config Config) string { return start(config, "") }

// Renew is Boot, and also tells the watchdog that the owner lives.
func Renew(config Config) string {
	now := time.Now()
	return start(config, fmt.Sprintf("%d.%09d", now.Unix(), now.Nanosecond()))
}

// Disarm returns shell that turns the switch for a dead owner off, for good.
func Disarm(dir string) string { return shell.Call(disarmScript, dir) }

func start(config Config, lease string) string {
	deadline := "0"
	if !config.Deadline.IsZero() {
		deadline = strconv.FormatInt(config.Deadline.Unix(), 10)
	}
	return "(\n" + shell.Call(startScript, config.Dir, deadline, seconds(config.Lifetime), seconds(config.Orphan),
		seconds(config.FirstContact), lease, config.EndLine, shell.Compact(watchScript)) + ")\n"
}

func seconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}

// Spared reports whether a run folder on this machine has a job that nobody has waited for.
func Spared(dir string) bool {
	jobs, _ := os.ReadDir(filepath.Join(dir, "jobs"))
	for _, job := range jobs {
		if _, err := os.Stat(filepath.Join(dir, "jobs", job.Name(), "waited")); job.IsDir() && err != nil {
			return true
		}
	}
	return false
}

// ReleaseAt follows the release-at of a run folder on this machine.
type ReleaseAt struct {
	written int64
	due     time.Time
}

// Due reports whether it has passed. It is written by the wall clock, and from
// when it is first seen it is kept by a meter, which cannot be set back.
func (r *ReleaseAt) Due(dir string, wall, metered time.Time) bool {
	text, _ := os.ReadFile(filepath.Join(dir, "release-at"))
	at, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil || at <= 0 {
		return false
	}
	if at != r.written {
		r.written, r.due = at, metered.Add(time.Unix(at, 0).Sub(wall))
	}
	return wall.Unix() >= at || !metered.Before(r.due)
}
