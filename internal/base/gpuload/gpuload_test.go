package gpuload

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

func TestALineGivesWhatIsKnownOfEachGPU(t *testing.T) {
	reading, valid := Parse("1700000000 10 0:97:1024:81559 2:-:5:100 3:101:-:-\n")
	require.True(t, valid)
	assert.Equal(t, time.Unix(1700000000, 0), reading.Time)
	assert.Equal(t, GPU{0, 97, 1 << 30, 81559 << 20}, reading.GPUs[0])
	assert.True(t, math.IsNaN(reading.GPUs[1].Load) && math.IsNaN(reading.GPUs[2].Load))
	assert.Zero(t, reading.GPUs[2].MemoryTotal)
}

func TestATornLineIsRefused(t *testing.T) {
	const next = "1700000010 10 0:0:1:81559\n"
	const line = "1700000000 10 0:97:1024:81559 1:97:1024:81559"
	for cut := 1; cut <= len(line); cut++ {
		for _, torn := range []string{line[:cut], line[:cut] + next} {
			_, valid := Parse(torn)
			assert.False(t, valid, torn)
		}
	}
}

// machine has four GPUs, at $10 an hour each.
type machine struct {
	Idleness
	now      int64
	reported Reported
	hourly   money.Micros
}

func newMachine() *machine {
	return &machine{now: 1700000000, reported: Reported{}, hourly: money.FromDollars(40)}
}

// spend takes a reading every ten seconds, and returns the reports.
func (m *machine) spend(d time.Duration, loads ...string) (reports []string) {
	for range d / (10 * time.Second) {
		m.now += 10
		line := fmt.Sprintf("%d 10", m.now)
		for gpu, load := range loads {
			line += fmt.Sprintf(" %d:%s:1:2", gpu, load)
		}
		reading, _ := Parse(line + "\n")
		m.Add(reading)
		if report := m.Report(m.reported, m.hourly, 4); report != "" {
			reports = append(reports, report)
		}
	}
	return reports
}

func TestEachIdleStretchIsReportedOnceWithItsCost(t *testing.T) {
	m := newMachine()
	want := []string{"its 4 GPUs have been idle for 10 minutes. That costs $40.00 an hour, and has cost $6.67"}
	assert.Empty(t, m.spend(10*time.Minute, "0", "0", "0", "0"))
	assert.Equal(t, want, m.spend(5*time.Hour, "0", "0", "0", "0"))
	assert.Empty(t, m.spend(10*time.Second, "1", "1", "1", "1"))
	assert.Equal(t, want, m.spend(time.Hour, "0", "0", "0", "0"))
}

func TestGPUsThatStopTogetherShareAReportAndALaterOneHasItsOwn(t *testing.T) {
	m := newMachine()
	m.spend(30*time.Second, "90", "0", "90", "90")
	assert.Equal(t, []string{"its GPUs 1 and 3 have been idle for 10 minutes. That costs $20.00 an hour, and has cost $3.25"}, m.spend(time.Hour, "90", "0", "90", "0"))
	assert.Equal(t, []string{"its GPU 2 has been idle for 10 minutes. That costs $10.00 an hour, and has cost $1.67"}, m.spend(time.Hour, "90", "0", "0", "0"))
}

func TestNothingIsReportedOfAGPUThatIsFreeOrDoesNotTell(t *testing.T) {
	m := newMachine()
	assert.Empty(t, m.spend(time.Hour, "-"))
	m.hourly = 0
	assert.Empty(t, m.spend(time.Hour, "0"))
}

func TestAGapInTheReadingsStartsAStretchAnew(t *testing.T) {
	m := newMachine()
	m.spend(9*time.Minute, "0")
	m.now += 120
	assert.Empty(t, m.spend(9*time.Minute, "0"))
	assert.Len(t, m.spend(2*time.Minute, "0"), 1)
}

func TestAClockThatIsSetBackNeitherDelaysNorRepeatsAReport(t *testing.T) {
	m := newMachine()
	m.spend(9*time.Minute, "0")
	m.now -= 3600
	assert.Len(t, m.spend(2*time.Minute, "0"), 1)
	m.now -= 3600
	assert.Empty(t, m.spend(time.Hour, "0"))
}

func TestAGapOrAnUnknownLoadRepeatsNoReport(t *testing.T) {
	m := newMachine()
	assert.Len(t, m.spend(time.Hour, "0", "0"), 1)
	m.now += 600
	assert.Empty(t, m.spend(time.Hour, "0", "0"))
	m.spend(10*time.Second, "-")
	assert.Empty(t, m.spend(time.Hour, "0", "0"))
}
