package runner

import (
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
)

// A bucket holds no links, so each stands there as what it leads to, with the same pieces.

const (
	mostLinkHops = 40
	// mostLinked bounds what links to folders with links can multiply to.
	mostLinked = 1_000_000
)

// linkedFolder is the shape of a listed folder.
type linkedFolder struct {
	links    map[string]string   // their texts
	children map[string][]string // of each folder
	listed   map[string]bool
}

func newLinkedFolder(files []filesync.File, others []string) linkedFolder {
	f := linkedFolder{links: map[string]string{}, children: map[string][]string{}, listed: map[string]bool{".": true}}
	for _, file := range files {
		if file.Link != "" {
			f.links[file.Path] = file.Link
		}
		f.add(file.Path)
	}
	for _, name := range others {
		f.add(name)
	}
	return f
}

func (f linkedFolder) add(name string) {
	for ; !f.listed[name]; name = path.Dir(name) {
		f.listed[name], f.children[path.Dir(name)] = true, append(f.children[path.Dir(name)], name)
	}
}

// resolve returns the listed file or folder that a path leads to.
func (f linkedFolder) resolve(name string) (_ string, found bool) {
	at, rest := ".", strings.Split(name, "/")
	for hops := 0; len(rest) > 0 && hops <= mostLinkHops; {
		next := path.Join(at, rest[0])
		if text, isLink := f.links[next]; isLink {
			rest = append(strings.Split(text, "/"), rest[1:]...)
			hops++
		} else if f.listed[next] {
			at, rest = next, rest[1:]
		} else {
			break
		}
	}
	return at, len(rest) == 0
}

// outwardLinks names the links that lead to nothing in the listing.
func outwardLinks(listing filesync.Listing) (names []string) {
	folder := newLinkedFolder(listing.Files, listing.Folders)
	for _, file := range listing.Files {
		if _, found := folder.resolve(file.Path); !found {
			names = append(names, file.Path)
		}
	}
	return names
}

// followLinks adds to a tree what the links among its listed files lead to.
func followLinks(tree store.Tree, files []filesync.File, mostAdded int) (_ store.Tree, skipped []filesync.Skip, _ error) {
	entries, paths := make(map[string]store.Entry, len(tree)), make([]string, len(tree))
	for i, entry := range tree {
		entries[entry.Path], paths[i] = entry, entry.Path
	}
	folder, visited := newLinkedFolder(files, paths), 0
	// above holds the links that have been followed on the way.
	var copyAs func(name, source string, above []string)
	copyAs = func(name, source string, above []string) {
		visited++
		if _, isLink := folder.links[source]; isLink {
			target, found := folder.resolve(source)
			above = append(slices.Clip(above), source)
			if !found {
				skipped = append(skipped, filesync.Skip{Path: name, Reason: "it is a dangling link"})
				return
			} else if slices.ContainsFunc(above, func(link string) bool { return inside(target, link) != "" }) {
				skipped = append(skipped, filesync.Skip{Path: name, Reason: "it links to a folder that holds it"})
				return
			}
			source = target
		}
		if entry, found := entries[source]; found {
			entry.Path = name
			tree = append(tree, entry)
		}
		for _, child := range folder.children[source] {
			if visited <= mostAdded {
				copyAs(path.Join(name, path.Base(child)), child, above)
			}
		}
	}
	for _, file := range files {
		if file.Link != "" {
			copyAs(file.Path, file.Path, nil)
		}
	}
	if visited > mostAdded {
		return nil, nil, errs.Invalid("its links lead to over %d files", mostAdded)
	}
	return tree, skipped, nil
}
