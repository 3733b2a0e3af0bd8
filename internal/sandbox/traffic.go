package sandbox

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	countEvery   = 2 * time.Second
	countTimeout = 5 * time.Second // within commandGrace
	billTimeout  = 10 * time.Second
	// billLag is how far a provider's bill is taken to be behind at most.
	billLag = time.Hour
	// worthStoring keeps the client's own chatter from causing a write to the journal at each reading.
	worthStoring money.Micros = 100
)

func (s *Sandbox) billsTraffic() bool {
	return s.record.journaled() && s.record.snapshot().Rate.BillsTraffic()
}

// followTraffic reads the machine's meter until ctx ends. It counts as an operation, so a release waits for its last reading.
func (s *Sandbox) followTraffic(ctx context.Context) {
	select {
	case <-s.link.ready:
	case <-ctx.Done():
		return
	}
	if _, err := s.link.use(s.lease.life); err != nil {
		return
	}
	defer s.link.operations.Done()
	read := func(last bool) {
		if err := s.readMeter(last); err != nil {
			s.manager.logger.Debug("could not count the traffic", "sandbox", s.id, "error", err)
		}
	}
	for read(false); wait.Sleep(ctx, countEvery, nil); {
		read(false)
	}
	if !s.record.isGone() {
		read(true)
	}
}

// readMeter also tells the machine its limit and the provider's figure, and starts the meter of a restarted one.
func (s *Sandbox) readMeter(exact bool) error {
	ctx, cancel := context.WithTimeout(s.alive(), countTimeout)
	defer cancel()
	return s.readMeterOver(ctx, s.link.current(), exact)
}

// countRemote logs in for a last reading of a machine that this handle has not followed, since the bill may lag.
func (s *Sandbox) countRemote() {
	if !s.billsTraffic() || s.record.snapshot().Traffic.CountedAt.IsZero() || !s.runsUnvisited() {
		return
	}
	ctx, cancel := context.WithTimeout(s.alive(), billTimeout)
	defer cancel()
	if err := s.visit(ctx, func(conn connection) error { return s.readMeterOver(ctx, conn, true) }); err != nil {
		s.manager.logger.Debug("could not count the traffic", "sandbox", s.id, "error", err)
	}
}

func (s *Sandbox) readMeterOver(ctx context.Context, conn connection, exact bool) error {
	entry := s.record.snapshot()
	meter := watchdog.Meter{
		Dir: conn.access.RunDir, Rate: entry.Rate, Start: entry.StartedAt, Limit: entry.MaxSpend, Billed: entry.Traffic.Cost, EndLine: conn.access.EndLine,
	}
	var answer remote.Capture
	if err := conn.host.ControlTo(ctx, meter.Script(), &answer); err != nil {
		return err
	}
	cost, recent, err := watchdog.ParseMeter(answer.String())
	if err == nil {
		s.count(cost, recent, exact)
	}
	return err
}

// readBill takes in the provider's figure, where that can be had.
func (s *Sandbox) readBill(ctx context.Context, last bool) {
	biller, able := s.backend.driver.(provider.TrafficBiller)
	if !able || !s.billsTraffic() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, billTimeout)
	defer cancel()
	billed, err := biller.TrafficBill(ctx, s.record.ref(), last)
	if err != nil {
		s.manager.logger.Debug("could not read the bill", "sandbox", s.id, "error", err)
		return
	}
	known := s.record.snapshot()
	if billed > known.Traffic.Cost && (last || billed-known.Rate.Upfront-known.Traffic.Cost >= worthStoring) {
		s.record.note(func(e *journal.Entry) { countBill(e, billed, time.Now()) })
	}
}

// countBill raises the cost at once. A bill may hold only part of the traffic since the meter's last
// reading, so it stands in for a reading only once it has had time to catch up with the machine's end.
func countBill(e *journal.Entry, billed money.Micros, now time.Time) {
	traffic := e.Traffic
	traffic.Cost = billed - e.Rate.Upfront
	e.Count(traffic)
	// Not Overdue at an earlier time, since the entry's clock never goes back.
	if deadline := e.Deadline(); !deadline.IsZero() && e.Clock(now).Sub(deadline) >= billLag {
		e.Traffic.CountedAt = now
	}
}

func (s *Sandbox) count(cost, recent money.Micros, exact bool) {
	known := s.record.snapshot().Traffic
	moved := max(cost-known.Cost, known.Recent-recent) >= worthStoring
	if exact || moved || time.Since(known.CountedAt).Abs() > storeMeterEvery {
		s.record.note(func(e *journal.Entry) { e.Count(journal.Traffic{Cost: cost, Recent: recent, CountedAt: time.Now()}) })
	}
}

// outOfMoney reports whether traffic had taken a machine so near its limit by then that its meter may have ended it.
func outOfMoney(entry journal.Entry, at time.Time) bool {
	// The meter looks ahead by Recent, and has counted more since its last reading.
	paid := entry.PaidUntil(2 * entry.Traffic.Recent)
	return !paid.IsZero() && paid.Before(entry.ExpiresAt) && !at.Add(clockSlack).Before(paid)
}

// endOfPaidTime is the latest that a machine which has vanished can have been billed until, or zero if that is not its meter's doing.
func endOfPaidTime(entry journal.Entry) time.Time {
	latest := entry.Deadline().Add(entry.Rate.Lag)
	if !entry.Deadline().Before(entry.ExpiresAt) || latest.After(entry.Clock(time.Now())) {
		return time.Time{}
	}
	return latest
}
