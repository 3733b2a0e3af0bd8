package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// process is a program to measure.
type process struct{ Line, Env []string }

type usage struct {
	Took       time.Duration
	PeakMemory int64
	Written    int64 // to sockets and files
}

// run is for a helper that does nothing else: Linux counts a parent's peak memory as its child's,
// and what a child has written as its parent's.
func (p process) run() (used usage, _ error) {
	cmd := exec.Command(p.Line[0], p.Line[1:]...)
	cmd.Env = append(os.Environ(), p.Env...)
	start := time.Now()
	output, err := cmd.CombinedOutput()
	if err != nil {
		return used, fmt.Errorf("%s: %w: %s", p.Line[0], err, output)
	}
	used.Took, used.PeakMemory = time.Since(start), peakMemoryOf(cmd.ProcessState)
	counts, err := os.ReadFile("/proc/self/io")
	if err != nil {
		return used, err
	}
	_, field, _ := strings.Cut(string(counts), "wchar:")
	_, err = fmt.Sscan(field, &used.Written)
	return used, err
}

func (r *rig) measureProcess(p process) (usage, error) {
	if err := r.program("sync"); err != nil {
		return usage{}, err
	}
	used, dismiss, err := ask[usage](r.ctx, processRole, p)
	if err == nil {
		dismiss()
	}
	return used, err
}
