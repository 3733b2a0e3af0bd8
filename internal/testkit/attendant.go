package testkit

import (
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/state"
)

// AttendantHasLeft reports whether a state folder has had an attendant, and has none now.
func AttendantHasLeft(stateDir string) bool {
	locks, _ := filepath.Glob(filepath.Join(stateDir, "attendants", "*.lock"))
	return len(locks) > 0 && !slices.ContainsFunc(locks, state.Held)
}
