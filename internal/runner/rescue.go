package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Limits on what is fetched unasked.
const (
	maxRescuedSize  = 10 << 30
	maxRescuedFiles = 10_000
)

// notRescued is what installing and importing write.
var notRescued = []string{"/.cache/", "/.local/", "/.gpudev/", "/gpudev-runs/", ".git/", "__pycache__/", "site-packages/", "node_modules/", "*.egg-info/"}

// reportMissing rescues what the command wrote instead, since the name is the likeliest thing to be wrong.
func (c collector) reportMissing(ctx context.Context, missing []string, status runscript.Status) error {
	if status.StartedAt == 0 && !c.record.Current().Started {
		return nil
	}
	if c.record.Outcome.Early {
		return nil // it was not meant to get that far
	}
	rescued, err := c.rescue(ctx, status.StartedAt)
	if err != nil && outcomeError(&c.record) == nil {
		return errs.About("rescue what the command wrote", err)
	} else if err != nil {
		rescued = errs.Sprintf("What it wrote instead could not be fetched (%v)", err)
	}
	c.noteMissing(missing, rescued)
	return nil
}

// noteMissing fails a run that has succeeded otherwise.
func (d *driver) noteMissing(missing []string, rescued errs.Text) {
	quoted := make([]string, len(missing))
	for i, name := range missing {
		quoted[i] = strconv.Quote(name)
	}
	problem := errs.Errorf("the command left no %s, which {RunSpec.Outputs} names: %w. %v", strings.Join(quoted, " or "), fs.ErrNotExist, rescued)
	if slices.ContainsFunc(missing, func(name string) bool { return strings.Contains(name, ",") }) {
		problem = problem.Hint("give each output by itself, not parted by commas")
	}
	if outcomeError(&d.record) == nil {
		d.addProblem(problem)
	} else {
		d.emit(event.Notice, "%s: %v", d.title(), problem)
	}
}

// rescue fetches the files that were written since the start and are not here, newest first, and says where they are.
func (c collector) rescue(ctx context.Context, startedAt int64) (errs.Text, error) {
	plan, work := c.record.Plan, c.workspace()
	listing, err := c.machine.ListFiles(ctx, work.path("."), rescueOptions(plan))
	if errors.Is(err, errs.ErrInvalid) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
		return errs.Sprintf("What it wrote instead could not be listed (%v)", err), nil
	}
	if err != nil {
		return nil, err
	}
	written := slices.DeleteFunc(listing.Files, func(file filesync.File) bool {
		// A second's slack is for machines that tell only seconds.
		return file.Link != "" || file.Changed < startedAt || file.Modified < startedAt-startedAt%1e9 || IsOutput(plan, file.Path)
	})
	if len(written) == 0 {
		return errs.Plain("All that it wrote in its working folder has been fetched"), nil
	}
	chosen, size := newestThatFit(written)
	for i := range chosen {
		chosen[i].Log = true // as much of it as there is
	}
	if plan.Bucket.Location != "" && !c.record.OutputsLocal {
		changed, err := c.storeRescued(ctx, chosen)
		if err == nil || !c.worthFetching(ctx, err) {
			return c.rescuedText(size, len(written)-len(chosen)+len(changed), len(written)), err
		}
		c.emit(event.Warning, "%s could not put what it wrote in %s, and fetches that instead: %v", c.title(), plan.Bucket.Location, err)
	}
	dir := filepath.Join(plan.OutputDir, rescueFolder(c.id))
	changed, err := c.machine.Fetch(ctx, work.path("."), dir, chosen)
	return describeRescue(dir, size, len(written)-len(chosen)+len(changed), len(written)), err
}

func rescueOptions(plan runstore.Plan) filesync.Options {
	if plan.Checkpoint == "" {
		return filesync.Options{Exclude: notRescued}
	}
	return filesync.Options{Exclude: append(slices.Clone(notRescued), LiteralPattern(plan.Checkpoint))}
}

// newestThatFit chooses files within the limits on what is fetched unasked.
func newestThatFit(files []filesync.File) (chosen []filesync.File, size int64) {
	slices.SortStableFunc(files, func(x, y filesync.File) int { return cmp.Compare(y.Modified, x.Modified) })
	for _, file := range files {
		if size+file.Size <= maxRescuedSize && len(chosen) < maxRescuedFiles {
			chosen, size = append(chosen, file), size+file.Size
		}
	}
	return chosen, size
}

// rescueFolder lies among a run's outputs.
func rescueFolder(id string) string { return "rescued-" + id }

// rescuedText describes a rescue into the bucket, which has left out some of the files that were written.
func (d *driver) rescuedText(size int64, left, written int) errs.Text {
	return describeRescue("the store, as "+storedPlace(d.id)+"/"+rescueFolder(d.id), size, left, written)
}

func describeRescue(place string, size int64, left, written int) errs.Text {
	text := errs.Sprintf("What it wrote instead (%s) is in %s", human.Bytes(size), place)
	if left > 0 {
		text = errs.Sprintf("%v, except for %d of its %d files: the limit is %s and %d files", text, left, written, human.Bytes(maxRescuedSize), maxRescuedFiles)
	}
	return text
}
