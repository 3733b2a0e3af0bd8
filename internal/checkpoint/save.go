// Package checkpoint keeps local copies of a trainer's checkpoint folder, as generations of whole saves.
//
// A save is one top-level folder, or all the top-level files. A Copier lists the
// folder on the machine, judges which saves are whole (history.go while the
// command runs, ending.go afterwards), and makes a generation of those and of
// the last good copies of the others.
package checkpoint

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// topLevel names the save of the files that lie in no folder.
const topLevel = "."

// save is a set of files that are copied together or not at all.
type save struct {
	name  string
	files []filesync.File // sorted by path
}

// saves are those of one folder, by name.
type saves map[string]save

func saveOf(path string) string {
	if folder, _, nested := strings.Cut(path, "/"); nested {
		return folder
	}
	return topLevel
}

func group(files []filesync.File) saves {
	all := saves{}
	for _, file := range files {
		name := saveOf(file.Path)
		all[name] = save{name, append(all[name].files, file)}
	}
	return all
}

func (all saves) files() (files []filesync.File) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		files = append(files, all[name].files...)
	}
	return files
}

// withoutLogs returns the files that make up the trainer's state.
func (s save) withoutLogs() []filesync.File {
	return slices.DeleteFunc(slices.Clone(s.files), func(file filesync.File) bool { return file.Log })
}

// modified is when its state was last written; 0 if it holds only logs.
func (s save) modified() (latest int64) {
	for _, file := range s.withoutLogs() {
		latest = max(latest, file.Modified)
	}
	return latest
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

func sameFiles(x, y []filesync.File) bool {
	return slices.EqualFunc(x, y, func(a, b filesync.File) bool { return a.Path == b.Path && versionOf(a) == versionOf(b) })
}

// sameState reports whether two versions of a save differ in their logs at most.
func (s save) sameState(other save) bool {
	return len(other.files) > 0 && sameFiles(s.withoutLogs(), other.withoutLogs())
}

var (
	digits = regexp.MustCompile(`\d+`)
	// The numbers in such a name count the pieces of one save, not steps.
	shardName = regexp.MustCompile(`(?i)(shard|rank|part|layer|worker|expert)[_-]?\d|\d[_-]of[_-]\d|\.distcp$`)
)

// pattern is the same for names that differ only in the step: "step-#".
func pattern(name string) string {
	if shardName.MatchString(name) {
		return name
	}
	return digits.ReplaceAllString(name, "#")
}

// role is the same for a file and for the one that takes its place in the next save.
func role(path string) string {
	folder, rest, nested := strings.Cut(path, "/")
	if !nested || pattern(folder) == folder {
		return pattern(path)
	}
	// In a step's folder, only a number that repeats the step is one. A single digit may as well count shards.
	if step := digits.FindString(folder); len(step) > 1 {
		rest = digits.ReplaceAllStringFunc(rest, func(number string) string {
			if number == step {
				return "#"
			}
			return number
		})
	}
	return pattern(folder) + "/" + rest
}

// survey is the machine's saves beside the copied ones.
type survey struct {
	last   generation
	listed saves
}

// predecessor returns the save that shows what s looks like when it is whole: its own last copy, else the step before.
func (found survey) predecessor(s save) save {
	if own, copied := found.last.saves[s.name]; copied {
		return own
	}
	var latest save
	for _, all := range []saves{found.last.saves, found.listed} {
		for name, other := range all {
			earlier := s.modified() == 0 || other.modified() <= s.modified()
			if name != s.name && earlier && pattern(name) == pattern(s.name) && other.modified() > latest.modified() {
				latest = other
			}
		}
		if latest.name != "" {
			break
		}
	}
	return latest
}

// looksUnfinished compares a save with its predecessor. It may go without a
// file which its saves never rewrote, once something later has been written.
func (found survey) looksUnfinished(s save, period int64) bool {
	before := found.predecessor(s)
	if before.name != s.name {
		return s.fallsShortOf(before)
	}
	old, now := versions(before.files), versions(s.files)
	wrote := slices.ContainsFunc(s.withoutLogs(), func(file filesync.File) bool { return old[file.Path] != versionOf(file) })
	last := s.modified()
	before.files = slices.DeleteFunc(before.withoutLogs(), func(file filesync.File) bool {
		_, present := now[file.Path]
		return !present && !found.last.rewritten[file.Path] && (wrote || last-file.Modified >= period)
	})
	return s.fallsShortOf(before)
}

// sizes holds the size of the newest file in each role.
func (s save) sizes() map[string]int64 {
	sizes, modified := map[string]int64{}, map[string]int64{}
	for _, file := range s.withoutLogs() {
		if role := role(file.Path); file.Modified >= modified[role] {
			sizes[role], modified[role] = file.Size, file.Modified
		}
	}
	return sizes
}

// fallsShortOf reports whether s has only some of its predecessor's files, or one that is much smaller.
func (s save) fallsShortOf(before save) bool {
	sizes, expected := s.sizes(), before.sizes()
	shared := 0
	for role, size := range sizes {
		if full, found := expected[role]; found {
			if muchSmaller(size, full) {
				return true
			}
			shared++
		}
	}
	return shared == len(sizes) && shared < len(expected)
}

// muchSmaller lets small files, such as a step's figures, vary freely.
func muchSmaller(size, full int64) bool {
	return size == 0 && full > 0 || full >= 64<<10 && size < full/10*9
}
