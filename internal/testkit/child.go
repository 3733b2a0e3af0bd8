package testkit

import (
	"bufio"
	"io"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Child is a process that takes orders on its stdin, and answers on its stdout.
type Child struct {
	Cmd     *exec.Cmd
	Orders  io.Writer
	Answers *bufio.Reader
}

// StartChild starts cmd, which is killed at the test's end.
func StartChild(t testing.TB, cmd *exec.Cmd) *Child {
	t.Helper()
	orders, err := cmd.StdinPipe()
	require.NoError(t, err)
	answers, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	child := &Child{cmd, orders, bufio.NewReader(answers)}
	t.Cleanup(child.Kill)
	return child
}

// Kill returns once it is gone.
func (c *Child) Kill() { _, _ = c.Cmd.Process.Kill(), c.Cmd.Wait() }
