package hosts

import (
	_ "embed"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

var (
	//go:embed place.sh
	placeScript string
	//go:embed gpus.sh
	gpusScript string
	//go:embed claims.sh
	claimsScript string
	//go:embed processes.sh
	processesScript string
	//go:embed disks.sh
	disksScript string
	//go:embed homes.sh
	homesScript string
	//go:embed sandbox.sh
	sandboxScript string
	//go:embed keeper.sh
	keeperScript string
	//go:embed calls.sh
	callsScript string
	//go:embed prelude.sh
	preludeScript string
	//go:embed verify.sh
	verifyScript string
)

var library = shell.Quote(shell.Compact(placeScript + gpusScript + claimsScript + processesScript + disksScript + homesScript + sandboxScript + keeperScript + callsScript))

// callScript is in braces, so that nothing runs if it is cut short.
func callScript(dir string, abandoned, droppedHomes, call []string) string {
	return "{\nGPUDEV_LIBRARY=" + library + "\neval \"$GPUDEV_LIBRARY\"\nserve " +
		shell.Join(dir, strings.Join(abandoned, " "), strings.Join(droppedHomes, " ")) + " " + shell.Join(call...) + "\n} </dev/null\n"
}

// endLine runs in the watchdog's folder, and leaves the end to the keeper.
const endLine = `[ -e ../keeper ] || kill $$; set -C; echo unused >../end`
