package remote

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

var padding = strings.Repeat("# it's only here to be long, né?\n", 4*longScript/32)

func TestALongScriptLeavesItsStdinWhole(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sshd.Config{"gnu": {}, "busybox": {Busybox: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, _ := start(t, config)
			var out strings.Builder
			require.NoError(t, h.Run(t.Context(), padding+"cat", strings.NewReader("\ninput"), &out))
			assert.Equal(t, "\ninput", out.String())
			facts, _ := h.knownFacts()
			assert.Equal(t, !config.Busybox, facts.exactHead)
		})
	}
}

func TestALongScriptThatWasCutShortDoesNotRun(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "sh")
	input := Facts{exactHead: true}.framed("echo ran\n" + padding)
	for _, length := range []int{len(input) / 2, len(input) - 1} {
		cmd := exec.Command("sh", "-c", reader)
		cmd.Stdin = strings.NewReader(input[:length])
		out, err := cmd.Output()
		assert.Error(t, err)
		assert.Empty(t, out)
	}
}

func TestBashReadsItsLoginWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "bash")
	const login = "echo 'né\x01\\'\n"
	for name, version := range map[string]string{"today's": "", "macOS's": `read() { [ "$2" != -N ] && builtin read "$@"; }; `} {
		run := func(input string) (string, error) {
			cmd := exec.Command("bash", "-c", version+bashReader(len(login))+"; cat")
			cmd.Env, cmd.Stdin = append(cmd.Environ(), "LC_ALL=C.UTF-8"), strings.NewReader(input)
			out, err := cmd.Output()
			return string(out), err
		}
		out, err := run(login + "request")
		require.NoError(t, err, name)
		assert.Equal(t, "né\x01\\\nrequest", out, name)
		out, err = run(login[:len(login)-1])
		assert.Error(t, err, name)
		assert.Empty(t, out, name)
	}
}

func TestAnInlinedScriptPassesThroughALoginShellUnchanged(t *testing.T) {
	t.Parallel()
	const text = "it's \"$HOME\" `id` !! \\c\\0101 %s\n\tné\x017"
	for _, login := range []string{"sh", "bash", "zsh", "fish", "tcsh"} {
		t.Run(login, func(t *testing.T) {
			testkit.Program(t, login)
			out, err := exec.Command(login, "-c", inlined("printf %s "+shell.Quote(text))).Output()
			require.NoError(t, err)
			assert.Equal(t, text, string(out))
		})
	}
}
