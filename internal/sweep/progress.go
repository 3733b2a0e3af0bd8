package sweep

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
)

// Status has the values of gpudev.SweepStatus, which documents them.
type Status string

// The statuses of a sweep.
const (
	Active      Status = "active"
	Interrupted Status = "interrupted"
	Stopped     Status = "stopped"
	Ended       Status = "ended"
)

// Info is a gpudev.SweepInfo, which documents the fields.
type Info struct {
	Name                                         string
	Status                                       Status
	Metric                                       string
	HighestFirst                                 bool
	Planned, Running, Succeeded, Stopped, Failed int
	Best                                         string
	BestValue                                    float64
	Spent, MaxSpend                              money.Micros
	TimeLeft                                     time.Duration
	CreatedAt                                    time.Time
}

func (s *sweep) info(status Status) Info {
	info := Info{
		Name: s.settings.Name, Status: status, Metric: s.metric(), HighestFirst: s.settings.HighestFirst, Planned: len(s.trials),
		Running: s.counts[running], Succeeded: s.counts[succeeded], Stopped: s.counts[stopped], Failed: s.counts[failed],
		Spent: s.ledger.total(), MaxSpend: s.ledger.limit, CreatedAt: s.settings.CreatedAt,
	}
	if s.settings.Samples && status != Ended && !s.exhausted {
		info.Planned = s.settings.MaxTrials
	}
	var best score
	if s.best != nil {
		info.Best, best = s.best.Name, s.best.score
	}
	for _, t := range s.launched {
		if p := t.progress; p != nil && t.state != failed && s.beats(score{p.last, p.reports > 0}, best) {
			info.Best, best = t.Name, score{p.last, true}
		}
	}
	if info.BestValue = best.value; status == Active {
		info.TimeLeft = s.timeLeft(info)
	}
	return info
}

// endStatus takes the end of a search's money for a good one.
func (s *sweep) endStatus(halt error) Status {
	if halt == nil || s.settings.Samples && runner.MetOwnSpendLimit(halt) {
		return Ended
	}
	return Stopped
}

// timeLeft is until the trials or the money run out, at the present pace.
func (s *sweep) timeLeft(info Info) (left time.Duration) {
	if usual := s.usualTime(); usual > 0 && info.Planned > 0 {
		toCome := max(info.Planned-info.Running-info.Succeeded-info.Stopped-info.Failed, 0)
		work := s.workLeft(usual) + time.Duration(toCome)*usual
		left = max(work/time.Duration(max(min(s.settings.Parallel, info.Running+toCome), 1)), time.Second)
	}
	var pace money.Rate
	for _, a := range s.ledger.open {
		if entry, _, found := a.payee.billing(); found && !entry.StartedAt.IsZero() {
			pace.Hourly += entry.Rate.Hourly
		}
	}
	if paid := pace.Affords(s.ledger.left()); s.ledger.limit > 0 && pace.Hourly > 0 && (left == 0 || paid < left) {
		return paid
	}
	return left
}

// showProgress calls OnProgress from a goroutine of its own, so that it cannot hold up a machine's release.
func (s *sweep) showProgress(ctx context.Context) (finish func()) {
	if s.spec.OnProgress == nil {
		return func() {}
	}
	open, end := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for status := Active; status == Active; {
			wait.Sleep(open, money.Forever, s.progressed)
			s.mu.Lock()
			if open.Err() != nil {
				status = s.endStatus(s.haltReason(ctx))
			}
			info := s.info(status)
			s.mu.Unlock()
			s.turn.Lock()
			s.spec.OnProgress(info)
			s.turn.Unlock()
		}
	}()
	return func() {
		end()
		select {
		case <-done:
		case <-ctx.Done():
			wait.Sleep(context.Background(), 5*time.Second, done)
		}
	}
}
