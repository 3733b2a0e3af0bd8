package runstore

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/state"
)

// Sweep is the memory of a sweep. One without a name has only machines.
//
//	sweeps/<key>/<key>.json           a Trial
//	sweeps/<key>/machines/<key>.json  a Machine
//	sweeps/<key>/call/settings.json   the Settings of its latest call
//	sweeps/<key>/call/env.json        its variables, while it is detached
//	sweeps/<key>/lock                 held by the one process that schedules it
//	sweeps/<key>/stop                 asks that process to stop it
//	sweeps/active/<key>               there while it is detached, or may have machines or clones
type Sweep struct {
	dir    string
	trials *state.Memo[Trial]
}

// Key makes a file name of any texts.
func Key(texts ...string) string {
	hash := sha256.New()
	for _, text := range texts {
		hash.Write([]byte(text + "\x00"))
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

var sweepKey = regexp.MustCompile(`^[0-9a-f]{24}$`)

// Sweep returns the sweep of this name, which need not exist.
func (s Store) Sweep(name string) Sweep { return s.SweepAt(Key(name)) }

// SweepAt returns the sweep whose name has this Key.
func (s Store) SweepAt(key string) Sweep {
	return Sweep{filepath.Join(s.Root(), "sweeps", key), s.trials}
}

// SweepKeys lists all sweeps, or only the active ones.
func (s Store) SweepKeys(activeOnly bool) (keys []string, _ error) {
	dir := filepath.Join(s.Root(), "sweeps")
	if activeOnly {
		dir = filepath.Join(dir, "active")
	}
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if sweepKey.MatchString(file.Name()) {
			keys = append(keys, file.Name())
		}
	}
	return keys, ignoreAbsent(err)
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s Sweep) path(names ...string) string {
	return filepath.Join(append([]string{s.dir}, names...)...)
}

func (s Sweep) has(names ...string) bool {
	_, err := os.Stat(s.path(names...))
	return err == nil
}

// TryLock makes the caller the sweep's orchestrator. unlock is nil if it has one. Only that changes the sweep.
func (s Sweep) TryLock() (unlock func(), err error) { return state.TryLock(s.path("lock")) }

// Driven reports whether it has an orchestrator.
func (s Sweep) Driven() bool { return state.Held(s.path("lock")) }

// SetActive says whether Reap and an attendant need look at it.
func (s Sweep) SetActive(active bool) error {
	mark := s.path("..", "active", filepath.Base(s.dir))
	if active {
		return state.WriteFile(mark, nil)
	}
	return ignoreAbsent(os.Remove(mark))
}

// RequestStop asks its orchestrator to stop it, or takes that back.
func (s Sweep) RequestStop(stop bool) error {
	if stop {
		return os.WriteFile(s.path("stop"), nil, 0o600)
	}
	return ignoreAbsent(os.Remove(s.path("stop")))
}

// StopRequested reports whether a stop is asked for.
func (s Sweep) StopRequested() bool { return s.has("stop") }

// Trials returns all that have been started, by name.
func (s Sweep) Trials() (map[string]Trial, error) {
	all, err := readAll(s.dir, func(path string) (Trial, error) {
		return s.trials.Read(path, func() (Trial, error) { return state.ReadJSON[Trial](path) })
	})
	trials := make(map[string]Trial, len(all))
	for _, trial := range all {
		trial.Runs, trial.Params = slices.Clone(trial.Runs), maps.Clone(trial.Params)
		trial.Costs, trial.Kept = maps.Clone(trial.Costs), maps.Clone(trial.Kept)
		trials[trial.Name] = trial
	}
	return trials, err
}

// Save stores a trial in a file of its own, so that the cost does not grow with the sweep.
func (s Sweep) Save(trial Trial) error {
	return state.WriteJSON(s.path(Key(trial.Name)+".json"), trial)
}

// Machines returns all that its trials have shared.
func (s Sweep) Machines() ([]Machine, error) {
	return readAll(s.path("machines"), state.ReadJSON[Machine])
}

// SaveMachine stores one.
func (s Sweep) SaveMachine(machine Machine) error {
	return state.WriteJSON(s.path("machines", Key(machine.ID)+".json"), machine)
}

func readAll[T Trial | Machine](dir string, read func(path string) (T, error)) ([]T, error) {
	names, err := fs.Glob(os.DirFS(dir), "*.json")
	all, readErr := wait.Read(names, func(name string) (T, bool, error) {
		item, err := read(filepath.Join(dir, name))
		return item, true, err
	})
	return all, errors.Join(err, readErr)
}

// Settings is fs.ErrNotExist for a sweep without a name, and for one of format 1.
func (s Sweep) Settings() (Settings, error) {
	return state.ReadJSON[Settings](s.path("call", "settings.json"))
}

// SaveSettings replaces them.
func (s Sweep) SaveSettings(settings Settings) error {
	return state.WriteJSON(s.path("call", "settings.json"), settings)
}

// Detach leaves the sweep to any process, which needs its variables.
func (s Sweep) Detach(env map[string]string) error {
	return state.WriteJSON(s.path("call", "env.json"), bytesOf(env))
}

// Detached reports whether any process may carry the sweep on.
func (s Sweep) Detached() bool { return s.has("call", "env.json") }

// Env returns the variables of a detached sweep.
func (s Sweep) Env() (map[string]string, error) {
	raw, err := state.ReadJSON[map[string][]byte](s.path("call", "env.json"))
	env := make(map[string]string, len(raw))
	for name, value := range raw {
		env[name] = string(value)
	}
	return env, err
}

// Undetach deletes the variables, which may be secrets.
func (s Sweep) Undetach() error { return ignoreAbsent(os.Remove(s.path("call", "env.json"))) }

// Forget removes all but the lock, for which others may be waiting.
func (s Sweep) Forget() error {
	files, err := os.ReadDir(s.dir)
	for _, file := range files {
		if file.Name() != "lock" {
			err = errors.Join(err, os.RemoveAll(s.path(file.Name())))
		}
	}
	return errors.Join(ignoreAbsent(err), s.SetActive(false))
}

// Remove is Forget for a sweep that nobody can ask for again.
func (s Sweep) Remove() error { return errors.Join(s.SetActive(false), os.RemoveAll(s.dir)) }
