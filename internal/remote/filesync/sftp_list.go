package filesync

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/sftp"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

// leftoverSearch bounds the look through a large folder for one file's temporary files.
const leftoverSearch = 2 * time.Second

// sftpTree is a folder on any sandbox. It hides the round trips by keeping many requests in flight.
type sftpTree struct{ shellTree }

func (t *sftpTree) full(name string) string {
	if name == "." {
		return t.root
	}
	return strings.TrimSuffix(t.root, "/") + "/" + name
}

func (t *sftpTree) now() int64 { return time.Now().Add(t.skew).UnixNano() }

// refused reports whether the server answered with a failure.
func refused(err error) bool {
	_, isStatus := errors.AsType[*sftp.StatusError](err)
	return isStatus || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// missing allows for servers with no code for "not a folder" or a loop of links.
func missing(err error) bool { return refused(err) && !errors.Is(err, fs.ErrPermission) }

func (t *sftpTree) list(ctx context.Context, q query) (*listing, error) {
	s, err := t.sftp.small()
	if err != nil {
		return nil, err
	}
	// The root is mostly a folder, so its listing does not wait to hear that.
	l := newListing(t.now())
	var root *entry
	var listErr error
	err = both(ctx, func(context.Context) error {
		info, err := s.Stat(t.root)
		if err = s.check("stat", t.root, err); err != nil {
			return err
		}
		if root = newEntry(".", info); root.kind != folder {
			return errNoFolder
		}
		return nil
	}, func(ctx context.Context) error {
		listErr = t.listInside(ctx, s, l, q)
		return nil
	})
	switch {
	case errors.Is(err, errNoFolder):
		l, listErr = newListing(l.now), nil
	case missing(err):
		return newListing(l.now), nil
	case err != nil:
		return nil, err
	}
	l.root = root
	return l, listErr
}

var errNoFolder = errors.New("not a folder")

func (t *sftpTree) listInside(ctx context.Context, s *sftpSession, l *listing, q query) error {
	if q.only != "" {
		return t.listOnly(ctx, s, l, q.only)
	}
	lister := &folderLister{tree: t, session: s, listing: l}
	err := both(ctx, func(ctx context.Context) error {
		if len(q.folders) == 0 || q.folders[0] != "." {
			// The root's own listing does without, since it may hold no folder.
			return lister.list(ctx, t.foldersBelow(ctx, q))
		}
		reals, err := t.realPaths(ctx, []string{"."})
		if err == nil {
			l.real = reals[0]
		}
		return err
	}, func(ctx context.Context) error { return lister.list(ctx, q.folders) })
	if err != nil {
		return err
	}
	return t.readLinks(ctx, s, l)
}

// foldersBelow asks the shell which folders a deep query will reach, since SFTP learns of one level in two round trips.
// The answer is only a hint: a folder that it lacks is listed later, and one that no parent lists is never used.
func (t *sftpTree) foldersBelow(ctx context.Context, q query) []string {
	if !q.deep {
		return nil
	}
	var tests strings.Builder
	for _, glob := range q.prune {
		tests.WriteString(" -name " + shell.Quote(glob) + " -prune -o")
	}
	if tests.Len() > maxLine {
		return nil
	}
	lines := commandLines("find -H", q.folders, tests.String()+" -type d -print0 2>/dev/null")
	if !t.find {
		lines = commandLines("list_folders "+shell.Quote(strings.Join(q.prune, "/")), q.folders, "")
	}
	known := map[string]bool{}
	for _, dir := range q.folders {
		known[dir] = true
	}
	var below []string
	_ = t.run(ctx, call{library: shell.Compact(posixScript), lines: t.enter() + lines, output: func(r *bufio.Reader) error {
		for range maxEntries {
			field, err := readField(r)
			dir := strings.TrimPrefix(field, "./")
			if err != nil || checkPath(dir) != nil {
				break
			}
			if !known[dir] {
				known[dir], below = true, append(below, dir)
			}
		}
		return nil
	}})
	return below
}

func addInfos(l *listing, dir string, infos []fs.FileInfo) error {
	for _, info := range infos {
		if err := l.add(newEntry(join(dir, info.Name()), info)); err != nil {
			return err
		}
	}
	return nil
}

func (t *sftpTree) listOnly(ctx context.Context, s *sftpSession, l *listing, name string) error {
	var temps, named []fs.FileInfo
	err := both(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, leftoverSearch)
		defer cancel()
		infos, _ := s.ReadDirContext(ctx, t.root) // a folder can be writable and yet not readable
		for _, info := range infos {
			if _, ok := parseTemp(info.Name()); ok {
				temps = append(temps, info)
			}
		}
		return s.check("list", t.root, nil)
	}, func(context.Context) error {
		info, err := s.Lstat(t.full(name))
		if err = s.check("stat", t.full(name), err); err == nil {
			named = append(named, info)
		} else if !missing(err) {
			return err
		}
		return nil
	})
	return cmp.Or(err, addInfos(l, ".", append(named, temps...)))
}

