package runner

import (
	"cmp"
	"maps"
	"math"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// Origin describes the run so far, for a version that it has made.
func (r *Run) Origin() *artifact.Origin {
	info := r.Info()
	record, plan, on := info.Record, info.Record.Plan, info.Hardware
	args := hidePrivateInArgs(&record, plan.Args)
	for name := range record.Params {
		delete(args, name) // a trial's variable wins, so this value was never used
	}
	return &artifact.Origin{
		Run: record.ID, RunName: record.Name, Sweep: record.Sweep, Snapshot: plan.Code.Snapshot, Commit: plan.Code.Commit, Dirty: plan.Code.Dirty,
		Command: cmp.Or(plan.Entry, HidePrivate(&record, plan.Command)), Params: maps.Clone(record.Params), Args: args,
		Provider: on.Provider, GPU: on.GPU, GPUCount: on.GPUCount, Spent: info.Spent, Metrics: finiteMetrics(r.Result()), Failure: failureOf(record.Outcome),
	}
}

// finiteMetrics leaves out what JSON cannot hold.
func finiteMetrics(result Result) map[string]float64 {
	metrics := result.FinalMetrics()
	maps.DeleteFunc(metrics, func(_ string, value float64) bool { return math.IsNaN(value) || math.IsInf(value, 0) })
	return metrics
}

// failureOf leaves out the error's own words, which may quote the command's output.
func failureOf(outcome *runstore.Outcome) string {
	switch {
	case outcome == nil:
		return ""
	case !outcome.Exited:
		return "stopped before its end"
	case outcome.ExitCode != 0:
		return "exit status " + strconv.Itoa(outcome.ExitCode)
	}
	return ""
}
