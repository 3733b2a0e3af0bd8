package provider

import (
	_ "embed"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

//go:embed flush.sh
var flushScript string

// FlushBy makes an Access.Flush of a command such as sync, which says nothing while it works.
func FlushBy(command string) string { return shell.Call(flushScript, command, "/proc/meminfo") }
