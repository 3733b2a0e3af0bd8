package runner

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// restore sends each file from the latest run that has saved it: this one, or one that it continues.
func (c checkpoint) restore(ctx context.Context) error {
	if c.name == "" || len(c.record.Attempts) == 0 && len(c.record.Continues) == 0 {
		return nil
	}
	sent := ownCheckpoint(c.record)
	if err := c.send(ctx, checkpointCopy(c.record.Plan), sent); err != nil {
		return err
	}
	for _, id := range slices.Backward(c.record.Continues) {
		if err := c.restoreFrom(ctx, id, sent); err != nil {
			return errs.Errorf("restore the checkpoint of %s: %w", id, err)
		}
	}
	if len(sent) == 0 {
		c.run.emit(event.Notice, "%s has saved no checkpoint yet, so none is restored", c.run.title())
	}
	return nil
}

// restoreFrom adds to sent what an ended run has saved, unless it has been written over since, as by another sweep.
func (c checkpoint) restoreFrom(ctx context.Context, id string, sent map[string]runstore.Stamp) error {
	run, err := c.run.runner.Open(id, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // deleting its folder is the way to forget a run
	}
	if err != nil {
		return err
	}
	earlier := run.Record()
	dir, present := checkpointCopy(earlier.Plan), stampCheckpoint(earlier.Plan)
	files, lost := map[string]runstore.Stamp{}, 0
	for name, stamp := range earlier.Saved {
		switch _, superseded := sent[name]; {
		case superseded:
		case present[name] == stamp:
			files[name] = stamp
		default:
			lost++
		}
	}
	if lost > 0 {
		c.run.emit(event.Warning, "%s goes without %d of the files that %s saved in %s: they have been changed or removed", c.run.title(), lost, id, dir)
	}
	if len(files) > 0 {
		c.run.emit(event.Run, "%s goes on from the checkpoint of %s", c.run.title(), id)
	}
	maps.Copy(sent, files)
	return c.send(ctx, dir, files)
}

// send uploads no folder but those that hold the files, since an empty "step-900" passes for a checkpoint too.
func (c checkpoint) send(ctx context.Context, dir string, files map[string]runstore.Stamp) error {
	if len(files) == 0 {
		return nil
	}
	wanted := map[string]bool{".": true}
	for name := range files {
		for ; !wanted[name]; name = path.Dir(name) {
			wanted[name] = true
		}
	}
	var options sandbox.TransferOptions
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if wanted[name] {
			return err
		}
		options.Exclude = append(options.Exclude, literalPattern(name))
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if err == nil {
		_, err = c.work.machine.Upload(ctx, dir, c.work.path(c.name), options)
	}
	return err
}
