package sandbox

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/gpuload"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func paidGPU() journal.Entry {
	return journal.Entry{GPU: "H100-SXM", GPUCount: 1, Rate: money.Rate{Hourly: money.FromDollars(6)}}
}

// watchForADay has each probe find gpus.
func watchForADay(t *testing.T, entry journal.Entry, owned bool, gpus string) (probes int, reports []string) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		reportIdle(ctx, func() (journal.Entry, bool) { return entry, owned && !servesRuns(entry) }, func(context.Context, gpuload.Vendor) string {
			probes++
			return fmt.Sprintf("%d 60 %s\n", time.Now().Unix(), gpus)
		}, func(report string) { reports = append(reports, report) })
	})
	return probes, reports
}

func TestTheOwnerOfAnIdleGPUIsWarnedOnce(t *testing.T) {
	_, reports := watchForADay(t, paidGPU(), true, "0:0:1:80")
	assert.Equal(t, []string{"its GPU has been idle for 10 minutes. That costs $6.00 an hour, and has cost $1.00"}, reports)
}

func TestOnlyAnOwnedAndPaidGPUThatServesNoRunIsProbed(t *testing.T) {
	for name, change := range map[string]func(*journal.Entry){
		"free":     func(e *journal.Entry) { e.Rate.Hourly = 0 },
		"cpu":      func(e *journal.Entry) { e.GPU = "cpu" },
		"run":      func(e *journal.Entry) { e.Run = "run-k4t9" },
		"sweep":    func(e *journal.Entry) { e.Sweep = "lr" },
		"borrowed": func(e *journal.Entry) { e.Jobs = []string{"job-1", "run-k4t9-1"} },
		"detached": func(*journal.Entry) {},
	} {
		entry := paidGPU()
		change(&entry)
		probes, _ := watchForADay(t, entry, name != "detached", "0:0:1:80")
		assert.Zero(t, probes, name)
	}
}

func TestAMachineThatDoesNotTellIsProbedEverMoreRarely(t *testing.T) {
	probes, reports := watchForADay(t, paidGPU(), true, "")
	assert.Less(t, probes, 30)
	assert.Empty(t, reports)
}

func TestACardsNameSaysHowItIsRead(t *testing.T) {
	for name, want := range map[string]gpuload.Vendor{"MI300X": gpuload.AMD, "Radeon-RX-7900": gpuload.AMD, "T4": gpuload.NVIDIA, "TITAN-RTX": gpuload.NVIDIA, "cpu": ""} {
		assert.Equal(t, want, GPUVendor(journal.Entry{GPU: name, GPUCount: 1}), name)
	}
}
