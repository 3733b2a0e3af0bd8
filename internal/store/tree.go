package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Tree lists a stored folder, sorted by path.
type Tree []Entry

// Entry is a file, a folder or a link.
type Entry struct {
	Path    string // with slashes
	Mode    fs.FileMode
	Size    int64
	ModTime int64 // of a file, in Unix nanoseconds
	Content Hash
	Link    string
	Pieces  []Piece // of a file in a blob store
}

// storedEntry is a line of a stored Tree. Its JSON is part of the state format.
type storedEntry struct {
	Path    rawText     `json:"path"`
	Mode    fs.FileMode `json:"mode"`
	Size    int64       `json:"size,omitzero"`
	ModTime int64       `json:"mod_time,omitzero"`
	Content Hash        `json:"content,omitzero"`
	Link    rawText     `json:"link,omitzero"`
	Pieces  []Piece     `json:"pieces,omitempty"`
}

// rawText has Go's escapes, since JSON would mend a name that is not UTF-8.
type rawText string

func (t rawText) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuoteToASCII(nil, string(t))
	return quoted[1 : len(quoted)-1], nil
}

func (t *rawText) UnmarshalText(text []byte) error {
	raw, err := strconv.Unquote(`"` + string(text) + `"`)
	*t = rawText(raw)
	return err
}

// Identity is what tells this entry from another of its path: not times or the umask, which differ between clones.
func (e Entry) Identity() string {
	switch {
	case e.Mode.IsDir():
		return ""
	case e.Link != "":
		return "link " + e.Link
	case e.Mode&0o100 != 0:
		return "program " + e.Content.String()
	}
	return "file " + e.Content.String()
}

// ID is the same for all trees with the same files and links.
func (t Tree) ID() Hash {
	var text []byte
	for _, entry := range t {
		if !entry.Mode.IsDir() {
			text = append(text, entry.Path+"\x00"+entry.Identity()+"\x00"...)
		}
	}
	return sha256.Sum256(text)
}

// Find returns the regular file at a path, through links.
func (t Tree) Find(name string) (_ Entry, found bool) {
	const mostLinks = 40
	for range mostLinks {
		at := slices.IndexFunc(t, func(e Entry) bool { return e.Path == name || e.Link != "" && strings.HasPrefix(name, e.Path+"/") })
		if at < 0 {
			break
		}
		if t[at].Link == "" {
			return t[at], t[at].Mode.IsRegular()
		}
		name = path.Join(path.Dir(t[at].Path), t[at].Link, name[len(t[at].Path):])
	}
	return Entry{}, false
}

// Encode gives the text that a tree is stored as.
func (t Tree) Encode() ([]byte, error) {
	var text bytes.Buffer
	lines := json.NewEncoder(&text)
	for _, e := range t {
		if err := lines.Encode(storedEntry{rawText(e.Path), e.Mode, e.Size, e.ModTime, e.Content, rawText(e.Link), e.Pieces}); err != nil {
			return nil, err
		}
	}
	return text.Bytes(), nil
}

// DecodeTree reads what Encode gave.
func DecodeTree(text []byte) (Tree, error) {
	tree := Tree{}
	for line := range bytes.Lines(text) {
		var e storedEntry
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, err
		}
		tree = append(tree, Entry{string(e.Path), e.Mode, e.Size, e.ModTime, e.Content, string(e.Link), e.Pieces})
	}
	return tree, nil
}

// AddTree stores a tree whose files have been added.
func (w *Writer) AddTree(tree Tree) (Hash, error) {
	text, err := tree.Encode()
	if err != nil {
		return Hash{}, err
	}
	return w.Add(text)
}

// ReadTree returns what AddTree stored.
func (s Store) ReadTree(hash Hash) (Tree, error) {
	text, err := s.Read(hash)
	if err != nil {
		return nil, err
	}
	tree, err := DecodeTree(text)
	if err != nil {
		return nil, errs.Errorf("%s %w: %w", s.Path(hash), ErrDamaged, err)
	}
	return tree, nil
}
