package memory

import (
	"context"
	"math"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Receive downloads gigabytes, at once.
func (p *Process) Receive(gigabytes float64) { p.machine.transfer(gigabytes, p.machine.cloud.Rate.In) }

// transfer bills traffic, which the machine's end cuts short.
func (m *Machine) transfer(gigabytes float64, price money.Micros) {
	cost, cut := money.Micros(math.Ceil(gigabytes*float64(price))), false
	m.locked(func() {
		if m.entry.Released || cost == 0 {
			return
		}
		room := m.entry.MaxSpend - m.traffic - m.entry.Rate.Worst(time.Since(m.entry.StartedAt))
		if cut = m.entry.MaxSpend > 0 && cost > room; cut {
			cost = max(room, 0)
		}
		m.traffic += cost
		m.entry.Count(journal.Traffic{Cost: m.traffic, Recent: cost, CountedAt: time.Now()})
		m.meter()
	})
	if cut {
		m.end(errs.ErrSpendLimit)
	}
}

// meter is the part of the machine's meter, and of the keepers that read it. The caller holds the lock.
func (m *Machine) meter() {
	entry := m.entry
	paidFor := func(kept money.Micros) time.Duration {
		if entry.MaxSpend == 0 || !entry.Rate.BillsTraffic() {
			return money.Forever
		}
		return entry.Rate.Affords(entry.MaxSpend-m.traffic-kept) - time.Since(entry.StartedAt)
	}
	m.expiry.Reset(min(time.Until(entry.ExpiresAt), paidFor(0)))
	for _, p := range m.processes {
		if p.command.Margin == 0 {
			continue
		}
		left, own := paidFor(entry.Rate.ForOutputs(entry.MaxSpend)+entry.Traffic.Recent), money.Forever
		if p.command.Paid > 0 {
			used := money.Rate{Hourly: entry.Rate.Hourly}.Affords(m.traffic - p.trafficBefore + entry.Traffic.Recent)
			own = p.command.Paid - time.Since(time.Unix(0, p.status.StartedAt)) - used
		}
		if p.spentOut != nil {
			p.spentOut.Stop()
		}
		p.spentOut = time.AfterFunc(min(left, own)-p.command.Margin, func() {
			m.locked(func() {
				if p.status.StoppedAt == 0 {
					p.status.MachineSpent, p.status.OwnSpent = left <= own, own < left
				}
			})
			p.stop(true)
		})
	}
}

// Fund implements runner.Shared.
func (m *Machine) Fund(ctx context.Context, amount money.Micros, by time.Duration) error {
	if err := m.changeable(ctx); err != nil {
		return err
	}
	m.locked(func() {
		m.entry.MaxSpend += amount
		by = min(by, m.entry.Affordable())
		m.meter()
		m.cloud.noteExposure()
	})
	if by < time.Second {
		return nil
	}
	return m.Prolong(ctx, by)
}
