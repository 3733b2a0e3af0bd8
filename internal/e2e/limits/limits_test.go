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
	"github.com/gpudev-go/gpudev/internal/state"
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

// start has all begin at once, and returns the rest after killing the first few as machines appear.
func (c crowd) start(t *testing.T, o order, killed int) crowd {
	before := made(t, o.StateDir)
	for i, client := range c {
		o.Work = twenty[i]
		require.NoError(t, json.NewEncoder(client.Orders).Encode(o))
	}
	for i, client := range c[:killed] {
		require.Eventually(t, func() bool { return made(t, o.StateDir) > before+i }, 5*time.Minute, 20*time.Millisecond)
		client.Kill()
	}
	return c[killed:]
}

func (c crowd) awaitEnd(t *testing.T) {
	for _, client := range c {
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

// assertWithinLimit asks for no least amount, since clients end only when the limits count nine tenths
// as spent. On a slow computer, much of that is the time until a machine's end is confirmed.
func assertWithinLimit(t *testing.T, dollars float64) {
	t.Helper()
	t.Logf("the day's machines cost $%.2f of $%d", dollars, dayLimit)
	assert.LessOrEqual(t, dollars, float64(dayLimit))
}

func TestTwentyClientsKeepToTheLimitOnBothSidesOfMidnight(t *testing.T) {
	const lead = 8 * time.Second
	stateDir, clients := t.TempDir(), gather(t, len(twenty))
	midnight := time.Now().Add(lead + time.Minute).Truncate(time.Minute) // a stored time's zone has no seconds
	time.Sleep(time.Until(midnight) - lead)
	clients.start(t, order{StateDir: stateDir, Midnight: midnight}, 5).awaitEnd(t)

	after := bill(t, stateDir, midnight, day)
	assertWithinLimit(t, bill(t, stateDir, midnight.Add(-day), day))
	assertWithinLimit(t, after)
	assert.Positive(t, after)
}

// That the stored times move forwards comes to the same as a clock that is set back.
func TestTwentyClientsGetNoNewDayFromAClockThatIsSetBack(t *testing.T) {
	stateDir := t.TempDir()
	client := limited(t, stateDir, gpudev.Limits{Day: dayLimit / 4})
	gather(t, 4).start(t, order{StateDir: stateDir}, 0).awaitEnd(t)
	require.NoError(t, client.SetLimits(t.Context(), gpudev.Limits{Day: dayLimit}))
	addADay(t, stateDir)
	working := gather(t, len(twenty)).start(t, order{StateDir: stateDir}, 5)

	// Once more, with machines live. Their own times stay, since their supervisors have them in memory.
	unlock, err := state.Lock(t.Context(), filepath.Join(stateDir, "limits", "lock"))
	require.NoError(t, err)
	addADay(t, filepath.Join(stateDir, "limits", "totals.json"))
	unlock()
	working.awaitEnd(t)

	assertWithinLimit(t, bill(t, stateDir, time.Now().Add(-day), 3*day))
}

var storedTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)

func addADay(t *testing.T, root string) {
	rewrite := func(stamp []byte) []byte {
		at, err := time.Parse(time.RFC3339Nano, string(stamp))
		require.NoError(t, err)
		if at.IsZero() {
			return stamp
		}
		return at.Add(day).AppendFormat(nil, time.RFC3339Nano)
	}
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".json" {
			return err
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return state.WriteFile(path, storedTime.ReplaceAllFunc(text, rewrite))
	}))
}
