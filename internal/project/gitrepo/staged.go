package gitrepo

import (
	"slices"
	"strconv"
	"strings"
)

// Staged reports whether the index differs from a commit within a folder, which is "" or ends
// in a slash. The commit is "" before the first one. What cannot be read counts as different.
func (x *Index) Staged(commit ID, folder string) bool {
	entries := x.Under(folder)
	for i := range entries {
		if entries[i].flags&(flagStage|flagIntentToAdd) != 0 {
			return true
		}
	}
	if commit == "" {
		return len(entries) > 0
	}
	c := comparison{objects: x.repo.objects(), cached: map[string]ID{}}
	defer c.close()
	id, err := c.treeOf(commit)
	if err != nil {
		return true
	}
	if x.trees != "" {
		if c.readCache(&cursor{rest: x.trees}, "", id); c.cached[""] == id {
			return false
		}
	}
	for name := range strings.SplitAfterSeq(folder, "/") {
		if name == "" {
			break
		}
		children, err := c.tree(id)
		at := slices.IndexFunc(children, func(e Entry) bool { return e.Path == name })
		if at < 0 {
			return err != nil || len(entries) > 0
		}
		id = children[at].ID
	}
	return !c.same(entries, folder, id)
}

type comparison struct {
	*objects
	cached map[string]ID // by folder: the tree that its entries in the index make up, where git has noted it
}

// readCache reads one folder of the cache-tree extension. It reads those below unless the folder is the expected tree.
func (c comparison) readCache(from *cursor, parent string, expected ID) {
	path := parent
	if name := from.until(0); name != "" {
		path += name + "/"
	}
	isValid := !strings.HasPrefix(from.until(' '), "-")
	children, _ := strconv.Atoi(from.until('\n'))
	if isValid {
		if c.cached[path] = ID(from.take(c.repo.idSize)); c.cached[path] == expected {
			return
		}
	}
	for ; children > 0 && !from.failed && len(path) < maxPath; children-- {
		if strings.HasPrefix(from.rest, "\x00") {
			from.fail() // only the top has no name
		}
		c.readCache(from, path, "")
	}
}

// same reports whether the entries of a folder make up a tree.
func (c comparison) same(entries []Entry, folder string, id ID) bool {
	if c.cached[folder] == id {
		return true
	}
	if len(entries) == 1 && entries[0].Path == folder {
		return entries[0].ID == id // a sparse folder
	}
	children, err := c.tree(id)
	if err != nil || len(folder) > maxPath {
		return false
	}
	if len(entries) == 0 {
		return len(children) == 0 // a few trees of empty trees can spell more paths than could be walked
	}
	for _, child := range children {
		if child.mode == kindFolder {
			inside := under(entries, folder+child.Path)
			if len(inside) > 0 && inside[0].Path != entries[0].Path || !c.same(inside, folder+child.Path, child.ID) {
				return false
			}
			entries = entries[len(inside):]
			continue
		}
		const significant = kindMask | 0o100
		if len(entries) == 0 || entries[0].Path[len(folder):] != child.Path || entries[0].ID != child.ID || (entries[0].mode^child.mode)&significant != 0 {
			return false
		}
		entries = entries[1:]
	}
	return len(entries) == 0
}
