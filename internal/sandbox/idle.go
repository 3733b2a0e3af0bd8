package sandbox

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/gpuload"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	probeEvery = time.Minute
	// longestProbePause is for a machine that does not answer, where each probe might leave a process stuck in the driver.
	longestProbePause = time.Hour
)

// amdName is for cards that the catalogue lacks.
var amdName = regexp.MustCompile(`(?i)\b(AMD|Radeon|Instinct|MI\d+)`)

// GPUVendor says how a machine's GPUs are read. It is "" if it has none.
func GPUVendor(entry journal.Entry) gpuload.Vendor {
	switch gpu, _ := catalog.Lookup(entry.GPU); {
	case entry.GPUCount == 0 || catalog.IsCPU(entry.GPU):
		return ""
	case gpu.Vendor == catalog.AMD || amdName.MatchString(entry.GPU):
		return gpuload.AMD
	}
	return gpuload.NVIDIA
}

// watchIdle warns the owner of a paid sandbox of its idle GPUs. A run does that for its own, from its samples.
func (s *Sandbox) watchIdle(ctx context.Context) {
	select {
	case <-s.link.ready:
	case <-ctx.Done():
		return
	}
	owned := func() (journal.Entry, bool) {
		entry := s.record.snapshot()
		return entry, s.Owned() && !s.private.Load() && !servesRuns(entry)
	}
	reportIdle(ctx, owned, s.probeGPUs, func(report string) {
		id := human.ShortID(s.id)
		s.emit(event.New(event.Warning, "Sandbox %s: %s. To end it: `gpudev cancel %s`", id, report, id))
	})
}

// WatchSetup warns of idle GPUs on a run's or a sweep's machine, which has no samples while it is set up. It returns when ctx ends.
func (s *Sandbox) WatchSetup(ctx context.Context) {
	forRuns := func() (journal.Entry, bool) {
		entry := s.record.snapshot()
		return entry, entry.Run != "" || entry.Sweep != ""
	}
	reportIdle(ctx, forRuns, s.probeGPUs, func(report string) {
		entry := s.record.snapshot()
		s.emit(event.New(event.Warning, "A machine of %s is still running {RunSpec.Setup}, and %s", cmp.Or(entry.Run, "sweep "+entry.Sweep), report))
	})
}

func reportIdle(ctx context.Context, look func() (_ journal.Entry, wanted bool), probe func(context.Context, gpuload.Vendor) string, warn func(string)) {
	var idleness gpuload.Idleness
	reported := gpuload.Reported{}
	for pause := probeEvery; wait.Sleep(ctx, pause, nil); {
		entry, wanted := look()
		vendor := GPUVendor(entry)
		if !wanted || vendor == "" || entry.Rate.Hourly == 0 {
			idleness = gpuload.Idleness{}
			continue
		}
		reading, valid := gpuload.Parse(probe(ctx, vendor))
		if !valid {
			pause = min(2*pause, longestProbePause)
			continue
		}
		pause = probeEvery
		idleness.Add(reading)
		if report := idleness.Report(reported, entry.Rate.Hourly, entry.GPUCount); report != "" {
			warn(report)
		}
	}
}

// servesRuns also holds while a run borrows the sandbox, under a job that is named after it.
func servesRuns(entry journal.Entry) bool {
	return entry.Run != "" || entry.Sweep != "" || slices.ContainsFunc(entry.Jobs, func(id string) bool { return strings.HasPrefix(id, "run-") })
}

// probeGPUs logs in, since only then are the sandbox's GPUs and the driver's tools known.
func (s *Sandbox) probeGPUs(ctx context.Context, vendor gpuload.Vendor) string {
	ctx, cancel := context.WithTimeout(ctx, probeEvery)
	defer cancel()
	var line remote.Capture
	done, err := s.Start(ctx, remote.Command{Request: remote.Request{Script: gpuload.Probe(vendor, probeEvery)}, Stdout: &line})
	if err == nil {
		err = <-done
	}
	if err != nil {
		s.manager.logger.Debug("could not read the GPUs", "sandbox", s.id, "error", err)
		return ""
	}
	return line.String()
}
