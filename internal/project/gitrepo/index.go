package gitrepo

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// The kinds of entry, in the high bits of a mode.
const (
	kindMask      = 0o170000
	kindFolder    = 0o040000
	kindFile      = 0o100000
	kindLink      = 0o120000
	kindSubmodule = 0o160000
)

// An entry's flags; the extended ones are in the high half.
const (
	flagStage        = 0x3000
	flagExtended     = 0x4000
	flagUnchanged    = 0x8000
	flagIntentToAdd  = 0x2000 << 16
	flagSkipWorktree = 0x4000 << 16
)

const maxPath = 32 << 10

// Entry is a tracked path. In a sparse index it may be a whole folder that is not checked out, and then ends in a slash.
type Entry struct {
	Path string
	ID   ID

	changed, modified        int64 // Unix nanoseconds
	inode, size, mode, flags uint32
}

// IsSubmodule reports whether ID is a commit of another repository.
func (e *Entry) IsSubmodule() bool { return e.mode&kindMask == kindSubmodule }

// Index is what a checkout tracks.
type Index struct {
	Entries []Entry // sorted by Path, which a conflict repeats

	repo    *Repo
	written int64  // Unix nanoseconds
	trees   string // the cache-tree extension
	link    string // the split-index extension
}

// ReadIndex returns an empty index for a repository that has none yet.
func (r *Repo) ReadIndex() (*Index, error) {
	path := filepath.Join(r.dir, "index")
	index, err := r.readIndexFile(path)
	if index == nil && err == nil {
		return &Index{repo: r}, nil
	}
	if err == nil && index.link != "" {
		err = index.joinShared()
	}
	if err == nil {
		err = index.expandPresent()
	}
	if err == nil && !slices.IsSortedFunc(index.Entries, byPath) {
		err = errMalformed
	}
	if err != nil {
		return nil, errs.Errorf("cannot read the git index %s: %w", path, err).Hint("see what git status says; if it is damaged, delete it and run git reset")
	}
	return index, nil
}

func byPath(a, b Entry) int { return cmp.Compare(a.Path, b.Path) }

func (r *Repo) readIndexFile(path string) (*Index, error) {
	data, info, err := readAndStat(path, maxLargeFile)
	if data == nil {
		return nil, err
	}
	if len(data) < r.idSize {
		return nil, errMalformed
	}
	body, sum := data[:len(data)-r.idSize], data[len(data)-r.idSize:]
	intact := make(chan bool, 1)
	go func() {
		h := r.newHash()
		h.Write(body)
		intact <- bytes.Equal(h.Sum(nil), sum) || len(bytes.Trim(sum, "\x00")) == 0 // index.skipHash writes zeros
	}()
	index := &Index{repo: r, written: info.ModTime().UnixNano()}
	// Nothing writes to data again, so paths and hashes can be parts of it.
	err = index.parse(&cursor{rest: unsafe.String(unsafe.SliceData(body), len(body))})
	if !<-intact {
		return nil, errors.New("its checksum is wrong")
	}
	return index, err
}

func (x *Index) parse(c *cursor) error {
	const smallestEntry = 64
	signature, version, count := c.take(4), c.uint32(), c.number(4)
	if signature != "DIRC" || count > uint64(len(c.rest)/smallestEntry) {
		return errMalformed
	}
	if version < 2 || version > 4 {
		return errs.Errorf("it has version %d, and only 2 to 4 are known", version)
	}
	x.Entries = make([]Entry, count)
	previous := ""
	for i := range x.Entries {
		e, start := &x.Entries[i], len(c.rest)
		e.changed = int64(c.uint32())*1e9 + int64(c.uint32())
		e.modified = int64(c.uint32())*1e9 + int64(c.uint32())
		c.take(4) // device
		e.inode, e.mode = c.uint32(), c.uint32()
		c.take(8) // owner and group
		e.size, e.ID, e.flags = c.uint32(), ID(c.take(x.repo.idSize)), uint32(c.number(2))
		if e.flags&flagExtended != 0 {
			e.flags |= uint32(c.number(2)) << 16
		}
		if version == 4 {
			shared := int64(len(previous)) - c.offset()
			if shared < 0 || shared > maxPath {
				return errMalformed
			}
			e.Path = previous[:shared] + c.until(0)
			previous = e.Path
		} else {
			e.Path = c.until(0)
			c.take(-(start - len(c.rest)) & 7)
		}
	}
	for c.rest != "" {
		switch name, content := c.take(4), c.take(int(c.uint32())); {
		case c.failed, name == "sdir":
		case name == "TREE":
			x.trees = content
		case name == "link":
			x.link = content
		case name[0] < 'A' || name[0] > 'Z':
			return errs.Errorf("it needs the extension %q, which is not known", name)
		}
	}
	if c.failed {
		return errMalformed
	}
	return nil
}

