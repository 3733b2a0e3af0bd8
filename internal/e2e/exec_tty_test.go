//go:build linux || darwin

package e2e

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/term"

	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

func TestTTYGivesATerminalAndNothingElse(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		cmd := target.Shell(t.Context(), "# "+strings.Repeat("long ", 5000)+"\ncat; test -t 0 && test -t 1 && stty size; echo $TERM $A >&2; exit 3")
		cmd.TTY, cmd.Env = true, []string{"A=b\x03"}
		out, err := cmd.Output()
		assert.Equal(t, 3, exitOf(t, err).Code)
		assert.Equal(t, "24 80\r\nxterm b\x03\r\n", string(out))
	}, withoutBash)
}

func TestAnInteractiveShellHasJobControlAndFollowsTheWindow(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		keyboard, terminal, err := pty.Open()
		require.NoError(t, err)
		defer func() { _, _ = keyboard.Close(), terminal.Close() }()
		require.NoError(t, pty.Setsize(terminal, &pty.Winsize{Rows: 31, Cols: 111}))
		_, err = term.MakeRaw(int(terminal.Fd()))
		require.NoError(t, err)
		var screen transcript
		cmd := target.Shell(t.Context(), "exec bash -il")
		cmd.TTY, cmd.Stdin, cmd.Stdout = true, terminal, &screen
		require.NoError(t, cmd.Start())
		enter := func(keys, want string) {
			t.Helper()
			before := len(screen.String())
			_, err := io.WriteString(keyboard, keys)
			require.NoError(t, err)
			require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Contains(c, screen.String()[before:], want) }, time.Minute, 10*time.Millisecond)
		}
		enter("PS1=$((6*7))'> '; stty size\r", "31 111")
		require.NoError(t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 132}))
		enter(`until [ "$(stty size)" = '40 132' ]; do sleep 0.1; done; echo re''sized`+"\r", "resized\r\n")
		enter(`sh -c 'echo run""ning; exec sleep 600'`+"\r", "running")
		enter("\x1a", "Stopped")
		enter(`kill -9 %1; sh -c 'echo aga""in; exec sleep 600'`+"\r", "again")
		enter("\x03", "42> ")
		enter("echo status $?\r", "status 130")
		enter("exit 4\r", "")
		assert.Equal(t, 4, exitOf(t, cmd.Wait()).Code)
	})
}
