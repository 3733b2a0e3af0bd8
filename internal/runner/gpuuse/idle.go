package gpuuse

import (
	"os"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/gpuload"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// IdleFor is how long the attempt's idlest GPU has had no load. It is 0 if no sample has come lately.
func IdleFor(files runstore.Files, attempt int, now time.Time) time.Duration {
	path := files.GPUUse(attempt)
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	// A stretch that reaches back to the start of the tail may be longer still.
	for tail := int64(16 << 10); ; tail *= 8 {
		var idleness gpuload.Idleness
		var second time.Time // the first line may be cut
		readings := 0
		_, err := scan(path, max(info.Size()-tail, 0), func(reading gpuload.Reading) {
			idleness.Add(reading)
			if readings++; readings <= 2 {
				second = reading.Time
			}
		})
		// The file's time is by this computer's clock, as now is.
		if err != nil || now.Sub(info.ModTime()) > idleness.Last.LongestStep() {
			return 0
		}
		if length := idleness.Longest(); tail >= info.Size() || length < idleness.Last.Time.Sub(second) {
			return length
		}
	}
}

// Watch reports each idle stretch of one attempt's GPUs once, whichever processes take turns at it.
type Watch struct {
	files    runstore.Files
	attempt  int
	offset   int64
	idleness gpuload.Idleness
	reported gpuload.Reported
}

// NewWatch is for the holder of the run's lock.
func NewWatch(files runstore.Files, attempt int) *Watch {
	reported, err := state.ReadJSON[gpuload.Reported](files.IdleGPUs(attempt))
	if err != nil || reported == nil { // then a stretch is only reported again
		reported = gpuload.Reported{}
	}
	return &Watch{files: files, attempt: attempt, reported: reported}
}

// Report reads the new samples, and is then gpuload.Idleness.Report.
func (w *Watch) Report(hourly money.Micros, count int) string {
	path := w.files.GPUUse(w.attempt)
	if hourly <= 0 || logtail.Size(path) <= w.offset {
		return ""
	}
	var err error
	if w.offset, err = scan(path, w.offset, w.idleness.Add); err != nil {
		return "" // the next call reads on
	}
	report := w.idleness.Report(w.reported, hourly, count)
	if report != "" {
		_ = state.WriteJSON(w.files.IdleGPUs(w.attempt), w.reported) // a full disk must not hide the report
	}
	return report
}
