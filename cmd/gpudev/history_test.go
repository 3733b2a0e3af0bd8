//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReapSaysWhyAnOldMachinesRecordStays(t *testing.T) {
	u := newUser(t)
	u.ok("run", "true")
	entries, _ := filepath.Glob(filepath.Join(u.StateDir(), "journal", "ended", "*.json"))
	require.Len(t, entries, 1)
	require.NoError(t, os.Chtimes(entries[0], time.Time{}, time.Now().AddDate(-1, 0, 0)))
	history := filepath.Join(u.StateDir(), "usage", "machines.jsonl")
	require.NoError(t, os.MkdirAll(history, 0o700))
	assert.Contains(t, u.ok("reap").stderr, history)
	assert.FileExists(t, entries[0])
}
