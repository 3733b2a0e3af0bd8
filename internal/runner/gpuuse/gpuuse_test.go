package gpuuse

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func lines(count int, gpus func(line int) string) string {
	var text strings.Builder
	for line := range count {
		fmt.Fprintf(&text, "%d 10 %s\n", 1700000000+10*line, gpus(line))
	}
	return text.String()
}

func stored(t *testing.T, text string) runstore.Files {
	files := runstore.Files{Dir: t.TempDir()}
	require.NoError(t, os.WriteFile(files.GPUUse(1), []byte(text), 0o600))
	return files
}

func TestVeryManySamplesAreMergedIntoTheirMeanLoadAndHighestMemory(t *testing.T) {
	const count = 60_000
	samples, err := Read(stored(t, lines(count, func(line int) string { return fmt.Sprintf("0:%d:%d:80 1:-:5:80", line%2*100, line%2*70) })), 2)
	require.NoError(t, err)
	assert.Less(t, len(samples), count)
	assert.InDelta(t, 50, samples[0].Load, 17)
	assert.EqualValues(t, 70<<20, samples[0].MemoryUsed)
	assert.True(t, math.IsNaN(samples[1].Load))
	assert.EqualValues(t, 1700000000+10*(count-1), samples[len(samples)-1].Time.Unix())
}

func TestWhatIsNoWholeReadingIsPassedOver(t *testing.T) {
	samples, err := Read(stored(t, strings.Repeat("x", 100_000)+"\n1 10 0:7:1:2\n\x00\n2 10 0:8:1:2"), 1)
	require.NoError(t, err)
	assert.Equal(t, []Sample{{Time: time.Unix(1, 0), Attempt: 1, Load: 7, MemoryUsed: 1 << 20, MemoryTotal: 2 << 20}}, samples)
}

func TestIdleForReachesBackToTheLastLoadWhileSamplesCome(t *testing.T) {
	for _, busyUntil := range []int{0, 100, 9990, 10_001} {
		files := stored(t, lines(10_001, func(line int) string { return fmt.Sprintf("0:99:1:80 1:%d:1:80", min(max(busyUntil-line, 0), 1)) }))
		info, err := os.Stat(files.GPUUse(1))
		require.NoError(t, err)
		assert.Equal(t, time.Duration(max(10_000-busyUntil, 0))*10*time.Second, IdleFor(files, 1, info.ModTime()))
		assert.Zero(t, IdleFor(files, 1, info.ModTime().Add(5*time.Minute)))
	}
}

func TestAStretchThatIsOverBeforeAnybodyLooksIsNotReported(t *testing.T) {
	files := stored(t, lines(100, func(line int) string { return fmt.Sprintf("0:%d:1:80", line/99) }))
	assert.Empty(t, NewWatch(files, 1).Report(money.FromDollars(1), 1))
}
