package runner

import (
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	maxResultSize  = 16 << 20
	maxMetricsSize = 64 << 20
)

// output brings an attempt's logs, metrics and result to the run's own files.
type output struct {
	run     *Run
	job     Job
	files   runstore.Files
	attempt runstore.Attempt
	number  int // of the attempt, from 1
}

func (r *Run) outputOf(record *runstore.Record, machine Machine) output {
	return output{run: r, job: machine.Job(), files: r.folder.Files(), attempt: *record.Current(), number: len(record.Attempts)}
}

// copied is how much of an attempt's log, which begins at base, is in the run's.
func copied(path string, base int64) int64 { return max(logtail.Size(path)-base, 0) }

// follow appends to the logs, from where they end. With a timeout of 0, the machine may be out of reach for any time.
func (o output) follow(ctx context.Context, timeout time.Duration, grown chan<- struct{}) (over bool, err error) {
	logTo := func(path string, base int64) remote.Log {
		return remote.Log{To: &runLog{run: o.run, path: path, grown: grown}, Offset: copied(path, base)}
	}
	return o.job.Follow(ctx, &remote.Follower{
		Stdout: logTo(o.files.Stdout(), o.attempt.Stdout), Stderr: logTo(o.files.Stderr(), o.attempt.Stderr), Timeout: timeout,
	})
}

// pullAll copies what the logs and metrics have gained, and waits for no more.
func (o output) pullAll(ctx context.Context) error {
	pull := func(log runscript.File, path string, base int64) error {
		return o.job.Read(ctx, log, copied(path, base), runscript.NoLimit, appender(path))
	}
	return errors.Join(
		pull(runscript.Stdout, o.files.Stdout(), o.attempt.Stdout), pull(runscript.Stderr, o.files.Stderr(), o.attempt.Stderr), o.pullMetrics(ctx),
	)
}

func (o output) pullMetrics(ctx context.Context) error {
	path := o.files.Metrics(o.number)
	have := logtail.Size(path)
	if have >= maxMetricsSize {
		return nil
	}
	return o.job.Read(ctx, runscript.Metrics, have, maxMetricsSize-have, appender(path))
}

func (o output) pullResult(ctx context.Context) (oversized bool, err error) {
	var result bytes.Buffer
	err = o.job.Read(ctx, runscript.Result, 0, maxResultSize+1, &result)
	if err != nil || result.Len() == 0 || result.Len() > maxResultSize {
		return result.Len() > maxResultSize, err
	}
	return false, state.WriteFile(o.files.Result(), result.Bytes())
}

// runLog gives a log up, rather than the run, when the state folder cannot take it.
type runLog struct {
	run    *Run
	path   string
	grown  chan<- struct{}
	failed bool
}

func (l *runLog) Write(data []byte) (int, error) {
	if !l.failed {
		if _, err := appender(l.path).Write(data); err != nil {
			l.failed = true
			l.run.emit(event.Warning, "%s goes on, but the rest of its output is not kept: %v", l.run.id, err)
		}
		wait.Wake(l.grown)
	}
	return len(data), nil
}

// appender is a file that exists only once it has content, and holds no descriptor between writes.
type appender string

func (path appender) Write(data []byte) (int, error) {
	file, err := os.OpenFile(string(path), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	n, err := file.Write(data)
	return n, errors.Join(err, file.Close())
}
