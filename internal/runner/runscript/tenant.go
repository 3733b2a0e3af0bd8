package runscript

import (
	_ "embed"
	"fmt"
	"path"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

var (
	//go:embed tenant.sh
	tenantScript string
	//go:embed gpus.sh
	gpusScript string
)

// On a machine that runs share, each has a job under its own name, and a run
// folder of its own in which jobs/run is a link to that. Its keeper then
// releases nothing: when its time is up, the job only stops sparing the machine.

// TenantDir is the run folder of the job with this name.
func TenantDir(runDir, name string) string { return path.Join(runDir, "runs", name) }

// MakeTenantDir makes it. With barred, a job that has not been started never will be.
func MakeTenantDir(runDir, name string, barred bool) string {
	return shell.Subshell(shell.Call(tenantScript, runDir, name, map[bool]string{true: "barred"}[barred]))
}

// narrowGPUs goes before the wrapper.
func narrowGPUs(config Config) string {
	if config.GPUs == 0 {
		return ""
	}
	return shell.Compact(gpusScript) + fmt.Sprintf("gpudev_narrow %d %d\n", config.FirstGPU, config.GPUs)
}
