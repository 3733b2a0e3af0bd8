// Package runstore keeps runs and sweeps in the state folder.
//
//	runs/<id>/run.json          the Record
//	runs/<id>/env.json          its variables, until it ends
//	runs/<id>/stdout, stderr    its logs, over all attempts
//	runs/<id>/order-<n>         the order in which attempt n wrote to them
//	runs/<id>/events.jsonl      its events while an attendant drove it
//	runs/<id>/metrics-<n>.jsonl what attempt n appended to $GPUDEV_METRICS
//	runs/<id>/tensorboard-<n>.jsonl the scalars of its event files
//	runs/<id>/result            what it wrote to $GPUDEV_RESULT
//	runs/<id>/outputs/          its outputs, unless it names a folder
//	runs/<id>/lock, lock-<n>    the last of them is held by the one process that drives it
//	runs/<id>/spare             room for the record on a full disk, until it ends
//	runs/<id>/stop, early       ask that process to stop it; the second, as no failure
//	runs/active/<id>            there until it ends, so that nothing need read the history
//	secrets/.sent/<id>          the secrets that it has been given, until it ends
//	sweeps/                     see Sweep
package runstore

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/state"
)

// Store is the runs of one state folder.
type Store struct {
	dir     string
	records *state.Memo[*Record]
	trials  *state.Memo[Trial]
}

// Open returns the store of a state folder.
func Open(stateDir string) Store {
	return Store{filepath.Join(stateDir, "runs"), new(state.Memo[*Record]), new(state.Memo[Trial])}
}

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

// KeyedID is the id of the run with an idempotency key.
func KeyedID(key string) string { return "run-" + Key(key)[:16] }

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

// spareSize leaves room for a run's last records and its result.
const spareSize = 256 << 10

// Discard removes what only a run under way needs.
func (f Folder) Discard() {
	for _, path := range []string{f.Path("env.json"), f.sentSecrets(), f.Path("spare"), f.activeMark()} {
		_ = os.Remove(path)
	}
}

// Create stores a new run so that it survives a power cut, or leaves nothing of it.
func (f Folder) Create(record *Record, env map[string]string) (err error) {
	defer func() {
		if err != nil {
			f.Discard()
		}
	}()
	// The mark comes first, so that Reap finds the variables of a run that a crash cuts short here.
	if err := errors.Join(os.MkdirAll(filepath.Dir(f.activeMark()), 0o700), os.WriteFile(f.activeMark(), nil, 0o600)); err != nil {
		return err
	}
	if len(env) > 0 {
		if err := state.WriteJSON(f.Path("env.json"), bytesOf(env)); err != nil {
			return err
		}
	}
	spare := make([]byte, spareSize)
	_, _ = rand.Read(spare) // zeros would take no room where files are compressed
	if err := os.WriteFile(f.Path("spare"), spare, 0o600); err != nil {
		return err
	}
	if err := f.Save(record); err != nil {
		return err
	}
	for _, dir := range []string{f.Path(""), filepath.Dir(f.activeMark()), f.store.dir} {
		state.SyncDir(dir)
	}
	return nil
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

func (f Folder) sentSecrets() string { return filepath.Join(f.store.Root(), "secrets", ".sent", f.ID) }

// SentSecrets returns the values that the run's log must not show. They are kept with the secrets, not with the run.
func (f Folder) SentSecrets() ([]string, error) {
	text, err := os.ReadFile(f.sentSecrets())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 }), err
}

// SaveSentSecrets replaces them.
func (f Folder) SaveSentSecrets(values []string) error {
	return state.WriteFile(f.sentSecrets(), []byte(strings.Join(values, "\x00")))
}

// Remove deletes a run that has ended. The record goes last, so that a failure leaves a run that can be removed again.
func (f Folder) Remove() error {
	files, err := os.ReadDir(f.Path(""))
	for _, file := range files {
		if file.Name() != "run.json" {
			err = errors.Join(err, tree.Remove(f.Path(file.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(f.Path(""))
}

// Save replaces the record. Only the holder of the lock calls it.
func (f Folder) Save(record *Record) error {
	stored := *record
	if stored.Plan.OutputRoot == "" {
		stored.Plan.OutputDir = "" // the state folder may move
	}
	err := state.WriteJSON(f.Path("run.json"), stored)
	if err != nil && os.Remove(f.Path("spare")) == nil {
		err = state.WriteJSON(f.Path("run.json"), stored)
	}
	if err != nil {
		return errs.Errorf("save %s: %w", f.ID, err)
	}
	f.tidy(record)
	return nil
}

// Load reads the record. A run that was never stored is fs.ErrNotExist.
func (f Folder) Load() (*Record, error) {
	record, err := f.read()
	if err == nil {
		f.tidy(record)
	}
	return record, err
}

// Recall is Load for one who changes nothing of the record, which others may have too. It is quick while the file is the same.
func (f Folder) Recall() (*Record, error) {
	return f.store.records.Read(f.Path("run.json"), func() (*Record, error) {
		record, err := f.read()
		if err == nil && record.Ended() && f.untidy() {
			f.tidy(record)
		}
		return record, err
	})
}

// untidy reports whether a crash came before the end of Discard. Trying each removal would take longer than reading the record.
func (f Folder) untidy() bool {
	return slices.ContainsFunc([]string{f.activeMark(), f.Path("env.json"), f.sentSecrets()}, func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	})
}

func (f Folder) read() (*Record, error) {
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
	return &record, nil
}

// tidy drops what an ended run no longer needs, its variables above all: they may be secrets.
func (f Folder) tidy(record *Record) {
	if record.Ended() {
		f.Discard()
		_, _ = os.Remove(f.Path("stop")), os.Remove(f.Path("early"))
	}
}

// RequestStop asks whoever drives the run, now or next, to stop it.
func (f Folder) RequestStop() error { return os.WriteFile(f.Path("stop"), nil, 0o600) }

// StopRequested reports whether RequestStop was called.
func (f Folder) StopRequested() bool {
	_, err := os.Stat(f.Path("stop"))
	return err == nil
}

// RequestEarlyStop is RequestStop for a trial that is not worth going on with.
func (f Folder) RequestEarlyStop() error {
	if err := os.WriteFile(f.Path("early"), nil, 0o600); err != nil {
		return err
	}
	return f.RequestStop()
}

// StopIsEarly reports whether RequestEarlyStop was called.
func (f Folder) StopIsEarly() bool {
	_, err := os.Stat(f.Path("early"))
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
