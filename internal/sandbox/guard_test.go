package sandbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func TestAGuardLooksOftenAtWhatIsQueuedOrMetered(t *testing.T) {
	now := time.Now()
	for want, entry := range map[time.Duration]journal.Entry{
		retryEvery: {Spared: true, ReadyBy: now},
		meterEvery: metered(now),
		askEvery:   {Spared: true},
	} {
		every, due := checkEvery(entry, false, now, now)
		assert.True(t, due)
		assert.Equal(t, want, every)
	}
}

func TestAGuardCountsTheTrafficOfWhatOutlivesItsOwnerButNotOfARun(t *testing.T) {
	entry := metered(time.Now())
	entry.Owner = "dead"
	assert.True(t, needsLogin(entry))
	entry.Jobs = []string{"job-1"}
	assert.True(t, needsLogin(entry))
	entry.Run = "run-k4t9"
	assert.False(t, needsLogin(entry))
}
