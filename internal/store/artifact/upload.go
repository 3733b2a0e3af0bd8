package artifact

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

const (
	// uploadLife ends a day before an upload's pin, since clocks differ.
	uploadLife   = pinLife - 24*time.Hour
	closeTimeout = 3 * time.Second
)

// Upload gathers the objects of a name's next version. It is for one goroutine.
type Upload struct {
	// Skip, unless nil, leaves the paths that it reports out of AddLocal's folders.
	Skip func(path string, isDir bool) bool

	store    *Store
	name     Name
	pin      pin
	pinnedAt time.Time
	known    map[store.Hash]store.Piece
	sent     map[string]int64 // the sizes of the objects that it had at the start
	resume   string           // the local file that has its id, or ""
	unlock   func()
}

func randomID() string { return strings.ToLower(rand.Text()[:20]) }

var uploadID = regexp.MustCompile(`^[a-z2-7]{20}$`)

func uploadPrefix(name Name, id string) string { return name.under("objects") + id + "/" }

// Begin starts an upload, which must be closed. With a resumeKey, it continues
// an interrupted one that this state folder began with the same.
func (s *Store) Begin(ctx context.Context, name Name, resumeKey string) (_ *Upload, err error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	u := &Upload{store: s, name: name, pin: pin{Upload: randomID()}, unlock: func() {}}
	if resumeKey != "" {
		err = u.recall(ctx, resumeKey)
	}
	if err == nil {
		err = u.pinNewest(ctx)
	}
	if err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

func (u *Upload) pinKey() string { return u.name.under("pins") + u.pin.Upload }

// recall takes the id of an interrupted upload, while its pin is far from expiry. One that is under way is left alone.
func (u *Upload) recall(ctx context.Context, resumeKey string) error {
	s := u.store
	file := filepath.Join(s.resumes, sum([]byte(s.location + "\x00" + u.name.under("") + resumeKey)).String()[:32])
	// Lock files cannot be removed safely, so a few serve all uploads.
	unlock, err := state.TryLock(filepath.Join(s.resumes, "locks", filepath.Base(file)[:3]))
	if unlock == nil {
		return err
	}
	u.unlock, u.resume = unlock, file
	if id, err := os.ReadFile(file); err == nil && uploadID.Match(id) {
		pins, err := s.blobs.List(ctx, u.name.under("pins"))
		if err != nil {
			return err
		}
		if slices.ContainsFunc(pins, func(pin blob.Info) bool {
			return pin.Key == u.name.under("pins")+string(id) && time.Since(pin.ModTime) < uploadLife
		}) {
			u.pin.Upload = string(id)
			return nil
		}
	}
	return state.WriteFile(file, []byte(u.pin.Upload))
}

// pinNewest writes the pin, and learns which pieces need not be sent.
func (u *Upload) pinNewest(ctx context.Context) error {
	s := u.store
	base, err := s.Find(ctx, u.name, 0)
	if unlessUnusable(err) != nil {
		return err
	}
	u.pin.Tree, u.pinnedAt = base.Tree, time.Now().Round(0) // by the wall clock, which counts a laptop's sleep
	if err := s.createPin(ctx, u.pinKey(), u.pin); err != nil {
		return err
	}
	objects, err := s.objects(ctx, u.name)
	if err != nil {
		return err
	}
	u.known, u.sent = map[store.Hash]store.Piece{}, intactSizes(objects, u.Prefix(), time.Time{})
	if base.Tree.Object == "" {
		return nil
	}
	records, err := s.list(ctx, u.name)
	at := slices.IndexFunc(records, func(record listed) bool { return record.number == base.Number && !record.deleted })
	if err != nil || at < 0 {
		return err
	}
	contents, err := s.Read(ctx, base)
	sizes := intactSizes(objects, "", records[at].written)
	for _, entry := range contents.Tree {
		for _, piece := range entry.Pieces {
			if piece.Offset+piece.Size <= sizes[piece.Object] {
				u.known[piece.Hash] = piece
			}
		}
	}
	return unlessUnusable(err)
}

// unlessUnusable drops an error that says only that there is no version to build on.
func unlessUnusable(err error) error {
	if errors.Is(err, errs.ErrNotFound) || errors.Is(err, store.ErrDamaged) {
		return nil
	}
	return err
}

// intactSizes leaves out objects that a reader has found damaged, or that were written to after a time that is not zero.
// Publishing again must mend those, and not build on them.
func intactSizes(objects []blob.Info, prefix string, until time.Time) map[string]int64 {
	sizes := map[string]int64{}
	for _, object := range objects {
		if key, marked := strings.CutSuffix(object.Key, damagedMark); marked {
			delete(sizes, key)
		} else if strings.HasPrefix(key, prefix) && (until.IsZero() || !object.ModTime.After(until)) {
			sizes[key] = object.Size
		}
	}
	return sizes
}

// ID is the same for an upload that is resumed.
func (u *Upload) ID() string { return u.pin.Upload }

// Name is what it is a version of.
func (u *Upload) Name() Name { return u.name }

// Prefix starts the keys of its own objects.
func (u *Upload) Prefix() string { return uploadPrefix(u.name, u.pin.Upload) }

// Known has the pieces of the name's newest version, which need not be sent again. It must not be changed.
func (u *Upload) Known() map[store.Hash]store.Piece { return u.known }

func (u *Upload) dropPin(ctx context.Context) error {
	if u.resume != "" {
		_ = os.Remove(u.resume) // without its pin it means nothing
	}
	u.pin.Tree = store.Piece{}
	return u.store.blobs.Delete(ctx, u.pinKey())
}

// Abort gives the upload up, and frees its objects. After a Commit it changes nothing.
func (u *Upload) Abort(ctx context.Context) error {
	defer u.Close()
	if err := u.dropPin(ctx); err != nil {
		return err
	}
	return u.store.Sweep(ctx, u.name)
}

// failed gives a full disk its room back.
func (u *Upload) failed(ctx context.Context, err error) error {
	if _, isBucket := u.store.Presigner(); isBucket || !blob.IsFull(err) {
		return err
	}
	_ = u.Abort(ctx) // else it expires
	return errs.Errorf("the disk of %v is full, so nothing was added to it: %w", u.store.blobs, err).Hint("make room, or use a bucket: {Config.Store}")
}

// Close leaves an upload that was not committed to be resumed. It is safe to repeat.
func (u *Upload) Close() {
	if u.pin.Tree.Object != "" {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		// A resumed upload builds on the version that is newest then, so a delete may free this one.
		u.pin.Tree = store.Piece{}
		_ = u.store.writePin(ctx, u.pinKey(), u.pin) // else it expires
	}
	u.unlock()
	u.known, u.resume, u.unlock = nil, "", func() {}
}
