package memory

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Store is a runner.Store. Only logs, metrics and outputs are files, under Dir.
type Store struct {
	Dir string
	// OnSave, if set, is called after each save of a record.
	OnSave func()

	client *life

	mu      sync.Mutex
	folders map[string]*folder
}

// NewID implements runner.Store.
func (s *Store) NewID() (string, error) {
	id := "run-" + strings.ToLower(rand.Text()[:8])
	return id, nil
}

// IDs implements runner.Store.
func (s *Store) IDs(activeOnly bool) ([]string, error) {
	s.mu.Lock()
	folders := maps.Clone(s.folders)
	s.mu.Unlock()
	maps.DeleteFunc(folders, func(_ string, f *folder) bool {
		record, err := f.Load()
		return err != nil || activeOnly && record.Ended()
	})
	return slices.Collect(maps.Keys(folders)), nil
}

// Folder implements runner.Store.
func (s *Store) Folder(id string) (runner.Folder, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folders == nil {
		s.folders = map[string]*folder{}
	}
	if s.folders[id] == nil {
		_ = os.Mkdir(filepath.Join(s.Dir, id), 0o700) // a failure shows at the first write
		s.folders[id] = &folder{store: s, id: id, changed: make(chan struct{})}
	}
	return s.folders[id], true
}

// Root implements runner.Store.
func (s *Store) Root() string { return s.Dir }

type folder struct {
	store *Store
	id    string

	mu              sync.Mutex
	record          []byte // as JSON, so that only what a file would keep is kept
	env, secrets    []string
	driven, stopped bool
	early           bool
	changed         chan struct{} // closed, and replaced, at each change
}

func (f *folder) change(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work()
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *folder) Create(record *runstore.Record, env map[string]string) error {
	for name, value := range env {
		f.env = append(f.env, name+"="+value)
	}
	return f.Save(record)
}

func (f *folder) Save(record *runstore.Record) (err error) {
	if err := f.store.client.act(); err != nil {
		return err
	}
	f.change(func() { f.record, err = json.Marshal(record) })
	if f.store.OnSave != nil {
		f.store.OnSave()
	}
	return err
}

func (f *folder) Load() (record *runstore.Record, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.store.client.err(); err != nil {
		return nil, err
	}
	if f.record == nil {
		return nil, fs.ErrNotExist
	}
	err = json.Unmarshal(f.record, &record)
	return record, err
}

func (f *folder) Env() ([]string, error) { return f.env, nil }

func (f *folder) SentSecrets() ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.secrets), nil
}

func (f *folder) SaveSentSecrets(values []string) error {
	f.change(func() { f.secrets = values })
	return nil
}

func (f *folder) Files() runstore.Files { return runstore.Files{Dir: filepath.Join(f.store.Dir, f.id)} }

func (*folder) Discard() {}

func (f *folder) TryLock() (*runstore.Lock, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.driven {
		return nil, nil
	}
	f.driven = true
	return &runstore.Lock{Unlock: func() { f.change(func() { f.driven = false }) }, Lost: func() bool { return f.store.client.err() != nil }}, nil
}

// Heartbeat never stalls, since no goroutine is ever suspended.
func (*folder) Heartbeat() runstore.Heartbeat { return runstore.Heartbeat{At: time.Now().UnixNano()} }

func (*folder) Depose(runstore.Heartbeat) error { return errors.ErrUnsupported }

func (f *folder) Driven() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.driven
}

func (f *folder) RequestStop() error {
	err := f.store.client.act()
	if err == nil {
		f.change(func() { f.stopped = true })
	}
	return err
}

func (f *folder) RequestEarlyStop() error {
	err := f.store.client.act()
	if err == nil {
		f.change(func() { f.stopped, f.early = true, true })
	}
	return err
}

func (f *folder) StopIsEarly() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.early
}

func (f *folder) StopRequested() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stopped
}

func (f *folder) Watch(ctx context.Context, changed func()) {
	for {
		f.mu.Lock()
		next := f.changed
		f.mu.Unlock()
		changed()
		select {
		case <-next:
		case <-ctx.Done():
			return
		}
	}
}
