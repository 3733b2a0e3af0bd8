// Package checkpoint keeps copies of a trainer's checkpoint folder, as generations of whole saves.
//
// A save is a step's folder, another top-level folder, or all the top-level files. A
// Copier lists the folder on the machine, judges which saves are whole (history.go
// while the command runs, ending.go afterwards), and makes a generation of those
// and of the last good copies of the others. Generations keeps them on the client's
// disk, and Versions in a bucket.
//
// A save is whole once none of its files is open for writing, and it has been at rest for a period. Also:
//
//   - One with fewer or much smaller files than the last, or with some files still from the last (mixed.go),
//     is waited for: 30 periods, and at least a minute. After that it counts as the saves' new shape.
//   - A trainer that is never at rest is copied between two saves, once three have shown its rhythm (frequent.go).
//     Without GNU tools on the machine, those must be 2 seconds apart.
//   - A log, or a file that is never closed, is copied as far as it went, and holds up nothing.
//   - A "latest" link or small pointer file is copied once the folder that it names has been (pointer.go).
//   - The copy of a save that the trainer deletes goes once there is a newer one. Empty folders are not kept.
package checkpoint

import (
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// save is a set of files that are copied together or not at all.
type save struct {
	name, pattern string
	files         []filesync.File // sorted by path
	state         []filesync.File // those that are no logs
	modified      int64           // when its state was last written; 0 if it has none
	size          int64           // of its state
}

func newSave(name string, files []filesync.File) save {
	s := save{name: name, pattern: pattern(name), files: files}
	for _, file := range files {
		if !file.Log {
			s.state, s.modified, s.size = append(s.state, file), max(s.modified, file.Modified), s.size+file.Size
		}
	}
	return s
}

func (s save) without(unwanted func(filesync.File) bool) save {
	return newSave(s.name, slices.DeleteFunc(slices.Clone(s.files), unwanted))
}

// saves are those of one folder, by name.
type saves map[string]save

func group(files []filesync.File) saves {
	byName := map[string][]filesync.File{}
	for _, file := range files {
		name := saveOf(file.Path)
		byName[name] = append(byName[name], file)
	}
	all := make(saves, len(byName))
	for name, files := range byName {
		all[name] = newSave(name, files)
	}
	return all
}

func (all saves) has(name string) bool {
	_, found := all[name]
	return found
}

func (all saves) files() (files []filesync.File) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		files = append(files, all[name].files...)
	}
	return files
}

// version tells one content of a file from the next. It has no ctime, which a hard link changes.
type version struct {
	size, modified int64
	inode          uint64
	link           string
}

func versionOf(file filesync.File) version {
	if file.Link != "" {
		return version{link: file.Link}
	}
	return version{size: file.Size, modified: file.Modified, inode: file.Inode}
}

func versions(files []filesync.File) map[string]version {
	byPath := make(map[string]version, len(files))
	for _, file := range files {
		byPath[file.Path] = versionOf(file)
	}
	return byPath
}

func sameFiles(x, y []filesync.File) bool {
	return slices.EqualFunc(x, y, func(a, b filesync.File) bool { return a.Path == b.Path && versionOf(a) == versionOf(b) })
}

// sameState reports whether two versions of a save differ in their logs at most.
func (s save) sameState(other save) bool {
	return len(other.files) > 0 && sameFiles(s.state, other.state)
}

func (s save) isOpen() bool {
	return slices.ContainsFunc(s.state, func(file filesync.File) bool { return file.Open })
}
