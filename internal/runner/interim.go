package runner

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// A machine that holds an hour at a time ends while this computer sleeps. So outputs that
// nothing else would keep are copied here as the command goes, and stand in if they are lost.

const (
	// interimEvery is the pause between two copies, and also the pause for each GiB of one, which spares the link.
	interimEvery = 10 * time.Minute
	// interimShare is the most that their traffic may cost, as a part of the price of the machine's time.
	interimShare = 0.05
	// A copy waits for a file that is being replaced, so as not to mix two saves: this often, and for a minute each time.
	interimWaits = 5
)

// interimFolder matches checkpoint.FolderPattern, so it is taken for neither code nor outputs.
func interimFolder(record *runstore.Record) string {
	return filepath.Join(record.Plan.OutputDir, ".gpudev-"+record.ID+"-interim")
}

func (d *driver) needsInterimCopy() bool {
	return len(d.record.Plan.Outputs) > 0 && d.machine.Entry().Hold.Step > 0 && d.record.Current().Kept == "" && !mayBeStaged(&d.record)
}

// interimCopy is a run's outputs as they last were, within the limits of a rescue.
type interimCopy struct {
	*driver
	dir   string
	since time.Time
	cost  money.Micros // of its traffic since then
	waits int
}

func (d *driver) newInterimCopy() *interimCopy {
	return &interimCopy{driver: d, dir: interimFolder(&d.record), since: time.Now()}
}

func (c *interimCopy) update(ctx context.Context) (again time.Duration, _ error) {
	files, err := c.list(ctx)
	if err != nil {
		return interimEvery, err
	}
	copied := c.copied()
	var wanted []filesync.File
	var size int64
	var writing, replacing bool
	for _, file := range files {
		stamp, isCopied := copied[file.Path]
		delete(copied, file.Path)
		switch file.Log = filesync.IsLog(file.Path); {
		case file.Open && !file.Log:
			writing, replacing = true, replacing || isCopied
		case stamp != runstore.Stamp{Size: file.Size, ModTime: file.Modified}:
			wanted, size = append(wanted, file), size+file.Size
		}
	}
	if replacing && c.waits < interimWaits {
		c.waits++
		return time.Minute, nil
	}
	if c.waits = 0; len(wanted) == 0 || !c.pay(size) {
		return interimEvery, nil
	}
	again = interimEvery * time.Duration(max(size>>30, 1))
	changed, err := c.machine.Fetch(ctx, c.workspace().path("."), c.dir, wanted)
	if blob.IsFull(err) {
		// The checkpoint, the log and the final outputs need the room more.
		c.dropInterimCopy()
		c.emit(event.Warning, "%s has no room for a copy of its outputs so far, so they are lost if this computer sleeps: %v", c.title(), err)
		return money.Forever, nil
	}
	// What the command has deleted goes once all that may replace it is here, or else once it takes up too much.
	if err != nil || (len(changed) > 0 || writing) && len(copied) <= len(files) {
		return again, err
	}
	for name := range copied {
		err = errors.Join(err, os.Remove(filepath.Join(c.dir, name)))
	}
	return again, err
}

// list asks for each output by itself, so that a data set beside them is not walked.
func (c *interimCopy) list(ctx context.Context) ([]filesync.File, error) {
	plan, found := c.record.Plan, map[string]filesync.File{}
	for _, output := range plan.Outputs {
		options := rescueOptions(plan)
		if output != "." && filesync.CheckPattern(output) == nil {
			options.Select, options.FollowLinks = output, true
		}
		listing, err := c.machine.ListFiles(ctx, c.workspace().path("."), options)
		if err != nil {
			return nil, err
		}
		for _, file := range listing.Files {
			if file.Link == "" && IsOutput(plan, file.Path) {
				found[file.Path] = file
			}
		}
	}
	files, _ := newestThatFit(slices.Collect(maps.Values(found)))
	return files, nil
}

// copied goes by the folder, which an earlier attempt or driver may have filled.
func (c *interimCopy) copied() stamps {
	files := stamps{}
	_ = filepath.WalkDir(c.dir, func(local string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[inside(c.dir, local)], _ = stampOf(local)
		}
		return nil
	})
	return files
}

// pay books the traffic of so many bytes, unless that would pass interimShare.
func (c *interimCopy) pay(size int64) bool {
	rate := c.machine.Entry().Rate
	cost := c.cost + money.Micros(float64(rate.Out)*float64(size)/1e9)
	if float64(cost) > interimShare*float64(rate.Hourly)*time.Since(c.since).Hours() {
		return false
	}
	c.cost = cost
	return true
}

// dropInterimCopy reports whether that has made room.
func (d *driver) dropInterimCopy() bool {
	dir := interimFolder(&d.record)
	_, err := os.Stat(dir)
	return err == nil && tree.Remove(dir) == nil
}

// settleInterimCopy removes the copy, unless it is all that is left of the outputs.
func (d *driver) settleInterimCopy() {
	if !d.record.OutputsLost {
		d.dropInterimCopy()
		return
	}
	dir, shown := interimFolder(&d.record), filepath.Join(d.record.Plan.OutputDir, "interim-"+d.record.ID)
	if err := os.Rename(dir, shown); errors.Is(err, fs.ErrNotExist) {
		return
	} else if err != nil {
		shown = dir
	}
	d.emit(event.Warning, "%s has lost its final outputs. An earlier copy of them is in %s", d.title(), shown)
}
