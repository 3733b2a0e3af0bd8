package runner

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// In format 1 a run had no generations and no bills. Its checkpoint was the
// files in the view that were not Stale, laid over those of the runs that it continued.

// upgrade migrates a run of format 1 that is under way. Its next save takes its bills from the journal, which is not fresh yet.
func (d *driver) upgrade() error {
	if d.record.Format == state.Format {
		return nil
	}
	if d.record.Plan.Checkpoint != "" && !d.generations().Exist() {
		if err := d.adopt(context.Background(), append(slices.Clone(d.record.Continues), d.id)); err != nil {
			return err
		}
	}
	d.record.Format, d.record.Stale = state.Format, nil
	return nil
}

func savesOnlyChanges(record *runstore.Record) bool { return record.Format < 2 }

// savedBy is Record.Saved, which format 1 kept only for a sweep's trials.
func savedBy(record *runstore.Record) map[string]runstore.Stamp {
	if !savesOnlyChanges(record) || record.Saved != nil {
		return record.Saved
	}
	saved, view := map[string]runstore.Stamp{}, viewOf(record.Plan)
	// What cannot be read cannot be restored either.
	_ = fs.WalkDir(os.DirFS(view), ".", func(name string, entry fs.DirEntry, err error) error {
		partial, _ := path.Match(".gpudev-*.part", path.Base(name))
		if stamp, found := stampOf(filepath.Join(view, name)); err == nil && found && !entry.IsDir() && !partial && record.Stale[name] != stamp {
			saved[name] = stamp
		}
		return nil
	})
	return saved
}
