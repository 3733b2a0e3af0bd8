package artifact

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// pinLife is how long a pin holds after it was last written, so that a dead client's objects are freed in the end.
const pinLife = 7 * 24 * time.Hour

// pin spares objects that no version may name. Its JSON is part of the state format.
//
// Whoever wants a version's objects writes a pin first, and then sees that the version is not deleted.
// So a sweep finds the version or the pin.
type pin struct {
	Upload string      `json:"upload,omitempty"` // all objects under it
	Tree   store.Piece `json:"tree,omitzero"`    // and those of this version
}

func (s *Store) writePin(ctx context.Context, key string, p pin) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return s.blobs.Put(ctx, key, text)
}

// createPin also shows, before any data is sent, a bucket that cannot keep publishers apart.
func (s *Store) createPin(ctx context.Context, key string, p pin) error {
	text, err := json.Marshal(p)
	if err == nil {
		err = s.blobs.Create(ctx, key, text)
	}
	if errors.Is(err, fs.ErrExist) {
		return s.blobs.Put(ctx, key, text)
	}
	return err
}

func (s *Store) readPin(ctx context.Context, key string) (p pin, _ error) {
	text, err := blob.ReadAll(ctx, s.blobs, key, maxRecordSize)
	if err == nil && json.Unmarshal(text, &p) != nil {
		return p, errs.Errorf("%s in %v %w", key, s.blobs, store.ErrDamaged)
	}
	return p, err
}

func holdKey(name Name, holder string) string {
	return name.under("pins") + "hold-" + sum([]byte(holder)).String()[:32]
}

// Hold keeps a version readable for a week from now, even if it is deleted. A holder holds one version of a name.
// A version that was deleted before its first Hold is errs.ErrNotFound.
func (s *Store) Hold(ctx context.Context, version Version, holder string) error {
	key := holdKey(version.Name, holder)
	before, err := s.readPin(ctx, key)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	if err := s.writePin(ctx, key, pin{Tree: version.Tree}); err != nil || before.Tree == version.Tree {
		return err
	}
	if _, err = s.readRecord(ctx, version.Name, version.Number); err != nil {
		return errors.Join(err, s.blobs.Delete(ctx, key))
	}
	return nil
}

// Release ends a Hold, and frees what only that kept.
func (s *Store) Release(ctx context.Context, name Name, holder string) error {
	key := holdKey(name, holder)
	held, err := s.readPin(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := s.blobs.Delete(ctx, key); err != nil {
		return err
	}
	if newest, err := s.Find(ctx, name, 0); err == nil && newest.Tree == held.Tree {
		return nil
	}
	return s.Sweep(ctx, name)
}
