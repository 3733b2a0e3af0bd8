package direct

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
)

var errReport = errors.New("the machine's report is not valid")

// Report is what a machine has put in a bucket.
type Report struct {
	Tree    store.Tree // with the folders that lead to its files
	Changed []string   // sorted; these were left out
}

// line is one thing that the script says. Paths are bytes, since JSON would mend a name that is not UTF-8.
type line struct {
	Ready   bool        `json:"ready"`
	Done    int64       `json:"done"`
	Object  *sentObject `json:"object"`
	File    *sentFile   `json:"file"`
	Changed []byte      `json:"changed"`
	End     *ending     `json:"end"`
	Failure *failure    `json:"failure"`
}

// sentObject says that a slot holds these pieces, in this order. One without a hash is filling.
type sentObject struct {
	Slot   int `json:"slot"`
	Pieces []struct {
		Hash store.Hash `json:"hash"`
		Size int64      `json:"size"`
	} `json:"pieces"`
}

// sentFile names its pieces by their hashes alone, so a machine cannot point at an object of its choice.
type sentFile struct {
	Path    []byte       `json:"path"`
	Mode    fs.FileMode  `json:"mode"`
	Size    int64        `json:"size"`
	ModTime int64        `json:"mtime"`
	Hashes  []store.Hash `json:"hashes"`
}

type ending struct {
	Files int   `json:"skipped_files"`
	Bytes int64 `json:"skipped_bytes"`
}

// ParseReport reads the lines that the script's put has emitted. It fails unless they are whole, each
// path stays inside its folder, and each piece lies in one of the slots.
func ParseReport(text []byte, slots []string) (Report, error) {
	r := newReceipt(slots, map[store.Hash]store.Piece{})
	for row := range bytes.Lines(text) {
		said, err := parseLine(row)
		if err != nil {
			return Report{}, err
		}
		if err := r.add(said); err != nil {
			return Report{}, err
		}
		if said.End != nil {
			return r.report()
		}
	}
	return Report{}, errs.Errorf("%w: it is cut off", errReport)
}

func parseLine(text []byte) (said line, _ error) {
	if json.Unmarshal(text, &said) != nil {
		return said, errs.Errorf("%w: a line of it cannot be read", errReport)
	}
	return said, nil
}

// receipt checks a report line by line.
type receipt struct {
	slots   []string                   // "" once used
	pieces  map[store.Hash]store.Piece // gains what the slots hold
	files   map[string]store.Entry
	changed map[string]bool
}

func newReceipt(slots []string, pieces map[store.Hash]store.Piece) *receipt {
	return &receipt{slots: slices.Clone(slots), pieces: pieces, files: map[string]store.Entry{}, changed: map[string]bool{}}
}

func (r *receipt) add(said line) error {
	switch {
	case said.Object != nil:
		return r.addObject(*said.Object)
	case said.File != nil:
		return r.addFile(*said.File)
	case said.Changed != nil:
		err := r.checkPath(string(said.Changed))
		r.changed[string(said.Changed)] = true
		return err
	}
	return nil
}

func (r *receipt) addObject(object sentObject) error {
	if object.Slot < 0 || object.Slot >= len(r.slots) || r.slots[object.Slot] == "" {
		return errs.Errorf("%w: it had no free slot %d", errReport, object.Slot)
	}
	key, offset := r.slots[object.Slot], int64(0)
	r.slots[object.Slot] = ""
	for _, piece := range object.Pieces {
		if piece.Size <= 0 || piece.Size > store.PieceSize || offset+piece.Size > largestObject {
			return errs.Errorf("%w: it has a piece of %d bytes at %d", errReport, piece.Size, offset)
		}
		if _, known := r.pieces[piece.Hash]; !known && piece.Hash != (store.Hash{}) {
			r.pieces[piece.Hash] = store.Piece{Object: key, Offset: offset, Size: piece.Size, Hash: piece.Hash}
		}
		offset += piece.Size
	}
	return nil
}

func (r *receipt) addFile(file sentFile) error {
	entry := store.Entry{Path: string(file.Path), Mode: file.Mode.Perm(), Size: file.Size, ModTime: file.ModTime}
	if err := r.checkPath(entry.Path); err != nil {
		return err
	}
	rest := file.Size
	for _, hash := range file.Hashes {
		piece, found := r.pieces[hash]
		if !found || piece.Size != min(rest, store.PieceSize) {
			return errs.Errorf("%w: %.200q has a piece that was not sent", errReport, entry.Path)
		}
		entry.Pieces, rest = append(entry.Pieces, piece), rest-piece.Size
	}
	if rest != 0 {
		return errs.Errorf("%w: the pieces of %.200q do not make up its size", errReport, entry.Path)
	}
	entry.Content = store.FileHash(entry.Pieces)
	r.files[entry.Path] = entry
	return nil
}

func (r *receipt) checkPath(name string) error {
	if !isInside(name) {
		return errs.Errorf("%w: %.200q is not a path inside a folder", errReport, name)
	}
	if _, seen := r.files[name]; seen || r.changed[name] {
		return errs.Errorf("%w: it has %.200q twice", errReport, name)
	}
	return nil
}

func (r *receipt) report() (Report, error) {
	tree, err := WithFolders(slices.Collect(maps.Values(r.files)))
	if err != nil {
		return Report{}, errs.Errorf("%w: %v", errReport, err)
	}
	return Report{Tree: tree, Changed: slices.Sorted(maps.Keys(r.changed))}, nil
}

func isInside(name string) bool {
	return !strings.ContainsRune(name, 0) && !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part == "." || part == ".."
	})
}

// WithFolders sorts entries into a tree, and adds the folders that they lack.
func WithFolders(entries []store.Entry) (store.Tree, error) {
	isFolder := map[string]bool{}
	for _, entry := range entries {
		if _, twice := isFolder[entry.Path]; twice || !isInside(entry.Path) {
			return nil, errs.Invalid("%.200q is listed twice, or is not a path inside a folder", entry.Path)
		}
		isFolder[entry.Path] = entry.Mode.IsDir()
	}
	tree := slices.Clone(entries)
	for _, entry := range entries {
		for dir := path.Dir(entry.Path); dir != "." && !isFolder[dir]; dir = path.Dir(dir) {
			if _, taken := isFolder[dir]; taken {
				return nil, errs.Invalid("%.200q is both a file and a folder", dir)
			}
			isFolder[dir], tree = true, append(tree, store.Entry{Path: dir, Mode: fs.ModeDir | 0o755})
		}
	}
	slices.SortFunc(tree, func(a, b store.Entry) int { return strings.Compare(a.Path, b.Path) })
	return tree, nil
}
