package provider

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAMeterFollowsTheClockForwardsAndGoesOnWhenItIsSetBack(t *testing.T) {
	var meter Meter
	start := time.Unix(1_900_000_000, 0)
	assert.Equal(t, start, meter.Read(start))
	later := start.Add(time.Hour)
	assert.Equal(t, later, meter.Read(later, time.Time{}))
	time.Sleep(30 * time.Millisecond)
	assert.GreaterOrEqual(t, meter.Read(start).Sub(later), 10*time.Millisecond)
}
