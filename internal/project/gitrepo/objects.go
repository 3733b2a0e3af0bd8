package gitrepo

import (
	"bufio"
	"compress/zlib"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const maxObject, maxAlternates = 64 << 20, 32

// objects reads commits and trees, for one goroutine.
type objects struct {
	repo     *Repo
	dirs     []string // the repository's own, and its alternates
	packs    []*pack  // nil until one is needed
	buffer   *bufio.Reader
	inflater io.ReadCloser
}

func (r *Repo) objects() *objects {
	o := &objects{repo: r, dirs: []string{filepath.Join(r.common, "objects")}, buffer: bufio.NewReader(nil)}
	for i := 0; i < min(len(o.dirs), maxAlternates); i++ {
		text, _ := readLine(filepath.Join(o.dirs[i], "info", "alternates")) // a failure shows as a missing object
		for line := range strings.Lines(text) {
			if line = strings.TrimRight(line, "\r\n"); line != "" && line[0] != '#' && !slices.Contains(o.dirs, resolve(o.dirs[i], line)) {
				o.dirs = append(o.dirs, resolve(o.dirs[i], line))
			}
		}
	}
	return o
}

func (o *objects) close() {
	for _, p := range o.packs {
		p.close()
	}
}

// read returns an object's content. Depth counts the deltas that wait for it.
func (o *objects) read(id ID, depth int) (string, error) {
	name := id.String()
	for _, dir := range o.dirs {
		if file, err := open(filepath.Join(dir, name[:2], name[2:])); err == nil {
			data, err := o.inflate(file)
			closeQuietly(file)
			_, content, _ := strings.Cut(data, "\x00")
			return content, err
		}
	}
	if o.packs == nil {
		o.findPacks()
	}
	for _, p := range o.packs {
		if offset, found := p.find(id); found {
			return o.unpack(p, offset, depth)
		}
	}
	return "", errs.Errorf("the object %s is missing", name)
}

func (o *objects) findPacks() {
	for _, dir := range o.dirs {
		files, _ := os.ReadDir(filepath.Join(dir, "pack"))
		for _, file := range files {
			if name, isIndex := strings.CutSuffix(file.Name(), ".idx"); isIndex {
				o.packs = append(o.packs, &pack{path: filepath.Join(dir, "pack", name)})
			}
		}
	}
}

func (o *objects) inflate(from io.Reader) (_ string, err error) {
	o.buffer.Reset(from)
	if resetter, ok := o.inflater.(zlib.Resetter); ok {
		err = resetter.Reset(o.buffer, nil)
	} else {
		o.inflater, err = zlib.NewReader(o.buffer)
	}
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(o.inflater, maxObject+1))
	if len(data) > maxObject {
		return "", errs.Errorf("an object is larger than %d MiB", maxObject>>20)
	}
	return string(data), err
}

// treeOf returns a commit's top folder.
func (o *objects) treeOf(commit ID) (ID, error) {
	text, err := o.read(commit, 0)
	if err != nil {
		return "", err
	}
	line, _, _ := strings.Cut(text, "\n")
	return o.repo.parseID(strings.TrimPrefix(line, "tree "))
}

// tree returns a folder's entries in the order of an index. A folder's name ends in a slash.
func (o *objects) tree(id ID) ([]Entry, error) {
	data, err := o.read(id, 0)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for c := (&cursor{rest: data}); c.rest != ""; {
		mode, err := strconv.ParseUint(c.until(' '), 8, 32)
		e := Entry{mode: uint32(mode), Path: c.until(0), ID: ID(c.take(o.repo.idSize))}
		if err != nil || c.failed || e.Path == "" || e.Path == "." || e.Path == ".." {
			return nil, errs.Errorf("the tree %s: %w", id, errMalformed)
		}
		if e.mode == kindFolder {
			e.Path += "/"
		}
		entries = append(entries, e)
	}
	return entries, nil
}
