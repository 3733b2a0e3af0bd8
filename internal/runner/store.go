package runner

import (
	"context"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Store keeps runs where every process can find them.
type Store interface {
	// NewID claims an unused id.
	NewID() (string, error)
	// IDs lists all runs, or only those that have not ended.
	IDs(activeOnly bool) ([]string, error)
	// Folder returns the place for an id, if it has the form of one.
	Folder(id string) (_ Folder, valid bool)
	// Root is the state folder, which is never uploaded.
	Root() string
}

// Folder is one run in a Store. runstore.Folder documents the methods.
type Folder interface {
	Create(record *runstore.Record, env map[string]string) error
	Discard()
	Load() (*runstore.Record, error)
	Recall() (*runstore.Record, error)
	Save(record *runstore.Record) error
	Env() ([]string, error)
	SentSecrets() ([]string, error)
	SaveSentSecrets(values []string) error
	Files() runstore.Files

	TryLock() (*runstore.Lock, error)
	Driven() bool
	Heartbeat() runstore.Heartbeat
	Depose(beat runstore.Heartbeat) error
	RequestStop() error
	RequestEarlyStop() error
	StopRequested() bool
	StopIsEarly() bool
	Watch(ctx context.Context, changed func())
}

// FileStore is the Store in a state folder.
type FileStore struct{ runstore.Store }

// Folder implements Store.
func (s FileStore) Folder(id string) (Folder, bool) { return s.Store.Folder(id) }
