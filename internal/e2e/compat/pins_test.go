package compat

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var pin = flag.Bool("pin", false, "at a release, add what is new to the pins; it never drops a line")

// requireKept lets current have more than the file pins: nothing is promised before it is released.
func requireKept(t *testing.T, file string, current []string, why string) {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	pinned := strings.Split(strings.TrimSpace(string(text)), "\n")
	require.Empty(t, without(pinned, current), why)
	if *pin {
		lines := slices.Concat(pinned, without(current, pinned))
		slices.Sort(lines)
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
