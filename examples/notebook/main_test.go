//go:build linux || darwin

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

func loss(t *testing.T, output string, epoch int, rate string) float64 {
	t.Helper()
	match := regexp.MustCompile(fmt.Sprintf(`epoch %d  lr %s  loss (\S+)`, epoch, rate)).FindStringSubmatch(output)
	require.NotNil(t, match, output)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return value
}

// requireResults also shows that both clones had the checkpoint, since they reach epoch 40.
func requireResults(t *testing.T, u *newcomer.User, output string) {
	t.Helper()
	require.Less(t, loss(t, output, 20, "0.003"), loss(t, output, 5, "0.003"))
	require.Less(t, loss(t, output, 40, "0.0001"), loss(t, output, 20, "0.003"))
	require.Less(t, loss(t, output, 40, "0.01"), loss(t, output, 40, "0.0001"))
	require.FileExists(t, filepath.Join(u.Home, "finetuned-model", "model.json"))
}

func TestTheNotebook(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "python3")
	program := newcomer.Build(t, ".")
	runs := func(t *testing.T, u *newcomer.User, args ...string) (events string) {
		output, events := u.Run(program, args...)
		requireResults(t, u, output)
		require.Empty(t, u.Leftovers())
		return events
	}

	t.Run("runs twice with an empty home folder", func(t *testing.T) {
		u := newcomer.New(t)
		runs(t, u)
		runs(t, u)
	})
	t.Run("runs without root", func(t *testing.T) { runs(t, newcomer.NonRoot(t)) })
	t.Run("rehearses GPUs and spot without namespaces", func(t *testing.T) {
		u := newcomer.New(t)
		u.Env = append(u.Env, "GPUDEV_PROVIDER=local", "GPUDEV_LOCAL_NAMESPACES=off")
		require.Contains(t, runs(t, u, "-gpu", "h100", "-count", "4", "-finetune-count", "8", "-spot"), "without 8× H100")
	})
	t.Run("refuses a missing GPU", func(t *testing.T) {
		output, err := newcomer.New(t).Command(program, "-gpu", "h100").CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), "GPUDEV_PROVIDER=local")
	})
	t.Run("cleans up after an interrupt", func(t *testing.T) {
		u := newcomer.New(t)
		cmd := u.Command(program)
		output, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		for lines := bufio.NewScanner(output); lines.Scan() && !strings.HasPrefix(lines.Text(), "# 4."); {
		}
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		_, _ = io.Copy(io.Discard, output)
		require.Error(t, cmd.Wait())
		require.Empty(t, u.Leftovers())
	})
}

func TestAnotherModuleRunsItWithHomeDevPaths(t *testing.T) {
	t.Parallel()
	machine.Require(t)
	testkit.Program(t, "python3")
	goTool := testkit.Program(t, "go")
	root, err := filepath.Abs("../..")
	require.NoError(t, err)

	u := newcomer.New(t)
	require.NoError(t, os.CopyFS(u.Home, project))
	require.NoError(t, os.CopyFS(u.Home, os.DirFS("testdata/consumer")))
	u.Run("cp", root+"/go.mod", root+"/go.sum", ".") // what `go mod tidy` would fetch
	u.Env = append(u.Env, "GOPROXY=off", "GOWORK=off", "GOTOOLCHAIN=local", "GPUDEV_PROVIDER=local")
	for _, name := range []string{"GOCACHE", "GOMODCACHE"} {
		value, err := exec.Command(goTool, "env", name).Output()
		require.NoError(t, err)
		u.Env = append(u.Env, name+"="+strings.TrimSpace(string(value)))
	}
	const module = "github.com/gpudev-go/gpudev"
	u.Run(goTool, "telemetry", "off")
	u.Run(goTool, "mod", "edit", "-module=example.test/consumer", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)

	output, _ := u.Run(goTool, "run", "-buildvcs=false", ".")
	requireResults(t, u, output)
	disks := filepath.Join(u.StateDir(), "local/disks")
	require.Equal(t, []string{disks + "/exp-high-lr", disks + "/exp-low-lr", disks + "/llama-finetune", disks + "/my-project"}, u.Leftovers())
}
