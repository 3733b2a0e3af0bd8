package model

import "path"

// pathSet holds clean, relative paths with slashes.
type pathSet struct{ members, above map[string]bool }

func newPathSet(paths []string) pathSet {
	set := pathSet{map[string]bool{}, map[string]bool{}}
	for _, name := range paths {
		set.members[name] = true
		for dir := path.Dir(name); !set.above[dir]; dir = path.Dir(dir) {
			set.above[dir] = true
		}
	}
	return set
}

// covers reports whether a path is a member, or lies in one.
func (s pathSet) covers(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if s.members[name] {
			return true
		}
	}
	return false
}

// leadsTo reports whether a member lies in a folder.
func (s pathSet) leadsTo(dir string) bool { return s.above[dir] }
