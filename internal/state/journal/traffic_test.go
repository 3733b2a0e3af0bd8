package journal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

func TestTrafficThatNobodyCouldAskForCountsAsTheWholeLimit(t *testing.T) {
	start := time.Now()
	end := start.Add(time.Hour)
	entry := Entry{
		Rate: money.Rate{Hourly: money.FromDollars(1), In: 1}, MaxSpend: money.FromDollars(9),
		StartedAt: start, EndedAt: end, End: &End{Time: end}, Released: true,
	}
	entry.Count(Traffic{Cost: money.FromDollars(2), CountedAt: start.Add(time.Minute)})
	assert.Equal(t, entry.MaxSpend, entry.Spent(end))

	entry.Count(Traffic{Cost: money.FromDollars(1), CountedAt: end}) // a bill that lags
	assert.Equal(t, money.FromDollars(3), entry.Spent(end))
}
