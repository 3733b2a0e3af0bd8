package filesync

import (
	"context"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/project/ignore"
)

const (
	ignoreFile    = ".gitignore"
	maxIgnoreFile = 1 << 20
)

// filter applies Exclude and GitIgnore. A folder on this machine follows the rules of a project.
// Of one on a sandbox only the ignore files are read, and they apply from the nearest outwards.
type filter struct {
	exclude   ignore.Rules
	gitIgnore bool

	local    *project.Filter
	searched map[string]bool // ignored folders that are copied only if something in them is

	inside map[string]ignore.Rules // by folder
	above  []outerRules            // nearest first
}

// outerRules come from the repository around the root.
type outerRules struct {
	rules  ignore.Rules
	prefix string // leads from their folder to the root; "" or ends in a slash
}

func newFilter(options Options) *filter {
	return &filter{
		exclude:   ignore.Lines(options.Exclude),
		gitIgnore: options.GitIgnore,
		searched:  map[string]bool{},
		inside:    map[string]ignore.Rules{},
	}
}

func (f *filter) excludes(e *entry) bool {
	isFolder := e.kind == folder
	if f.local != nil {
		choice := f.local.Choose(e.path, isFolder)
		if choice == project.Search {
			f.searched[e.path] = true
		}
		return choice == project.Skip
	}
	if ignored, decided := f.exclude.Match(e.path, isFolder); decided || !f.gitIgnore {
		return ignored
	}
	dir, name := split(e.path)
	if name == ".git" {
		return true
	}
	for ; dir != "."; dir = parent(dir) {
		if ignored, decided := f.inside[dir].Match(e.path[len(dir)+1:], isFolder); decided {
			return ignored
		}
	}
	if ignored, decided := f.inside["."].Match(e.path, isFolder); decided {
		return ignored
	}
	for _, outer := range f.above {
		if ignored, decided := outer.rules.Match(outer.prefix+e.path, isFolder); decided {
			return ignored
		}
	}
	return false
}

// readIn reads the ignore files of some listed folders.
func (f *filter) readIn(ctx context.Context, from reader, l *listing, folders []string) error {
	if f.local != nil {
		return f.enterLocal(l, folders)
	}
	var files []*entry
	for _, dir := range folders {
		name := join(dir, ignoreFile)
		if i := slices.IndexFunc(l.folders[dir], func(e *entry) bool { return e.path == name && e.kind == regular }); i >= 0 {
			files = append(files, l.folders[dir][i])
		}
	}
	rules, err := readRules(ctx, from, files)
	for name, r := range rules {
		f.inside[parent(name)] = r
	}
	return err
}

func (f *filter) enterLocal(l *listing, folders []string) error {
	for _, dir := range folders {
		has := func(name string) bool {
			path := join(dir, name)
			return slices.ContainsFunc(l.folders[dir], func(e *entry) bool { return e.path == path })
		}
		if err := f.local.Enter(dir, has); err != nil {
			return err
		}
	}
	return nil
}

// readAbove reads the ignore files between the root and the top of its repository, if it is in one.
func (f *filter) readAbove(ctx context.Context, from reader, realRoot string) error {
	const localExcludes = ".git/info/exclude"
	names := strings.Split(strings.Trim(realRoot, "/"), "/")
	names = names[max(len(names)-maxDepth, 0):]
	up := func(levels int, name string) string { return strings.Repeat("../", levels) + name }
	var paths []string
	for levels := range len(names) + 1 {
		paths = append(paths, up(levels, ".git"), up(levels, localExcludes), up(levels, ignoreFile))
	}
	found, err := from.stat(ctx, paths)
	if err != nil {
		return err
	}

	var files []*entry
	var prefixes []string
	consider := func(levels int, name string) {
		if e := found[up(levels, name)]; e != nil && e.kind == regular {
			files = append(files, e)
			prefixes = append(prefixes, strings.TrimPrefix(strings.Join(names[len(names)-levels:], "/")+"/", "/"))
		}
	}
	levels := 0
	for found[up(levels, ".git")] == nil {
		if levels++; levels > len(names) {
			return nil
		}
		consider(levels, ignoreFile)
	}
	consider(levels, localExcludes)
	rules, err := readRules(ctx, from, files)
	for i, file := range files {
		f.above = append(f.above, outerRules{rules[file.path], prefixes[i]})
	}
	if f.rootIsIgnored(levels) {
		// It was asked for by name, and the repository's rules are not about its content.
		f.above = nil
	}
	return err
}

func (f *filter) rootIsIgnored(levels int) bool {
	for up := range levels {
		for _, outer := range f.above {
			names := strings.Split(outer.prefix, "/")
			if keep := len(names) - 1 - up; keep > 0 {
				if ignored, decided := outer.rules.Match(strings.Join(names[:keep], "/"), true); ignored {
					return true
				} else if decided {
					break
				}
			}
		}
	}
	return false
}

func readRules(ctx context.Context, from reader, files []*entry) (map[string]ignore.Rules, error) {
	for _, file := range files {
		if file.size > maxIgnoreFile {
			return nil, errs.Invalid("%s is larger than 1 MiB, the limit for an ignore file", file.path)
		}
	}
	rules := map[string]ignore.Rules{}
	for batch := range slices.Chunk(files, 32) {
		contents, err := from.readFiles(ctx, batch)
		if err != nil {
			return nil, err
		}
		for i, c := range contents {
			if !c.whole || c.after != batch[i].stamp {
				return nil, errs.Errorf("%s %w", batch[i].path, ErrChanged)
			}
			rules[batch[i].path] = ignore.Parse(c.data)
		}
	}
	return rules, nil
}
