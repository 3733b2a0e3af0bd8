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

const maxResultSize = 16 << 20

// output brings an attempt's logs, metrics and result to the run's own files.
type output struct {
	run     *Run
	job     Job
	source  Output // the job, or what is kept of it
	files   runstore.Files
	attempt runstore.Attempt
	number  int // of the attempt, from 1
}

func (r *Run) outputOf(record *runstore.Record, machine Machine) output {
	return output{run: r, job: machine.Job(), source: machine.Job(), files: r.folder.Files(), attempt: record.Attempts[len(record.Attempts)-1], number: len(record.Attempts)}
}

// copyOf returns where one of the attempt's files goes on in its local copy.
func (o output) copyOf(file runscript.File) (to *fileWriter, copied int64) {
	path, base := o.files.Metrics(o.number), int64(0)
	switch file {
	case runscript.Stdout:
		path, base = o.files.Stdout(), o.attempt.Stdout
	case runscript.Stderr:
		path, base = o.files.Stderr(), o.attempt.Stderr
	case runscript.Order:
		path = o.files.Order(o.number)
	}
	size := max(logtail.Size(path), base)
	return &fileWriter{path, size}, size - base
}

// follow appends to the logs, from where they end. With a timeout of 0, the machine may be out of reach for any time.
func (o output) follow(ctx context.Context, timeout time.Duration, grown chan<- struct{}) (over bool, err error) {
	logTo := func(file runscript.File) remote.Log {
		to, copied := o.copyOf(file)
		return remote.Log{To: &runLog{run: o.run, to: to, grown: grown}, Offset: copied}
	}
	return o.job.Follow(ctx, &remote.Follower{Stdout: logTo(runscript.Stdout), Stderr: logTo(runscript.Stderr), Timeout: timeout})
}

// pull copies what files have gained, and waits for no more.
func (o output) pull(ctx context.Context, files ...runscript.File) (problems error) {
	for _, file := range files {
		to, copied := o.copyOf(file)
		problems = errors.Join(problems, o.source.Read(ctx, file, copied, runscript.NoLimit, to))
	}
	return problems
}

// newsPuller returns a step that pulls the metrics and the logs' order, if they have grown.
func (o output) newsPuller() func(context.Context) (time.Duration, error) {
	var pulled runscript.Status
	return func(ctx context.Context) (time.Duration, error) {
		status, err := o.source.Status(ctx)
		if err == nil && status.Metrics != pulled.Metrics {
			err = o.pull(ctx, runscript.Metrics)
		}
		if err == nil && status.Order != pulled.Order {
			err = o.pull(ctx, runscript.Order)
		}
		if err == nil {
			pulled = status
		}
		return metricsEvery, err
	}
}

func (o output) pullResult(ctx context.Context) (oversized bool, err error) {
	var result bytes.Buffer
	err = o.source.Read(ctx, runscript.Result, 0, maxResultSize+1, &result)
	if err != nil || result.Len() == 0 || result.Len() > maxResultSize {
		return result.Len() > maxResultSize, err
	}
	return false, state.WriteFile(o.files.Result(), result.Bytes())
}

// runLog gives a log up, rather than the run, when the state folder cannot take it.
type runLog struct {
	run    *Run
	to     *fileWriter
	grown  chan<- struct{}
	failed bool
}

func (l *runLog) Write(data []byte) (int, error) {
	if !l.failed {
		if _, err := l.to.Write(data); err != nil {
			l.failed = true
			l.run.emit(event.Warning, "%s goes on, but the rest of its output is not kept: %v", l.run.id, err)
		}
		wait.Wake(l.grown)
	}
	return len(data), nil
}

// fileWriter makes its file only once there is content, and holds no descriptor between writes.
// It writes at an offset, so that a driver that was suspended and deposed adds nothing twice.
type fileWriter struct {
	path   string
	offset int64
}

func (w *fileWriter) Write(data []byte) (int, error) {
	file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	n, err := file.WriteAt(data, w.offset)
	w.offset += int64(n)
	return n, errors.Join(err, file.Close())
}
