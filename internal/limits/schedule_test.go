package limits

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// bill is what a machine has really been charged for.
type bill struct {
	entry    journal.Entry
	from, to time.Time
}

// Machines start, are extended, end or are forgotten over some days, while the clock is set back and corrected.
func TestNoDayOfARandomScheduleCostsMoreThanItsLimit(t *testing.T) {
	const limit, lastDay = 50 * dollar, 14
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, now := rand.New(rand.NewPCG(seed, 0)), at(10, 0)
			minutes := func(most int) time.Duration { return time.Duration(1+random.IntN(most)) * time.Minute }
			r := newRig(t, now, Limits{Day: limit})
			var all, live []*bill
			var setBack time.Time
			r.boot = "one"
			r.start(aDollarAnHour, 0)
			end := func(b *bill) {
				b.to = b.from.Add(min(b.entry.Duration, now.Sub(b.from)))
				r.end(b.entry, b.to.Sub(b.from))
			}
			for ; now.Before(at(lastDay, 0)); now = now.Add(minutes(90)) {
				if r.behind > 0 && now.Sub(setBack) > 20*time.Hour { // left for a day, it would be believed
					for _, b := range live {
						end(b)
					}
					live, r.behind = nil, 0
				}
				r.clock = now.Add(-r.behind)
				switch step := random.IntN(10); {
				case step == 0 && len(live) == 0 && r.behind == 0: // the meter of a live machine is the sandbox's matter
					r.start(aDollarAnHour, 0)
					setBack, r.behind = now, minutes(2000)
				case step < 4:
					if e := r.start(money.Rate{Hourly: dollar * money.Micros(1+random.IntN(20))}, minutes(600)); e.Duration > 0 {
						b := &bill{e, now, now.Add(e.Duration)}
						all, live = append(all, b), append(live, b)
					}
				case len(live) == 0:
				case step < 6 && live[0].to.After(now):
					b := live[0]
					assert.NoError(t, r.Admit(t.Context(), b.entry.ID, func(status Status) error {
						b.entry = r.change(b.entry, func(e *journal.Entry) {
							*e = status.Grant(*e, e.Duration+minutes(300))
							e.ExpiresAt = e.StartedAt.Add(e.Duration)
						})
						return nil
					}))
					b.to = b.from.Add(b.entry.Duration)
				default:
					i := random.IntN(len(live))
					end(live[i])
					live = slices.Delete(live, i, i+1)
				}
			}

			var most float64
			for day := 10; day <= lastDay; day++ {
				var dollars float64
				for _, b := range all {
					billed := min(b.to.Sub(at(day, 0)), 24*time.Hour) - max(b.from.Sub(at(day, 0)), 0)
					dollars += max(billed.Hours(), 0) * b.entry.Rate.Hourly.Dollars()
				}
				assert.LessOrEqual(t, dollars, limit.Dollars()+1e-6, "on day %d", day)
				most = max(most, dollars)
			}
			assert.Greater(t, most, limit.Dollars()*0.8)
		})
	}
}
