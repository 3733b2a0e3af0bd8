// Package curves replays recorded training runs, so that a search can be measured without training anything.
package curves

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gpudev-go/gpudev/search"
)

// Variable names the folder of recorded tasks for the benchmarks.
const Variable = "GPUDEV_BENCH_CURVES"

// Run is one recorded training run, and one line of a task's file.
type Run struct {
	Params map[string]float64 `json:"params"`
	Curve  []float64          `json:"curve"` // the validation loss at each step
}

// Task is a set of runs that differ only in their parameters.
type Task struct {
	Name      string
	Runs      []Run
	Space     search.Space // each parameter is an Int over its sorted distinct values
	Target    float64      // a loss this low or lower is among the best 2% of the runs
	MeanSteps float64      // the mean length of a curve

	names  []string
	last   []float64   // each parameter's highest index, or 1
	places [][]float64 // each run's indices, scaled to [0, 1]
}

// New makes a task of runs, which must all have a curve and the same parameters.
func New(name string, runs []Run) (*Task, error) {
	if len(runs) == 0 {
		return nil, fmt.Errorf("task %s has no runs", name)
	}
	t := &Task{Name: name, Runs: runs, Space: search.Space{}, places: make([][]float64, len(runs))}
	t.names = slices.Sorted(maps.Keys(runs[0].Params))
	var lowest []float64
	steps := 0
	for i, run := range runs {
		if len(run.Curve) == 0 || !slices.Equal(t.names, slices.Sorted(maps.Keys(run.Params))) {
			return nil, fmt.Errorf("run %d of task %s has no curve, or other parameters than the first", i+1, name)
		}
		lowest = append(lowest, slices.Min(run.Curve))
		steps += len(run.Curve)
	}
	slices.Sort(lowest)
	t.Target, t.MeanSteps = lowest[(len(runs)-1)/50], float64(steps)/float64(len(runs))
	for _, name := range t.names {
		t.addParameter(name)
	}
	return t, nil
}

func (t *Task) addParameter(name string) {
	var levels []float64
	for _, run := range t.Runs {
		levels = append(levels, run.Params[name])
	}
	slices.Sort(levels)
	levels = slices.Compact(levels)
	last := float64(max(1, len(levels)-1))
	t.Space[name], t.last = search.Int(0, len(levels)-1), append(t.last, last)
	for i, run := range t.Runs {
		index, _ := slices.BinarySearch(levels, run.Params[name])
		t.places[i] = append(t.places[i], float64(index)/last)
	}
}

// Curve returns the curve of the run nearest to a point of the Space. The caller must not change it.
// It panics if a parameter is missing or no whole number. Other names are ignored.
func (t *Task) Curve(params map[string]string) []float64 {
	place := make([]float64, len(t.names))
	for k, name := range t.names {
		index, err := strconv.Atoi(params[name])
		if err != nil {
			panic(fmt.Sprintf("task %s, parameter %s: %v", t.Name, name, err))
		}
		place[k] = float64(index) / t.last[k]
	}
	nearest, least := 0, math.Inf(1)
	for i, other := range t.places {
		distance := 0.0
		for k, x := range place {
			distance += (x - other[k]) * (x - other[k])
		}
		if distance < least {
			nearest, least = i, distance
		}
	}
	return t.Runs[nearest].Curve
}

// Load reads each .jsonl file of a folder as a task, in the order of their names.
func Load(folder string) ([]*Task, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var tasks []*Task
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".jsonl")
		if !ok {
			continue
		}
		runs, err := readRuns(filepath.Join(folder, entry.Name()))
		if err != nil {
			return nil, err
		}
		task, err := New(name, runs)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, task)
	}
	if len(tasks) == 0 {
		return nil, fmt.Errorf("%s has no .jsonl file", folder)
	}
	return tasks, nil
}

func readRuns(path string) ([]Run, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var runs []Run
	for decoder := json.NewDecoder(file); ; {
		var run Run
		if err := decoder.Decode(&run); errors.Is(err, io.EOF) {
			return runs, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s, run %d: %w", path, len(runs)+1, err)
		}
		runs = append(runs, run)
	}
}

// Recorded loads the folder that Variable names, and skips the benchmark if it is not set.
func Recorded(tb testing.TB) []*Task {
	tb.Helper()
	folder := os.Getenv(Variable)
	if folder == "" {
		tb.Skipf("set %s to a folder of recorded curves", Variable)
	}
	tasks, err := Load(folder)
	if err != nil {
		tb.Fatal(err)
	}
	return tasks
}
