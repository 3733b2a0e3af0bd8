//go:build unix

package gpuload

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/nvidia"
)

func onEachShell(t *testing.T, test func(t *testing.T, probe func(vendor Vendor, env ...string) string)) {
	t.Parallel()
	for _, line := range [][]string{{"dash"}, {"bash"}, {"busybox", "sh"}} {
		t.Run(line[0], func(t *testing.T) {
			t.Parallel()
			program := testkit.Program(t, line[0])
			test(t, func(vendor Vendor, env ...string) string {
				cmd := exec.Command(program, line[1:]...)
				cmd.Stdin, cmd.Env = strings.NewReader(Probe(vendor, time.Minute)), append([]string{"PATH=" + os.Getenv("PATH")}, env...)
				out, err := cmd.CombinedOutput()
				assert.NoError(t, err)
				_, gpus, _ := strings.Cut(strings.TrimSpace(string(out)), " 60")
				return strings.TrimSpace(gpus)
			})
		})
	}
}

func TestOnlyTheVisibleNVIDIAGPUsAreRead(t *testing.T) {
	onEachShell(t, func(t *testing.T, probe func(Vendor, ...string) string) {
		tool := nvidia.Install(t, t.TempDir(), "10|100|8000", nvidia.Lost, "30|300|8000", nvidia.MIG, "[N/A]|500|8000", "60|[N/A]|[N/A]")
		broken := nvidia.Install(t, t.TempDir(), "10|100|8000")
		broken.Break(nvidia.WrongDriver)
		const visible = "CUDA_VISIBLE_DEVICES="
		answers := make(chan bool)
		cases := map[string]string{
			"OTHER=":                       "0:10:100:8000 2:30:300:8000 4:-:500:8000 5:60:-:-",
			visible + "2, 0,-1,5":          "0:30:300:8000 1:10:100:8000",
			visible + "GPU-1abc,GPU-2abc":  "1:30:300:8000",
			visible + "MIG-0abc,*,GPU-*,9": "",
			visible:                        "",
			"gpudev_search=" + broken.Dir:  "",
		}
		for setting, want := range cases {
			go func() { answers <- assert.Equal(t, want, probe(NVIDIA, "gpudev_search="+tool.Dir, setting), setting) }()
		}
		for range cases {
			<-answers
		}
	})
}

func TestOnlyTheAMDGPUsThatAContainerMayOpenAreRead(t *testing.T) {
	const nodes, drm = "sys/class/kfd/kfd/topology/nodes/", "sys/class/drm/renderD"
	system := t.TempDir()
	folders.Write(t, system, folders.Content{
		nodes + "0/properties": "cpu_cores_count 64\ndrm_render_minor 0\n",
		nodes + "1/properties": "drm_render_minor 128\nunique_id 1\n", drm + "128/device/gpu_busy_percent": "1\n",
		nodes + "2/properties": "drm_render_minor 144\nunique_id 18364758544493064720\n", "dev/dri/renderD144": "",
		drm + "144/device/gpu_busy_percent": "98\n", drm + "144/device/mem_info_vram_used": "1073741824\n", drm + "144/device/mem_info_vram_total": "206141652992\n",
		nodes + "3/properties": "drm_render_minor 136\n", "dev/dri/renderD136": "",
		drm + "136/device/mem_info_vram_used": "0\n", drm + "136/device/mem_info_vram_total": "1048576\n",
	})
	onEachShell(t, func(t *testing.T, probe func(Vendor, ...string) string) {
		for settings, want := range map[string]string{
			"":                       "0:98:1024:196592 1:-:0:1",
			"CUDA_VISIBLE_DEVICES=1": "0:-:0:1",
			"ROCR_VISIBLE_DEVICES=GPU-fedcba9876543210":                             "0:98:1024:196592",
			"ROCR_VISIBLE_DEVICES=1,0 HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0": "0:98:1024:196592",
			"system=/none": "",
		} {
			require.Equal(t, want, probe(AMD, append([]string{"system=" + system}, strings.Fields(settings)...)...), settings)
		}
	})
}
