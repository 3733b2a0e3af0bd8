package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

// withoutBash adds the machines where commands run under sh.
var withoutBash = map[string]sshd.Config{
	"busybox": {Busybox: true},
	"dash":    {Shell: "sh", Without: []string{"bash", "setsid"}},
}

func stdoutOf(t *testing.T, target targets.Target, script string) string {
	t.Helper()
	result, err := target.Exec(t.Context(), script)
	require.NoError(t, err)
	return result.Stdout
}

// awaitScript repeats a script until it succeeds.
func awaitScript(t *testing.T, target targets.Target, script string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := target.Exec(ctx, "until "+script+"; do sleep 0.05; done")
	require.NoError(t, err, script)
}

// leaveSpares gives the sandbox reason and time to log in ahead of need.
func leaveSpares(t *testing.T, target targets.Target) {
	stdoutOf(t, target, ":")
	stdoutOf(t, target, "sleep 0.4")
}

func exitOf(t *testing.T, err error) gpudev.ExitError {
	t.Helper()
	var exit *gpudev.ExitError
	require.ErrorAs(t, err, &exit)
	return gpudev.ExitError{Code: exit.Code, Signal: exit.Signal}
}

func TestOutputAndOutcomeAreExact(t *testing.T) {
	t.Parallel()
	var every, escaped strings.Builder
	for b := range 256 {
		every.WriteByte(byte(b))
		fmt.Fprintf(&escaped, `\%03o`, b)
	}
	targets.Each(t, func(t *testing.T, target targets.Target) {
		result, err := target.Exec(t.Context(), fmt.Sprintf(`printf '%s\r\036'; printf '%[1]s\nlast words' >&2; exit 3`, &escaped))
		assert.Equal(t, gpudev.Result{ExitCode: 3, Stdout: every.String() + "\r\x1e", Stderr: every.String() + "\nlast words"}, result)
		assert.True(t, strings.HasSuffix(err.Error(), "last words"), err)

		for script, want := range map[string]gpudev.ExitError{
			"exit 255":                 {Code: 255},
			"exit 137":                 {Code: 137},
			"kill -KILL $$":            {Code: 137, Signal: "KILL"},
			"kill -INT $$":             {Code: 130, Signal: "INT"},
			"kill 0":                   {Code: 143, Signal: "TERM"},
			"kill -KILL 0":             {Code: 137, Signal: "KILL"},
			"sh -c 'kill -TERM $$'":    {Code: 143, Signal: "TERM"},
			"set -e; false; echo no":   {Code: 1},
			"exec >&- 2>&-; exit 7":    {Code: 7},
			"trap 'exit 9' EXIT; true": {Code: 9},
			"no-such-program":          {Code: 127},
			"if then":                  {Code: 2},
		} {
			result, err := target.Exec(t.Context(), script)
			assert.Equal(t, want, exitOf(t, err), script)
			assert.Equal(t, want.Code, result.ExitCode, script)
			assert.Empty(t, result.Stdout, script)
			assert.NotErrorIs(t, err, gpudev.ErrConnectionLost, script)
		}

		result, err = target.Exec(t.Context(), `cat; test -t 1 || echo "$# no terminal"; [ "$PWD" = "$HOME" ] # no newline`)
		require.NoError(t, err)
		assert.Equal(t, gpudev.Result{Stdout: "0 no terminal\n"}, result)
	}, withoutBash)
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	piece := rapid.OneOf(
		rapid.SampledFrom([]string{"'", `"`, `\`, "\n", "$(touch pwned)", "`touch pwned`", "$HOME", "*", " ", "-", "!", "~", ";", "\x01", "\x7f", "\x1e", "\x81", "é"}),
		rapid.Map(rapid.ByteMin(1), func(b byte) string { return string([]byte{b}) }))
	text := rapid.Map(rapid.SliceOfN(piece, 0, 12), func(pieces []string) string { return strings.Join(pieces, "") })
	targets.Each(t, func(t *testing.T, target targets.Target) {
		stdoutOf(t, target, "echo 'export LANG=C.UTF-8' >>~/.profile")
		rapid.Check(t, func(r *rapid.T) {
			arg, value := text.Draw(r, "arg"), text.Draw(r, "value")
			dir := strings.ReplaceAll(text.Draw(r, "dir"), "/", "") + "d"
			if os.MkdirAll(filepath.Join(target.Home, dir), 0o755) != nil {
				r.Skip("this file system refuses the name")
			}
			cmd := target.Command(t.Context(), "sh", "-c", `printf '%s\000' "$1" "$VALUE" "${PWD##*/}"; [ ! -e ../pwned ] && [ ! -e pwned ]`, "sh", arg)
			cmd.Dir, cmd.Env = dir, []string{"VALUE=first", "VALUE=" + value}
			out, err := cmd.Output()
			require.NoError(r, err)
			require.Equal(r, arg+"\x00"+value+"\x00"+dir+"\x00", string(out))
		})
	}, withoutBash)
}

func TestEnvAndScriptsAreInNoCommandLine(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		cmd := target.Shell(t.Context(), `cat /proc/[0-9]*/cmdline 2>/dev/null || ps -Aww -o args; echo "${#SECRET} $RANDOM"; [ ! -e pwned ] # in-the-script`)
		cmd.Env = []string{"SECRET=hunter2hunter2", "RANDOM=a[$(touch pwned)]"}
		out, err := cmd.Output()
		require.NoError(t, err)
		assert.True(t, bytes.HasSuffix(out, []byte("14 a[$(touch pwned)]\n")))
		assert.False(t, bytes.Contains(out, []byte("hunter2")) || bytes.Contains(out, []byte("in-the-script")))
	})
}

func TestBadCommandsAreRefusedBeforeTheyRun(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		stdoutOf(t, target, "touch file")
		for name, spoil := range map[string]func(*gpudev.Cmd){
			"Env[0]":    func(c *gpudev.Cmd) { c.Env = []string{"hunter2"} },
			"Env[1]":    func(c *gpudev.Cmd) { c.Env = []string{"A=1", "hunter2;B=2"} },
			"NUL":       func(c *gpudev.Cmd) { c.Env = []string{"A=hunter2\x00"} },
			"128 KiB":   func(c *gpudev.Cmd) { c.Env = []string{"A=" + strings.Repeat("hunter2", 20_000)} },
			"read-only": func(c *gpudev.Cmd) { c.Env = []string{"UID=hunter2"} },
			"Dir":       func(c *gpudev.Cmd) { c.Dir = "file" },
		} {
			cmd := target.Shell(t.Context(), "touch ~/ran")
			spoil(cmd)
			err := cmd.Run()
			require.ErrorIs(t, err, gpudev.ErrInvalid, name)
			assert.Contains(t, err.Error(), name)
			assert.NotContains(t, err.Error(), "hunter2")
		}
		cmd := target.Shell(t.Context(), "touch ~/ran")
		assert.ErrorIs(t, cmd.Wait(), gpudev.ErrInvalid)
		cmd.Dir = "missing"
		assert.ErrorIs(t, cmd.Run(), fs.ErrNotExist)
		assert.ErrorIs(t, cmd.Run(), gpudev.ErrInvalid)
		assert.ErrorIs(t, new(gpudev.Cmd).Run(), gpudev.ErrInvalid)
		assert.ErrorIs(t, target.Shell(t.Context(), "touch ran\x00").Run(), gpudev.ErrInvalid)
		assert.ErrorIs(t, target.Command(t.Context(), "touch", "ran", "\x00").Run(), gpudev.ErrInvalid)
		assert.ErrorIs(t, target.Command(t.Context(), "").Run(), gpudev.ErrInvalid)
		assert.Equal(t, 127, exitOf(t, target.Command(t.Context(), "-a").Run()).Code)
		stdoutOf(t, target, "[ ! -e ran ]")
	})
}

