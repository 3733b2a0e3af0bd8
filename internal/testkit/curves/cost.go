package curves

import "github.com/gpudev-go/gpudev/search"

const (
	// Workers is how many trials run at once.
	Workers = 4
	// Cap is the cost at which a search is given up, in mean full trials.
	Cap = 60
)

// Cost replays a search in which the workers take one step each in turn. It returns all the steps taken until a trial
// reaches the Target, in mean full trials. A search that runs out of points first costs Cap. stopper may be nil.
func (t *Task) Cost(sampler search.Sampler, stopper search.Stopper) float64 {
	type job struct {
		trial int
		curve []float64
	}
	var (
		trials []search.Trial
		jobs   [Workers]*job
	)
	for turn, steps, idle := 0, 0, 0; float64(steps) < Cap*t.MeanSteps && idle < Workers; turn++ {
		worker := turn % Workers
		if jobs[worker] == nil {
			params, ok := sampler.Next(trials)
			if !ok {
				idle++
				continue
			}
			jobs[worker] = &job{trial: len(trials), curve: t.Curve(params)}
			trials = append(trials, search.Trial{Params: params})
		}
		job := jobs[worker]
		trial := &trials[job.trial]
		done := len(trial.Curve) + 1
		trial.Curve, steps, idle = job.curve[:done:done], steps+1, 0
		switch {
		case trial.Curve[done-1] <= t.Target:
			return float64(steps) / t.MeanSteps
		case done == len(job.curve):
			trial.State, jobs[worker] = search.Finished, nil
		case stopper != nil && stopper.Stop(trials, job.trial):
			trial.State, jobs[worker] = search.Stopped, nil
		}
	}
	return Cap
}
