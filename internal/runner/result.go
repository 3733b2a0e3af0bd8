package runner

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner/pyjson"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Result is a gpudev.RunResult, which documents the fields.
type Result struct {
	ID, Name    string
	Params      map[string]string
	Code        runstore.Code
	ExitCode    int
	Err         error
	Value       json.RawMessage
	Metrics     []json.RawMessage
	Thinned     bool
	MetricFiles MetricFiles // set if they hold more than Metrics, and a run's own result would too
	OutputDir   string
	Stored      string
	Disk        string
	Spent       money.Micros
	Took        time.Duration
	Waited      time.Duration
	Stopped     bool
	Attempts    int
}

// Refused is the result of a run that was never stored.
func Refused(name string, err error) Result { return Result{Name: name, ExitCode: -1, Err: err} }

// resultWith returns the result so far. unfinished, unless nil, is why the run has not ended.
func (r *Run) resultWith(unfinished error) Result { return r.resultWithin(MaxMetricsSize, unfinished) }

func (r *Run) resultWithin(metricsSize int64, unfinished error) Result {
	result := r.ResultWithin(metricsSize)
	if unfinished != nil {
		result.Err = errors.Join(result.Err, unfinished)
	}
	return result
}

// Result returns what is here of the result: see CatchUp.
func (r *Run) Result() Result { return r.ResultWithin(MaxMetricsSize) }

// ResultWithin is Result with the metrics thinned to about this many bytes.
func (r *Run) ResultWithin(metricsSize int64) Result {
	result := r.Outcome()
	result.Value = r.Value()
	files := MetricFiles{r.folder.Files(), result.Attempts}
	var err error
	if result.Metrics, result.Thinned, err = files.Read(metricsSize); err != nil {
		result.Err = errors.Join(result.Err, errs.About("read the metrics of "+r.id, err))
	}
	if result.Thinned && metricsSize < MaxMetricsSize {
		result.MetricFiles = files
	}
	return result
}

// Outcome is Result without the value and the metrics.
func (r *Run) Outcome() Result {
	record := r.Record()
	result := Result{
		ID: record.ID, Name: record.Name, Params: maps.Clone(record.Params), Code: record.Plan.Code, ExitCode: -1, Err: errorOf(&record),
		Spent: r.usage(&record).spent, Attempts: len(record.Attempts),
		Took: r.took(&record), Stopped: record.Outcome != nil && record.Outcome.Early,
	}
	result.OutputDir, result.Stored = OutputPlaces(&record)
	if len(record.Attempts) == 0 {
		result.Waited = result.Took
	} else if ready := record.Attempts[0].ReadyAt; !ready.IsZero() {
		result.Waited = min(max(ready.Sub(record.CreatedAt), 0), result.Took)
	}
	if record.Plan.CloneOf == "" || record.Cloned {
		result.Disk = record.Plan.Machine.Disk
	}
	if record.Outcome != nil && record.Outcome.Exited {
		result.ExitCode = record.Outcome.ExitCode
	}
	return result
}

// Value is Result.Value alone.
func (r *Run) Value() json.RawMessage {
	text, _ := os.ReadFile(r.folder.Files().Result()) // it is absent unless the command wrote it
	return pyjson.Value(text)
}

// took is never less than its sandboxes' time at work, whatever the clock has done.
func (r *Run) took(record *runstore.Record) time.Duration {
	return max(record.Took(), longestBill(record)-record.Uncollected)
}

func longestBill(record *runstore.Record) (longest time.Duration) {
	for _, bill := range record.Bills {
		if bill.Final {
			longest = max(longest, bill.Time)
		}
	}
	return longest
}

// errorOf joins all that went wrong, so that a caller can take the parts apart. The first names the run.
func errorOf(record *runstore.Record) error {
	parts := errs.Split(errors.Join(outcomeError(record), problemOf(record)))
	if len(parts) == 0 {
		return nil
	}
	parts[0] = errs.About(record.ID, parts[0])
	return errors.Join(parts...)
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

// killedCode is the status of a program that got KILL, which on a machine of its own only the kernel sends.
const killedCode = 128 + 9

func outcomeError(record *runstore.Record) error {
	switch outcome := record.Outcome; {
	case outcome == nil || outcome.Early:
		return nil
	case outcome.Failure != nil:
		return *outcome.Failure
	case outcome.ExitCode != 0:
		exit := &sandbox.ExitError{Code: outcome.ExitCode, Signal: outcome.Signal, Stderr: outcome.Stderr}
		if outcome.ExitCode == killedCode {
			return errs.Errorf("%w", exit).Hint("the likely cause is that the machine ran out of memory")
		}
		if name := record.Plan.Checkpoint; path.Ext(name) != "" && len(record.Saved) == 0 && strings.Contains(exit.Stderr, path.Base(name)) {
			return errs.Errorf("%w", exit).Hint(checkpointIsFolder)
		}
		return exit
	}
	return nil
}

// Whole returns the result with all its metrics, if a sweep has thinned them and they are still stored.
func (r Result) Whole() Result {
	if metrics, thinned, err := r.MetricFiles.Read(MaxMetricsSize); err == nil && len(metrics) > 0 {
		r.Metrics, r.Thinned, r.MetricFiles = metrics, thinned, MetricFiles{}
	}
	return r
}
