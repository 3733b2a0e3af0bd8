package runscript

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/gpuload"
	"github.com/gpudev-go/gpudev/internal/testkit/nvidia"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

const untilTold = "until [ -e end ]; do sleep 1; done"

func pathWith(tool nvidia.Tool) string { return "PATH=" + tool.Dir + ":" + os.Getenv("PATH") }

func TestTheKeeperSamplesTheGPUsOfItsSlotAndKeepsThem(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newRig(t, server)
		tool := nvidia.Install(t, r.work, "10|1|80", "20|2|80", "30|3|80", "40|4|80")
		keep := strings.TrimPrefix(r.work, server.Home+"/") + "/kept"
		r.start(Config{Command: untilTold, Vendor: gpuload.NVIDIA, FirstGPU: 1, GPUs: 2, Keep: keep}, pathWith(tool), "CUDA_VISIBLE_DEVICES=1,2,3")
		r.await("kept/" + string(GPUUse))
		r.write("end", "")
		require.Zero(t, r.code())
		var copied bytes.Buffer
		assert.Positive(t, r.news(Query{GPUUse: Tail{To: &copied}}).GPUUse)
		assert.Regexp(t, `^(\d+ 10 0:30:3:80 1:40:4:80\n)+$`, copied.String())
		r.until(func() bool { return len(r.keepers()) == 0 })
	})
}

func TestARunThatPaysForAllGPUsSamplesThoseThatItsVariablesHide(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newRig(t, server)
		tool := nvidia.Install(t, r.work, "0|1|80", "20|2|80")
		r.start(Config{Command: untilTold, Vendor: gpuload.NVIDIA, SampleAll: true}, pathWith(tool), "CUDA_VISIBLE_DEVICES=1")
		r.until(func() bool { return r.status().GPUUse > 0 })
		r.write("end", "")
		require.Zero(t, r.code())
		var copied bytes.Buffer
		r.news(Query{GPUUse: Tail{To: &copied}})
		assert.Regexp(t, `^(\d+ 10 0:0:1:80 1:20:2:80\n)+$`, copied.String())
	})
}

func TestAToolThatHangsHoldsUpNothingAndIsEnded(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newRig(t, server)
		tool := nvidia.Install(t, r.work, "10|1|80")
		tool.Break(nvidia.Hang)
		r.start(Config{Command: untilTold, Vendor: gpuload.NVIDIA}, pathWith(tool), "CUDA_VISIBLE_DEVICES=0")
		r.until(func() bool { return len(tool.Hung()) > 0 })
		r.write("end", "")
		require.Zero(t, r.code())
		r.until(func() bool { return len(r.keepers()) == 0 })
		for _, pid := range tool.Hung() {
			r.until(func() bool {
				commandLine, _ := os.ReadFile("/proc/" + pid + "/cmdline")
				return len(commandLine) == 0
			})
		}
		assert.Zero(t, r.status().GPUUse)
	})
}

func TestALongRunWritesFewerLinesThatMissNoLoad(t *testing.T) {
	t.Parallel()
	const readings, busyAt = 2160 + 200, 2160 + 101
	cmd := exec.Command("sh", "-c", sampleScript+`
		has_gpus() { :; }; date() { echo "$n"; }; rest() { n=$((n + 1)); }
		wanted() { [ "$n" -le `+strconv.Itoa(readings)+` ]; }
		read_gpus() { echo " 0:$((n == `+strconv.Itoa(busyAt)+`)):5:80 1:$((n % 2 * 100)):5:80 2:-:5:80"; }
		n=1; mkdir run; sample; cat run/gpu`)
	cmd.Dir = t.TempDir()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Equal(t, 2160+100, bytes.Count(out, []byte("\n")))
	assert.Contains(t, string(out), "\n2260 20 0:0:5:80 1:50:5:80 2:-:5:80\n2262 20 0:1:5:80 1:50:5:80 2:-:5:80\n2264 20 0:0:5:80 ")
}
