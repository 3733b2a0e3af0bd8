package checkpoint

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
)

func isLink(file filesync.File) bool { return file.Link != "" }

func linksAmong(files []filesync.File) []filesync.File {
	return slices.DeleteFunc(slices.Clone(files), func(file filesync.File) bool { return !isLink(file) })
}

// only returns the copies of those of the files that are no links.
func only(files []filesync.File, copies map[string]store.Entry) map[string]store.Entry {
	chosen := make(map[string]store.Entry, len(files))
	for _, file := range files {
		if file.Link == "" {
			chosen[file.Path] = copies[file.Path]
		}
	}
	return chosen
}

// withLinksFollowed gives each link the files that it leads to, which share their pieces.
func withLinksFollowed(files []filesync.File, copies map[string]store.Entry) map[string]store.Entry {
	all, links := only(files, copies), map[string]string{}
	names := slices.Sorted(maps.Keys(all))
	for _, file := range files {
		if file.Link != "" {
			links[file.Path] = path.Join(path.Dir(file.Path), file.Link)
		}
	}
	for link := range links {
		target := resolve(link, links)
		if _, isFile := slices.BinarySearch(names, target); isFile {
			all[link] = all[target]
		}
		first, _ := slices.BinarySearch(names, target+"/")
		for _, name := range names[first:] {
			if !strings.HasPrefix(name, target+"/") {
				break
			}
			all[link+name[len(target):]] = all[name]
		}
	}
	return all
}

// resolve returns a path with no link in it, or "" for a loop.
func resolve(name string, links map[string]string) string {
	const mostLinks = 40
	for range mostLinks {
		link := name
		for link != "." && link != "/" && links[link] == "" {
			link = path.Dir(link)
		}
		if links[link] == "" {
			return name
		}
		name = path.Join(links[link], name[len(link):])
	}
	return ""
}
