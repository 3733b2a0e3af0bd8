package runner

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/runner/tensorboard"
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
	dir     string // the working folder
	events  *tensorboard.Follower
}

func (r *Run) outputOf(record *runstore.Record, machine Machine) output {
	o := r.localOutput(record)
	o.job, o.source = machine.Job(), machine.Job()
	return o
}

// localOutput has no machine to read from.
func (r *Run) localOutput(record *runstore.Record) output {
	o := newOutput(r.folder.Files(), len(record.Attempts))
	o.run, o.attempt, o.secrets, o.dir = r, record.Attempts[o.number-1], r.secretsToMask(record.Plan.Secrets), workDir(record)
	o.events.Warn = func(text errs.Text) { r.emit(event.Warning, "%s: %v", r.title(), text) }
	return o
}

func newOutput(files runstore.Files, number int) output {
	return output{files: files, number: number, events: tensorboard.NewFollower(files.TensorBoard(number))}
}

// masked hides the run's secrets on the way to one of its files. What it holds back is copied again next time, unless it is flushed.
func (o output) masked(file runscript.File, to io.Writer) *mask.Writer {
	switch file {
	case runscript.Stdout, runscript.Stderr:
		return &mask.Writer{Patterns: mask.ForText(o.secrets), To: to}
	case runscript.Order, runscript.GPUUse:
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
	case runscript.GPUUse:
		path = o.files.GPUUse(o.number)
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

// pullAll is pull for all the files but the result.
func (o output) pullAll(ctx context.Context, status runscript.Status) error {
	err := o.pull(ctx, runscript.Stdout, runscript.Stderr, runscript.Order, runscript.Metrics)
	if status.GPUUse > 0 {
		err = errors.Join(err, o.pull(ctx, runscript.GPUUse))
	}
	return err
}

func (o output) query() (query Query, metrics *mask.Writer) {
	metricsTo, metricsCopied := o.copyOf(runscript.Metrics)
	orderTo, orderCopied := o.copyOf(runscript.Order)
	gpuTo, gpuCopied := o.copyOf(runscript.GPUUse)
	metrics = o.masked(runscript.Metrics, metricsTo)
	query = Query{Events: o.events, Dir: o.dir}
	query.Metrics = runscript.Tail{Offset: metricsCopied, To: metrics}
	// As with the logs, a full disk loses these rather than hold up the release.
	query.Order = runscript.Tail{Offset: orderCopied, To: lossyWriter{orderTo}}
	query.GPUUse = runscript.Tail{Offset: gpuCopied, To: lossyWriter{gpuTo}}
	return query, metrics
}

// pullNews copies the metrics, the GPUs' samples and the logs' order.
func (o output) pullNews(ctx context.Context) error {
	query, _ := o.query()
	_, err := o.job.News(ctx, query)
	return err
}

// pullLast is pullNews with the result, for a command that has ended. On a shared machine it also ends what that left running.
func (o output) pullLast(ctx context.Context) (_ runscript.News, oversized bool, _ error) {
	var result bytes.Buffer
	query, metrics := o.query()
	query.Last, query.Result, query.ResultLimit = true, &result, maxResultSize+1
	query.Sweep, query.Template = !o.attempt.Tenancy.Since.IsZero(), o.attempt.Tenancy.Template
	news, err := o.job.News(ctx, query)
	if err == nil {
		err = metrics.Flush()
	}
	if err != nil || result.Len() == 0 || result.Len() > maxResultSize {
		return news, result.Len() > maxResultSize, err
	}
	return news, false, state.WriteFile(o.files.Result(), mask.ForJSON(o.secrets).Apply(result.Bytes()))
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

func appendTo(path string) *fileWriter { return &fileWriter{path, logtail.Size(path)} }

func (w *fileWriter) Write(data []byte) (int, error) {
	file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	n, err := file.WriteAt(data, w.offset)
	w.offset += int64(n)
	return n, errors.Join(err, file.Close())
}
