package limits

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const dollar = money.Micros(1e6)

var aDollarAnHour = money.Rate{Hourly: dollar}

// rig is a ledger on a clock that the test moves.
type rig struct {
	*Ledger
	t     *testing.T
	clock time.Time
	made  int

	boot   string        // "": as if the computer were restarted at each step
	behind time.Duration // how far clock has been set back
}

func at(day, hour int) time.Time { return time.Date(2030, time.March, day, hour, 0, 0, 0, time.UTC) }

func newRig(t *testing.T, now time.Time, limits Limits) *rig {
	t.Parallel()
	r := &rig{Ledger: Open(t.TempDir()), t: t, clock: now}
	r.read = func() reading { return reading{r.clock, r.boot, r.clock.Add(r.behind).Sub(at(1, 0))} }
	r.set(limits)
	return r
}

func (r *rig) set(to Limits) {
	require.NoError(r.t, r.Update(r.t.Context(), func(limits *Limits) error { *limits = to; return nil }))
}

// start admits a machine, which begins to bill at once unless it gets no time.
func (r *rig) start(rate money.Rate, lifetime time.Duration) journal.Entry {
	r.made++
	e := journal.Entry{ID: fmt.Sprint("id", r.made), Provider: "cloud", GPUCount: 1, Rate: rate, Duration: lifetime, CreatedAt: r.clock, Requested: true}
	require.NoError(r.t, r.Admit(r.t.Context(), e.ID, func(status Status) error {
		if status.Limits().OnDollars() {
			e = status.GrantNew(e, lifetime)
		}
		if e.Duration == 0 {
			return nil
		}
		e.StartedAt, e.ExpiresAt = r.clock, r.clock.Add(e.Duration)
		return r.journal.Add(e)
	}))
	return e
}

func (r *rig) change(e journal.Entry, change func(*journal.Entry)) journal.Entry {
	e, err := r.journal.Update(e.ID, func(e *journal.Entry) error { change(e); return nil })
	require.NoError(r.t, err)
	return e
}

func (r *rig) end(e journal.Entry, after time.Duration) {
	r.change(e, func(e *journal.Entry) { e.EndedAt, e.Released, e.End = e.StartedAt.Add(after), true, &journal.End{} })
}

// spend runs a machine for so many hours, and dollars.
func (r *rig) spend(hours time.Duration) {
	e := r.start(aDollarAnHour, hours*time.Hour)
	r.clock = r.clock.Add(e.Duration)
	r.end(e, e.Duration)
}

func (r *rig) status() Status {
	status, err := r.Status()
	require.NoError(r.t, err)
	return status
}

func TestAMachineHoldsItsWorstCaseAndTheNextGetsWhatIsLeft(t *testing.T) {
	r := newRig(t, at(10, 1), Limits{Day: 10 * dollar})
	first := r.start(aDollarAnHour, 8*time.Hour)
	assert.Empty(t, first.CutBy())
	r.clock = at(10, 3)
	second := r.start(aDollarAnHour, 8*time.Hour)
	assert.Equal(t, 2*time.Hour, second.Duration)
	assert.Equal(t, "day", second.CutBy())
	assert.Equal(t, 8*time.Hour, second.Unheld().Duration)
	assert.Zero(t, r.start(aDollarAnHour, time.Hour).Duration)

	err := r.status().Refuse("more")
	require.ErrorIs(t, err, errs.ErrSpendLimit)
	assert.ErrorContains(t, err, "of the day's limit of $10.00, $2.00 is spent, $8.00 is held by 2 live machines and $0.00 is left; it resets on 11 Mar at 00:00 UTC")

	r.end(first, 2*time.Hour)
	assert.Equal(t, 6*dollar, r.status().Day.Left())
}

func TestAMachineThatRunsOverMidnightCountsInBothDays(t *testing.T) {
	for _, released := range []bool{false, true} {
		t.Run(fmt.Sprint(released), func(t *testing.T) {
			r := newRig(t, at(10, 22), Limits{Day: 10 * dollar, Month: 100 * dollar})
			e := r.start(aDollarAnHour, 5*time.Hour)
			r.clock = at(11, 9)
			if released {
				r.end(e, 5*time.Hour)
			}
			for range 2 { // before and after the new day is stored
				assert.Equal(t, 3*dollar, r.status().Day.Spent)
				assert.Equal(t, 5*dollar, r.status().Month.Spent)
				assert.Zero(t, r.status().Day.Held+r.status().Hourly)
				r.start(aDollarAnHour, 0)
			}
		})
	}
}

