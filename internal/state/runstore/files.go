package runstore

import (
	"fmt"
	"path/filepath"
)

// Files is the folder with a run's logs, metrics and result.
type Files struct{ Dir string }

// Stdout is the path of the run's standard output.
func (f Files) Stdout() string { return filepath.Join(f.Dir, "stdout") }

// Stderr is the path of the run's standard error.
func (f Files) Stderr() string { return filepath.Join(f.Dir, "stderr") }

// Result is the path of the run's result.
func (f Files) Result() string { return filepath.Join(f.Dir, "result") }

// Outputs is the folder for the outputs of a run that names none.
func (f Files) Outputs() string { return filepath.Join(f.Dir, "outputs") }

// Metrics is the path of one attempt's metrics, counted from 1.
func (f Files) Metrics(attempt int) string {
	return filepath.Join(f.Dir, fmt.Sprintf("metrics-%d.jsonl", attempt))
}

// TensorBoard is the path of the scalars from one attempt's event files, as lines of JSON.
func (f Files) TensorBoard(attempt int) string {
	return filepath.Join(f.Dir, fmt.Sprintf("tensorboard-%d.jsonl", attempt))
}

// GPUUse is the path of the readings of one attempt's GPUs.
func (f Files) GPUUse(attempt int) string {
	return filepath.Join(f.Dir, fmt.Sprintf("gpu-%d", attempt))
}

// IdleGPUs is the path of the file that says which of their idle stretches have been reported.
func (f Files) IdleGPUs(attempt int) string {
	return filepath.Join(f.Dir, fmt.Sprintf("gpu-idle-%d.json", attempt))
}

// Order is the path of the file that says in which order one attempt wrote to its two logs.
func (f Files) Order(attempt int) string {
	return filepath.Join(f.Dir, fmt.Sprintf("order-%d", attempt))
}

// Events is the path of the events that an attendant had nobody to show to.
func (f Files) Events() string { return filepath.Join(f.Dir, "events.jsonl") }
