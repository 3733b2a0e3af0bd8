package money

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Trials start, lose machines and end in any order, and each machine may bill up to its deadline and lag.
func TestASharedLimitIsNeverPassed(t *testing.T) {
	type trial struct{ allowance, spent Micros }
	rapid.Check(t, func(t *rapid.T) {
		rates := rapid.Custom(func(t *rapid.T) Rate {
			seconds := func(most int) time.Duration { return time.Duration(rapid.IntRange(0, most).Draw(t, "s")) * time.Second }
			return Rate{Hourly: Micros(rapid.Int64Range(1, 1e8).Draw(t, "hourly")), Step: seconds(3600), Minimum: seconds(7200), Lag: seconds(300)}
		})
		limit := Micros(rapid.Int64Range(1, 1e9).Draw(t, "limit"))
		budget := Budget{
			Limit: limit, Least: rates.Draw(t, "quoted").Worst(time.Second),
			Each: rapid.SampledFrom([]Micros{0, limit / 7, limit / 2, limit}).Draw(t, "each"),
		}
		var running []*trial
		var total Micros
		pick := func(t *rapid.T) int {
			if len(running) == 0 {
				t.Skip("nothing runs")
			}
			return rapid.IntRange(0, len(running)-1).Draw(t, "trial")
		}
		t.Repeat(map[string]func(*rapid.T){
			"start": func(t *rapid.T) {
				if allowance, fits := budget.Allow(rapid.IntRange(1, 8).Draw(t, "starters")); fits {
					running = append(running, &trial{allowance: allowance})
				}
			},
			"use a machine": func(t *rapid.T) {
				trial, rate := running[pick(t)], rates.Draw(t, "rate")
				if lifetime := rate.Affords(trial.allowance - trial.spent); lifetime > 0 {
					cost := rate.Cost(lifetime + rate.Lag - time.Duration(rapid.Int64Range(0, int64(lifetime)).Draw(t, "unused")))
					trial.spent, total = trial.spent+cost, total+cost
				}
			},
			"end": func(t *rapid.T) {
				i := pick(t)
				budget.Settle(running[i].allowance, running[i].spent)
				running = slices.Delete(running, i, i+1)
			},
			"": func(t *rapid.T) {
				require.LessOrEqual(t, total, limit)
				if len(running) == 0 {
					require.Equal(t, limit-total, budget.Free(), "what was not used has gone back")
				}
			},
		})
	})
}
