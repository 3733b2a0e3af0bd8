package cloud

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

var labelPattern = regexp.MustCompile(`^gpudev-([0-9a-f-]{36})-([0-9]{1,12})$`)

// Label marks a machine as a reservation's. It stays under the 60 characters that every cloud takes.
func Label(id string, deadline time.Time) string {
	return fmt.Sprintf("gpudev-%s-%d", id, deadline.Unix())
}

// Labelled starts the description of a machine from its label. Somebody else's machine gets no ID.
func Labelled(instance, label string) provider.Machine {
	machine := provider.Machine{Instance: instance, Notes: provider.Notes{}}
	if match := labelPattern.FindStringSubmatch(label); match != nil {
		deadline, _ := strconv.ParseInt(match[2], 10, 64) // twelve digits fit
		machine.ID, machine.ExpiresAt = match[1], time.Unix(deadline, 0)
	}
	return machine
}

// Term is the time for which a machine is rented. It counts from the create
// call, since the bill may.
type Term struct {
	Start, Deadline time.Time
	Label           string
}

// NewTerm starts a request's term now.
func NewTerm(req provider.Request) Term {
	now := time.Now()
	deadline := time.Unix(now.Add(req.Duration).Unix(), 0)
	return Term{Start: now, Deadline: deadline, Label: Label(req.ID, deadline)}
}

// Relabel moves the deadline in a machine's label, by means of write, and returns the machine.
func (f Fleet) Relabel(ctx context.Context, ref provider.Ref, by time.Duration, write func(instance, label string, deadline time.Time) error) (provider.Machine, error) {
	if err := f.relabelling.Acquire(ctx, 1); err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	defer f.relabelling.Release(1)
	machine, err := f.Get(ctx, ref)
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	if machine.ExpiresAt.IsZero() {
		return provider.Machine{}, errs.Invalid("%s shows no machine with the label of %s", f.service.Name, ref.ID).
			Hint("wait until it is ready, and leave its label as it is")
	}
	machine.ExpiresAt = time.Unix(machine.ExpiresAt.Add(by).Unix(), 0)
	machine.Notes[noteLabel] = Label(ref.ID, machine.ExpiresAt)
	if err := write(machine.Instance, machine.Notes[noteLabel], machine.ExpiresAt); err != nil {
		return provider.Machine{}, err
	}
	return machine, nil
}
