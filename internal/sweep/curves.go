package sweep

import (
	"math"
	"sync"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/search"
)

// maxPoints bounds a curve. Past it, all are halved alike, so that an index still means the same in each.
const maxPoints = 1024

// curves is what the sampler and the stopper see.
type curves struct {
	trials   []search.Trial
	stride   int  // reports to a point
	reported bool // some trial has the metric
}

// progress follows the objective of a trial that is not finished, over all its attempts and runs.
type progress struct {
	reading sync.Mutex // guards tail, and comes before the sweep's lock
	tail    runner.MetricsTail
	run     *runner.Run

	attempt int
	own     bool      // it has reported in $GPUDEV_METRICS, so event files do not count
	steps   []float64 // at which each point began; NaN where it is not known
	reports int
	last    float64
	asked   bool // its stop has been asked for
}

// follow has the trial's curve go on with a run.
func (s *sweep) follow(t *trial, run *runner.Run) {
	next := &progress{run: run}
	if before := t.progress; before != nil {
		next.own, next.steps, next.reports, next.last = before.own, before.steps, before.reports, before.last
	}
	t.progress = next
}

// report is one value of the objective.
type report struct {
	attempt     int
	tensorBoard bool
	step, value float64
}

// readMetrics adds what the trial's run has reported since the last call. over says that its command has ended.
func (s *sweep) readMetrics(t *trial, over bool) {
	s.mu.Lock()
	p := t.progress
	s.mu.Unlock()
	if p != nil { // else a writer has held this call up until the trial was over
		s.readProgress(t, p, over, !over)
	}
}

func (s *sweep) readProgress(t *trial, p *progress, over, mayStop bool) {
	p.reading.Lock()
	defer p.reading.Unlock()
	// What cannot be read shows in the result.
	_ = p.tail.Read(p.run, over, func(line runner.Report) {
		value, found := runner.Number(line.Object, s.metric())
		if !found {
			return
		}
		r := report{line.Attempt, line.TensorBoard, math.NaN(), value}
		for _, name := range runner.StepNames {
			if step, found := runner.Number(line.Object, name); found {
				r.step = step
				break
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.progress == p && s.addReport(t, p, r) && mayStop {
			s.askStopper(t, p)
		}
	})
	if !over {
		return
	}
	value, found := runner.Result{Value: p.run.Value()}.Metric(s.metric())
	s.mu.Lock()
	defer s.mu.Unlock()
	if found && (p.reports == 0 || math.Float64bits(value) != math.Float64bits(p.last)) {
		s.addReport(t, p, report{attempt: len(p.run.Record().Attempts), tensorBoard: !p.own, step: math.NaN(), value: value})
	}
}

// addReport reports whether it has completed a point.
func (s *sweep) addReport(t *trial, p *progress, r report) bool {
	if r.tensorBoard && p.own {
		return false
	}
	curve, keep := &s.curves.trials[t.index].Curve, len(p.steps)
	switch restarted := r.attempt != p.attempt; {
	case !r.tensorBoard && !p.own, restarted && s.plan.Checkpoint == "":
		keep = 0
	case restarted:
		for keep > 0 && p.steps[keep-1] >= r.step {
			keep--
		}
	}
	if keep < len(p.steps) {
		*curve, p.steps, p.reports = (*curve)[:keep], p.steps[:keep], keep*s.curves.stride
	}
	p.attempt, p.own, p.last, s.curves.reported = r.attempt, !r.tensorBoard, r.value, true

	value := s.signed(r.value)
	if p.reports++; (p.reports-1)%s.curves.stride == 0 {
		*curve, p.steps = append(*curve, value), append(p.steps, r.step)
	} else {
		(*curve)[len(*curve)-1] = lower((*curve)[len(*curve)-1], value)
	}
	if len(*curve) > maxPoints {
		s.halveCurves()
	}
	return p.reports%s.curves.stride == 0
}

// signed makes lower better.
func (s *sweep) signed(value float64) float64 {
	if s.settings.HighestFirst {
		return -value
	}
	return value
}

// lower takes NaN for the worst.
func lower(a, b float64) float64 {
	if b < a || math.IsNaN(a) {
		return b
	}
	return a
}

func (s *sweep) halveCurves() {
	s.curves.stride *= 2
	for i, t := range s.trials {
		s.curves.trials[i].Curve = halved(s.curves.trials[i].Curve, lower)
		if t.progress != nil {
			t.progress.steps = halved(t.progress.steps, func(first, _ float64) float64 { return first })
		}
	}
}

func halved(points []float64, merge func(first, second float64) float64) []float64 {
	half := make([]float64, (len(points)+1)/2)
	for i := range half {
		half[i] = merge(points[2*i], points[min(2*i+1, len(points)-1)])
	}
	return half
}

func (s *sweep) askStopper(t *trial, p *progress) {
	if s.spec.Stopper != nil && !p.asked && t.state == running && s.spec.Stopper.Stop(s.curves.trials, t.index) {
		p.asked = p.run.RequestEarlyStop() == nil
	}
}