func (t *sftpTree) readLinks(ctx context.Context, s *sftpSession, l *listing) error {
	var links []*entry
	for _, children := range l.folders {
		for _, e := range children {
			if e.kind == symlink {
				links = append(links, e)
			}
		}
	}
	err := each(ctx, requestsAtOnce, links, func(_ context.Context, e *entry) (err error) {
		e.link, err = s.ReadLink(t.full(e.path))
		if err = s.check("read link", t.full(e.path), err); missing(err) {
			return nil
		}
		return err
	})
	l.raced = slices.ContainsFunc(links, func(e *entry) bool { return e.link == "" })
	return err
}

func (t *sftpTree) stat(ctx context.Context, paths []string) (map[string]*entry, error) {
	s, err := t.sftp.small()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	found := map[string]*entry{}
	return found, each(ctx, requestsAtOnce, paths, func(_ context.Context, name string) error {
		info, err := s.Stat(t.full(name))
		if err = s.check("stat", t.full(name), err); refused(err) {
			return nil
		} else if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		found[name] = newEntry(name, info)
		return nil
	})
}

// realPaths follows links by itself, since not every server's realpath does.
func (t *sftpTree) realPaths(ctx context.Context, paths []string) ([]string, error) {
	s, err := t.sftp.small()
	if err != nil {
		return nil, err
	}
	var asked sync.Map
	readLink := func(name string) func() (string, error) {
		answer, _ := asked.LoadOrStore(name, sync.OnceValues(func() (string, error) {
			text, err := s.ReadLink(name)
			if err = s.check("read link", name, err); refused(err) {
				return "", nil
			}
			return text, err
		}))
		return answer.(func() (string, error))
	}
	reals := make([]string, len(paths))
	return reals, eachIndex(ctx, filesAtOnce, len(paths), func(ctx context.Context, i int) error {
		const maxLinks = 40
		// Few names on the way are links, so all of them are asked about at once.
		var way []string
		for name := path.Clean(t.full(paths[i])); len(name) > 1 && len(way) < maxLinks; name = path.Dir(name) {
			way = append(way, name)
		}
		if err := each(ctx, len(way), way, func(_ context.Context, name string) error { _, err := readLink(name)(); return err }); err != nil {
			return err
		}
		real, rest := "/", strings.Split(t.full(paths[i]), "/")
		for followed := 0; len(rest) > 0 && followed <= maxLinks; {
			next := path.Join(real, rest[0])
			rest = rest[1:]
			text, err := readLink(next)()
			switch {
			case err != nil:
				return err
			case len(text) > maxPath:
				return errProtocol
			case text == "":
				real = next
				continue
			case path.IsAbs(text):
				real = "/"
			}
			rest, followed = append(strings.Split(text, "/"), rest...), followed+1
		}
		reals[i] = real
		return nil
	})
}
