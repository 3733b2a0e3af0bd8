package shell

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestWordsStayWordsInRealShells(t *testing.T) {
	const echoArguments = "#!/bin/sh\n# Prints its arguments.\n\nfor word; do\n\tprintf '%s\\0' \"$word\"\ndone\n"
	pieces := rapid.OneOf(
		rapid.SampledFrom([]string{"'", `"`, `\`, "$(echo x)", "`echo x`", "$HOME", "\n", "\n# ", "\r", " ", "*", "~", "-", "!", ";", "é"}),
		rapid.Map(rapid.ByteRange(1, 255), func(b byte) string { return string([]byte{b}) }),
	)
	words := rapid.SliceOfN(rapid.Map(rapid.SliceOf(pieces), func(p []string) string { return strings.Join(p, "") }), 1, 5)
	for _, line := range [][]string{{"dash"}, {"bash"}, {"busybox", "sh"}} {
		t.Run(line[0], func(t *testing.T) {
			t.Parallel()
			program := testkit.Program(t, line[0])
			rapid.Check(t, func(t *rapid.T) {
				sent := words.Draw(t, "words")
				cmd := exec.Command(program, line[1:]...)
				cmd.Stdin = strings.NewReader(Call(echoArguments, sent...))
				out, err := cmd.Output()
				require.NoError(t, err)
				require.Equal(t, strings.Join(sent, "\x00")+"\x00", string(out))
			})
		})
	}
}
