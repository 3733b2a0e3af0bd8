// Package runstore keeps runs and sweeps in the state folder.
//
//	runs/<id>/run.json          the Record
//	runs/<id>/env.json          its variables, until it ends
//	runs/<id>/stdout, stderr    its logs, over all attempts
//	runs/<id>/metrics-<n>.jsonl what attempt n appended to $GPUDEV_METRICS
//	runs/<id>/result            what it wrote to $GPUDEV_RESULT
//	runs/<id>/outputs/          its outputs, unless it names a folder
//	runs/<id>/lock              held by the one process that drives it
//	runs/<id>/stop              asks that process to stop it
//	runs/active/<id>            there until it ends, so that nothing need read the history
//	sweeps/<key>/<key>.json     the runs of one trial of a named sweep
package runstore

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/state"
)

// Store is the runs of one state folder.
type Store struct{ dir string }

// Open returns the store of a state folder.
func Open(stateDir string) Store { return Store{filepath.Join(stateDir, "runs")} }

var runID = regexp.MustCompile(`^run-[a-z0-9]{4,26}$`)

// Folder returns the folder for an id, if it has the form of one.
func (s Store) Folder(id string) (Folder, bool) {
	return Folder{ID: id, store: s}, runID.MatchString(id)
}

// Root returns the state folder.
func (s Store) Root() string { return filepath.Dir(s.dir) }

// NewID claims an unused id.
func (s Store) NewID() (string, error) {
	if err := os.MkdirAll(filepath.Join(s.dir, "active"), 0o700); err != nil {
		return "", err
	}
	for length := 4; ; length++ {
		folder := Folder{ID: "run-" + strings.ToLower(rand.Text()[:length]), store: s}
		if err := os.Mkdir(folder.Path(""), 0o700); !errors.Is(err, fs.ErrExist) {
			return folder.ID, err
		}
	}
}

// IDs lists all runs, or only those that have not ended.
func (s Store) IDs(activeOnly bool) ([]string, error) {
	dir := s.dir
	if activeOnly {
		dir = filepath.Join(dir, "active")
	}
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []string
	for _, file := range files {
		if runID.MatchString(file.Name()) {
			ids = append(ids, file.Name())
		}
	}
	return ids, err
}

// Folder is one run's files.
type Folder struct {
	ID    string
	store Store
}

// Path names a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(f.store.dir, f.ID, name) }

// Files names what the run's command has written.
func (f Folder) Files() Files { return Files{f.Path("")} }

func (f Folder) activeMark() string { return filepath.Join(f.store.dir, "active", f.ID) }

// Create stores a new run, or leaves nothing of it.
func (f Folder) Create(record *Record, env map[string]string) (err error) {
	defer func() {
		if err != nil {
			_, _ = os.RemoveAll(f.Path("")), os.Remove(f.activeMark())
		}
	}()
	if len(env) > 0 {
		if err := state.WriteJSON(f.Path("env.json"), bytesOf(env)); err != nil {
			return err
		}
	}
	if err := os.WriteFile(f.activeMark(), nil, 0o600); err != nil {
		return err
	}
	return f.Save(record)
}

// bytesOf keeps JSON from mending values that are not UTF-8.
func bytesOf(env map[string]string) map[string][]byte {
	raw := make(map[string][]byte, len(env))
	for name, value := range env {
		raw[name] = []byte(value)
	}
	return raw
}

// Env returns the run's variables as KEY=value.
func (f Folder) Env() ([]string, error) {
	raw, err := state.ReadJSON[map[string][]byte](f.Path("env.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var env []string
	for name, value := range raw {
		env = append(env, name+"="+string(value))
	}
	return env, err
}

// Save replaces the record. Only the holder of the lock calls it.
func (f Folder) Save(record *Record) error {
	stored := *record
	if stored.Plan.OutputRoot == "" {
		stored.Plan.OutputDir = "" // the state folder may move
	}
	if err := state.WriteJSON(f.Path("run.json"), stored); err != nil {
		return errs.Errorf("save %s: %w", f.ID, err)
	}
	f.tidy(record)
	return nil
}

// Load reads the record. A run that was never stored is fs.ErrNotExist.
func (f Folder) Load() (*Record, error) {
	record, err := state.ReadJSON[Record](f.Path("run.json"))
	if err != nil {
		return nil, err
	}
	if record.ID != f.ID || record.Ended() && record.Outcome == nil {
		return nil, errs.Errorf("%s is damaged: it is not the record of this run", f.Path("run.json"))
	}
	if record.Plan.OutputRoot == "" {
		record.Plan.OutputDir = f.Files().Outputs()
	}
	f.tidy(&record)
	return &record, nil
}

// tidy drops what an ended run no longer needs, its variables above all: they may be secrets.
func (f Folder) tidy(record *Record) {
	if record.Ended() {
		for _, path := range []string{f.Path("env.json"), f.Path("stop"), f.activeMark()} {
			_ = os.Remove(path)
		}
	}
}

// TryLock makes the caller the run's driver. unlock is nil if it has one.
func (f Folder) TryLock() (unlock func(), err error) { return state.TryLock(f.Path("lock")) }

// Driven reports whether a live process drives the run.
func (f Folder) Driven() bool { return state.Held(f.Path("lock")) }

// RequestStop asks whoever drives the run, now or next, to stop it.
func (f Folder) RequestStop() error { return os.WriteFile(f.Path("stop"), nil, 0o600) }

// StopRequested reports whether RequestStop was called.
func (f Folder) StopRequested() bool {
	_, err := os.Stat(f.Path("stop"))
	return err == nil
}

// watchInterval is how soon one process sees what another did. No file event tells that a lock's holder has died.
const watchInterval = 100 * time.Millisecond

// Watch calls changed at once, and then whenever the run's record, logs, lock or stop request may have changed, until ctx ends.
func (f Folder) Watch(ctx context.Context, changed func()) {
	for more := true; more; more = wait.Sleep(ctx, watchInterval, nil) {
		changed()
	}
}
