//go:build linux

package limits

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

const (
	day = 24 * time.Hour
	// dayLimit pays for two minutes of most clients' machines.
	dayLimit = 120
)

var twenty = slices.Concat(
	slices.Repeat([]string{"sandbox", "extended sandbox", "detached sandbox", "run"}, 4),
	[]string{"sweep", "sweep", "run", "endless run"},
)

// crowd is clients that wait for their work.
type crowd []*process

func gather(t *testing.T, n int) crowd {
	clients := make(crowd, n)
	for i := range clients {
		clients[i] = startClient(t)
	}
	for _, client := range clients {
		client.awaitReady(t)
	}
	return clients
}

// work starts all at once, kills the first few as machines appear, and waits for the rest.
func (c crowd) work(t *testing.T, stateDir string, killed int) {
	before := made(t, stateDir)
	for i, client := range c {
		require.NoError(t, json.NewEncoder(client.orders).Encode(order{stateDir, twenty[i]}))
	}
	for i, client := range c[:killed] {
		require.Eventually(t, func() bool { return made(t, stateDir) > before+i }, 5*time.Minute, 20*time.Millisecond)
		client.kill()
	}
	for _, client := range c[killed:] {
		client.awaitEnd(t)
	}
}

func limited(t *testing.T, stateDir string, limits gpudev.Limits, providers ...gpudev.Provider) *gpudev.Client {
	client, err := gpudev.New(gpudev.Config{StateDir: stateDir, NoAttendant: true, Providers: providers})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	require.NoError(t, client.SetLimits(t.Context(), limits))
	return client
}

// assertMostlyUsed allows for a slow computer, where a machine counts long after its end, until that is confirmed.
func assertMostlyUsed(t *testing.T, dollars float64) {
	t.Helper()
	t.Logf("the day's machines cost $%.2f of $%d", dollars, dayLimit)
	assert.LessOrEqual(t, dollars, float64(dayLimit))
	assert.Greater(t, dollars, 0.5*dayLimit)
}

func TestTwentyClientsKeepToTheLimitOnBothSidesOfMidnight(t *testing.T) {
	stateDir, clients := t.TempDir(), gather(t, len(twenty))
	status, err := limited(t, stateDir, gpudev.Limits{Day: dayLimit}).Limits(t.Context())
	require.NoError(t, err)
	// No zone has its midnight within a minute, so the stored one is brought forward.
	midnight := time.Now().Add(8 * time.Second)
	rewriteTimes(t, stateDir, func(at time.Time) time.Time {
		if at.Equal(status.Day.ResetsAt) {
			return midnight
		}
		return at
	})
	clients.work(t, stateDir, 5)

	before := bill(t, stateDir, midnight.Add(-day), day)
	t.Logf("of %d machines, those before midnight cost $%.2f", made(t, stateDir), before)
	assert.LessOrEqual(t, before, float64(dayLimit))
	assertMostlyUsed(t, bill(t, stateDir, midnight, day))
}

func TestTwentyClientsGetNoNewDayFromAClockThatIsSetBack(t *testing.T) {
	stateDir := t.TempDir()
	client := limited(t, stateDir, gpudev.Limits{Day: dayLimit / 4})
	gather(t, 4).work(t, stateDir, 0)
	require.NoError(t, client.SetLimits(t.Context(), gpudev.Limits{Day: dayLimit}))
	// That every stored time moves forwards comes to the same.
	rewriteTimes(t, stateDir, func(at time.Time) time.Time { return at.Add(day) })
	gather(t, len(twenty)).work(t, stateDir, 5)

	assertMostlyUsed(t, bill(t, stateDir, time.Now().Add(-day), 3*day))
}

var storedTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)

func rewriteTimes(t *testing.T, stateDir string, change func(time.Time) time.Time) {
	rewrite := func(stamp []byte) []byte {
		at, err := time.Parse(time.RFC3339Nano, string(stamp))
		require.NoError(t, err)
		if at.IsZero() {
			return stamp
		}
		return change(at).AppendFormat(nil, time.RFC3339Nano)
	}
	require.NoError(t, filepath.WalkDir(stateDir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".json" {
			return err
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, storedTime.ReplaceAllFunc(text, rewrite), 0o600)
	}))
}
