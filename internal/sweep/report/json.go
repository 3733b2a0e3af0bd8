package report

import (
	"encoding/json"
	"io"

	"github.com/gpudev-go/gpudev/internal/runner"
)

// WriteJSON writes an array of objects.
func WriteJSON(w io.Writer, results []runner.Result) error {
	type row struct {
		ID        string            `json:"id"`
		Name      string            `json:"name"`
		Params    map[string]string `json:"params,omitempty"`
		ExitCode  int               `json:"exit_code"`
		Error     string            `json:"error,omitempty"`
		Value     json.RawMessage   `json:"value,omitempty"`
		Metrics   []json.RawMessage `json:"metrics,omitempty"`
		OutputDir string            `json:"output_dir,omitempty"`
		Stored    string            `json:"stored,omitempty"`
		Disk      string            `json:"disk,omitempty"`
		Spent     float64           `json:"spent_usd"`
		Seconds   float64           `json:"seconds"`
		Attempts  int               `json:"attempts"`
		Snapshot  string            `json:"snapshot,omitempty"`
		Commit    string            `json:"commit,omitempty"`
		Dirty     *bool             `json:"dirty,omitempty"`
		Waited    float64           `json:"waited_seconds,omitempty"`
		Stopped   bool              `json:"stopped,omitempty"`
		Thinned   bool              `json:"metrics_thinned,omitempty"`
	}
	rows := make([]row, len(results))
	for i, r := range results {
		rows[i] = row{
			r.ID, r.Name, r.Params, r.ExitCode, errorText(r.Err), r.Value, r.Metrics, r.OutputDir, r.Stored, r.Disk, r.Spent.Dollars(), r.Took.Seconds(), r.Attempts,
			r.Code.Snapshot, r.Code.Commit, nil, r.Waited.Seconds(), r.Stopped, r.Thinned,
		}
		if r.Code.Commit != "" || r.Code.Dirty {
			rows[i].Dirty = &r.Code.Dirty
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(rows)
}
