package runner

import (
	"errors"
	"io/fs"
	"os"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/runner/pyjson"
)

// CheckMetrics reports the lines of $GPUDEV_METRICS that its results leave out. It quotes none, since one may hold a secret.
func (r *Run) CheckMetrics() error {
	record, files := r.Record(), r.MetricFiles()
	var problems []error
	for attempt := 1; attempt <= files.Attempts; attempt++ {
		// An attempt that was lost may end in half a line.
		count, first, err := strayLinesOf(files.Metrics(attempt), record.Ended() && attempt == files.Attempts)
		if err == nil && count > 0 {
			err = errs.Errorf("attempt %d wrote %s to $GPUDEV_METRICS that could not be read, first at line %d", attempt, human.Count(count, "line"), first).
				Hint("write JSON objects of up to 4 MiB, as json.dumps does")
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func strayLinesOf(path string, whole bool) (count, first int, _ error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, 0, nil
	} else if err != nil {
		return 0, 0, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return pyjson.StrayLines(file, whole)
}
