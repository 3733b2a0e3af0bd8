package runstore

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/state"
)

// Sweep is the memory of a named sweep.
type Sweep struct{ dir string }

// Trial is what a sweep remembers of one trial. Its JSON is part of the state format.
type Trial struct {
	Name string   `json:"name"`
	Runs []string `json:"runs"` // oldest first
}

// Key makes a file name of any texts.
func Key(texts ...string) string {
	hash := sha256.New()
	for _, text := range texts {
		hash.Write([]byte(text + "\x00"))
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// Sweep returns the sweep of this name, which need not exist.
func (s Store) Sweep(name string) Sweep {
	return Sweep{filepath.Join(s.Root(), "sweeps", Key(name))}
}

// TryLock makes the caller the sweep's orchestrator. unlock is nil if it has one.
func (s Sweep) TryLock() (unlock func(), err error) {
	return state.TryLock(filepath.Join(s.dir, "lock"))
}

// Trials returns all that have been started, by name.
func (s Sweep) Trials() (map[string]Trial, error) {
	paths, err := fs.Glob(os.DirFS(s.dir), "*.json")
	trials := make(map[string]Trial, len(paths))
	for _, path := range paths {
		trial, readErr := state.ReadJSON[Trial](filepath.Join(s.dir, path))
		trials[trial.Name], err = trial, errors.Join(err, readErr)
	}
	return trials, err
}

// Forget removes all trials. Only the holder of the lock calls it.
func (s Sweep) Forget() error {
	paths, err := fs.Glob(os.DirFS(s.dir), "*.json")
	for _, path := range paths {
		err = errors.Join(err, os.Remove(filepath.Join(s.dir, path)))
	}
	return err
}

// Save stores a trial in a file of its own, so that the cost does not grow with the sweep.
func (s Sweep) Save(trial Trial) error {
	return state.WriteJSON(filepath.Join(s.dir, Key(trial.Name)+".json"), trial)
}
