// Package nvidia stands in for nvidia-smi, with its faults.
package nvidia

import (
	"crypto/rand"
	_ "embed"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed nvidia-smi.sh
var script string

// Cards that give no figures.
const (
	Lost = "lost"
	MIG  = "[N/A]|[Insufficient Permissions]|[Insufficient Permissions]"
)

// Fault is what keeps the tool from answering at all.
type Fault string

// The faults.
const (
	WrongDriver Fault = "driver"
	Hang        Fault = "hang"
)

// Tool is a folder to put on PATH. Card N has a UUID that starts with "GPU-Nabc".
type Tool struct {
	Dir string
	t   testing.TB
}

// Install puts one in dir, whose cards are each "load|MiB used|MiB in all".
func Install(t testing.TB, dir string, cards ...string) Tool {
	tool := Tool{dir, t}
	// A child that is forked while the script is open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	err := os.WriteFile(filepath.Join(tool.Dir, "nvidia-smi"), []byte(script), 0o755)
	syscall.ForkLock.RUnlock()
	require.NoError(t, err)
	tool.write("id", rand.Text())
	tool.write("cards", strings.Join(cards, "\n"))
	return tool
}

// Break gives it a fault.
func (tool Tool) Break(fault Fault) { tool.write("fault", string(fault)) }

// Hung lists the ids of the processes that have hung.
func (tool Tool) Hung() []string {
	text, _ := os.ReadFile(filepath.Join(tool.Dir, "hung"))
	return strings.Fields(string(text))
}

func (tool Tool) write(name, text string) {
	require.NoError(tool.t, os.WriteFile(filepath.Join(tool.Dir, name), []byte(text+"\n"), 0o644))
}
