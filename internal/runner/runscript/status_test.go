package runscript

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTimesAreReadFromEachKindOfStat(t *testing.T) {
	status, err := ParseStatus(`over
jobs/run/exit.137-signal 0 9 1970-01-01 00:00:09.000000001 +0000
jobs/run/killed 0 4 4.5
run/gpu 12 8 8.25
run/started 0 2 2.25
run/stopped 0 5 1970-01-01 00:00:05 +0000
`)
	require.NoError(t, err)
	assert.Equal(t, Status{State: Killed, GPUUse: 12, StartedAt: 2.25e9, StoppedAt: 6e9, EndedAt: 9e9 + 1, KilledAt: 9e9 + 1}, status)
}

func TestADamagedStatusIsAnError(t *testing.T) {
	for _, text := range []string{"", "succeeded", "running\nrun/metrics 12"} {
		_, err := ParseStatus(text)
		assert.Error(t, err, text)
	}
}
