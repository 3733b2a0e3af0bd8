package inputs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// kind is part of what is hashed, so its values are part of the state format.
type kind string

const (
	plainFile  kind = "file"
	executable kind = "executable"
	folder     kind = "folder"
	symlink    kind = "link"
)

// entry is one name in the uploaded copy.
type entry struct {
	kind     kind
	name     string // slash-separated, from the source, which is "."
	real     string // where it lies on this machine
	link     string // the name of the entry to which a link leads
	size     int64
	modified time.Time
	sum      string
}

func (e *entry) isFile() bool { return e.kind == plainFile || e.kind == executable }

// leftover matches filesync's own temporary names, which it never uploads.
var leftover = regexp.MustCompile(`^\.gpudev-(pin-|[0-9a-f]{8}-[0-9a-f]{8}-[0-9a-f]{8}\.part$)`)

// list returns the entries of a source, in an order that depends only on their names.
func list(ctx context.Context, source string) ([]*entry, error) {
	real, err := locate(source)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(real)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, errs.Invalid("it is a device, pipe or socket").Hint("name a file or a folder")
	}
	var w walker
	err = w.follow(ctx, ".", real, info, nil)
	return w.entries, err
}

// locate returns the real path of a source, which it reads as filesync does.
func locate(source string) (string, error) {
	if err := filesync.CheckPath("local", source); err != nil {
		return "", err
	}
	if slashed := filepath.ToSlash(source); slashed == "~" || strings.HasPrefix(slashed, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		source = home + source[1:]
	}
	absolute, err := filepath.Abs(source)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

type walker struct{ entries []*entry }

// root is the source, or a link that was followed on the way to an entry.
type root struct{ name, real string }

func (w *walker) follow(ctx context.Context, name, real string, info fs.FileInfo, roots []root) error {
	return w.add(ctx, name, real, info, append(slices.Clip(roots), root{name, real}))
}

func (w *walker) add(ctx context.Context, name, real string, info fs.FileInfo, roots []root) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	switch info.Mode().Type() {
	case 0:
		e := &entry{kind: plainFile, name: name, real: real, size: info.Size(), modified: info.ModTime()}
		if info.Mode()&0o100 != 0 {
			e.kind = executable
		}
		w.entries = append(w.entries, e)
	case fs.ModeDir:
		return w.addFolder(ctx, name, real, roots)
	case fs.ModeSymlink:
		return w.addLink(ctx, name, real, roots)
	}
	return nil
}

func (w *walker) addFolder(ctx context.Context, name, real string, roots []root) error {
	w.entries = append(w.entries, &entry{kind: folder, name: name})
	children, err := os.ReadDir(real)
	switch {
	case errors.Is(err, fs.ErrPermission) && path.Base(name) == "lost+found":
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return changed(real)
	case err != nil:
		return err
	}
	for _, child := range children {
		if leftover.MatchString(child.Name()) {
			continue
		}
		childPath := filepath.Join(real, child.Name())
		info, err := child.Info()
		if errors.Is(err, fs.ErrNotExist) {
			return changed(childPath)
		} else if err != nil {
			return err
		}
		if err := w.add(ctx, path.Join(name, child.Name()), childPath, info, roots); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) addLink(ctx context.Context, name, link string, roots []root) error {
	info, statErr := os.Stat(link)
	real, err := filepath.EvalSymlinks(link)
	if statErr != nil || err != nil {
		return nil // it dangles
	}
	loops := false
	for _, r := range slices.Backward(roots) {
		if rest, ok := within(r.real, real); ok {
			w.entries = append(w.entries, &entry{kind: symlink, name: name, link: path.Join(r.name, rest)})
			return nil
		}
		_, holds := within(real, r.real)
		loops = loops || holds
	}
	if loops {
		return nil
	}
	return w.follow(ctx, name, real, info, roots)
}

// within returns the way from dir to a path, if that is dir or lies in it. Both are real paths.
func within(dir, name string) (string, bool) {
	return strings.CutPrefix(filepath.ToSlash(name)+"/", strings.TrimSuffix(filepath.ToSlash(dir), "/")+"/")
}
