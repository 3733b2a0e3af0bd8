package runner

import (
	"cmp"
	"math"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner/gpuuse"
)

// GPUSample is one look at one of a run's GPUs.
type GPUSample = gpuuse.Sample

// GPUUse returns those that have been copied, over all attempts.
func (r *Run) GPUUse() ([]GPUSample, error) {
	samples, err := gpuuse.Read(r.folder.Files(), len(r.Record().Attempts))
	return samples, errs.About(r.id, err)
}

// watchIdle returns what warns of paid GPUs that the samples copied so far show to be idle.
func (d *driver) watchIdle() (look func()) {
	watch := gpuuse.NewWatch(d.folder.Files(), len(d.record.Attempts))
	part, note := cmp.Or(d.record.Current().Tenancy.Slot.Fraction, 1), ""
	if part < 1 {
		note = ", for this trial's share"
	}
	return func() {
		entry := d.machine.Entry()
		hourly := money.Micros(math.Round(float64(entry.Rate.Hourly) * part))
		if report := watch.Report(hourly, entry.GPUCount); report != "" {
			d.emit(event.Warning, "%s: %s%s. To end the run: `gpudev stop %s`", d.title(), report, note, d.id)
		}
	}
}
