package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestARunOnOSDCRestartsAfterAReclaim(t *testing.T) {
	t.Parallel()
	server := osdctest.Start(t, osdctest.Config{})
	client := server.Client(gpudev.Config{})
	out := t.TempDir()
	var result gpudev.RunResult
	var running sync.WaitGroup
	running.Go(func() {
		result, _ = client.Run(t.Context(), gpudev.RunSpec{
			Spec: gpudev.Spec{GPU: "h100", Spot: true, MaxSpend: 5}, Command: ". ./train.sh",
			Dir:        folders.New(t, folders.Content{"train.sh": `[ -e ckpt/step ] || { echo 5 > ckpt/step; sleep 600; }; cp ckpt/step "$GPUDEV_RESULT"`}),
			Checkpoint: "ckpt", CheckpointEvery: 200 * time.Millisecond, OutputDir: out,
		})
	})
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(filepath.Join(out, "ckpt", "step"))
		return string(text) == "5\n"
	}, runTimeout, 50*time.Millisecond)
	server.Preempt(server.Billing()[0])
	running.Wait()

	require.NoError(t, result.Err)
	assert.Equal(t, "5", string(result.Value))
	assert.Equal(t, 2, result.Attempts)
	assert.Positive(t, result.Spent)
	assert.Empty(t, server.Billing())

	_, err := client.Run(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h200", MaxSpend: 5}, Command: "true"})
	require.ErrorContains(t, err, "price", "OSDC serves none for on-demand types")
}

func TestASweepOnOSDCClonesItsDiskForEachTrial(t *testing.T) {
	t.Parallel()
	server := osdctest.Start(t, osdctest.Config{Warm: 1, Prices: map[string]float64{"h100": 4.95}})
	client := server.Client(gpudev.Config{})
	onDisk(t, client, "base", "echo 100 > data")
	results, err := client.Sweep(t.Context(), gpudev.SweepSpec{
		Trials: numberedTrials(4), Parallel: 2, MaxSpend: 20,
		Run: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100", Disk: "base"}, Command: `echo $(($(cat data) + N)) | tee "$GPUDEV_RESULT" > data2; mv data2 data`},
	})
	require.NoError(t, err)
	for i, result := range results {
		assert.Equal(t, strconv.Itoa(100+i), string(result.Value))
	}
	assert.LessOrEqual(t, totalSpent(results), gpudev.USD(20))
	assert.Empty(t, server.Billing())
	disks, err := client.Disks(t.Context())
	require.NoError(t, err)
	require.Len(t, disks, 1)
	assert.Equal(t, "100\n", onDisk(t, client, "base", "cat data"))
}
