// Package gpuuse reads the samples of GPU load and memory that a run keeps beside its metrics.
package gpuuse

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/gpuload"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Sample is one look at one GPU.
type Sample struct {
	Time                    time.Time // by the machine's clock
	Attempt                 int       // from 1
	GPU                     int       // from 0, among those that the run was given
	Load                    float64   // percent; NaN: not known
	MemoryUsed, MemoryTotal int64     // bytes; both 0: not known
}

// readWhole is how many bytes of readings are given one by one: about 25,000 samples.
const readWhole = 512 << 10

// Read returns the samples of all attempts, in order. Of very many, neighbours are merged into their mean load and highest memory.
func Read(files runstore.Files, attempts int) (samples []Sample, _ error) {
	var size int64
	for attempt := 1; attempt <= attempts; attempt++ {
		size += logtail.Size(files.GPUUse(attempt))
	}
	for attempt := 1; attempt <= attempts && size > 0; attempt++ {
		var group []gpuload.Reading
		_, err := scan(files.GPUUse(attempt), 0, func(reading gpuload.Reading) {
			group = append(group, reading)
			if int64(len(group)) > size/readWhole {
				samples, group = append(samples, merge(group, attempt)...), group[:0]
			}
		})
		if err != nil {
			return samples, err
		}
		samples = append(samples, merge(group, attempt)...)
	}
	return samples, nil
}

func merge(group []gpuload.Reading, attempt int) (samples []Sample) {
	var known []float64 // how many loads each sample is the mean of
	for _, reading := range group {
		for _, gpu := range reading.GPUs {
			i := slices.IndexFunc(samples, func(s Sample) bool { return s.GPU == gpu.Number })
			if i < 0 {
				i, known = len(samples), append(known, 0)
				samples = append(samples, Sample{Time: group[len(group)-1].Time, Attempt: attempt, GPU: gpu.Number})
			}
			sample := &samples[i]
			sample.MemoryUsed, sample.MemoryTotal = max(sample.MemoryUsed, gpu.MemoryUsed), max(sample.MemoryTotal, gpu.MemoryTotal)
			if !math.IsNaN(gpu.Load) {
				sample.Load += gpu.Load
				known[i]++
			}
		}
	}
	for i := range samples {
		samples[i].Load /= known[i] // NaN if there is none
	}
	return samples
}

// scan calls found with each reading from offset, and returns where the last whole line ends.
func scan(path string, offset int64, found func(gpuload.Reading)) (end int64, _ error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return offset, nil
	} else if err != nil {
		return offset, err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewReaderSize(io.NewSectionReader(file, offset, math.MaxInt64-offset), 32<<10)
	for {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return offset, nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return offset, err
		}
		offset += int64(len(line))
		if reading, valid := gpuload.Parse(string(line)); valid {
			found(reading)
		}
	}
}
