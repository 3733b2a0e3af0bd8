package filesync

import (
	"context"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/project"
)

const largeScan = 500

// scan decides what of the source is to be copied.
type scan struct {
	source   reader
	options  Options
	download bool
	to       place
	filter   *filter
	pattern  pattern
	writers  survey
	apart    []string // for the first query
	// provesLarge, if set, is called once the scan has taken largeScan entries.
	provesLarge func()
	// keepDangling keeps a link that leads nowhere, if it stays inside.
	keepDangling bool

	listing *listing
	entries []*entry // parents before children; followed links stand as what they lead to
	skipped []Skip
	gone    []string          // folders that were listed in their parent, and then not found
	spared  map[string]bool   // in the source but not copied, so Mirror leaves it
	real    map[string]string // the real paths of followed links
	matched int
	single  string // the destination's name, if the source is one file
}

func newScan(source reader, options Options, download bool, to place) *scan {
	return &scan{
		source: source, options: options, download: download, to: to,
		filter: newFilter(options), pattern: parsePattern(options.Select),
		spared: map[string]bool{}, real: map[string]string{},
	}
}

func (s *scan) query(folders []string) query {
	// Ignore files are read, and a pattern is tried, level by level, so that a folder that they rule out is never walked.
	deep := !s.options.GitIgnore && !slices.ContainsFunc(folders, func(dir string) bool { return s.pattern.reach(dir) < aboveAny })
	return query{folders: folders, deep: deep, prune: append(slices.Clip(s.filter.exclude.Names()), pinPrefix+"*")}
}

func (s *scan) run(ctx context.Context) (err error) {
	level := []string{"."}
	first := s.query(level)
	first.writers, first.apart = s.writers, s.apart
	if s.listing, err = s.source.list(ctx, first); err != nil || s.listing.root.kind != folder {
		return err
	}
	s.real["."] = s.listing.real
	if err := s.readOuterRules(ctx); err != nil {
		return err
	}
	var links []*entry
	for len(level) > 0 {
		children, err := s.readLevel(ctx, level)
		if err != nil {
			return err
		}
		level = nil
		for _, e := range children {
			switch e.kind {
			case symlink:
				links = append(links, e)
			case special:
				s.skip(e.path, "it is a socket, pipe or device")
			default:
				level = s.take(e, level)
			}
		}
		if len(level) == 0 && len(links) > 0 {
			resolved, err := s.resolveLinks(ctx, links)
			if err != nil {
				return err
			}
			links = nil
			for _, e := range resolved {
				level = s.take(e, level)
			}
		}
	}
	slices.Sort(s.gone)
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { _, gone := slices.BinarySearch(s.gone, e.path); return gone })
	s.dropSearched()
	s.keepMatches()
	slices.SortFunc(s.skipped, func(a, b Skip) int { return strings.Compare(a.Path, b.Path) })
	return nil
}

func (s *scan) readOuterRules(ctx context.Context) (err error) {
	switch {
	case !s.options.GitIgnore:
	case s.download:
		err = s.filter.readAbove(ctx, s.source, s.listing.real)
	default:
		s.filter.local, err = project.NewFilter(s.listing.real, s.options.Exclude)
	}
	return err
}

// dropSearched drops the ignored folders in which nothing was found to copy.
func (s *scan) dropSearched() {
	empty := s.filter.searched
	if len(empty) == 0 {
		return
	}
	for _, e := range slices.Backward(s.entries) {
		if !empty[e.path] {
			delete(empty, parent(e.path))
		}
	}
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { return empty[e.path] })
}

// keepMatches counts the pattern's matches, and drops the folders that lead to none.
func (s *scan) keepMatches() {
	if s.pattern == nil {
		return
	}
	leads := map[string]bool{}
	for _, e := range s.entries {
		if s.pattern.reach(e.path) == matched {
			s.matched++
			for dir := parent(e.path); !leads[dir]; dir = parent(dir) {
				leads[dir] = true
			}
		}
	}
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { return !leads[e.path] && !s.selects(e.path) })
}

func (s *scan) selects(path string) bool { return s.pattern.reach(path) >= matched }

// mayMatch reports whether the pattern selects an entry, or could select something under it.
func (s *scan) mayMatch(e *entry) bool {
	reach := s.pattern.reach(e.path)
	return reach >= matched || reach != missed && (e.kind == folder || e.kind == symlink)
}

// checkDenied fails for a folder that cannot be read. To find, one that has just vanished looks the same.
func (s *scan) checkDenied(ctx context.Context, dir string) error {
	if _, name := split(dir); name == "lost+found" {
		s.skip(dir, "only root can read it")
		return nil
	}
	found, err := s.source.stat(ctx, []string{dir})
	if err != nil {
		return err
	}
	if found[dir] != nil || dir == "." {
		return errDenied(dir)
	}
	delete(s.listing.denied, dir)
	return nil
}

func (s *scan) take(e *entry, level []string) []string {
	s.entries = append(s.entries, e)
	if len(s.entries) == largeScan && s.provesLarge != nil {
		s.provesLarge()
	}
	if e.kind == folder {
		return append(level, e.path)
	}
	return level
}

func (s *scan) skip(path, reason string) {
	s.skipped = append(s.skipped, Skip{path, reason})
	s.spared[path] = true
}

// readLevel returns what some folders hold, less what is excluded or cannot be copied.
func (s *scan) readLevel(ctx context.Context, level []string) ([]*entry, error) {
	if err := s.listing.extend(ctx, s.source, s.query(level)); err != nil {
		return nil, err
	}
	if s.options.GitIgnore {
		if err := s.filter.readIn(ctx, s.source, s.listing, level); err != nil {
			return nil, err
		}
	}
	var wanted []*entry
	for _, dir := range level {
		if s.listing.denied[dir] {
			if err := s.checkDenied(ctx, dir); err != nil {
				return nil, err
			}
		}
		children, listed := s.listing.folders[dir]
		if !listed && !s.listing.denied[dir] {
			s.gone = append(s.gone, dir)
		}
		delete(s.listing.folders, dir)
		slices.SortFunc(children, func(a, b *entry) int { return strings.Compare(a.path, b.path) })
		taken := map[string]bool{}
		for i, e := range children {
			_, name := split(e.path)
			_, isTemp := parseTemp(name)
			switch {
			case i > 0 && children[i-1].path == e.path:
				return nil, errs.Errorf("%w: it lists %q twice", errProtocol, e.path)
			case isTemp:
			case strings.HasPrefix(name, pinPrefix), s.filter.excludes(e), !s.mayMatch(e):
				s.spared[e.path] = true
			case !s.to.allowsName(name):
				s.skip(e.path, "this system does not allow its name")
			case taken[s.to.key(name)]:
				s.skip(e.path, "its name differs from another's only by case")
			default:
				if s.to.foldsCase() {
					taken[s.to.key(name)] = true
				}
				wanted = append(wanted, e)
			}
		}
	}
	return wanted, nil
}

// target is an entry's path at the destination.
func (s *scan) target(e *entry) string {
	if s.single != "" {
		return s.single
	}
	return e.path
}
