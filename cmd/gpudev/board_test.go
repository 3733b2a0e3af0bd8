package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev"
)

func TestTheStatusShowsTheBestTrialAndWhatIsLeft(t *testing.T) {
	b := &board{redraw: true}
	b.progress(gpudev.SweepInfo{
		Metric: "acc", Planned: 10_000, Succeeded: 7, Stopped: 2, Failed: 1, Best: "LR=0.1", BestValue: 0.93,
		Spent: 4, MaxSpend: 20, TimeLeft: 90 * time.Second,
	})
	assert.Equal(t, []string{
		"Best so far: acc 0.93, by LR=0.1",
		"0 under way, 9990 waiting, 10 ended; $4.00 spent, $16.00 left, ~1m30s to go",
	}, b.statusLines(24))

	b.progress(gpudev.SweepInfo{})
	assert.Equal(t, []string{"0 under way, 0 ended; $0.00 spent"}, b.statusLines(24))
}

func TestAStatusLineWithoutABestTrialIsWhole(t *testing.T) {
	assert.Equal(t, "No best trial yet; 2 ended; $9.00 spent", describeStanding(gpudev.SweepInfo{Failed: 2, Spent: 9}))
}
