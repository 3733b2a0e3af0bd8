package gpudev

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner/pyjson"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// RunResult is what came of a run, or of one trial of a sweep.
type RunResult struct {
	ID, Name string            // ID is "" if the run was never started
	Params   map[string]string // Trial.Env
	ExitCode int               // -1 unless the command ended by itself
	Err      error
	// Value is the entry function's return value, or the file at
	// $GPUDEV_RESULT, of up to 16 MiB; nil if there is none. Python's NaN and
	// Infinity become null, and text that is not JSON becomes a JSON string.
	Value json.RawMessage
	// Metrics are the JSON objects that were appended to $GPUDEV_METRICS, up to
	// 64 MiB an attempt, with null as in Value. A broken line is left out.
	Metrics   []json.RawMessage
	OutputDir string
	Disk      string        // the disk that it ran on, unless that was deleted
	Spent     USD           // over all attempts
	Took      time.Duration // from the request to the release
	Attempts  int           // how often the command was started
}

const (
	maxResultSize  = 16 << 20
	maxMetricsSize = 64 << 20
)

// Metric returns the number of this name in Value, else its last one in
// Metrics. A Value that is a bare number has the name "value". Null is NaN.
func (r RunResult) Metric(name string) (value float64, found bool) {
	if value, found := r.valueNumbers()[name]; found {
		return value, true
	}
	for _, sample := range slices.Backward(r.Metrics) {
		if value, found := numbers(sample)[name]; found {
			return value, true
		}
	}
	return 0, false
}

// Series returns the numbers in Metrics, in order, by name. Null is NaN.
func (r RunResult) Series() map[string][]float64 {
	series := map[string][]float64{}
	for _, sample := range r.Metrics {
		for name, value := range numbers(sample) {
			series[name] = append(series[name], value)
		}
	}
	return series
}

// finalMetrics holds what Metric returns, for every name.
func (r RunResult) finalMetrics() map[string]float64 {
	final := map[string]float64{}
	for _, sample := range r.Metrics {
		maps.Copy(final, numbers(sample))
	}
	maps.Copy(final, r.valueNumbers())
	return final
}

func (r RunResult) valueNumbers() map[string]float64 {
	if value, ok := number(r.Value); ok {
		return map[string]float64{"value": value}
	}
	return numbers(r.Value)
}

// numbers returns the members of a JSON object that are numbers or null.
func numbers(object json.RawMessage) map[string]float64 {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(object, &members) // anything else has none
	found := make(map[string]float64, len(members))
	for name, text := range members {
		if value, ok := number(text); ok {
			found[name] = value
		}
	}
	return found
}

func number(text json.RawMessage) (float64, bool) {
	if string(text) == "null" {
		return math.NaN(), true
	}
	value, err := strconv.ParseFloat(string(text), 64)
	return value, err == nil
}

func refusedRun(name string, err error) (RunResult, error) {
	return RunResult{Name: name, ExitCode: -1, Err: err}, err
}

// resultWith returns the result so far. unfinished, unless nil, is why the run has not ended.
func (r *Run) resultWith(unfinished error) (RunResult, error) {
	result := r.result()
	if unfinished != nil {
		result.Err = errors.Join(result.Err, unfinished)
	}
	return result, result.Err
}

func (r *Run) result() RunResult {
	record := r.snapshot()
	result := RunResult{
		ID: record.ID, Name: record.Name, Params: maps.Clone(record.Params), ExitCode: -1, OutputDir: record.Plan.OutputDir,
		Spent: usd(r.spent(&record)), Took: time.Since(record.CreatedAt), Attempts: len(record.Attempts),
	}
	if record.Ended() {
		result.Took = record.EndedAt.Sub(record.CreatedAt)
	}
	if record.Plan.CloneOf == "" || record.Cloned {
		result.Disk = record.Plan.Machine.Disk
	}
	if record.Outcome != nil && record.Outcome.Exited {
		result.ExitCode = record.Outcome.ExitCode
	}
	result.Err = outcomeError(&record)
	if problem := problemOf(&record); problem != nil {
		result.Err = errors.Join(result.Err, problem)
	}
	if result.Err != nil {
		result.Err = fmt.Errorf("%s: %w", record.ID, result.Err)
	}
	// Either file is absent unless the command wrote it.
	text, _ := os.ReadFile(r.folder.Result())
	result.Value = pyjson.Value(text)
	for i := range record.Attempts {
		text, _ := os.ReadFile(r.folder.Metrics(i + 1))
		result.Metrics = append(result.Metrics, pyjson.Lines(text)...)
	}
	return result
}

// problemOf is what went wrong after the outcome.
func problemOf(record *runstore.Record) (err error) {
	if record.Problem != nil {
		err = *record.Problem
	}
	if record.Unconfirmed != nil {
		err = errors.Join(err, *record.Unconfirmed)
	}
	return err
}

func outcomeError(record *runstore.Record) error {
	switch outcome := record.Outcome; {
	case outcome == nil:
		return nil
	case outcome.Failure != nil:
		return *outcome.Failure
	case outcome.ExitCode != 0:
		return &ExitError{Code: outcome.ExitCode, Signal: outcome.Signal, stderr: outcome.Stderr}
	}
	return nil
}
