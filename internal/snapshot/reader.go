package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/store"
)

// filesAtOnce is well above the number of cores, since each new file waits for the disk.
const filesAtOnce = 32

// reader turns one listing of a folder into a tree.
type reader struct {
	Source
	files    store.Store
	writer   *store.Writer // nil: hash, and store nothing
	cache    cache
	listedAt time.Time
	listing  project.Listing
	digest   store.Hash // of all in the listing that decides the tree
	badLinks []string
	versions []version // by the listing's index
}

func newReader(ctx context.Context, files store.Store, source Source) (_ *reader, err error) {
	r := &reader{Source: source, files: files, cache: cache{files.CachePath(source.Dir)}, listedAt: time.Now()}
	if r.listing, err = project.List(ctx, source.Dir, source.Options); err != nil {
		return nil, err
	}
	sum, text := sha256.New(), []byte(nil)
	for i := range r.listing.Files {
		file := &r.listing.Files[i]
		if file.Mode.Type() == fs.ModeSymlink {
			if file.Target = linkWithin(source.Dir, *file); file.Target == "" {
				r.badLinks = append(r.badLinks, file.Path)
			}
		}
		text = appendStamp(text[:0], file)
		sum.Write(text)
	}
	r.digest = store.Hash(sum.Sum(nil))
	return r, nil
}

// appendStamp adds what changes when a file does. A folder's times are not kept.
func appendStamp(text []byte, file *project.File) []byte {
	text = append(append(append(append(text, file.Path...), 0), file.Target...), 0)
	text = binary.LittleEndian.AppendUint32(text, uint32(file.Mode))
	if !file.Mode.IsRegular() {
		return text
	}
	for _, n := range [...]uint64{uint64(file.Size), uint64(file.ModTime), uint64(file.ChangeTime), file.Inode} {
		text = binary.LittleEndian.AppendUint64(text, n)
	}
	if file.Vouched {
		return append(text, 1)
	}
	return append(text, 0)
}

// linkWithin returns a link's text for a copy of the folder, or "" if it leads out of it or nowhere.
func linkWithin(dir string, link project.File) string {
	root, rootErr := filepath.EvalSymlinks(dir)
	target, err := filepath.EvalSymlinks(filepath.Join(dir, link.Path))
	if inside, relErr := filepath.Rel(root, target); errors.Join(rootErr, err, relErr) != nil || !filepath.IsLocal(inside) {
		return ""
	}
	if text := filepath.ToSlash(link.Target); !filepath.IsAbs(link.Target) && path.Clean(text) == text && filepath.IsLocal(path.Join(path.Dir(link.Path), text)) {
		return text
	}
	text, _ := filepath.Rel(filepath.Join(root, path.Dir(link.Path)), target) // both are absolute
	return filepath.ToSlash(text)
}

// read reads the files that the cache does not know.
func (r *reader) read(ctx context.Context) (store.Tree, error) {
	known := r.cache.versions()
	r.versions = make([]version, len(r.listing.Files))
	var unread []int
	for i, file := range r.listing.Files {
		if !file.Mode.IsRegular() {
			continue
		}
		cached, found := known[keyOf(&file)]
		if found && (r.writer == nil || cached.HeldBack || r.files.Has(cached.Content)) {
			r.versions[i] = cached
		} else {
			unread = append(unread, i)
		}
	}
	r.reportSize(unread)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, i := range unread {
		group.Go(func() (err error) {
			r.versions[i], err = readFile(ctx, r.writer, filepath.Join(r.Dir, r.listing.Files[i].Path), r.listing.Files[i].Vouched)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return r.tree(), nil
}

func (r *reader) tree() store.Tree {
	tree := make(store.Tree, 0, len(r.listing.Files))
	for i, file := range r.listing.Files {
		entry := store.Entry{Path: file.Path, Mode: file.Mode & (fs.ModeType | fs.ModePerm), Link: file.Target}
		if runtime.GOOS == "windows" {
			entry.Mode &^= 0o022 // there every file seems to be writable by all
		}
		switch v := r.versions[i]; {
		case v.HeldBack, v.Gone, file.Mode.Type() == fs.ModeSymlink && file.Target == "":
			continue
		case file.Mode.IsRegular():
			entry.Size, entry.ModTime, entry.Content = v.Size, v.ModTime, v.Content
		}
		tree = append(tree, entry)
	}
	slices.SortFunc(tree, func(a, b store.Entry) int { return strings.Compare(a.Path, b.Path) })
	return tree
}

// remember caches what was read of the files whose stamps can be trusted.
func (r *reader) remember(whole summary) {
	known := make(map[key]version, len(r.versions))
	for i, file := range r.listing.Files {
		switch v := r.versions[i]; {
		case !file.Mode.IsRegular():
		case settled(file, r.listedAt) && v.Size == file.Size && v.ModTime == file.ModTime:
			known[keyOf(&file)] = v
		default:
			whole.Listing = store.Hash{}
		}
	}
	r.cache.save(whole, known)
}

// settled reports whether any write after the listing must give the file another stamp.
func settled(file project.File, listedAt time.Time) bool {
	tick := 20*time.Millisecond + 2*time.Duration(min(file.Size, 2<<30)) // one long write sets the time as it begins
	if file.ChangeTime%int64(time.Second) == 0 {
		tick += 3 * time.Second
	}
	return file.ChangeTime != 0 && file.ChangeTime < listedAt.Add(-tick).UnixNano()
}
