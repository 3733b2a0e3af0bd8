package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// A machine that holds an hour at a time ends while this computer sleeps. So outputs that
// nothing else would keep are copied here as the command goes, and stand in if they are lost.

// interimEvery is the pause between two copies, and also the pause for each GiB of one, since traffic may be billed.
const interimEvery = 10 * time.Minute

func interimFolder(record *runstore.Record) string {
	return filepath.Join(record.Plan.OutputDir, "interim-"+record.ID)
}

func (d *driver) needsInterimCopy() bool {
	return len(d.record.Plan.Outputs) > 0 && d.machine.Entry().Hold.Step > 0 && d.record.Current().Kept == "" && !mayBeStaged(&d.record)
}

// interimCopy is a run's outputs as they last were, within the limits of a rescue.
type interimCopy struct {
	*driver
	copied map[string]runstore.Stamp // by path
}

func (c interimCopy) update(ctx context.Context) (again time.Duration, _ error) {
	work, dir := c.workspace().path("."), interimFolder(&c.record)
	listing, err := c.machine.ListFiles(ctx, work, rescueOptions(c.record.Plan))
	if err != nil {
		return interimEvery, err
	}
	files, _ := newestThatFit(slices.DeleteFunc(listing.Files, func(file filesync.File) bool {
		return file.Link != "" || !isOutput(c.record.Plan, file.Path)
	}))
	var wanted []filesync.File
	var size int64
	present, busy := map[string]bool{}, false
	for _, file := range files {
		present[file.Path], busy = true, busy || file.Open
		if !file.Open && c.copied[file.Path] != (runstore.Stamp{Size: file.Size, ModTime: file.Modified}) {
			wanted, size = append(wanted, file), size+file.Size
		}
	}
	if len(wanted) == 0 {
		return interimEvery, nil
	}
	again = interimEvery * time.Duration(max(size>>30, 1))
	changed, err := c.machine.Fetch(ctx, work, dir, wanted)
	if err != nil {
		return again, err
	}
	for _, file := range wanted {
		c.copied[file.Path] = runstore.Stamp{Size: file.Size, ModTime: file.Modified}
	}
	for _, name := range changed {
		c.copied[name] = runstore.Stamp{}
	}
	// What the command has deleted goes once all that may replace it is here, or else once it takes up too much.
	if len(changed) > 0 || busy && len(c.copied) < 2*len(files) {
		return again, nil
	}
	return again, c.keepOnly(dir, present)
}

func (c interimCopy) keepOnly(dir string, present map[string]bool) (problems error) {
	for name := range c.copied {
		if present[name] {
			continue
		}
		if err := os.Remove(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			problems = errors.Join(problems, err)
		}
		delete(c.copied, name)
	}
	return problems
}

// settleInterimCopy removes the copy, unless it is all that is left of the outputs.
func (d *driver) settleInterimCopy() {
	dir := interimFolder(&d.record)
	switch _, err := os.Stat(dir); {
	case err != nil:
	case d.record.OutputsLost:
		d.emit(event.Warning, "%s has lost its final outputs. An earlier copy of them is in %s", d.title(), dir)
	default:
		_ = tree.Remove(dir) // it only takes up room
	}
}