// joinShared completes a split index, which holds only what differs from a shared one.
func (x *Index) joinShared() error {
	c := &cursor{rest: x.link}
	id := c.take(x.repo.idSize)
	if strings.Trim(id, "\x00") == "" {
		return nil
	}
	name := "sharedindex." + hex.EncodeToString([]byte(id))
	shared, err := x.repo.readIndexFile(filepath.Join(x.repo.dir, name))
	if err != nil {
		return errs.Errorf("%s: %w", name, err)
	} else if shared == nil {
		return errs.Errorf("%s is missing", name)
	}
	deleted, replaced := make([]bool, len(shared.Entries)), make([]bool, len(shared.Entries))
	if c.rest != "" {
		readBitmap(c, deleted)
		readBitmap(c, replaced)
	}
	own, joined := x.Entries, shared.Entries[:0]
	for i, e := range shared.Entries {
		if replaced[i] {
			if len(own) == 0 {
				return errMalformed
			}
			own[0].Path = e.Path
			e, own = own[0], own[1:]
		}
		if !deleted[i] {
			joined = append(joined, e)
		}
	}
	if c.failed {
		return errMalformed
	}
	x.Entries = slices.Concat(joined, own)
	slices.SortStableFunc(x.Entries, byPath)
	return nil
}

// readBitmap reads EWAH: each marker word gives a run of equal words, and how many plain words follow.
func readBitmap(c *cursor, bits []bool) {
	c.take(4) // the number of bits
	words := &cursor{rest: c.take(8 * int(c.uint32()))}
	c.take(4) // where the last marker is
	var at uint64
	set := func(i uint64) {
		if i < uint64(len(bits)) {
			bits[i] = true
		} else {
			words.fail()
		}
	}
	for words.rest != "" {
		marker := words.number(8)
		run := 64 * (marker >> 1 & 0xffffffff)
		for i := uint64(0); marker&1 != 0 && i < run && !words.failed; i++ {
			set(at + i)
		}
		at += run
		for plain := marker >> 33; plain > 0 && !words.failed; plain-- {
			word := words.number(8)
			for i := range uint64(64) {
				if word>>i&1 != 0 {
					set(at + i)
				}
			}
			at += 64
		}
	}
	if words.failed {
		c.fail()
	}
}

// expandPresent spells out the folders of a sparse index that are on the disk after all.
func (x *Index) expandPresent() error {
	present := func(e Entry) bool { return e.mode == kindFolder && !missing(filepath.Join(x.repo.Top, e.Path)) }
	if !slices.ContainsFunc(x.Entries, present) {
		return nil
	}
	objects := x.repo.objects()
	defer objects.close()
	var expanded []Entry
	var add func(entries []Entry) error
	add = func(entries []Entry) error {
		for _, e := range entries {
			if !present(e) {
				expanded = append(expanded, e)
				continue
			}
			children, err := objects.tree(e.ID)
			if err != nil {
				return err
			}
			for i := range children {
				children[i].Path, children[i].flags = e.Path+children[i].Path, flagSkipWorktree
			}
			if err := add(children); err != nil {
				return err
			}
		}
		return nil
	}
	err := add(x.Entries)
	x.Entries = expanded
	return err
}

// Under returns the entries in a folder, which is "" or ends in a slash.
func (x *Index) Under(folder string) []Entry { return under(x.Entries, folder) }

func under(entries []Entry, folder string) []Entry {
	start, _ := slices.BinarySearchFunc(entries, Entry{Path: folder}, byPath)
	count, _ := slices.BinarySearchFunc(entries[start:], folder, func(e Entry, folder string) int {
		if strings.HasPrefix(e.Path, folder) {
			return -1
		}
		return 1
	})
	return entries[start : start+count]
}
