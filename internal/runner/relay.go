package runner

import (
	"context"
	"errors"
	"path"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

// relayTo is send through the client, which keeps no copy.
func (t transfer) relayTo(ctx context.Context, tree store.Tree, dir string, mirror bool) error {
	files := make([]filesync.Stored, len(tree))
	for i, entry := range tree {
		files[i] = filesync.Stored{
			Path: entry.Path, Mode: entry.Mode, Size: entry.Size, ModTime: entry.ModTime, SHA256: entry.Content, OtherHash: len(entry.Pieces) > 1,
			Open: func(ctx context.Context) filesync.Content { return t.artifacts.OpenFile(ctx, entry) },
		}
	}
	if mirror {
		return t.machine.MirrorStored(ctx, t.name(), dir, files)
	}
	return t.machine.UploadStored(ctx, t.name(), dir, files)
}

// relayFrom is receive through the client, whose disk needs room for the files meanwhile.
func (t transfer) relayFrom(ctx context.Context, upload *artifact.Upload, dir string, files []filesync.File) (_ store.Tree, changed []string, err error) {
	scratch, release, err := upload.Scratch()
	if err != nil {
		return nil, nil, err
	}
	defer func() { release(err != nil && (ctx.Err() != nil || errors.Is(err, errs.ErrConnectionLost))) }()
	if changed, err = t.machine.Fetch(ctx, dir, scratch, files); err != nil {
		return nil, nil, err
	}
	fetched := map[string]filesync.File{}
	for _, file := range files {
		fetched[file.Path] = file
	}
	for _, name := range changed {
		delete(fetched, name)
	}
	if len(fetched) == 0 {
		return nil, changed, nil
	}
	tree, err := addFetched(ctx, upload, scratch, fetched)
	return tree, changed, err
}

// addFetched leaves out whatever else an interrupted call has put in the folder.
func addFetched(ctx context.Context, upload *artifact.Upload, folder string, files map[string]filesync.File) (store.Tree, error) {
	wanted := map[string]bool{}
	for name := range files {
		for ; name != "."; name = path.Dir(name) {
			wanted[name] = true
		}
	}
	defer func(skip func(string, bool) bool) { upload.Skip = skip }(upload.Skip)
	upload.Skip = func(name string, _ bool) bool { return !wanted[name] }
	contents, err := upload.AddLocal(ctx, folder, nil)
	if err != nil {
		return nil, err
	}
	added := slices.DeleteFunc(contents.Tree, func(entry store.Entry) bool { return entry.Mode.IsDir() })
	for i, entry := range added {
		// This computer may keep less of them than the machine does.
		added[i].Mode, added[i].ModTime = files[entry.Path].Mode.Perm(), files[entry.Path].Modified
		delete(files, entry.Path)
	}
	for name := range files {
		return nil, errs.Invalid("%q has a name that the store keeps for its own use", name)
	}
	return direct.WithFolders(added)
}
