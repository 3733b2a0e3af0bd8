package runner

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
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
	secrets []string
}

func (r *Run) outputOf(record *runstore.Record, machine Machine) output {
	return output{
		run: r, job: machine.Job(), source: machine.Job(), files: r.folder.Files(),
		attempt: record.Attempts[len(record.Attempts)-1], number: len(record.Attempts), secrets: r.secretsToMask(record.Plan.Secrets),
	}
}

// masked hides the run's secrets on the way to one of its files. What it holds back is copied again next time, unless it is flushed.
func (o output) masked(file runscript.File, to io.Writer) *mask.Writer {
	switch file {
	case runscript.Stdout, runscript.Stderr:
		return &mask.Writer{Patterns: mask.ForText(o.secrets), To: to}
	case runscript.Order:
		return &mask.Writer{To: to}
	}
	return &mask.Writer{Patterns: mask.ForJSON(o.secrets), To: to}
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
	var writers []*mask.Writer
	logTo := func(file runscript.File) remote.Log {
		to, copied := o.copyOf(file)
		writer := o.masked(file, &runLog{run: o.run, to: to, grown: grown})
		writers = append(writers, writer)
		return remote.Log{To: writer, Offset: copied}
	}
	over, err = o.job.Follow(ctx, &remote.Follower{Stdout: logTo(runscript.Stdout), Stderr: logTo(runscript.Stderr), Timeout: timeout})
	if !over {
		return false, err
	}
	for _, writer := range writers {
		_ = writer.Flush() // a runLog never fails
	}
	if exit, failed := errors.AsType[*sandbox.ExitError](err); failed && len(o.secrets) > 0 {
		exit.Stderr = o.lastLines()
	}
	return true, err
}

// lastLines reads the masked copy of stderr, since the machine's own excerpt may begin in the middle of a secret.
func (o output) lastLines() string {
	file, err := os.Open(o.files.Stderr())
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	return remote.LastLines(io.NewSectionReader(file, o.attempt.Stderr, logtail.Size(o.files.Stderr())-o.attempt.Stderr))
}

// pull copies what files have gained, and waits for no more.
func (o output) pull(ctx context.Context, files ...runscript.File) (problems error) {
	for _, file := range files {
		to, copied := o.copyOf(file)
		problems = errors.Join(problems, o.source.Read(ctx, file, copied, runscript.NoLimit, o.masked(file, to)))
	}
	return problems
}

// pullLastMetrics is for a command that has ended.
func (o output) pullLastMetrics(ctx context.Context) error {
	to, copied := o.copyOf(runscript.Metrics)
	masked := o.masked(runscript.Metrics, to)
	if err := o.source.Read(ctx, runscript.Metrics, copied, runscript.NoLimit, masked); err != nil {
		return err
	}
	return masked.Flush()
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
	return false, state.WriteFile(o.files.Result(), mask.ForJSON(o.secrets).Apply(result.Bytes()))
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
