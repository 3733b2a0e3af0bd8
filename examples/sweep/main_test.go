//go:build linux || darwin

package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

func TestTheSearchRanksItsTrials(t *testing.T) {
	testkit.Program(t, "python3")
	u := newcomer.New(t)
	table, _ := u.Run(newcomer.Build(t, "."))
	rows := strings.Split(strings.TrimSpace(table), "\n")
	require.Len(t, rows, 17)
	for _, row := range rows[1:] {
		require.Regexp(t, `^lr=\S+,momentum=\S+ .* (ok|stopped)$`, row)
	}
	slope, err := strconv.ParseFloat(strings.Fields(rows[1])[2], 64)
	require.NoError(t, err)
	require.InDelta(t, 3, slope, 0.3)
	require.Empty(t, u.Leftovers())
}