func TestALongScriptLeavesStdinWhole(t *testing.T) {
	t.Parallel()
	text, input := strings.Repeat("it's a naïve line of a long €€€€\n", 10_000), strings.Repeat("input\x00", 1<<19)
	targets.Each(t, func(t *testing.T, target targets.Target) {
		stdoutOf(t, target, "echo 'export LANG=C.UTF-8' >>~/.profile")
		cmd := target.Shell(t.Context(), "cat <<'END'\n"+text+"END\n[ $#${#IFS} = 03 ] && cat")
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		require.NoError(t, err)
		assert.True(t, string(out) == text+input)
	}, withoutBash)
}

func TestTheNextCommandSeesChangedLoginFiles(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		stdoutOf(t, target, `echo : >~/extra; printf '\n%s\n' 'echo noise; read -r _; cd /; . ~/extra; greet() { echo "hello $WHO"; }' >>~/.profile`)
		for _, file := range []string{"extra", ".profile", ".bashrc"} {
			if file == ".bashrc" {
				stdoutOf(t, target, "grep -v WHO=.p ~/.profile >new; mv new ~/.profile; echo : >~/extra")
			}
			leaveSpares(t, target)
			stdoutOf(t, target, fmt.Sprintf(`printf '\nexport WHO=%s\n' >>~/%[1]s`, file))
			assert.Equal(t, "hello "+file+"\n", stdoutOf(t, target, `greet; [ "$PWD" = "$HOME" ]`))
		}
		stdoutOf(t, target, "echo 'leave() { exit 0; }; leave' >>~/.profile")
		_, err := target.Exec(t.Context(), "true")
		assert.ErrorContains(t, err, "login files ended the shell")
	})
}