func TestTheMonthBindsWhenItHasLessLeft(t *testing.T) {
	r := newRig(t, at(30, 1), Limits{Day: 10 * dollar, Month: 12 * dollar})
	r.spend(9)
	r.clock = at(31, 1)
	e := r.start(aDollarAnHour, 8*time.Hour)
	assert.Equal(t, 3*time.Hour, e.Duration)
	assert.Equal(t, "month", e.CutBy())
	r.clock = at(32, 1)
	assert.Equal(t, 8*time.Hour, r.start(aDollarAnHour, 8*time.Hour).Duration)
}

func TestAClockThatIsSetBackAndCorrectedOpensNoNewDay(t *testing.T) {
	for _, back := range []time.Duration{time.Hour, 12 * time.Hour, 40 * 24 * time.Hour} {
		t.Run(back.String(), func(t *testing.T) {
			r := newRig(t, at(10, 1), Limits{Day: 10 * dollar, Month: 100 * dollar})
			r.spend(6)
			r.clock = r.clock.Add(-back)
			r.spend(3)
			assert.Equal(t, dollar, r.status().Day.Left())
			r.clock = r.clock.Add(back)
			assert.Equal(t, time.Hour, r.start(aDollarAnHour, 8*time.Hour).Duration)
			assert.Equal(t, 9*dollar, r.status().Month.Spent)
		})
	}
}

func TestAClockThatWasFarAheadShutsWorkOutForOneDayOnly(t *testing.T) {
	r := newRig(t, at(10, 1).AddDate(1, 0, 0), Limits{Day: 10 * dollar})
	r.spend(10)
	r.clock = at(10, 11)
	assert.Zero(t, r.start(aDollarAnHour, time.Hour).Duration)
	assert.Equal(t, at(11, 12), r.status().Day.End)
	r.clock = at(11, 13)
	assert.Equal(t, 10*time.Hour, r.start(aDollarAnHour, 20*time.Hour).Duration)
}

func zone(t *testing.T, name string) *time.Location {
	location, err := time.LoadLocation(name)
	require.NoError(t, err)
	return location
}

func TestClientsInDifferentZonesGetNoShorterDay(t *testing.T) {
	zones := []*time.Location{time.UTC, zone(t, "America/Los_Angeles"), zone(t, "Asia/Tokyo")}
	for _, c := range []calendar{days, months} {
		var p period
		for hour := range 24 * 100 {
			now := at(1, hour).In(zones[hour*7/5%len(zones)])
			last := p
			if p.advance(c, now) {
				assert.GreaterOrEqual(t, p.End.Sub(p.Start), c.shortest)
				assert.False(t, p.Start.Before(last.End))
			}
			require.True(t, !now.Before(p.Start) && now.Before(p.End), "%v is not in %v", now, p)
		}
	}
}

func TestADayEndsAtMidnightThroughSummerTime(t *testing.T) {
	for _, name := range []string{"Europe/Berlin", "America/Santiago", "America/Havana", "Asia/Beirut"} { // in the last three, the clocks change at midnight
		var p period
		begun := 0
		for hour := range 24 * 365 {
			now := at(1, hour).In(zone(t, name))
			if p.advance(days, now) {
				begun++
				assert.Equal(t, now.Day(), p.End.Add(-time.Hour-time.Second).Day(), "%s: %v", name, p)
				assert.NotEqual(t, now.Day(), p.End.Day(), "%s: %v", name, p)
			}
		}
		assert.Equal(t, 366, begun, name)
	}
}

func TestWhatWasSpentBeforeALimitWasSetCounts(t *testing.T) {
	r := newRig(t, at(9, 22), Limits{})
	r.spend(5)
	r.start(aDollarAnHour, 2*time.Hour)
	r.set(Limits{Day: 10 * dollar, Month: 100 * dollar})
	assert.Equal(t, Period{Limit: 10 * dollar, Spent: 3 * dollar, Held: 2 * dollar, Start: at(10, 0), End: at(11, 0)}, r.status().Day)
	assert.Equal(t, 5*dollar, r.status().Month.Spent)

	r.set(Limits{})
	r.spend(2)
	r.set(Limits{Day: 20 * dollar})
	assert.Equal(t, 7*dollar, r.status().Day.Spent)
}

