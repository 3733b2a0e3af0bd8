package runpod_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
)

func TestRefusalInOnePlaceMovesOnToTheNext(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			cloud, u := start(t, func(b *behaviour) { b.Refusals = map[string]int{"AP-JP-1": status} })
			u.Must(gpudev.Spec{})
			assert.Len(t, cloud.Calls(runpodtest.CreatePod), 2)
		})
	}
}

func TestKeyThatMayRentNothingIsNamed(t *testing.T) {
	_, u := start(t, func(b *behaviour) { b.Refusals = map[string]int{"AP-JP-1": 403, "EU-RO-1": 403, "US-KS-2": 403} })
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{}), gpudev.ErrAuth)
}

func TestHostsWithAnOldDriverAreNotQuoted(t *testing.T) {
	_, u := start(t, func(b *behaviour) { b.OldDrivers = b.GPUs[0].Centers })
	_, err := u.Quote(t.Context(), gpudev.Spec{GPU: "L4"})
	assert.ErrorIs(t, err, gpudev.ErrNoCapacity)
	offers, err := u.Availability(t.Context())
	require.NoError(t, err)
	require.NotEmpty(t, offers)
	for _, offer := range offers {
		assert.Equal(t, offer.GPU == "MI300X", offer.Available > 0, offer.GPU)
	}
}

func TestNewDiskIsOfTheTypeThatWasPriced(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) {
		b.GPUs = []runpodtest.GPU{{ID: "NVIDIA L4", Price: 0.39, Centers: []string{"CA-MTL-4", "EU-RO-1"}}}
	})
	u.Must(gpudev.Spec{GPU: "L4", Disk: "work"})
	assert.Equal(t, []string{"EU-RO-1/work"}, volumeNames(cloud))
	assert.Equal(t, "STANDARD", cloud.Volumes()[0].Type)
}

func TestDefaultImageCanDownloadFromHuggingFace(t *testing.T) {
	_, u := start(t)
	assert.Equal(t, "downloaded", u.Output(u.Must(gpudev.Spec{}), "hf download"))
}

func TestAMDCardGetsRunPodsROCmImage(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.GPUs = b.GPUs[len(b.GPUs)-1:] })
	for i, spec := range []gpudev.Spec{{GPU: "MI300X"}, {Image: gpudev.ImageROCmPyTorch}} {
		assert.Equal(t, "found", u.Output(u.Must(spec), "torchrun found"))
		assert.Contains(t, cloud.Calls(runpodtest.CreatePod)[i].Body, `"image":"runpod/rocm:`)
	}
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{GPU: "cheapest"}), gpudev.ErrNoCapacity, "code for CUDA is not given an AMD card unasked")
}

func TestCardsAreThoseOfTheCatalogue(t *testing.T) {
	cloud, _ := start(t)
	driver, err := cloud.Provider().Open(provider.Env{Dir: t.TempDir()})
	require.NoError(t, err)
	assert.Subset(t, driver.Traits().GPUs, []string{"L40S", "A40", "RTX-A6000", "V100-16GB"})
	for _, name := range driver.Traits().GPUs {
		gpu, _ := catalog.Lookup(name)
		assert.Equal(t, name, gpu.Name)
	}
}
