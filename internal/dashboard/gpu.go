package dashboard

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/curve"
	"github.com/gpudev-go/gpudev/internal/runner/gpuuse"
)

func (r request) gpuUse() (GPUUse, error) {
	window := r.window()
	run, err := r.run()
	if err := cmp.Or(r.fault, err); err != nil {
		return GPUUse{}, err
	}
	files, created := run.MetricFiles(), run.Record().CreatedAt
	samples, err := gpuuse.Read(files.Files, files.Attempts)
	if err != nil {
		return GPUUse{}, errs.Errorf("read the GPU use of %s: %w", run.ID(), err)
	}
	byGPU := map[int][]gpuuse.Sample{}
	for _, sample := range samples {
		byGPU[sample.GPU] = append(byGPU[sample.GPU], sample)
	}
	reply := GPUUse{GPUs: []GPUCurves{}, IdleSeconds: idleFor(run, time.Now()).Seconds()}
	for _, gpu := range slices.Sorted(maps.Keys(byGPU)) {
		load, memory, total := gpuCurves(byGPU[gpu], created)
		reply.GPUs = append(reply.GPUs, GPUCurves{GPU: gpu, Load: window.thin(load), Memory: window.thin(memory), MemoryTotal: total})
	}
	return reply, nil
}

// gpuCurves leaves a gap between attempts. X never goes back, though each machine has a clock of its own.
func gpuCurves(samples []gpuuse.Sample, created time.Time) (load, memory curve.Curve, total int64) {
	var x float64
	add := func(percent, bytes float64) {
		load.X, load.Y, memory.Y = append(load.X, x), append(load.Y, percent), append(memory.Y, bytes)
	}
	for i, sample := range samples {
		if i > 0 && sample.Attempt != samples[i-1].Attempt {
			add(math.NaN(), math.NaN())
		}
		x, total = max(x, sample.Time.Sub(created).Seconds()), max(total, sample.MemoryTotal)
		if sample.MemoryTotal > 0 {
			add(sample.Load, float64(sample.MemoryUsed))
		} else {
			add(sample.Load, math.NaN())
		}
	}
	memory.X = load.X
	return load, memory, total
}
