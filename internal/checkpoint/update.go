package checkpoint

import (
	"context"
	"maps"
	"path"
	"slices"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// update is the way from one generation to the next.
type update struct {
	comparison
	take saves
	// settled reports whether a deleted save has been gone for long enough that it is not just being replaced.
	settled func(deleted save) bool
	dropAll bool
}

// dropped names the saves in content that the trainer has deleted, and that a newer one there replaces.
func (u update) dropped(content saves) (names []string) {
	var current []save
	newest := map[string]save{} // by pattern
	for name, s := range content {
		if s.sameState(u.listed[name]) {
			current, newest[s.pattern] = append(current, s), slices.MaxFunc([]save{newest[s.pattern], s}, byAge)
		}
	}
	for name, deleted := range content {
		if u.listed.has(name) {
			continue
		}
		latest, hasSteps := newest[deleted.pattern]
		// One of another name must be large enough to be a save at all, which "latest" is not.
		replaces := func(other save) bool { return other.modified >= deleted.modified && other.size >= deleted.size/2 }
		switch {
		case u.dropAll, hasSteps && byAge(latest, deleted) > 0:
		case len(u.listedSteps[deleted.pattern]) > 0 || !u.settled(deleted) || !slices.ContainsFunc(current, replaces):
			continue
		}
		names = append(names, name)
	}
	return names
}

// apply fetches what the update takes, and adds a generation if that changes anything.
// taken lacks the saves that changed on the way, and a pointer to one that is not here.
func (c *Copier) apply(ctx context.Context, u update) (taken saves, _ error) {
	next := c.storage.draft(u.last)
	defer next.close()
	content, taken, err := u.merge(ctx, next)
	switch {
	case err != nil:
		return nil, err
	case len(taken) == 0 && len(content) == len(u.last.saves):
		return taken, c.storage.tidy(ctx, u.last)
	}
	return taken, next.commit(ctx, content)
}

// merge returns the saves of the next generation, and those of them that it has taken.
func (u update) merge(ctx context.Context, next draft) (content, taken saves, _ error) {
	copyOf := copiesAmong(u.last.saves)
	isHere := func(file filesync.File) bool { return copyOf(file) != "" }
	taken = maps.Clone(u.take)
	if wanted := slices.DeleteFunc(u.take.files(), isHere); len(wanted) > 0 {
		changed, err := next.fetch(ctx, wanted)
		if err != nil {
			return nil, nil, err
		}
		for _, path := range changed {
			delete(taken, saveOf(path))
		}
	}

	var behind []string
	for name, s := range u.listed {
		if !taken.has(name) && !s.sameState(u.last.saves[name]) {
			behind = append(behind, name)
		}
	}
	for name, s := range taken {
		if len(behind) == 0 {
			break
		}
		texts, err := pointers(ctx, next, s.without(isHere))
		if err != nil {
			return nil, nil, err
		}
		if len(texts) > 0 && slices.ContainsFunc(behind, func(name string) bool { return pointsTo(texts, name) }) {
			delete(taken, name)
		}
	}
	content = maps.Clone(u.last.saves)
	maps.Copy(content, taken)
	makeWay(content, taken)

	if dropped := u.dropped(content); len(dropped) > 0 {
		texts, err := pointers(ctx, next, slices.Collect(maps.Values(content))...)
		if err != nil {
			return nil, nil, err
		}
		for _, name := range dropped {
			if u.dropAll || !pointsTo(texts, name) {
				delete(content, name)
			}
		}
	}
	return content, taken, nil
}

// makeWay takes out of the older saves a file whose name is now a folder's, and the reverse.
func makeWay(content, taken saves) {
	files, folders := map[string]bool{}, map[string]bool{}
	for _, file := range taken.files() {
		files[file.Path] = true
		for folder := path.Dir(file.Path); folder != "."; folder = path.Dir(folder) {
			folders[folder] = true
		}
	}
	for name, s := range content {
		switch {
		case taken.has(name):
		case liesIn(name, files):
			delete(content, name)
		case slices.ContainsFunc(s.files, func(file filesync.File) bool { return folders[file.Path] }):
			content[name] = s.without(func(file filesync.File) bool { return folders[file.Path] })
		}
	}
}

func liesIn(name string, paths map[string]bool) bool {
	return name != "." && (paths[name] || liesIn(path.Dir(name), paths))
}

// largestBacklog is how much of earlier steps is fetched along with the newest.
const largestBacklog = 256 << 20

// newestFirst leaves a large backlog for a later generation, so that it does not delay the save that a restart needs.
func newestFirst(whole saves) saves {
	newest, backlog := saves{}, int64(0)
	for _, steps := range byPattern(whole) {
		last := len(steps) - 1
		newest[steps[last].name] = steps[last]
		for _, earlier := range steps[:last] {
			backlog += earlier.size
		}
	}
	if backlog > largestBacklog {
		return newest
	}
	return whole
}

// copiesAmong returns what finds the path of a version's copy, also of one that the trainer has renamed since; "" if there is none.
func copiesAmong(copied saves) func(filesync.File) string {
	files := copied.files()
	byPath, byVersion := versions(files), map[version]string{}
	for _, file := range files {
		if file.Inode != 0 && file.Link == "" {
			byVersion[versionOf(file)] = file.Path
		}
	}
	return func(file filesync.File) string {
		if known, found := byPath[file.Path]; found && known == versionOf(file) {
			return file.Path
		}
		return byVersion[versionOf(file)]
	}
}
