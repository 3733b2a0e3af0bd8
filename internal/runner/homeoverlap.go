package runner

import (
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// checkHomeInputs refuses to change an input under a run that is reading it. Runs without a Dir all work in the home folder.
func (c *caller) checkHomeInputs(plan runstore.Plan) error {
	if plan.Dir != "" || len(plan.Inputs) == 0 {
		return nil
	}
	for _, other := range c.neighbours() {
		if other.ID == c.run.id || other.Plan.Dir != "" || other.Outcome != nil {
			continue
		}
		if name := clashingInput(plan, other.Plan); name != "" {
			return errs.Invalid("%s is running in this sandbox's home folder with another input at %.200q", other.ID, name).
				Hint("wait for it, give the input another path, or set {RunSpec.Dir}, with which a run has a folder of its own")
		}
	}
	return nil
}

// neighbours lists the runs on the machine: this client's from when they have their inputs, and others' from when they are stored as started.
func (c *caller) neighbours() (records []runstore.Record) {
	runner, machine := c.run.runner, c.machine.Entry().ID
	for key := range runner.callers.Range {
		if other := key.(*caller); other.machine.Entry().ID == machine {
			records = append(records, other.run.Record())
		}
	}
	stored, _ := runner.Stored(true) // a damaged record must not stop every run
	for _, run := range stored {
		record := run.Record()
		if attempt := record.Current(); attempt != nil && attempt.Sandbox == machine {
			records = append(records, record)
		}
	}
	return records
}

// clashingInput names an input of theirs that one of ours would change, if any.
func clashingInput(ours, theirs runstore.Plan) string {
	for _, name := range slices.Sorted(maps.Keys(theirs.Inputs)) {
		if ours.Inputs[name].Digest == theirs.Inputs[name].Digest {
			continue
		}
		for own := range ours.Inputs {
			if inside(name, own) != "" || inside(own, name) != "" {
				return name
			}
		}
	}
	return ""
}
