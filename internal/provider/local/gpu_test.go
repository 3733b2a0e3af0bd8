//go:build linux || darwin

package local_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

const (
	h100 = "NVIDIA H100 80GB HBM3"
	t4   = "Tesla T4"
)

// installGPUs puts an nvidia-smi on PATH whose cards no other test has, and returns their UUIDs.
func installGPUs(t *testing.T, products ...string) (uuids []string) {
	script := `[ "$*" = "--query-gpu=index,uuid,name --format=csv,noheader" ] || exit 2`
	for i, product := range products {
		uuids = append(uuids, "GPU-"+rand.Text())
		script += fmt.Sprintf("\necho '%d, %s, %s'", i, uuids[i], product)
	}
	putOnPath(t, "nvidia-smi", script)
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	require.NoError(t, os.Unsetenv("CUDA_VISIBLE_DEVICES"))
	return uuids
}

func (r *rig) visible(sb *gpudev.Sandbox) string {
	return r.run(sb, `echo "${CUDA_VISIBLE_DEVICES-unset}"`)
}

func (r *rig) refresh(sb *gpudev.Sandbox) gpudev.Info {
	info, err := sb.Refresh(r.t.Context())
	require.NoError(r.t, err)
	return info
}

func TestGPUsAreExclusiveAcrossStateFoldersAndQueueInOrder(t *testing.T) {
	installGPUs(t, h100, t4, h100)
	a, b := newRig(t), newRig(t)
	first := a.reserve(gpudev.Spec{GPU: "h100"})
	require.Equal(t, "0", a.visible(first))
	require.Equal(t, "1", b.visible(b.reserve(gpudev.Spec{GPU: "t4"})))
	require.Empty(t, b.visible(b.reserve(cpu)))

	both := b.reserve(gpudev.Spec{GPU: "h100", GPUCount: 2, NoWait: true})
	quitter := a.reserve(gpudev.Spec{GPU: "h100", NoWait: true})
	last := a.reserve(gpudev.Spec{GPU: "h100", NoWait: true})
	require.Equal(t, gpudev.StatusQueued, a.refresh(last).Status, "it must not take the free GPU ahead of the others")
	require.Equal(t, 3, a.refresh(last).QueuePosition)
	offers, err := a.Availability(t.Context())
	require.NoError(t, err)
	for _, offer := range offers {
		require.Equal(t, map[string]int{"H100-SXM": 1, "T4": 0, "cpu": 1}[offer.GPU], offer.Available, offer.GPU)
	}

	require.NoError(t, quitter.Cancel())
	require.NoError(t, first.Cancel())
	require.Equal(t, "0,2", b.visible(both))
	eventually(t, func() bool { return a.refresh(last).QueuePosition == 1 })
	signalSupervisor(t, both, syscall.SIGKILL)
	require.Equal(t, "0", a.visible(last))
}

func TestAListTakesACardThatIsThereAndFree(t *testing.T) {
	installGPUs(t, t4, t4, "NVIDIA L40S")
	r := newRig(t)
	for _, want := range []string{"L40S", "T4"} {
		require.Equal(t, want, r.reserve(gpudev.Spec{GPU: "h100,l40s,t4:2"}).Info().GPU)
	}
	require.Equal(t, gpudev.StatusQueued, r.refresh(r.reserve(gpudev.Spec{GPU: "h100,l40s,t4", NoWait: true})).Status)
}

func TestTheCallersVisibleDevicesAreHonoured(t *testing.T) {
	uuids := installGPUs(t, h100, h100, h100, h100)
	for given, want := range map[string]string{
		"3, 1": "3,1", uuids[2][:12]: "2", "1,9,2": "1", "": "", "-1": "", "MIG-" + uuids[0]: "MIG-" + uuids[0],
	} {
		t.Setenv("CUDA_VISIBLE_DEVICES", given)
		r := newRig(t)
		sb := r.reserve(gpudev.Spec{GPU: "h100", GPUCount: 4})
		require.Equal(t, want, r.visible(sb), given)
		require.NoError(t, sb.Cancel())
	}
}

func TestByNameAnyRequestIsRehearsedOnWhatThereIs(t *testing.T) {
	installGPUs(t, "NVIDIA GeForce GTX 1080 Ti")
	r := newRig(t)
	info := r.reserve(gpudev.Spec{GPU: "h100", GPUCount: 8, Image: "example/trainer"}).Info()
	require.Equal(t, "GeForce-GTX-1080-Ti", info.GPU)
	require.Equal(t, 1, info.GPUCount)
	r.awaitEvent("with 1× GeForce-GTX-1080-Ti, without 8× H100 or the image")

	installGPUs(t)
	r = newRig(t)
	for _, gpu := range []string{"h100", "cheapest"} {
		info = r.reserve(gpudev.Spec{GPU: gpu}).Info()
		require.Equal(t, "cpu", info.GPU)
		require.Zero(t, info.GPUCount)
	}
	r.awaitEvent("with its CPU, without 1× H100")
}

func TestAsTheFallBackWhatTheMachineLacksIsRefused(t *testing.T) {
	installGPUs(t, t4)
	r := newRigIn(t, t.TempDir())
	for _, spec := range []gpudev.Spec{{GPU: "h100"}, {GPU: "t4", GPUCount: 2}, {GPUCount: 2}} {
		_, err := r.Reserve(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrNoCapacity)
		require.Regexp(t, `has 1× T4, not .*name a provider.*GPUDEV_PROVIDER=local`, err.Error())
	}
	_, err := r.Reserve(t.Context(), gpudev.Spec{Image: "example/trainer"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.Equal(t, "T4", r.reserve(gpudev.Spec{}).Info().GPU)
}

func TestABrokenDriverIsNamedAndLeavesTheCPU(t *testing.T) {
	putOnPath(t, "nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
	r := newRigIn(t, t.TempDir())
	_, err := r.Reserve(t.Context(), gpudev.Spec{GPU: "h100"})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	require.ErrorContains(t, err, "version mismatch")
	require.Equal(t, "cpu", r.reserve(gpudev.Spec{}).Info().GPU)
}

func TestAnotherArchitecturesCPUIsNeverGivenSilently(t *testing.T) {
	spec := gpudev.Spec{GPU: "cpu-arm"}
	if runtime.GOARCH == "arm64" {
		spec.GPU = "cpu-x86"
	}
	_, err := newRigIn(t, t.TempDir()).Reserve(t.Context(), spec)
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)

	r := newRig(t)
	r.reserve(spec)
	r.awaitEvent("with its CPU, without " + spec.GPU)
}
