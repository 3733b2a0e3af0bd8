package runner

import (
	"context"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// stamps holds local files by their paths from the working folder.
type stamps map[string]runstore.Stamp

// stampedFile keeps its path as bytes, since JSON would mend a name that is not UTF-8.
type stampedFile struct {
	Path []byte `json:"path"`
	runstore.Stamp
}

func (r *Run) ownOutputsFile() string { return filepath.Join(r.folder.Files().Dir, "outputs.json") }

// fetchAndNoteOutputs notes which files of OutputDir are this run's, since other runs and the user may write there too.
func (c collector) fetchAndNoteOutputs(ctx context.Context) (missing []string, err error) {
	plan := c.record.Plan
	if len(plan.Outputs) == 0 {
		return c.fetchOutputs(ctx)
	}
	var before stamps // no other run uses its folder in the state folder
	if plan.OutputRoot != "" {
		before = localOutputs(plan, plan.Outputs...)
	}
	missing, err = c.fetchOutputs(ctx)
	if blob.IsFull(err) && c.dropInterimCopy() {
		missing, err = c.fetchOutputs(ctx)
	}
	if err != nil {
		return missing, err
	}
	own := []stampedFile{}
	for _, output := range plan.Outputs {
		if slices.Contains(missing, output) {
			continue
		}
		files := localOutputs(plan, output)
		if err := c.dropLeftovers(ctx, output, files, before); err != nil {
			return missing, err
		}
		for name, stamp := range files {
			own = append(own, stampedFile{[]byte(name), stamp})
		}
	}
	if text, err := json.Marshal(own); err == nil {
		_ = os.WriteFile(c.ownOutputsFile(), text, 0o600) // OwnOutputs says if the note is lacking
	}
	return missing, nil
}

// dropLeftovers asks the machine about the files that the fetch has not touched: they were up to date, or are another run's.
func (c collector) dropLeftovers(ctx context.Context, output string, files, before stamps) error {
	name, pattern := splitPattern(output)
	untouched := map[string]bool{}
	for file, stamp := range files {
		if was, found := before[file]; found && was == stamp && file != name {
			untouched[file] = true
		}
	}
	if len(untouched) == 0 {
		return nil
	}
	listing, err := c.machine.ListFiles(ctx, c.workspace().path(name), filesync.Options{FollowLinks: true, Select: pattern})
	for _, file := range listing.Files {
		delete(untouched, path.Join(name, file.Path))
	}
	maps.DeleteFunc(files, func(file string, _ runstore.Stamp) bool { return untouched[file] })
	return err
}

// localOutputs lists the files and links of OutputDir that some outputs name, without the checkpoint.
func localOutputs(plan runstore.Plan, outputs ...string) stamps {
	files := stamps{}
	for _, output := range outputs {
		top, pattern := splitPattern(output)
		// The separator leads through an OutputDir that is a link.
		start := filepath.Join(plan.OutputDir, top)
		if info, err := os.Stat(start); err == nil && info.IsDir() {
			start += string(filepath.Separator)
		}
		_ = filepath.WalkDir(start, func(local string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil //nolint:nilerr // what cannot be read is not noted
			}
			name := inside(plan.OutputDir, local)
			hidden, _ := path.Match(strings.Trim(checkpoint.FolderPattern, "/"), entry.Name())
			switch {
			case entry.IsDir() && (hidden || name == plan.Checkpoint):
				return fs.SkipDir
			case entry.IsDir(), pattern != "" && !filesync.Selects(output, name):
			default:
				files[name], _ = stampOf(local)
			}
			return nil
		})
	}
	return files
}

// IsOutput reports whether a path from the working folder lies among a plan's outputs or in its checkpoint.
func IsOutput(plan runstore.Plan, name string) bool {
	return plan.Checkpoint != "" && inside(plan.Checkpoint, name) != "" || slices.ContainsFunc(plan.Outputs, func(output string) bool {
		if _, pattern := splitPattern(output); pattern != "" {
			return filesync.Selects(output, name)
		}
		return inside(output, name) != ""
	})
}

// OwnOutputs returns the files and links under a path that an ended run put into its OutputDir, by their paths from there.
// It refuses one that has changed since. noted is false if the run kept no list, so that they are taken as they are.
func (r *Run) OwnOutputs(under string) (files []string, noted bool, _ error) {
	record := r.Record()
	plan := record.Plan
	own, noted := r.notedOutputs(&record)
	for name, stamp := range savedBy(&record) {
		own[path.Join(plan.Checkpoint, name)] = stamp
	}
	all := slices.Sorted(maps.Keys(own))
	// What links lead to is checked too.
	for places := []string{under}; len(places) > 0; places = places[1:] {
		for _, name := range all {
			stamp, unchecked := own[name]
			if !unchecked || inside(places[0], name) == "" {
				continue
			}
			local := filepath.Join(plan.OutputDir, name)
			if now, found := stampOf(local); !found || now != stamp {
				return nil, noted, errs.Invalid("%s has been changed or removed since %s left it, as by a later run with the same {RunSpec.OutputDir}", local, r.id)
			}
			delete(own, name)
			if inside(under, name) != "" {
				files = append(files, name)
			}
			if _, err := os.Readlink(local); err == nil {
				places = append(places, inside(realPath(plan.OutputDir), realPath(local)))
			}
		}
	}
	return files, noted, nil
}

func (r *Run) notedOutputs(record *runstore.Record) (_ stamps, noted bool) {
	var list []stampedFile
	if text, err := os.ReadFile(r.ownOutputsFile()); err != nil || json.Unmarshal(text, &list) != nil {
		if record.OutputsLost {
			return stamps{}, true // what lies under their names may be another run's
		}
		return localOutputs(record.Plan, record.Plan.Outputs...), len(record.Plan.Outputs) == 0
	}
	own := stamps{}
	for _, file := range list {
		own[string(file.Path)] = file.Stamp
	}
	return own, true
}
