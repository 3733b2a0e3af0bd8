package human

import "math"

// SplitGPUs reads a SweepSpec.TrialGPUs above 0: a machine's GPUs form groups, and so many trials share each group.
// A part of a GPU never spans two. A sweep and its quote both go by this.
func SplitGPUs(gpus int, share float64) (groups, trialsEach int) {
	if share >= 1 {
		return int(float64(gpus) / share), 1
	}
	const rounding, most = 0.01, 100 // room for a third that is written as 0.334
	return gpus, int(min(math.Floor(1/share+rounding), most))
}

// DefaultParallel is about four trials, rounded to fill whole machines that take so many each.
func DefaultParallel(perMachine int) int {
	const usual = 4
	return max(usual/perMachine, 1) * perMachine
}