func TestABackgroundChildNeitherHoldsExecNorDies(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		out := stdoutOf(t, target, `(until [ -e go ]; do sleep 0.05; done; echo late; echo late >&2; touch lived) & head -c 3000000 /dev/zero`)
		assert.Equal(t, 3_000_000, len(out))
		stdoutOf(t, target, "touch go")
		awaitScript(t, target, "[ -e lived ]")
	}, withoutBash)
}

func TestAnEndedContextStopsEverythingAndKeepsTheOutput(t *testing.T) {
	t.Parallel()
	const launcher = `worker='trap "" TERM; echo $$ >>pids; while :; do sleep 1; done'
echo a
$(command -v setsid) sh -c "$worker" &
(env -i PATH="$PATH" sh -c "$worker" &)
($(command -v setsid) sh -c "$worker" &)
sh -c 'trap "touch warned; exit" TERM; echo $$ >>pids; while :; do sleep 1; done' &
$(command -v timeout >/dev/null && echo timeout 600) sh -c "$worker"
touch x`
	targets.Each(t, func(t *testing.T, target targets.Target) {
		bystander := stdoutOf(t, target, ": >pids; sleep 600 >/dev/null 2>&1 & echo $!")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var result gpudev.Result
		done := make(chan error)
		go func() {
			var err error
			result, err = target.Exec(ctx, launcher)
			done <- err
		}()
		awaitScript(t, target, "[ $(wc -l <pids) -eq 5 ]")
		cancel()
		assert.ErrorIs(t, <-done, context.Canceled)
		assert.Equal(t, "a\n", result.Stdout)
		assert.Equal(t, -1, result.ExitCode)
		awaitScript(t, target, "(for pid in $(cat pids); do ! kill -0 $pid || exit; done)")
		stdoutOf(t, target, "[ -e warned ] && [ ! -e x ] && kill "+bystander)
	}, withoutBash)
}

func TestADeadlineEndsTheScriptBeforeItsNextStep(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		result, err := target.Exec(ctx, "echo a; until [ -e go ]; do sleep 0.05; done; touch x")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, "a\n", result.Stdout)
		_, err = target.Exec(ctx, "touch x")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		stdoutOf(t, target, "touch go; sleep 0.5; [ ! -e x ]")
	})
}

func TestAFailedStreamStopsTheCommand(t *testing.T) {
	t.Parallel()
	broken := errors.New("broken")
	targets.Each(t, func(t *testing.T, target targets.Target) {
		cmd := target.Shell(t.Context(), "cat >/dev/null; touch whole")
		cmd.Stdin = io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))
		assert.ErrorIs(t, cmd.Run(), broken)
		stdoutOf(t, target, "[ ! -e whole ]")

		reader, writer := io.Pipe()
		require.NoError(t, reader.CloseWithError(broken))
		cmd = target.Shell(t.Context(), "yes")
		cmd.Stdout = writer
		assert.ErrorIs(t, cmd.Run(), broken)
	})
}

func TestOneWriterGetsBothStreamsInOrder(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		blocked, release := io.Pipe()
		defer func() { assert.NoError(t, release.Close()) }()
		var both bytes.Buffer
		cmd := target.Shell(t.Context(), "for i in $(seq 200); do echo out; echo err >&2; done")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = blocked, &both, &both
		require.NoError(t, cmd.Run())
		assert.Equal(t, strings.Repeat("out\nerr\n", 200), both.String())
	})
}

func TestLongOutputKeepsItsHeadAndTail(t *testing.T) {
	t.Parallel()
	target := targets.Local(t)
	result, err := target.Exec(t.Context(), "head -c 5000000 /dev/zero >&2; echo first; head -c 40000000 /dev/zero; echo last")
	require.NoError(t, err)
	assert.True(t, result.Truncated)
	assert.Equal(t, []int{16 << 20, 5_000_000}, []int{len(result.Stdout), len(result.Stderr)})
	assert.Equal(t, "first\nlast\n", strings.ReplaceAll(result.Stdout, "\x00", ""))
}

func TestAHundredCommandsAtOnceFitDefaultLimits(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		var group errgroup.Group
		for i := range 100 {
			group.Go(func() error {
				result, err := target.Exec(t.Context(), fmt.Sprintf("sleep 1; echo %d", i))
				assert.Equal(t, fmt.Sprintln(i), result.Stdout)
				return err
			})
		}
		require.NoError(t, group.Wait())
	})
}
