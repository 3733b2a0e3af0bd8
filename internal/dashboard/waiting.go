package dashboard

import (
	"fmt"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// waitingFor says why a run has no machine to start on, or is "". Only the
// process that drives the run hears the reason, so this works it out from the state folder.
func waitingFor(run *runner.Run, live []journal.Entry, status limits.Status) string {
	record := run.Record()
	if record.Ended() || record.Plan.LentBy != "" || run.Info().Status != runner.Starting {
		return ""
	}
	own := slices.IndexFunc(live, func(entry journal.Entry) bool { return entry.End == nil && slices.Contains(record.Sandboxes, entry.ID) })
	asked := record.Plan.Machine
	gpus := human.FewestGPUs(asked.GPU, asked.GPUCount)
	switch {
	case own >= 0 && live[own].StartedAt.IsZero():
		return "Waiting for " + live[own].Provider + " to start its machine"
	case own >= 0:
		return ""
	case status.GPULimit > 0 && status.GPUs+gpus > status.GPULimit && !catalog.IsCPU(asked.GPU):
		return fmt.Sprintf("Waiting for %s: the limit is %d, with %d in use", human.Count(gpus, "GPU"), status.GPULimit, status.GPUs)
	case record.SweepKey() != "" && status.Limits().OnDollars() && status.Day.Held > 0:
		return "Waiting for a machine, or for money that other work holds: " + status.Describe()
	}
	return "Waiting for a machine"
}
