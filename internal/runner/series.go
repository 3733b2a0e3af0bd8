package runner

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"

	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/pyjson"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// MaxMetricsSize is how much of a run's metrics its result holds.
const MaxMetricsSize = 64 << 20

// MetricFiles names where a run's metrics are stored.
type MetricFiles struct {
	runstore.Files
	Attempts int
}

// MetricFiles returns where its metrics are, as far as this handle has seen its attempts.
func (r *Run) MetricFiles() MetricFiles {
	return MetricFiles{r.folder.Files(), len(r.Record().Attempts)}
}

// Read returns the objects, thinned to about limit bytes. A name in $GPUDEV_METRICS hides the same in event files.
func (m MetricFiles) Read(limit int64) (objects []json.RawMessage, thinned bool, _ error) {
	var own, scalars []string
	for attempt := 1; attempt <= m.Attempts; attempt++ {
		if own = append(own, m.Metrics(attempt)); logtail.Size(m.TensorBoard(attempt)) > 0 {
			scalars = append(scalars, m.TensorBoard(attempt))
		}
	}
	objects, thinned, err := pyjson.ReadMetrics(own, limit)
	if err != nil || len(scalars) == 0 {
		return objects, thinned, err
	}
	more, moreThinned, err := pyjson.ReadMetrics(scalars, limit)
	if len(objects) > 0 {
		more = without(more, Result{Metrics: objects}.FinalMetrics())
	}
	return append(objects, more...), thinned || moreThinned, err
}

// Metric is that of its Result. It usually need read only the value, or the end of the metrics.
func (r *Run) Metric(name string) (value float64, found bool) {
	result, files := Result{Value: r.Value()}, r.MetricFiles()
	if value, found := result.Metric(name); found {
		return value, true
	}
	for object := range pyjson.LastLines(files.Metrics(files.Attempts)) {
		if value, found := Number(object, name); found {
			return value, true
		}
	}
	result.Metrics, _, _ = files.Read(MaxMetricsSize) // what cannot be read shows in the result
	return result.Metric(name)
}

func without(objects []json.RawMessage, names map[string]float64) (rest []json.RawMessage) {
	for _, object := range objects {
		var members map[string]json.RawMessage
		_ = json.Unmarshal(object, &members) // it has been parsed before
		maps.DeleteFunc(members, func(name string, _ json.RawMessage) bool { _, hidden := names[name]; return hidden })
		if _, stepped := members["step"]; len(members) > 1 || len(members) == 1 && !stepped {
			object, _ = json.Marshal(members)
			rest = append(rest, object)
		}
	}
	return rest
}

// Report is one line of a run's metrics.
type Report struct {
	Attempt     int
	TensorBoard bool
	Object      []byte // only valid during the call
}

// MetricsTail reads a run's stored metrics as they grow. Its zero value starts at the first.
type MetricsTail struct {
	attempt      int // less one
	own, scalars int64
}

// Read calls found with each new line. Unless the command is over, an unfinished line waits for the next call.
func (t *MetricsTail) Read(run *Run, over bool, found func(Report)) error {
	files, attempts := run.folder.Files(), len(run.Record().Attempts)
	for ; t.attempt < attempts; *t = (MetricsTail{attempt: t.attempt + 1}) {
		number := t.attempt + 1
		whole := over || number < attempts
		err := errors.Join(
			readOn(files.Metrics(number), &t.own, whole, func(object []byte) { found(Report{number, false, object}) }),
			readOn(files.TensorBoard(number), &t.scalars, whole, func(object []byte) { found(Report{number, true, object}) }))
		if err != nil || number == attempts {
			return err
		}
	}
	return nil
}

func readOn(path string, offset *int64, whole bool, found func(object []byte)) error {
	end := logtail.Size(path)
	if end <= *offset {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if !whole {
		last := make([]byte, min(end-*offset, 64<<10))
		if _, err := file.ReadAt(last, end-int64(len(last))); err != nil {
			return err
		}
		newline := bytes.LastIndexByte(last, '\n')
		if newline < 0 {
			return nil
		}
		end -= int64(len(last) - newline - 1)
	}
	from := *offset
	*offset = end
	return pyjson.Scan(io.NewSectionReader(file, from, end-from), found)
}