func TestLostTotalsAreCountedAnew(t *testing.T) {
	r := newRig(t, at(10, 1), Limits{Day: 10 * dollar})
	r.spend(4)
	for _, text := range []string{"", "{}", `{"day":`} {
		r.start(aDollarAnHour, 0)
		require.NoError(t, os.WriteFile(r.totalsPath(), []byte(text), 0o600))
		assert.Equal(t, 4*dollar, r.status().Day.Spent)
	}
}

func TestDamagedLimitsAdmitNothingUntilTheyAreSetAgain(t *testing.T) {
	r := newRig(t, at(10, 1), Limits{Day: 10 * dollar})
	r.spend(4)
	for _, text := range []string{"", "{}", `{"day":-1}`, "null"} {
		require.NoError(t, os.WriteFile(r.limitsPath(), []byte(text), 0o600))
		assert.ErrorContains(t, r.Admit(t.Context(), "new", func(Status) error { return errors.New("admitted") }), "limits.json")
	}
	require.NoError(t, os.Remove(r.limitsPath()))
	r.set(Limits{Day: 10 * dollar})
	assert.Equal(t, 6*dollar, r.status().Day.Left())
}

func TestAnEntryThatIsDeletedKeepsWhatItHadCost(t *testing.T) {
	r := newRig(t, at(10, 1), Limits{Day: 10 * dollar})
	e := r.start(aDollarAnHour, 8*time.Hour)
	r.clock = at(10, 4)
	r.start(aDollarAnHour, 0)
	require.NoError(t, r.journal.Forget(e.ID))
	for range 2 {
		assert.Equal(t, 7*dollar, r.status().Day.Left())
		r.start(aDollarAnHour, 0)
	}
}

func TestARequestWhoseAnswerWasLostCountsUntilItsEnd(t *testing.T) {
	r := newRig(t, at(10, 1), Limits{Day: 10 * dollar})
	e := r.start(aDollarAnHour, 8*time.Hour)
	r.clock = at(10, 3)
	r.change(e, func(e *journal.Entry) {
		e.Requested, e.StartedAt, e.EndedAt, e.Released, e.End = false, time.Time{}, r.clock, true, &journal.End{}
	})
	assert.Equal(t, 2*dollar, r.status().Day.Spent)
}

func TestTrafficIsHeldAndBounded(t *testing.T) {
	r := newRig(t, at(10, 1), Limits{Day: 10 * dollar})
	rate := money.Rate{Hourly: dollar, In: dollar / 100}
	first := r.start(rate, 4*time.Hour)
	assert.Equal(t, 5*dollar, first.MaxSpend)
	assert.Zero(t, first.Unheld().MaxSpend)
	assert.Empty(t, first.CutBy())
	assert.Equal(t, 5*dollar, r.start(rate, 8*time.Hour).MaxSpend)

	first = r.change(first, func(e *journal.Entry) { e.Count(journal.Traffic{Cost: 3 * dollar}) })
	assert.Equal(t, at(10, 3), first.Deadline())
	assert.Equal(t, "day", first.CutBy())
	assert.Equal(t, Period{Limit: 10 * dollar, Spent: 3 * dollar, Held: 7 * dollar, Start: at(10, 0), End: at(11, 0)}, r.status().Day)
	assert.Equal(t, first.MaxSpend, r.status().Grant(first, 4*time.Hour).MaxSpend)
}

func TestAClockThatStaysBehindIsBelievedAfterADay(t *testing.T) {
	r := newRig(t, at(10, 9), Limits{Day: 10 * dollar})
	r.boot = "one"
	r.spend(10)
	r.clock, r.behind = at(10, 16), 3*time.Hour
	r.start(aDollarAnHour, 0)
	assert.Equal(t, at(10, 21), r.status().Day.End)
	r.clock = at(11, 18)
	assert.Equal(t, at(12, 0), r.status().Day.End)
}

func TestExtendingAMachineThatHasGoneDoesNotCountItAgain(t *testing.T) {
	r := newRig(t, at(10, 1), Limits{Day: 10 * dollar})
	e := r.start(aDollarAnHour, time.Hour)
	r.clock = at(10, 3)
	r.end(e, time.Hour)
	for range 3 {
		require.NoError(t, r.Admit(t.Context(), e.ID, func(Status) error { return nil }))
		assert.Equal(t, dollar, r.status().Day.Spent)
	}
}
