// Package journal records each reservation before it is asked for, so that any
// later process can find and end it.
package journal

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

const (
	live  = "live"
	ended = "ended"

	// keepEnded is how long a released sandbox can still be looked up.
	keepEnded = 90 * 24 * time.Hour
	// lockTimeout keeps a stopped process from holding up a release for good.
	lockTimeout = 10 * time.Second
)

// Journal is the "journal" part of a state folder.
type Journal struct{ dir string }

// Open returns the journal of a state folder.
func Open(stateDir string) *Journal { return &Journal{filepath.Join(stateDir, "journal")} }

func (j *Journal) path(shelf, id string) string { return filepath.Join(j.dir, shelf, id+".json") }

// Add stores a new entry, and returns once it would survive a power cut.
func (j *Journal) Add(entry Entry) error {
	if err := state.WriteJSON(j.path(live, entry.ID), entry); err != nil {
		return errs.Errorf("write the journal: %w", err)
	}
	state.SyncDir(filepath.Join(j.dir, live))
	return nil
}

// Read returns an entry, released or not, or fs.ErrNotExist.
func (j *Journal) Read(id string) (Entry, error) {
	entry, err := j.load(live, id)
	if errors.Is(err, fs.ErrNotExist) {
		return j.load(ended, id)
	}
	return entry, err
}

func (j *Journal) load(shelf, id string) (Entry, error) {
	path := j.path(shelf, id)
	entry, err := state.ReadJSON[Entry](path)
	if err == nil && (entry.ID != id || entry.Provider == "" || entry.Released && entry.End == nil) {
		err = errs.Errorf("%s is damaged: it is no record of sandbox %s", path, id)
	}
	if err != nil && !errors.As(err, new(*fs.PathError)) {
		err = errs.Errorf("%w", err).Hint("make sure that the sandbox has ended, then delete the file")
	}
	return entry, err
}

// lock is shared by a 256th of the entries, because a lock file can never safely be removed.
func (j *Journal) lock(id string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	return state.Lock(ctx, filepath.Join(j.dir, "locks", id[:min(len(id), 2)]))
}

const deadlineLock = "deadline-"

// LockDeadline lets one call at a time, in any process, move the deadline of an entry's machine.
// Each machine has its own, since it is held while a provider is asked.
func (j *Journal) LockDeadline(ctx context.Context, id string) (unlock func(), err error) {
	return state.Lock(ctx, filepath.Join(j.dir, "locks", deadlineLock+id))
}

// Update changes an entry under its lock, unless change fails or the entry has
// been released, and returns it as it then stands.
func (j *Journal) Update(id string, change func(*Entry) error) (Entry, error) {
	unlock, err := j.lock(id)
	if err != nil {
		return Entry{}, err
	}
	defer unlock()

	entry, err := j.Read(id)
	if err != nil {
		return Entry{}, err
	}
	if !entry.Released {
		if err := change(&entry); err != nil {
			return Entry{}, err
		}
		if err := state.WriteJSON(j.path(live, id), entry); err != nil {
			return Entry{}, errs.Errorf("write the journal: %w", err)
		}
	}
	if entry.Released {
		j.shelve(id) // if a power cut undoes this, Reap only confirms the end again
	} else {
		state.SyncDir(filepath.Join(j.dir, live))
	}
	return entry, nil
}

// shelve moves a released entry out of the way of Live, which tries again if this fails.
func (j *Journal) shelve(id string) {
	if os.MkdirAll(filepath.Join(j.dir, ended), 0o700) == nil {
		_ = os.Rename(j.path(live, id), j.path(ended, id))
	}
}

// Forget removes the entry of a request that came to nothing.
func (j *Journal) Forget(id string) error {
	unlock, err := j.lock(id)
	if err != nil {
		return err
	}
	defer unlock()
	return os.Remove(j.path(live, id))
}

// Live returns the entries whose end is not confirmed. A damaged one is
// reported, and hides no other.
func (j *Journal) Live() ([]Entry, error) {
	entries, err := j.scan(live, "")
	kept := entries[:0]
	for _, entry := range entries {
		if entry.Released {
			j.shelve(entry.ID)
		} else {
			kept = append(kept, entry)
		}
	}
	return kept, err
}

// Ended returns the released entries whose id begins with prefix.
func (j *Journal) Ended(prefix string) ([]Entry, error) { return j.scan(ended, prefix) }

// EndedIDs lists the released entries, and reads none.
func (j *Journal) EndedIDs() ([]string, error) { return j.ids(ended) }

func (j *Journal) ids(shelf string) (ids []string, _ error) {
	files, err := os.ReadDir(filepath.Join(j.dir, shelf))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		if id, isEntry := strings.CutSuffix(file.Name(), ".json"); isEntry && !strings.HasPrefix(id, ".") {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func (j *Journal) scan(shelf, prefix string) ([]Entry, error) {
	ids, err := j.ids(shelf)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	var problems []error
	for _, id := range ids {
		if !strings.HasPrefix(id, prefix) {
			continue
		}
		entry, err := j.load(shelf, id)
		switch {
		case errors.Is(err, fs.ErrNotExist): // released meanwhile
		case err != nil:
			problems = append(problems, err)
		default:
			entries = append(entries, entry)
		}
	}
	return entries, errors.Join(problems...)
}

// Prune removes old released entries, the locks of released machines and long-dead owners, and what interrupted writes left.
// If there are old entries, before is called first, unless it is nil, and its error keeps them.
func (j *Journal) Prune(before func() error) {
	entries := j.old(ended, "", keepEnded)
	if len(entries) > 0 && before != nil && before() != nil {
		entries = nil
	}
	locks := slices.DeleteFunc(j.old("locks", deadlineLock, time.Hour), func(path string) bool {
		_, err := j.load(live, strings.TrimPrefix(filepath.Base(path), deadlineLock))
		return !errors.Is(err, fs.ErrNotExist)
	})
	for _, path := range slices.Concat(entries, locks, j.old(owners, "", time.Hour), j.old(live, state.TempPrefix, time.Hour)) {
		_ = os.Remove(path)
	}
}

func (j *Journal) old(shelf, prefix string, age time.Duration) (paths []string) {
	files, _ := os.ReadDir(filepath.Join(j.dir, shelf))
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), prefix) {
			continue
		}
		path := filepath.Join(j.dir, shelf, file.Name())
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > age && !state.Held(path) {
			paths = append(paths, path)
		}
	}
	return paths
}
