package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev"
)

func TestASweepsQuotePromisesOnlyWhatALimitHolds(t *testing.T) {
	quote := gpudev.Quote{Offer: gpudev.Offer{PriceKnown: true}, HourlyPrice: 4, Duration: time.Hour, MaxCost: 4}
	for want, size := range map[string]sweepSize{
		"9 trials, 4 at a time: at most $36.00 in all":                       {trials: 9},
		"9 trials, 9 at a time: at most $20.00 in all":                       {trials: 9, parallel: 50, limit: 20},
		"Up to 3 trials, 3 at a time: at most $12.00 in all":                 {trials: 3, sampled: true, limit: 20},
		"Trials until the limit is spent, 4 at a time: at most $20.00":       {sampled: true, limit: 20},
		"2 trials, 2 at a time on 2 reused machines: at most $20.00 in all":  {trials: 2, reuse: true, limit: 20},
		"9 trials, 4 at a time on 4 reused machines: $16.00/h in all":        {trials: 9, reuse: true},
		"9 trials, 6 at a time on 1 reused machine: $4.00/h in all, with no": {trials: 9, reuse: true, perMachine: trialsOn(2, 0.334)},
		"9 trials, 5 at a time on 2 reused machines":                         {trials: 9, reuse: true, perMachine: trialsOn(2, 0.4), parallel: 5},
		"9 trials, 4 at a time on 2 reused machines":                         {trials: 9, reuse: true, perMachine: trialsOn(5, 2)},
	} {
		text := order{sweep: &size}.describe(quote)
		assert.Contains(t, text, want)
		if size.reuse {
			assert.NotContains(t, text, "for up to")
			assert.Equal(t, size.limit == 0, size.json(quote).MaxCost == nil)
		}
	}
}
