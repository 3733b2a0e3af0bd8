package artifact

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
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// Upload gathers the objects of a name's next version. It is for one goroutine.
type Upload struct {
	// Skip, unless nil, leaves the paths that it reports out of AddLocal's folders.
	Skip func(path string, isDir bool) bool

	store    *Store
	name     Name
	pin      pin
	pinKey   string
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
	u.pinKey = u.firstPinKey()
	if err == nil {
		err = u.pinNewest(ctx)
	}
	if err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

func (u *Upload) firstPinKey() string { return u.name.under("pins") + u.pin.Upload }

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
			return pin.Key == u.name.under("pins")+string(id) && time.Since(pin.ModTime) < pinLife-24*time.Hour
		}) {
			u.pin.Upload = string(id)
			return nil
		}
	}
	return state.WriteFile(file, []byte(u.pin.Upload))
}

// Reopen continues an upload that any client began. One that has been committed or aborted is errs.ErrNotFound.
func (s *Store) Reopen(ctx context.Context, name Name, id string) (*Upload, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	if !uploadID.MatchString(id) {
		return nil, errs.Invalid("%.80q is not the id of an upload", id)
	}
	u := &Upload{store: s, name: name, pin: pin{Upload: id}, unlock: func() {}}
	// A pin of its own, since another client may commit and drop the first.
	u.pinKey = u.firstPinKey() + "-" + randomID()
	err := u.pinNewest(ctx)
	if err == nil {
		_, err = s.readPin(ctx, u.firstPinKey())
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = errs.OfKind(errs.ErrNotFound, "upload %s of %s is over", id, name.title())
	}
	if err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

// pinNewest writes the pin, and learns which pieces need not be sent.
func (u *Upload) pinNewest(ctx context.Context) error {
	s := u.store
	base, err := s.Find(ctx, u.name, 0)
	if unlessUnusable(err) != nil {
		return err
	}
	u.pin.Tree, u.pinnedAt = base.Tree, time.Now().Round(0) // by the wall clock, which counts a laptop's sleep
	if err := s.writePin(ctx, u.pinKey, u.pin); err != nil {
		return err
	}
	objects, err := s.Objects(ctx, u.name)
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

// ID is what Reopen takes.
func (u *Upload) ID() string { return u.pin.Upload }

// Name is what it is a version of.
func (u *Upload) Name() Name { return u.name }

// Prefix starts the keys of its own objects.
func (u *Upload) Prefix() string { return uploadPrefix(u.name, u.pin.Upload) }

// Known has the pieces of the name's newest version, which need not be sent again. It must not be changed.
func (u *Upload) Known() map[store.Hash]store.Piece { return u.known }

// Keep spares an upload from Begin until it is committed or aborted, however long that takes.
func (u *Upload) Keep(ctx context.Context) error {
	u.pin.Lasting = true
	return u.store.writePin(ctx, u.pinKey, u.pin)
}

// Commit makes the next version. Its pieces must be Known, or lie under Prefix.
func (u *Upload) Commit(ctx context.Context, contents Contents, origin *Origin) (Version, error) {
	s := u.store
	contents.Tree = slices.Clone(contents.Tree)
	sortTree(contents.Tree)
	if err := contents.check(u.name); err != nil {
		return Version{}, errs.About(u.name.title(), err)
	}
	if !u.pin.Lasting && time.Since(u.pinnedAt) > pinLife-24*time.Hour {
		return Version{}, errs.Errorf("the upload of %s has taken over six days, so parts of it may have been freed", u.name.title()).Hint("start it again")
	}
	list, err := contents.encode()
	if err != nil {
		return Version{}, err
	}
	version := Version{
		Format: format, Name: u.name, CreatedAt: time.Now().UTC(), Single: contents.Single, Digest: contents.Tree.ID(), Origin: origin,
		Tree: store.Piece{Object: u.Prefix() + "tree-" + randomID(), Size: int64(len(list)), Hash: sum(list)},
	}
	version.Files, version.Size = contents.Totals()
	if err := u.checkArrived(ctx, contents.Tree); err != nil {
		return Version{}, err
	}
	if err := s.blobs.Put(ctx, version.Tree.Object, list); err != nil {
		return Version{}, u.failed(ctx, err)
	}
	if version, err = s.createRecord(ctx, version); err != nil {
		return Version{}, u.failed(ctx, err)
	}
	_ = u.dropPins(ctx) // else they expire
	return version, nil
}

func (u *Upload) checkArrived(ctx context.Context, tree store.Tree) error {
	objects, err := u.store.blobs.List(ctx, u.Prefix())
	if err != nil {
		return err
	}
	sizes := intactSizes(objects, "", time.Time{})
	for _, entry := range tree {
		for _, piece := range entry.Pieces {
			if u.known[piece.Hash] != piece && piece.Offset > sizes[piece.Object]-piece.Size {
				return u.store.damaged(entry.Path, piece)
			}
		}
	}
	return nil
}

// createRecord takes the first number that nobody else has.
func (s *Store) createRecord(ctx context.Context, version Version) (Version, error) {
	records, err := s.list(ctx, version.Name)
	if err != nil {
		return version, err
	}
	for _, record := range records {
		version.Number = max(version.Number, record.number)
	}
	for {
		version.Number++
		text, err := version.encode()
		if err == nil {
			err = s.blobs.Create(ctx, recordKey(version.Name, version.Number), text)
		}
		if !errors.Is(err, fs.ErrExist) {
			return version, err
		}
		// A request that is repeated after a lost answer meets its own record.
		winner, err := s.readRecord(ctx, version.Name, version.Number)
		if winner.Tree == version.Tree || unlessUnusable(err) != nil {
			return version, err
		}
	}
}

func (u *Upload) dropPins(ctx context.Context) error {
	if u.resume != "" {
		_ = os.Remove(u.resume) // without its pin it means nothing
	}
	err := u.store.blobs.Delete(ctx, slices.Compact([]string{u.firstPinKey(), u.pinKey})...)
	if err == nil {
		u.pinKey = u.firstPinKey()
	}
	return err
}

// Abort gives the upload up, and frees its objects. After a Commit it changes nothing.
func (u *Upload) Abort(ctx context.Context) error {
	defer u.Close()
	if err := u.dropPins(ctx); err != nil {
		return err
	}
	return u.store.Sweep(ctx, u.name)
}

// failed gives a full disk its room back.
func (u *Upload) failed(ctx context.Context, err error) error {
	if _, isBucket := u.store.Presigner(); isBucket || !isDiskFull(err) {
		return err
	}
	_ = u.Abort(ctx) // else it expires
	return errs.Errorf("the disk of %v is full, so nothing was added to it: %w", u.store.blobs, err).Hint("make room, or use a bucket: {Config.Store}")
}

// Close leaves an upload that was not committed to be resumed. It is safe to repeat.
func (u *Upload) Close() {
	if u.pinKey != u.firstPinKey() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = u.store.blobs.Delete(ctx, u.pinKey) // else it expires
	}
	u.unlock()
	u.pinKey, u.resume, u.unlock = u.firstPinKey(), "", func() {}
}
