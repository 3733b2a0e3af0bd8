package runner

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
)

// homeInput is the path of a stored input in a home folder, which may outlive runs.
// A list on the machine tells the files of earlier versions, which must go, from the user's own, which must stay.
type homeInput struct {
	machine Machine
	path    string
}

// marks holds files by markOf.
type marks map[string]bool

// markOf takes whole seconds, since some machines tell no more.
func markOf(name string, size, modified int64) string {
	return runstore.Key(name, strconv.FormatInt(size, 10), strconv.FormatInt(time.Unix(0, modified).Unix(), 10))
}

// has lets a file that was stored without a time have any.
func (m marks) has(file filesync.File) bool {
	return m[markOf(file.Path, file.Size, file.Modified)] || m[markOf(file.Path, file.Size, 0)]
}

// claim lists the files that are about to be sent to dir. It names one that is in their way and came from no store, if any.
func (h homeInput) claim(ctx context.Context, dir string, tree store.Tree) (foreign string, _ error) {
	present, err := h.list(ctx)
	if err != nil {
		return "", err
	}
	var earlier marks
	if len(present) > 0 {
		if earlier, err = h.read(ctx); err != nil {
			return "", err
		}
	}
	coming := marks{}
	for _, entry := range tree {
		coming[markOf(path.Join(dir, entry.Path), entry.Size, entry.ModTime)] = true
	}
	sent := maps.Clone(coming)
	for _, file := range present {
		mark := markOf(file.Path, file.Size, file.Modified)
		if earlier.has(file) {
			sent[mark] = true // it stays if the transfer is cut off
			continue
		}
		delete(sent, mark) // the original of a stored file stays the user's
		if foreign == "" && !coming.has(file) {
			foreign = file.Path
		}
	}
	return foreign, h.write(ctx, sent)
}

// list gives paths from the home folder. It leaves out what importing writes.
func (h homeInput) list(ctx context.Context) (files []filesync.File, _ error) {
	folder, name := path.Dir(h.path), path.Base(h.path)
	listing, err := h.machine.ListFiles(ctx, "./"+folder, filesync.Options{FollowLinks: true, Select: LiteralPattern(name)[1:], Exclude: []string{"__pycache__/"}})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, skip := range listing.Skipped {
		listing.Files = append(listing.Files, filesync.File{Path: skip.Path})
	}
	for _, file := range listing.Files {
		if inside(name, file.Path) != "" {
			file.Path = path.Join(folder, file.Path)
			files = append(files, file)
		}
	}
	return files, err
}

// listName lies in keptFolder, which is never an output.
func (h homeInput) listName() string { return "input-" + runstore.Key(h.path) }

func (h homeInput) read(ctx context.Context) (marks, error) {
	dir, err := os.MkdirTemp("", "gpudev-input-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	local := filepath.Join(dir, "list")
	if _, err := h.machine.Download(ctx, "./"+path.Join(keptFolder, h.listName()), local, sandbox.TransferOptions{}); errors.Is(err, fs.ErrNotExist) {
		return marks{}, nil
	} else if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(local)
	found := marks{}
	for mark := range strings.FieldsSeq(string(text)) {
		found[mark] = true
	}
	return found, err
}

func (h homeInput) write(ctx context.Context, sent marks) error {
	text := []byte(strings.Join(slices.Sorted(maps.Keys(sent)), "\n"))
	return h.machine.UploadStored(ctx, "the list of an input's files", "./"+keptFolder, []filesync.Stored{{
		Path: h.listName(), Mode: 0o600, Size: int64(len(text)), ModTime: time.Now().UnixNano(), SHA256: sha256.Sum256(text),
		Open: func(context.Context) filesync.Content { return inMemory{bytes.NewReader(text)} },
	}})
}

type inMemory struct{ *bytes.Reader }

func (inMemory) Close() error { return nil }

func errInTheWay(file string) error {
	return errs.Invalid("%.200q is in the home folder already, and is not as a stored input left it", file).
		Hint("move it away, give the input another path, or set {RunSpec.Dir}, with which a run has a folder of its own")
}
