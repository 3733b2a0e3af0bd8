package runner

import (
	"context"
	"errors"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

// transfer moves files between a machine and a store: directly if that is a bucket which the machine can use, else through the client.
type transfer struct {
	machine   Machine
	artifacts *artifact.Store
	notice    func(errs.Text)
	announce  bool // receive sends progress events, as send always does
}

// send puts checked files in a folder of the machine, with their modes and times, and skips those that are there.
// With mirror, it then deletes all else.
func (t transfer) send(ctx context.Context, contents artifact.Contents, dir string, mirror bool) error {
	tree, err := direct.WithFolders(contents.Tree)
	if err != nil {
		return err
	}
	files, size := contents.Totals()
	if _, isBucket := t.artifacts.Presigner(); isBucket && size > 0 {
		_, err := t.machine.Track(t.name(), dir, func(progress func(done, total int64)) (filesync.Result, error) {
			skipped, err := t.machine.Direct().Get(ctx, t.artifacts, direct.Get{Tree: tree, Dir: dir, Mirror: mirror, Progress: progress})
			if err != nil {
				return filesync.Result{}, err
			}
			return filesync.Result{Files: files - skipped.Files, Unchanged: skipped.Files, Bytes: size - skipped.Bytes}, nil
		})
		if !t.mustRelay(err) {
			return errs.About("copy from "+t.name()+" to "+dir, err)
		}
	}
	return t.relayTo(ctx, tree, dir, mirror)
}

// receive adds listed versions of regular files to an upload, and names those that it left out since they had changed.
// The tree has their paths from dir, and the folders that lead to them.
func (t transfer) receive(ctx context.Context, upload *artifact.Upload, dir string, files []filesync.File) (tree store.Tree, changed []string, _ error) {
	if len(files) == 0 {
		return nil, nil, nil
	}
	put := direct.Put{Dir: dir, Files: make([]direct.File, len(files))}
	for i, file := range files {
		if file.Link != "" {
			return nil, nil, errs.Invalid("%q is a link, and a store holds only files and folders", file.Path)
		}
		put.Files[i] = direct.File{Path: file.Path, Mode: file.Mode, Size: file.Size, ModTime: file.Modified, Inode: file.Inode, Log: file.Log}
	}
	if _, isBucket := t.artifacts.Presigner(); isBucket {
		report, err := t.put(ctx, upload, put)
		if !t.mustRelay(err) {
			return report.Tree, report.Changed, errs.About("copy from "+dir+" to "+t.name(), err)
		}
	}
	return t.relayFrom(ctx, upload, dir, files)
}

func (t transfer) put(ctx context.Context, upload *artifact.Upload, put direct.Put) (report direct.Report, err error) {
	if !t.announce {
		return t.machine.Direct().Put(ctx, t.artifacts, upload, put)
	}
	_, err = t.machine.Track(put.Dir, t.name(), func(progress func(done, total int64)) (result filesync.Result, err error) {
		put.Progress = progress
		report, err = t.machine.Direct().Put(ctx, t.artifacts, upload, put)
		result.Files, result.Bytes = artifact.Contents{Tree: report.Tree}.Totals()
		return result, err
	})
	return report, err
}

// name stands for the store in events.
func (t transfer) name() string {
	if location := t.artifacts.Location(); location != "" {
		return location
	}
	return "the store"
}

func (t transfer) mustRelay(err error) bool {
	unusable, is := errors.AsType[*direct.UnusableError](err)
	if is && unusable.First && t.notice != nil {
		t.notice(errs.Sprintf("its machine %s, so files go to and from the bucket through this computer", unusable.Reason))
	}
	return is
}
