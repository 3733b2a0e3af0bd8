package money

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCostFollowsStepAndMinimum(t *testing.T) {
	used := 12*time.Minute + 40*time.Second
	hourly := FromDollars(4.95)
	assert.Equal(t, "$1.05", Rate{Hourly: hourly}.Cost(used).String())
	assert.Equal(t, "$1.07", Rate{Hourly: hourly, Step: time.Minute}.Cost(used).String())
	assert.Equal(t, "$4.95", Rate{Hourly: hourly, Minimum: time.Hour}.Cost(used).String())
	assert.Equal(t, time.Hour+36*time.Second, Rate{Hourly: hourly}.Affords(FromDollars(5)))
	assert.Zero(t, Rate{Hourly: hourly, Minimum: time.Hour}.Affords(FromDollars(4.94)))
}

func TestSmallAmountsDoNotReadAsFree(t *testing.T) {
	assert.Equal(t, "$0.00", Micros(0).String())
	assert.Equal(t, "$0.0014", Micros(1375).String())
	assert.Equal(t, "$0.0001", Micros(1).String())
}

func TestWhatALimitAffordsIsTheMostThatFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seconds := func(name string, most int) time.Duration {
			return time.Duration(rapid.IntRange(0, most).Draw(t, name)) * time.Second
		}
		rate := Rate{
			Hourly: Micros(rapid.Int64Range(10_000, 1e9).Draw(t, "hourly")),
			Step:   seconds("step", 3600), Minimum: seconds("minimum", 7200), Lag: seconds("lag", 300),
			Upfront: Micros(rapid.Int64Range(0, 1e6).Draw(t, "upfront")),
		}
		limit := Micros(rapid.Int64Range(0, 1e9).Draw(t, "limit"))
		d := rate.Affords(limit)
		if d > 0 {
			require.LessOrEqual(t, rate.Worst(d), limit)
		}
		require.Greater(t, rate.Worst(d+time.Second), limit)
	})
}
