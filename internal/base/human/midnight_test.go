package human

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMidnightIsTheFirstMomentOfEveryDay(t *testing.T) {
	for _, name := range []string{"UTC", "Europe/Berlin", "America/Santiago", "America/Havana", "Asia/Beirut"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for day := 1; day <= 365; day++ {
			start := Midnight(2030, time.January, day, zone)
			assert.Equal(t, day, start.YearDay(), name)
			assert.NotEqual(t, day, start.Add(-time.Nanosecond).YearDay(), name)
		}
	}
}
