package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/state"
)

func TestProvidersAreChosenByConfigThenVariableThenTheCLIsUser(t *testing.T) {
	chosen := func(listed ...gpudev.Provider) (names []string) {
		client := openClient(t, gpudev.Config{Providers: listed})
		require.NoError(t, client.Close()) // so that no provider is called
		for _, provider := range client.Diagnose(t.Context()).Providers {
			names = append(names, provider.Name)
		}
		return names
	}
	assert.Equal(t, []string{"local"}, chosen())

	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	require.NoError(t, state.WriteFile(filepath.Join(home, ".config/gpu-dev/config.json"), []byte(`{"github_user": "octocat"}`)))
	assert.Equal(t, []string{"osdc"}, chosen())

	t.Setenv("GPUDEV_PROVIDER", " VastAI, local,vastai,")
	assert.Equal(t, []string{"vastai", "local"}, chosen())
	assert.Equal(t, []string{"runpod"}, chosen(gpudev.RunPod(gpudev.RunPodConfig{})))
}

func TestAnUnknownProviderListsTheKnownOnes(t *testing.T) {
	t.Setenv("GPUDEV_PROVIDER", "local,rnupod")
	_, err := gpudev.New(gpudev.Config{StateDir: t.TempDir()})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.Regexp(t, `GPUDEV_PROVIDER.*"rnupod".*runpod`, err.Error())
}

// refusingClouds gives every paid cloud a key, and an API that counts its requests and refuses them.
func refusingClouds(t *testing.T) (requests *atomic.Int32) {
	requests = new(atomic.Int32)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(api.Close)
	for _, name := range []string{"GPUDEV_RUNPOD_URL", "GPUDEV_VASTAI_URL", "GPUDEV_HOTAISLE_URL"} {
		t.Setenv(name, api.URL)
	}
	for _, name := range []string{"RUNPOD_API_KEY", "VAST_API_KEY", "HOTAISLE_API_KEY"} {
		t.Setenv(name, "0123456789abcdef")
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "") // whatever this computer has
	return requests
}

func TestAPaidCloudIsUsedOnlyWhenItIsNamed(t *testing.T) {
	requireLocal(t)
	requests, ctx := refusingClouds(t), t.Context()
	client := openClient(t, gpudev.Config{})
	_, err := client.Reserve(ctx, gpudev.Spec{GPU: "cheapest"})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	_, err = client.Reserve(ctx, gpudev.Spec{GPU: "h100", Disk: "runpod/data"})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	_, err = client.Availability(ctx)
	require.NoError(t, err)
	_, err = client.List(ctx)
	require.NoError(t, err)
	require.Zero(t, requests.Load())

	_, err = client.Reserve(ctx, gpudev.Spec{GPU: "runpod/H100-SXM"})
	require.ErrorIs(t, err, gpudev.ErrAuth)
	assert.NotZero(t, requests.Load())
}

func TestAChosenListOfProvidersIsClosed(t *testing.T) {
	requests := refusingClouds(t)
	t.Setenv("GPUDEV_PROVIDER", "local")
	for chooser, listed := range map[string][]gpudev.Provider{"GPUDEV_PROVIDER": nil, "Config.Providers": {gpudev.Local(gpudev.LocalConfig{})}} {
		_, err := openClient(t, gpudev.Config{Providers: listed}).Reserve(t.Context(), gpudev.Spec{GPU: "vastai/H100-SXM"})
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, "add it to "+chooser)
	}
	assert.Zero(t, requests.Load())
}

func TestNamesAndImagesAreCheckedBeforeKeysOrTheNetwork(t *testing.T) {
	requests := refusingClouds(t)
	t.Setenv("VAST_API_KEY", "")
	t.Setenv("GPUDEV_PROVIDER", "runpod,vastai,hotaisle")
	dir := t.TempDir()
	client := openClient(t, gpudev.Config{StateDir: dir})
	for says, spec := range map[string]gpudev.Spec{
		"write runpod/H100-SXM or vastai/H100-SXM": {GPU: "h100"},
		`use "rocm-pytorch"`:                       {GPU: "hotaisle/MI300X", Image: gpudev.ImageCUDAPyTorch},
		`use "cuda-pytorch"`:                       {GPU: "vastai/4090", Image: gpudev.ImageROCmPyTorch},
		"is built for NVIDIA GPUs":                 {GPU: "runpod/mi300x", Image: "nvcr.io/nvidia/pytorch:25.01-py3"},
		"is built for AMD GPUs":                    {GPU: "runpod/h200", Image: "rocm/pytorch:latest"},
		`did you mean "RTX-4090"`:                  {GPU: "vastai/rtx-490"},
	} {
		_, err := client.Reserve(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrInvalid, says)
		assert.ErrorContains(t, err, says)
	}
	assert.Zero(t, requests.Load())
	assert.NoFileExists(t, filepath.Join(dir, "id_ed25519"))
}

func TestLocalAsTheFallBackRefusesAGPUThatItLacks(t *testing.T) {
	requireLocal(t)
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	client := openClient(t, gpudev.Config{})
	_, err := client.Reserve(t.Context(), gpudev.Spec{GPU: "h100"})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	assert.Regexp(t, "name a provider.*GPUDEV_PROVIDER=local", err.Error())
	_, err = client.Reserve(t.Context(), gpudev.Spec{MinGPUMemoryGB: 40})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
}

func TestLocalByNameRehearsesAndSaysWhatItHas(t *testing.T) {
	requireLocal(t)
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	t.Setenv("GPUDEV_PROVIDER", "local")
	var events eventLog
	client := openClient(t, gpudev.Config{OnEvent: events.add})
	for _, spec := range []gpudev.Spec{{GPU: "h100", GPUCount: 4, Spot: true}, {GPU: "cheapest", MinGPUMemoryGB: 80}} {
		quote, err := client.Quote(t.Context(), spec)
		require.NoError(t, err)
		assert.True(t, quote.StandIn)
		sb, err := client.Reserve(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, "cpu", sb.Info().GPU)
		assert.Zero(t, sb.Info().GPUCount)
	}
	require.NoError(t, client.Close())
	assert.Contains(t, events.text(gpudev.EventNotice), "without 4× H100")
	assert.Contains(t, events.text(gpudev.EventReady), "Ready — cpu")
}

func TestLocalBesideACloudIsNoSubstituteForIt(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	r := newSerialRig(t)
	r.fail(callQuote, gpudev.ErrNoCapacity)
	client := r.client(gpudev.Config{Providers: append(r.providers, gpudev.Local(gpudev.LocalConfig{}))})
	_, err := client.Reserve(t.Context(), gpudev.Spec{GPU: "cheapest"})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
}
