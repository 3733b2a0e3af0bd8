package filesync

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// unpinTimeout bounds the clean-up after a Fetch that failed. The next one removes a pin that is left.
const unpinTimeout = 2 * time.Second

// Fetch copies listed versions of files from a remote folder into a local one,
// durably, with their modes and times. Changed names those that were gone or no
// longer that version; they are left out, and the others arrive. Calls for one
// remote folder take turns.
func (s *Syncer) Fetch(ctx context.Context, remote, local string, files []File) (changed []string, _ Result, _ error) {
	return s.newTransfer(Options{Durable: true}).fetch(ctx, remote, local, files)
}

func (t *transfer) fetch(ctx context.Context, remote, local string, files []File) ([]string, Result, error) {
	f := &fetcher{transfer: t, changed: map[string]bool{}}
	var err error
	if f.versions, err = byPath(files); err != nil {
		return nil, Result{}, err
	}
	f.ledger = t.openLedger()
	defer f.release(ctx, remote)
	result, err := f.attempts(ctx, local, remote, func(a *attempt, here, there place, v *visit) error {
		a.from, a.to = there, here
		return f.try(ctx, a, v)
	})
	f.failed = err != nil
	return slices.Sorted(maps.Keys(f.changed)), result, err
}

// byPath refuses files that no listing could hold.
func byPath(files []File) (map[string]File, error) {
	here := place{system: runtime.GOOS}
	versions, taken := make(map[string]File, len(files)), map[string]bool{}
	for _, file := range files {
		names := strings.Split(file.Path, "/")
		switch {
		case checkPath(file.Path) != nil || slices.ContainsFunc(names, func(name string) bool { return !here.allowsName(name) }):
			return nil, errs.Invalid("%.200q is not a path inside a folder", file.Path)
		case file.Link != "" && (!staysInside(file.Path, file.Link) || here.system == "windows" && strings.ContainsAny(file.Link, `\:`)):
			return nil, errs.Invalid("the link %q leads out of its folder", file.Path)
		case file.Size < 0:
			return nil, errs.Invalid("%q has a negative size", file.Path)
		case taken[here.key(file.Path)]:
			return nil, errs.Invalid("%q is asked for twice", file.Path)
		}
		versions[file.Path], taken[here.key(file.Path)] = file, true
	}
	for _, file := range files {
		for dir := parent(file.Path); dir != "."; dir = parent(dir) {
			if taken[here.key(dir)] {
				return nil, errs.Invalid("%q is asked for both as a file and as a folder", dir)
			}
		}
	}
	return versions, nil
}

// isIn reports whether a file with this stamp holds this version.
func (f File) isIn(now stamp) bool {
	if f.Inode != 0 && now.inode != 0 && f.Inode != now.inode {
		return false
	}
	return now.size == f.Size && now.mtime == f.Modified || f.Log && now.size > f.Size
}

// fetcher is a transfer whose source is a pin rather than a scan.
type fetcher struct {
	*transfer
	changed map[string]bool
	turn    chan struct{} // nil until it is ours
	pin     *pin
	failed  bool
}

// takeTurn waits for other calls, which would take this one's pin for a stale one.
func (f *fetcher) takeTurn(ctx context.Context, folder string) error {
	if f.turn != nil {
		return nil
	}
	shared, _ := f.fetching.LoadOrStore(folder, make(chan struct{}, 1))
	select {
	case shared.(chan struct{}) <- struct{}{}:
		f.turn, f.pin = shared.(chan struct{}), newPin(folder)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fetcher) release(ctx context.Context, remote string) {
	if f.turn == nil {
		return
	}
	defer func() { <-f.turn }()
	if f.pin.real == "" {
		return
	}
	if f.failed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), unpinTimeout)
		defer cancel()
	}
	_ = f.visit(ctx, remote, func(_ place, v *visit) error { return f.pin.remove(ctx, v) })
}

