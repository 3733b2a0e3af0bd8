package artifact

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// partialPrefix starts the name of the folder in which a download grows.
const partialPrefix = ".gpudev-partial-"

// DownloadOptions are those of Download.
type DownloadOptions struct {
	// Overwrite lets it replace files that differ. Otherwise one of those is fs.ErrExist, before anything is fetched.
	Overwrite  bool
	OnProgress Progress
}

// download is one call of Download.
type download struct {
	DownloadOptions
	store       *Store
	dir, stage  string
	mayHaveSome bool // dir or stage was there before
}

// Download puts contents in dir, beside what that has. Nothing shows there until
// every file is whole and checked. After an interruption, the same call fetches only the rest.
func (s *Store) Download(ctx context.Context, contents Contents, dir string, options DownloadOptions) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	// Inside dir if that is there, since it may be a mount point.
	near := dir
	info, err := os.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		near = filepath.Dir(dir)
		err = os.MkdirAll(near, 0o777)
	} else if err == nil && !info.IsDir() {
		err = errs.Invalid("%s is a file, not a folder", dir)
	}
	if err != nil {
		return err
	}
	partial := filepath.Join(near, partialPrefix+sum([]byte(filepath.Base(dir) + contents.Tree.ID().String())).String()[:12])
	unlock, err := state.TryLock(filepath.Join(partial, "lock"))
	if unlock == nil {
		return errors.Join(err, errs.Errorf("cannot write to %s, or another process is fetching the same files to it", dir))
	}
	d := download{DownloadOptions: options, store: s, dir: dir, stage: filepath.Join(partial, "files")}
	_, absent := os.Stat(d.stage)
	d.mayHaveSome = near == dir || absent == nil
	// An interruption may leave it in a project, whose snapshots and commits must not take it for code.
	if err = os.WriteFile(filepath.Join(partial, ".gitignore"), []byte("*\n"), 0o666); err == nil {
		err = d.run(ctx, contents)
	}
	unlock()
	if err == nil || blob.IsFull(err) || errors.Is(err, store.ErrDamaged) || errors.Is(err, fs.ErrExist) || errors.Is(err, errs.ErrInvalid) {
		_ = os.RemoveAll(partial) // there is nothing to resume
	}
	if blob.IsFull(err) {
		return errs.Errorf("the disk of %s is full: %w", dir, err).Hint("make room, or choose another folder")
	}
	return err
}

func (d download) staged(name string) string { return filepath.Join(d.stage, filepath.FromSlash(name)) }

func (d download) run(ctx context.Context, contents Contents) error {
	tree, meter := contents.Tree, newMeter(contents, d.OnProgress)
	wanted, lacking := make([]bool, len(tree)), make([][]part, len(tree))
	err := inParallel(ctx, len(tree), func(ctx context.Context, i int, buffer *buffer) (err error) {
		wanted[i], lacking[i], err = d.plan(ctx, &tree[i], buffer)
		if err == nil && tree[i].Mode.IsRegular() {
			meter.add(tree[i].Size - sizeOf(lacking[i]))
		}
		return err
	})
	if err == nil {
		err = d.makeFolders(tree)
	}
	if err != nil {
		return err
	}
	ranges := planRanges(slices.Concat(lacking...))
	err = inParallel(ctx, len(ranges), func(ctx context.Context, i int, buffer *buffer) error {
		if err := d.store.fetchRange(ctx, ranges[i], buffer, d.write); err != nil {
			return err
		}
		meter.add(sizeOf(ranges[i]))
		return nil
	})
	if err != nil {
		return err
	}
	var files store.Tree
	for i, entry := range tree {
		if wanted[i] {
			files = append(files, entry)
		}
	}
	if err := d.finish(ctx, files); err != nil {
		return err
	}
	if err := d.checkStillFree(ctx, files); err != nil {
		return err
	}
	return moveInto(d.stage, d.dir)
}

