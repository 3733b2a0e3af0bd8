package vastai

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

// Phrases of status_msg. It also carries the log of the image's build, where a bare "error" may be a package's name.
var (
	dockerErrors = []string{"oci runtime create failed", "docker_build() error", "error response from daemon"}
	imageErrors  = []string{
		"manifest unknown", "pull access denied", "repository does not exist", "no matching manifest", "invalid reference format",
		"unauthorized: ", "unable to find user",
	}
)

func (i instance) says(phrases []string) bool {
	// A running instance keeps the messages of tries that failed.
	return i.Actual != "running" && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(i.Message), phrase) })
}

func (i instance) stopped() bool {
	return i.Current == "stopped" && i.Intended == "stopped" && i.Next == "stopped"
}

func (i instance) down() bool { return i.Actual == "exited" || i.Actual == "stopped" }

// cause says why an instance is of no more use, or is nil.
func (d *driver) cause(i instance, notes provider.Notes) error {
	ran := notes[noteRan] != ""
	quoted, unquoted := strconv.ParseInt(notes[noteRate], 10, 64)
	switch {
	case notes[noteResumed] != "":
		return errs.Errorf("%w: instance %d was stopped and has resumed, without its processes", errs.ErrPreempted, i.ID)
	case !ran && unquoted == nil: // without notes, as in List, a new instance cannot be told from one that holds work
		return d.bootFailure(i, money.Micros(quoted), notes[noteOwnImage] != "")
	case i.stopped(), i.down(), ran && i.IsBid && i.Actual != "running":
		return errs.Errorf("%w: Vast.ai stopped instance %d: it was outbid or stopped, its host went away, or the balance ran out", errs.ErrPreempted, i.ID)
	}
	return nil
}

// bootFailure blames the image only if it is the user's, since the default one is known to work.
func (d *driver) bootFailure(i instance, quoted money.Micros, ownImage bool) error {
	said := d.Clean(i.Actual + " " + i.Message)
	switch {
	case ownImage && i.says(imageErrors):
		return errs.Invalid("Vast.ai cannot use the image %s (%s)", d.Clean(i.Image), said).
			Hint("check the name and tag in {Spec.Image}, and that the image is public")
	case i.says(dockerErrors), i.says(imageErrors):
		return cannotStart(i, said)
	case i.stopped():
		return errs.Errorf("%w, so there is %w: Vast.ai stopped instance %d before it was seen to run", errs.ErrPreempted, errs.ErrNoCapacity, i.ID)
	case ownImage && i.down():
		return d.earlyExit(i, said)
	case i.down(), i.Actual == "unknown", i.Actual == "offline":
		return cannotStart(i, said)
	case cloud.Dearer(i.Hourly, quoted):
		return errs.Errorf("%w: instance %d costs %s an hour, and was quoted at %s", errs.ErrNoCapacity, i.ID, money.FromDollars(i.Hourly), quoted)
	case i.Actual == "running":
		d.exitedOn.Delete(i.Image)
	}
	return nil
}

func cannotStart(i instance, said string) error {
	return errs.Errorf("%w: %w: it cannot start instance %d (%s)", errs.ErrNoCapacity, provider.ErrBadHost, i.ID, said)
}

// earlyExit asks a second host, since one cannot tell whether it or the image is at fault.
func (d *driver) earlyExit(i instance, said string) error {
	first, _ := d.exitedOn.LoadOrStore(i.Image, i.MachineID)
	if first == i.MachineID {
		return errs.Errorf("%w: instance %d exited as it started (%s)", errs.ErrNoCapacity, i.ID, said)
	}
	return errs.Invalid("the image %s exited as it started, on two of Vast.ai's hosts (%s)", d.Clean(i.Image), said).
		Hint("give {Spec.Image} one whose USER is root, and in which root can install and run sshd")
}
