package runner

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func checkpointCopy(plan runstore.Plan) string { return filepath.Join(plan.OutputDir, plan.Checkpoint) }

// stampCheckpoint lists the files in the local copy of a checkpoint.
func stampCheckpoint(plan runstore.Plan) map[string]runstore.Stamp {
	if plan.Checkpoint == "" {
		return nil
	}
	return stampFolder(checkpointCopy(plan))
}

func stampFolder(dir string) map[string]runstore.Stamp {
	stamps := map[string]runstore.Stamp{}
	// What cannot be read cannot be restored either.
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		// A download that was cut off leaves a part of a file.
		if partial, _ := path.Match(".gpudev-*.part", path.Base(name)); err == nil && !entry.IsDir() && !partial {
			if info, err := entry.Info(); err == nil {
				stamps[name] = runstore.Stamp{Size: info.Size(), ModTime: info.ModTime().UnixNano()}
			}
		}
		return nil
	})
	return stamps
}

// ownCheckpoint lists what a run has saved: an earlier run's files would pass for later steps.
func ownCheckpoint(record *runstore.Record) map[string]runstore.Stamp {
	stamps := stampCheckpoint(record.Plan)
	maps.DeleteFunc(stamps, func(name string, stamp runstore.Stamp) bool { return record.Stale[name] == stamp })
	return stamps
}

// mergeNewFiles moves to good what it lacks, and leaves in doubtful only what would replace something.
func mergeNewFiles(doubtful, good string) error {
	entries, err := os.ReadDir(doubtful)
	if err == nil {
		err = os.MkdirAll(good, 0o755)
	}
	for _, entry := range entries {
		from, to := filepath.Join(doubtful, entry.Name()), filepath.Join(good, entry.Name())
		newer, newerErr := entry.Info()
		older, olderErr := os.Lstat(to)
		switch {
		case errors.Is(olderErr, fs.ErrNotExist):
			err = errors.Join(err, os.Rename(from, to))
		case newerErr != nil || olderErr != nil:
			err = errors.Join(err, newerErr, olderErr)
		case newer.IsDir() && older.IsDir():
			err = errors.Join(err, mergeNewFiles(from, to))
		case newer.Size() == older.Size() && newer.ModTime().Equal(older.ModTime()):
			err = errors.Join(err, os.Remove(from))
		}
	}
	_ = os.Remove(doubtful) // unless something is left
	return err
}