// plan reports whether entry is a file that dir does not have yet, and which of its parts the stage lacks.
func (d download) plan(ctx context.Context, entry *store.Entry, buffer *buffer) (wanted bool, lacking []part, _ error) {
	if !filepath.IsLocal(filepath.FromSlash(entry.Path)) {
		return false, nil, errs.Invalid("this system cannot have a file named %.200q", entry.Path)
	}
	if !d.mayHaveSome {
		return entry.Mode.IsRegular(), partsLacking(ctx, entry, nil, buffer), nil
	}
	switch has, err := d.has(ctx, entry, buffer); {
	case err != nil:
		return false, nil, err
	case has:
		return false, nil, nil
	}
	return entry.Mode.IsRegular(), partsLackingIn(ctx, entry, d.staged(entry.Path), buffer), nil
}

// has reports whether dir has an entry already, and refuses what is in its way.
func (d download) has(ctx context.Context, entry *store.Entry, buffer *buffer) (bool, error) {
	final := filepath.Join(d.dir, filepath.FromSlash(entry.Path))
	switch info, err := os.Stat(final); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return false, errs.Invalid("cannot put %.200q in %s: %w", entry.Path, d.dir, err)
	case info.Mode().Type() != entry.Mode.Type():
		return false, errs.OfKind(fs.ErrExist, "%s is in the way: one is a folder, and the other is not", final)
	case info.IsDir():
		return true, nil
	case info.Size() == entry.Size && partsLackingIn(ctx, entry, final, buffer) == nil:
		_ = os.Remove(d.staged(entry.Path)) // it must not take that one's place
		return true, nil
	case ctx.Err() != nil:
		return false, ctx.Err()
	case !d.Overwrite:
		return false, errs.OfKind(fs.ErrExist, "%s is there already, with other content", final).Hint("choose another folder, or set {GetOptions.Overwrite}")
	}
	return false, nil
}

// checkStillFree looks again for files in the way, since the fetching may have taken hours.
func (d download) checkStillFree(ctx context.Context, files store.Tree) error {
	if _, err := os.Stat(d.dir); d.Overwrite || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return inParallel(ctx, len(files), func(ctx context.Context, i int, buffer *buffer) error {
		_, err := d.has(ctx, &files[i], buffer)
		return err
	})
}

func partsLackingIn(ctx context.Context, entry *store.Entry, name string, buffer *buffer) []part {
	file, err := os.Open(name)
	if err == nil {
		defer func() { _ = file.Close() }()
	}
	return partsLacking(ctx, entry, file, buffer)
}

// partsLacking takes a nil file for an empty one.
func partsLacking(ctx context.Context, entry *store.Entry, file *os.File, buffer *buffer) (lacking []part) {
	for i, piece := range entry.Pieces {
		p := part{entry, i}
		if file != nil && ctx.Err() == nil {
			content := buffer.sized(piece.Size)
			if _, err := file.ReadAt(content, p.start()); err == nil && sum(content) == piece.Hash {
				continue
			}
		}
		lacking = append(lacking, p)
	}
	return lacking
}

func (d download) makeFolders(tree store.Tree) error {
	err := os.MkdirAll(d.stage, 0o777)
	made := map[string]bool{".": true}
	for _, entry := range tree {
		dir := entry.Path
		if !entry.Mode.IsDir() {
			dir = path.Dir(dir)
		}
		if err == nil && !made[dir] {
			made[dir], err = true, os.MkdirAll(d.staged(dir), 0o777)
		}
	}
	return err
}

func (d download) write(p part, content []byte) error {
	file, err := os.OpenFile(d.staged(p.entry.Path), os.O_WRONLY|os.O_CREATE, p.entry.Mode.Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, p.start())
	return errors.Join(err, file.Close())
}

// finish makes the empty files, and gives all their times.
func (d download) finish(ctx context.Context, files store.Tree) error {
	err := inParallel(ctx, len(files), func(_ context.Context, i int, _ *buffer) error {
		if files[i].Size == 0 {
			if err := d.write(part{&files[i], 0}, nil); err != nil {
				return err
			}
		}
		return os.Chtimes(d.staged(files[i].Path), time.Time{}, time.Unix(0, files[i].ModTime))
	})
	found := 0
	err = errors.Join(err, filepath.WalkDir(d.stage, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found++
		}
		return err
	}))
	if err == nil && found < len(files) {
		return errs.Invalid("some of the names differ only in case or accents, which the disk of %s does not tell apart", d.dir)
	}
	return err
}
