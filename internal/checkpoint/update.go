package checkpoint

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// update is the way from one generation to the next.
type update struct {
	survey
	take saves
	// A save that the trainer has deleted stays until there is a newer one, and mayDrop agrees.
	mayDrop func(deleted, newer save) bool
	dropAll bool
}

// dropped names the saves in content that the trainer has deleted, and that can go.
func (u update) dropped(content saves) (names []string) {
	for name, deleted := range content {
		if u.listed[name].name != "" {
			continue
		}
		replaced := slices.ContainsFunc(slices.Collect(maps.Values(content)), func(other save) bool {
			current := other.name != name && other.sameState(u.listed[other.name])
			return current && other.modified() >= deleted.modified() && u.mayDrop(deleted, other)
		})
		if replaced || u.dropAll {
			names = append(names, name)
		}
	}
	return names
}

// apply fetches what the update takes, and adds a generation if that changes anything.
// taken lacks the saves that changed on the way, and a pointer to one that is not here.
func (c *Copier) apply(ctx context.Context, u update) (taken saves, _ error) {
	g := c.generations
	incoming, lastDir := g.path("incoming"), g.dir(u.last)
	source := copiesIn(lastDir, u.last.saves)
	var wanted, wantedAtTop []filesync.File
	for _, file := range u.take.files() {
		if source(file) != "" {
			continue
		}
		if wanted = append(wanted, file); saveOf(file.Path) == topLevel {
			wantedAtTop = append(wantedAtTop, file)
		}
	}
	taken = maps.Clone(u.take)
	if len(wanted) > 0 {
		changed, err := c.folder.Fetch(ctx, incoming, wanted)
		if err != nil {
			return nil, err
		}
		for _, path := range changed {
			delete(taken, saveOf(path))
		}
	}

	content := maps.Clone(u.last.saves)
	maps.Copy(content, taken)
	newPointers := pointers(incoming, wantedAtTop)
	for name, s := range u.listed {
		if name != topLevel && !s.sameState(content[name]) && pointsTo(newPointers, name) {
			delete(taken, topLevel)
		}
	}
	content = maps.Clone(u.last.saves)
	maps.Copy(content, taken)

	// A pointer that has yet to be replaced keeps the folder that it names.
	var oldPointers []string
	if top := content[topLevel]; !top.sameState(u.listed[topLevel]) && !u.dropAll {
		oldPointers = pointers(lastDir, top.files)
	}
	for _, name := range u.dropped(content) {
		if !pointsTo(oldPointers, name) {
			delete(content, name)
		}
	}
	if len(taken) == 0 && len(content) == len(u.last.saves) {
		return taken, g.show(u.last)
	}
	return taken, g.add(u.last, content, func(file filesync.File) string {
		if copied := source(file); copied != "" {
			return copied
		}
		return filepath.Join(incoming, file.Path)
	})
}

// copiesIn returns what finds a version's copy in a generation, also one that the trainer has renamed since; "" if there is none.
func copiesIn(dir string, copied saves) func(filesync.File) string {
	files := copied.files()
	byPath, byVersion := versions(files), map[version]string{}
	for _, file := range files {
		if file.Inode != 0 && file.Link == "" {
			byVersion[versionOf(file)] = file.Path
		}
	}
	return func(file filesync.File) string {
		if known, found := byPath[file.Path]; found && known == versionOf(file) {
			return filepath.Join(dir, file.Path)
		}
		if path, found := byVersion[versionOf(file)]; found {
			return filepath.Join(dir, path)
		}
		return ""
	}
}
