package remote

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMarksAreFoundHoweverTheStreamIsSplit(t *testing.T) {
	const token = "TOKEN"
	nearMiss := rapid.Map(rapid.SliceOf(rapid.SampledFrom([]string{"\x1e", "\x1eTOK", "\x1eTOKE", ";", "x" + token, "\n"})),
		func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(t *rapid.T) {
		before, after := nearMiss.Draw(t, "before"), nearMiss.Draw(t, "after")
		var reads []io.Reader
		for rest := before + "\x1e" + token + "exit 3;" + after; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "read")
			reads, rest = append(reads, strings.NewReader(rest[:n])), rest[n:]
		}
		reader := newMarkReader(io.MultiReader(reads...), token)
		var first, second bytes.Buffer
		word, err := reader.next(&first)
		require.NoError(t, err)
		_, err = reader.next(&second)
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, []string{before, "exit 3", after}, []string{first.String(), word, second.String()})
	})
}

func TestAnErrorShowsStderrAsATerminalWould(t *testing.T) {
	var stderr Tail
	_, _ = io.WriteString(&stderr, strings.Repeat("old\n", 1000)+" 10%\r 99%\r\n\x1b[31mOOM\x1b[0m\a\n")
	assert.Equal(t, strings.Repeat("old\n", 8)+" 99%\nOOM", stderr.String())
}
