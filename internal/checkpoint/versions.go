package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// Versions is one run's copies of its checkpoint in a bucket. Each generation is a version, with paths from the working folder:
//
//	<Checkpoint>/                     whole saves, with links followed
//	<Checkpoint>.unverified-<RunID>/  saves that a command's end may have cut off
//
// The version's note is the manifest, from which a machine gets its links back.
type Versions struct {
	Artifacts         *artifact.Store
	Name              string
	Checkpoint, RunID string
	// Origin and Notify may be nil.
	Origin func() *artifact.Origin
	Notify event.Listener
}

func (v Versions) name() artifact.Name { return artifact.Name{Kind: artifact.Checkpoint, Name: v.Name} }

// View says where users find the newest generation.
func (v Versions) View() string { return v.shown(v.Checkpoint) }

func (v Versions) shown(folder string) string {
	return path.Join("runs", v.RunID, folder) + " of " + v.Artifacts.Location()
}

func (v Versions) notify(news event.Event) {
	if v.Notify != nil {
		v.Notify(news)
	}
}

// Stored is a generation in a bucket.
type Stored struct {
	generation
	artifacts *artifact.Store
	version   artifact.Version
	contents  artifact.Contents
	intact    saves
	// The files under the two folders, by their paths there.
	copies, aside map[string]store.Entry
	// unreadable holds the later versions that are damaged.
	unreadable []artifact.Version
}

// Exists reports whether there is a generation, even an empty one.
func (s Stored) Exists() bool { return s.version.Number > 0 }

// Files lists the saves whose copies are whole, and the paths of the others.
func (s Stored) Files() (intact []filesync.File, spoilt []string) {
	for _, file := range s.saves.files() {
		if !s.intact.has(saveOf(file.Path)) {
			spoilt = append(spoilt, file.Path)
		}
	}
	return s.intact.files(), spoilt
}

// Newest returns the newest generation that can be read. It is empty if there is none.
func (v Versions) Newest(ctx context.Context) (Stored, error) { return v.newest(ctx, Stored{}) }

// newest reads no list of files that seen has.
func (v Versions) newest(ctx context.Context, seen Stored) (Stored, error) {
	var unreadable []artifact.Version
	version, err := v.Artifacts.Find(ctx, v.name(), 0)
	for {
		found := Stored{intact: saves{}}
		if err == nil {
			found, err = v.read(ctx, version, seen)
		}
		switch {
		case errors.Is(err, errs.ErrNotFound) && version.Number > 0:
			// Another client has added a newer one meanwhile.
			version, err = v.Artifacts.Find(ctx, v.name(), 0)
		case errors.Is(err, store.ErrDamaged):
			unreadable = append(unreadable, version)
			version, err = v.before(ctx, version.Number)
		case err == nil, errors.Is(err, errs.ErrNotFound):
			found.artifacts, found.unreadable = v.Artifacts, unreadable
			return found, nil
		default:
			return Stored{}, err
		}
	}
}

// before returns the newest version under a number whose record can be read, or errs.ErrNotFound.
func (v Versions) before(ctx context.Context, number int) (artifact.Version, error) {
	older, err := v.older(ctx, number)
	if err != nil || len(older) == 0 {
		return artifact.Version{}, cmp.Or(err, errs.ErrNotFound)
	}
	return older[len(older)-1], nil
}

func (v Versions) older(ctx context.Context, number int) ([]artifact.Version, error) {
	all, err := v.Artifacts.Versions(ctx, v.name())
	if errors.Is(err, store.ErrDamaged) {
		err = nil
	}
	return slices.DeleteFunc(all, func(version artifact.Version) bool { return version.Number >= number }), err
}

func (v Versions) read(ctx context.Context, version artifact.Version, seen Stored) (Stored, error) {
	s := Stored{version: version, contents: seen.contents}
	sizes, err := v.Artifacts.IntactSizes(ctx, v.name())
	if err != nil {
		return s, err
	}
	isLost := func(piece store.Piece) bool { return piece.Offset+piece.Size > sizes[piece.Object] }
	if seen.version.Tree != version.Tree || isLost(version.Tree) {
		if s.contents, err = v.Artifacts.Read(ctx, version); err != nil {
			return s, err
		}
	}
	var note manifest
	if err := json.Unmarshal(s.contents.Note, &note); err != nil {
		return s, errs.Errorf("its manifest %w: %w", store.ErrDamaged, err)
	}
	s.generation = note.generation()
	s.copies, s.aside = filesUnder(s.contents, v.Checkpoint), filesUnder(s.contents, unverified(v.Checkpoint, v.RunID))
	isCut := func(entry store.Entry) bool { return slices.ContainsFunc(entry.Pieces, isLost) }
	s.intact = maps.Clone(s.saves)
	for _, file := range s.saves.files() {
		if entry, found := s.copies[file.Path]; file.Link == "" && (!found || isCut(entry)) {
			delete(s.intact, saveOf(file.Path))
		}
	}
	maps.DeleteFunc(s.aside, func(_ string, entry store.Entry) bool { return isCut(entry) })
	return s, nil
}

func filesUnder(contents artifact.Contents, folder string) map[string]store.Entry {
	sub, _ := contents.Sub(folder)
	return byPath(sub.Tree)
}

func byPath(tree store.Tree) map[string]store.Entry {
	files := make(map[string]store.Entry, len(tree))
	for _, entry := range tree {
		if entry.Mode.IsRegular() {
			files[entry.Path] = entry
		}
	}
	return files
}

// begin goes on with an upload that was interrupted.
func (v Versions) begin(ctx context.Context) (*artifact.Upload, error) {
	return v.Artifacts.Begin(ctx, v.name(), "generation")
}

// commit adds the version of next's generation, copies and aside, and then deletes the older ones.
func (v Versions) commit(ctx context.Context, upload *artifact.Upload, next Stored) error {
	contents := artifact.Contents{Tree: placed(v.Checkpoint, withLinksFollowed(next.saves.files(), next.copies))}
	contents.Tree = append(contents.Tree, placed(unverified(v.Checkpoint, v.RunID), next.aside)...)
	contents, err := upload.AddStored(ctx, contents)
	if err != nil {
		return err
	}
	if contents.Note, err = json.Marshal(next.manifest()); err != nil {
		return err
	}
	var origin *artifact.Origin
	if v.Origin != nil {
		origin = v.Origin()
	}
	version, err := upload.Commit(ctx, contents, origin)
	if err != nil {
		return err
	}
	_ = v.deleteBefore(ctx, version.Number, next.unreadable) // the next generation tries again
	return nil
}

func (v Versions) deleteBefore(ctx context.Context, number int, unreadable []artifact.Version) error {
	older, err := v.older(ctx, number)
	if err != nil {
		return err
	}
	return v.Artifacts.Delete(ctx, append(older, unreadable...)...)
}

// Remove deletes every generation.
func (v Versions) Remove(ctx context.Context) error {
	newest, err := v.Newest(ctx)
	if err == nil {
		err = v.deleteBefore(ctx, newest.version.Number+1, newest.unreadable)
	}
	if errors.Is(err, artifact.ErrNotFreed) {
		return nil
	}
	return err
}

func placed(folder string, files map[string]store.Entry) (tree store.Tree) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		entry := files[name]
		entry.Path = path.Join(folder, name)
		tree = append(tree, entry)
	}
	return tree
}
