package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestAListIsTriedInItsOrderWithoutWhatCannotBeHad(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	for gpu, want := range map[string][]string{
		"b200, l4":             {"west/B200", "east/L4"},
		"h100,l4":              {"west/H100-SXM", "east/H100-SXM", "east/L4"},
		"east/h100,west/b200":  {"east/H100-SXM", "west/B200"},
		"t4,west/l4,4090":      {"east/RTX-4090"},
		"runpod/h100,l4":       {"east/L4"},
		"mi300x,l4":            {"east/L4"},
		"{b200:1, 4090:1, l4}": {"east/L4", "east/RTX-4090", "west/B200"},
		"l4,west/fastest":      {"east/L4", "west/B200", "west/H100-SXM"},
	} {
		quote, err := r.Quote(t.Context(), gpudev.Spec{GPU: gpu, Image: gpudev.ImageCUDAPyTorch})
		require.NoError(t, err, gpu)
		assert.Equal(t, want, ranking(quote), gpu)
	}
	_, err := r.Quote(t.Context(), gpudev.Spec{GPU: "t4,west/l4"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.Regexp(t, "(?s)no enabled provider has T4.*west has no L4", err.Error())
}

func TestAnOfferThatWouldQueueGoesLast(t *testing.T) {
	busy := scriptedOffer("H200", 0)
	busy.Waits = true
	r := newRig(t, stocking("lab", busy), stocking("cloud", scriptedOffer("L4", 1)))
	for _, gpu := range []string{"h200,l4", "cheapest", "fastest", "auto"} {
		quote, err := r.Quote(t.Context(), gpudev.Spec{GPU: gpu})
		require.NoError(t, err)
		assert.Equal(t, []string{"cloud/L4", "lab/H200"}, ranking(quote), gpu)
		assert.Equal(t, []bool{false, true}, []bool{quote.Offer.Queues, quote.RunnersUp[0].Offer.Queues}, gpu)
	}
}

func TestAFreeCardOfUnknownSpeedIsCheapestIfItsMemoryWillDo(t *testing.T) {
	own, cpu := scriptedOffer("TITAN-RTX", 0), scriptedOffer("cpu", 0)
	own.MemoryGB, cpu.GPUCount = 24, 0
	r := newRig(t, stocking("lab", own, cpu, scriptedOffer("Paid-For", 0.01)), stocking("cloud", scriptedOffer("L40S", 1)))
	for _, test := range []struct {
		spec gpudev.Spec
		want []string
	}{
		{gpudev.Spec{GPU: "cheapest", MinGPUMemoryGB: 24}, []string{"lab/TITAN-RTX", "cloud/L40S"}},
		{gpudev.Spec{GPU: "auto"}, []string{"lab/TITAN-RTX", "cloud/L40S"}},
		{gpudev.Spec{GPU: "fastest"}, []string{"cloud/L40S", "lab/TITAN-RTX"}},
		{gpudev.Spec{GPU: "cheapest", MinGPUMemoryGB: 25}, []string{"cloud/L40S"}},
	} {
		quote, err := r.Quote(t.Context(), test.spec)
		require.NoError(t, err)
		assert.Equal(t, test.want, ranking(quote), "%+v", test.spec)
	}
}

func TestEachEntryHasItsOwnCount(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.cloud.SetCapacity("H100-SXM", 4))
	for gpu, want := range map[string]gpudev.Spec{
		"H100:4,A100:8": {GPU: "H100-SXM", GPUCount: 4}, "H100:8,l40s:2": {GPU: "L40S", GPUCount: 2}, "fastest:2": {GPU: "B300", GPUCount: 2},
	} {
		sb := r.reserve(gpudev.Spec{GPU: gpu})
		assert.Equal(t, want.GPU, sb.Info().GPU)
		assert.Equal(t, want.GPUCount, sb.Info().GPUCount)
		require.NoError(t, sb.Cancel())
	}
}

func TestATakenCardIsLeftForTheNextEntryAndAskedForAsThat(t *testing.T) {
	r := newRig(t)
	r.failFirst(1, callCreate, provider.Refused(gpudev.ErrNoCapacity))
	assert.Equal(t, "V100-16GB", r.reserve(gpudev.Spec{GPU: "h100:8,v100:2"}).Info().GPU)
	require.NoError(t, r.Close())
	assert.Contains(t, r.events.text(gpudev.EventStatus), "Requesting 2× V100-16GB")
}

func TestLocalRehearsesNoEntryOfAListBesideACloud(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	r := newSerialRig(t, stocking("cloud", scriptedOffer("L4", 1)))
	client := r.client(gpudev.Config{Providers: append(r.providers, gpudev.Local(gpudev.LocalConfig{}))})
	quote, err := client.Quote(t.Context(), gpudev.Spec{GPU: "h100,l4"})
	require.NoError(t, err)
	assert.Equal(t, []string{"cloud/L4"}, ranking(quote))
}

func TestADeclaredListIsStoredAndAGivenCountReplacesItsCounts(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	r.sellOut()
	source := "import gpudev\napp = gpudev.App()\n@app.function(gpu='H100:4, A100:8')\ndef run(): return 1\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "train.py"), []byte(source), 0o644))
	run := func(spec gpudev.RunSpec, want string) string {
		spec.OutputDir = t.TempDir()
		result, err := r.Run(t.Context(), spec)
		require.NoError(t, err)
		found, err := r.GetRun(t.Context(), result.ID)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprintf("%s:%d", found.Info().GPU, found.Info().GPUCount))
		return result.ID
	}
	first := run(gpudev.RunSpec{Dir: dir, Entry: "train.py::run"}, "A100-40GB:8")
	run(gpudev.RunSpec{Dir: dir, Entry: "train.py::run", Spec: gpudev.Spec{GPUCount: 2}}, "A100-40GB:2")
	run(gpudev.RunSpec{Rerun: first, Spec: gpudev.Spec{GPUCount: 3}}, "A100-40GB:3")
	require.NoError(t, r.cloud.SetCapacity("H100-SXM", 4))
	run(gpudev.RunSpec{Rerun: first}, "H100-SXM:4")
}
