package model

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// runsName is where storage shows the outputs that runs have left in a bucket.
const runsName = "runs"

// listRuns, if brief, gives one row for so many runs that asking about each would be slow.
func (l Library) listRuns(ctx context.Context, brief bool) ([]File, error) {
	const many = 100
	names, err := l.Runner.StoredRuns(ctx)
	if err != nil {
		return nil, err
	}
	if brief && len(names) > many {
		return []File{{Name: runsName, IsDir: true}}, nil
	}
	return gather(names, func(name string) ([]File, error) {
		run, err := l.Runner.StoredRun(ctx, name)
		if errors.Is(err, errs.ErrNotFound) {
			return nil, nil // it has just been deleted, or has not confirmed its upload
		} else if err != nil {
			return nil, err
		}
		row := File{Name: path.Join(runsName, run.Name), IsDir: true}
		row.FileCount, row.Size = run.Contents.Totals()
		for _, version := range run.Versions {
			if version.CreatedAt.After(row.ModTime) {
				row.ModTime = version.CreatedAt
			}
		}
		return []File{row}, nil
	})
}

// splitRun takes "runs/RUN/path" apart.
func splitRun(ref string) (run, sub string, _ error) {
	run, sub, _ = strings.Cut(strings.TrimPrefix(ref[len(runsName):], "/"), "/")
	if run == "" {
		return "", "", errs.Invalid("%.200q names no run", ref).Hint("write %s/RUN, as {Client.ListStorage} shows it", runsName)
	}
	return run, sub, nil
}

func (l Library) findRun(ctx context.Context, ref string) (download, error) {
	name, sub, err := splitRun(ref)
	if err != nil {
		return download{}, err
	}
	run, err := l.Runner.StoredRun(ctx, name)
	if err != nil {
		return download{}, err
	}
	contents, found := run.Contents.Sub(sub)
	if !found {
		return download{}, l.errNotStored(ref)
	}
	return download{from: run.Store, title: path.Join(runsName, run.Name, sub), contents: contents}, nil
}

func (l Library) removeRun(ctx context.Context, ref string) error {
	name, sub, err := splitRun(ref)
	if err != nil {
		return err
	}
	if sub != "" {
		return errs.Invalid("%q lies inside the outputs of a run, which are stored as a whole", ref).Hint("delete %s/%s", runsName, name)
	}
	return l.Runner.DeleteStoredRun(ctx, name)
}
