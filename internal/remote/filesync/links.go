package filesync

import (
	"context"
	"path"
	"slices"
	"strings"
)

// resolveLinks returns the links that stay links, and what the followed ones lead to.
func (s *scan) resolveLinks(ctx context.Context, links []*entry) ([]*entry, error) {
	paths := pathsOf(links)
	var reals []string
	var targets map[string]*entry
	err := both(ctx,
		func(ctx context.Context) (err error) { reals, err = s.source.realPaths(ctx, paths); return err },
		func(ctx context.Context) (err error) { targets, err = s.source.stat(ctx, paths); return err })
	if err != nil {
		return nil, err
	}

	var kept []*entry
	for i, link := range links {
		target, real := targets[link.path], path.Clean(reals[i])
		inside, isInside, loops := s.locate(link.path, real)
		dangles, selected := target == nil || target.kind == symlink, s.selects(link.path)
		if isInside && (!selected || !s.selects(inside)) {
			// As a link, it would lead to nothing in the copy.
			isInside, loops = false, s.holds(real, link.path)
		}
		switch {
		case !selected && (dangles || target.kind != folder):
		case dangles && s.keepDangling && staysInside(s.underFollowed(link.path), link.link):
			kept = append(kept, link)
		case dangles && (!s.keepDangling || !isInside || inside == link.path):
			s.skip(link.path, "it is a dangling link")
		case isInside && slices.ContainsFunc(strings.Split(inside, "/"), func(name string) bool { return name != "." && !s.to.allowsName(name) }):
			s.skip(link.path, "this system does not allow the name that it links to")
		case isInside:
			if !staysInside(s.underFollowed(link.path), link.link) || s.to.system == "windows" || s.pattern != nil {
				link.link = relative(parent(link.path), inside)
			}
			kept = append(kept, link)
		case target.kind == special:
			s.skip(link.path, "it links to a socket, pipe or device")
		case loops:
			s.skip(link.path, "it links to a folder that holds it")
		case !s.options.FollowLinks && (!s.download || target.kind == folder):
			s.skip(link.path, "it links outside what is copied; FollowLinks copies what it leads to")
		case s.filter.excludes(target):
			s.spared[link.path] = true
		default:
			s.real[link.path], s.listing.surveyed = real, false
			kept = append(kept, target)
		}
	}
	return kept, nil
}

// locate finds a real path in the copy: under the root, or under a followed
// folder on the way to the link. Failing that, it says whether following would never end.
func (s *scan) locate(link, real string) (inside string, isInside, loops bool) {
	for dir := link; dir != "."; {
		dir = parent(dir)
		root, followed := s.real[dir]
		if !followed {
			continue
		}
		if rest, ok := within(root, real); ok && (rest == "." || checkPath(rest) == nil) {
			return path.Join(dir, rest), true, false
		}
		_, holds := within(real, root)
		loops = loops || holds
	}
	return "", false, loops
}

// holds reports whether a real path is or holds a folder on the way to a link, so that following would never end.
func (s *scan) holds(real, link string) bool {
	for dir := link; dir != "."; {
		dir = parent(dir)
		if _, holds := within(real, s.realPath(dir)); holds {
			return true
		}
	}
	return false
}

// underFollowed returns a path from the nearest followed folder on. Above that, ".." means another place in the copy.
func (s *scan) underFollowed(name string) string {
	for dir := parent(name); dir != "."; dir = parent(dir) {
		if _, followed := s.real[dir]; followed {
			return name[len(dir)+1:]
		}
	}
	return name
}

// realPath is where a scanned entry really lies.
func (s *scan) realPath(name string) string {
	for dir := name; ; dir = parent(dir) {
		if dir == "." {
			return path.Join(s.real["."], name)
		}
		if root, followed := s.real[dir]; followed {
			return root + name[len(dir):]
		}
	}
}

// staysInside reports whether a link's text is sure to stay in the tree. It
// must climb first and only then descend: after a name, which may be another
// link, ".." could lead anywhere.
func staysInside(link, text string) bool {
	if text == "" || path.IsAbs(text) {
		return false
	}
	room := depth(link) - 1
	for name := range strings.SplitSeq(text, "/") {
		switch name {
		case "", ".":
		case "..":
			if room--; room < 0 {
				return false
			}
		default:
			room = 0
		}
	}
	return true
}

// relative returns the way from a folder to a path. Both are clean and in the tree.
func relative(dir, target string) string {
	names := func(p string) []string {
		return slices.DeleteFunc(strings.Split(p, "/"), func(name string) bool { return name == "." })
	}
	from, to := names(dir), names(target)
	for len(from) > 0 && len(to) > 0 && from[0] == to[0] {
		from, to = from[1:], to[1:]
	}
	return path.Clean(strings.Repeat("../", len(from)) + strings.Join(to, "/"))
}