func (f *fetcher) try(ctx context.Context, a *attempt, v *visit) error {
	if err := f.takeTurn(ctx, a.from.path); err != nil {
		return err
	}
	var wanted []string
	var entries []*entry
	for _, name := range slices.Sorted(maps.Keys(f.versions)) {
		if link := f.versions[name].Link; link != "" {
			entries = append(entries, &entry{path: name, kind: symlink, link: link})
		} else if f.sent[name] == nil && !f.changed[name] {
			wanted = append(wanted, name)
		}
	}
	now, err := f.pin.add(ctx, v, a.from, wanted)
	if err != nil {
		return err
	}
	source := &pinnedTree{tree: a.from.at("/"), at: map[string]string{}}
	found, err := f.locate(ctx, source, wanted)
	if err != nil {
		return err
	}
	for _, name := range wanted {
		if file := f.versions[name]; found[name] == nil {
			f.changed[name] = true
		} else {
			listed := stamp{size: file.Size, mtime: file.Modified, ctime: found[name].ctime, inode: found[name].inode}
			entries = append(entries, &entry{path: name, kind: regular, perm: file.Mode.Perm(), stamp: listed})
		}
	}
	a.source, a.listedAt = source, time.Now()
	a.scan = newScan(source, f.options, true, a.to)
	a.scan.listing, a.scan.entries = newListing(now), withFolders(entries)
	a.scan.listing.root = newFolder(".")
	if err := f.copy(ctx, a, found); err != nil {
		return err
	}
	return f.tidy(&localTree{root: a.to.path})
}

// locate finds a place that still holds each version, and returns the files as they are there.
func (f *fetcher) locate(ctx context.Context, source *pinnedTree, wanted []string) (map[string]*entry, error) {
	found := map[string]*entry{}
	if f.pin.real == "" {
		return found, nil
	}
	wanted = slices.Clone(wanted)
	for choice := 0; len(wanted) > 0 && choice < len(f.pin.places(wanted[0])); choice++ {
		for _, name := range wanted {
			source.at[name] = f.pin.places(name)[choice]
		}
		there, err := source.stat(ctx, wanted)
		if err != nil {
			return nil, err
		}
		wanted = slices.DeleteFunc(wanted, func(name string) bool {
			if e := there[name]; e != nil && e.kind == regular && f.versions[name].isIn(e.stamp) {
				found[name] = e
			}
			return found[name] != nil
		})
	}
	return found, nil
}

func newFolder(path string) *entry {
	return &entry{path: path, kind: folder, perm: 0o755, stamp: stamp{mtime: time.Now().UnixNano()}}
}

// withFolders adds the folders that lead to some files, parents before children.
func withFolders(files []*entry) []*entry {
	seen := map[string]bool{".": true}
	entries := slices.Clone(files)
	for _, e := range files {
		for dir := parent(e.path); !seen[dir]; dir = parent(dir) {
			seen[dir], entries = true, append(entries, newFolder(dir))
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.path, b.path) })
	return entries
}

func (f *fetcher) copy(ctx context.Context, a *attempt, current map[string]*entry) error {
	existing, err := a.surveyFolder(ctx, nil)
	if err != nil {
		return err
	}
	p, err := a.plan(ctx, existing)
	if err != nil {
		return err
	}
	// A batch carries whole files, however little of a log is wanted.
	p.small = slices.DeleteFunc(p.small, func(j *job) bool {
		grown := j.kind == regular && current[j.path].size > smallFile
		if grown {
			p.large = append(p.large, j)
		}
		return grown
	})
	err = a.carryOut(ctx, p)
	for _, name := range a.unsteady {
		f.changed[name] = true
	}
	return vanished(err)
}

// tidy removes the partial copies of what was left out, and the folders that are empty without it.
func (f *fetcher) tidy(dest *localTree) error {
	tags := map[string]map[string]bool{}
	for changed := range f.changed {
		dir, name := split(changed)
		if tags[dir] == nil {
			tags[dir] = map[string]bool{}
		}
		tags[dir][tag(name)] = true
	}
	return dest.inRoot(func(root *os.Root) error {
		for dir := range tags {
			children, _ := fs.ReadDir(root.FS(), dir) // it may never have been made
			for _, child := range children {
				if temp, ok := parseTemp(child.Name()); ok && tags[dir][temp.file] {
					if err := root.Remove(join(dir, child.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
						return err
					}
				}
			}
			for ; dir != "."; dir = parent(dir) {
				if info, err := root.Lstat(dir); err == nil && (!info.IsDir() || root.Remove(dir) != nil) {
					break
				}
			}
		}
		return nil
	})
}
