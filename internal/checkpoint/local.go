package checkpoint

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// local is the storage on the client's disk.
type local struct {
	Generations
	folder Folder
}

func (l local) names() names {
	return names{l.Checkpoint, l.OutputDir, l.View(), unverified(l.View(), l.RunID)}
}

func (l local) load(context.Context, time.Duration) (generation, saves, error) {
	newest, err := l.newest()
	return newest, l.intact(newest), err
}

func (l local) tidy(_ context.Context, newest generation) error { return l.show(newest) }

func (l local) send(ctx context.Context, newest generation, mirror bool) error {
	return l.folder.Send(ctx, l.dir(newest), mirror)
}

func (l local) restamp(_ context.Context, newest generation) error { return l.store(newest) }

func (l local) clear(ctx context.Context) error {
	empty := l.path("empty")
	if err := os.MkdirAll(empty, 0o777); err != nil {
		return err
	}
	return l.folder.Send(ctx, empty, true)
}

func (l local) putAside(ctx context.Context, files []filesync.File) error {
	newest, err := l.newest()
	if err != nil {
		return err
	}
	aside, copyOf := l.names().aside, l.copiesIn(newest)
	var wanted []filesync.File
	for _, file := range files {
		if copied := copyOf(file); copied == "" || share(copied, filepath.Join(aside, file.Path)) != nil {
			wanted = append(wanted, file)
		}
	}
	_, err = l.folder.Fetch(ctx, aside, wanted)
	return err
}

// copiesIn returns what finds a version's file in a generation; "" if there is none.
func (l local) copiesIn(of generation) func(filesync.File) string {
	copyOf := copiesAmong(of.saves)
	return func(file filesync.File) string {
		if path := copyOf(file); path != "" {
			return filepath.Join(l.dir(of), path)
		}
		return ""
	}
}

type localDraft struct {
	local
	last   generation
	copyOf func(filesync.File) string
}

func (l local) draft(last generation) draft { return localDraft{l, last, l.copiesIn(last)} }

func (d localDraft) source(file filesync.File) string {
	return cmp.Or(d.copyOf(file), filepath.Join(d.path("incoming"), file.Path))
}

func (d localDraft) fetch(ctx context.Context, files []filesync.File) ([]string, error) {
	return d.folder.Fetch(ctx, d.path("incoming"), files)
}

func (d localDraft) read(_ context.Context, file filesync.File) (string, error) {
	text, _ := os.ReadFile(d.source(file)) // what is not there points nowhere
	return string(text), nil
}

func (d localDraft) commit(_ context.Context, content saves) error {
	return d.add(d.last, content, d.source)
}

func (localDraft) close() {}
