package gpudev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// supervise follows the command until it is over, its machine is lost or it is to be stopped.
func (d *runDriver) supervise(ctx context.Context) (over bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel(nil)
	helpers.Go(func() {
		for pause(ctx, attachPoll, nil) {
			if limit := d.limitReached(); limit != nil {
				cancel(stopCause{limit})
			}
		}
	})
	helpers.Go(func() { d.keepCopying(ctx) })

	over, err = d.followLogs(ctx, 0)
	if !over && ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	if errors.Is(err, remote.ErrJobLost) {
		err = fmt.Errorf("%w: %w", ErrFailed, err)
	}
	return over, err
}

// limitReached is nil until it is time to stop the command and fetch its outputs.
func (d *runDriver) limitReached() error {
	entry, plan := d.sandbox.snapshot(), d.state.Plan
	margin := fetchMargin(entry.Duration, plan.FetchMargin)
	if !overdue(entry, time.Now().Add(margin)) {
		return nil
	}
	if errors.Is(expiry(entry), ErrSpendLimit) {
		return fmt.Errorf("%w: the command was stopped %s before %v ran out, to fetch its outputs; raise MaxSpend to run longer",
			ErrSpendLimit, human.Duration(margin), plan.Machine.MaxSpend)
	}
	return fmt.Errorf("%w: the command was stopped %s before its %s ran out, to fetch its outputs; set a longer Spec.Duration",
		ErrExpired, human.Duration(margin), human.Duration(plan.Machine.Duration))
}

func fetchMargin(lifetime, chosen time.Duration) time.Duration {
	if chosen > 0 {
		return min(chosen, lifetime*9/10)
	}
	// A command may take five seconds to die.
	return min(max(lifetime/12, min(lifetime/2, 15*time.Second)), 5*time.Minute)
}

// followLogs appends the attempt's output to the run's logs, from where they end.
func (d *runDriver) followLogs(ctx context.Context, patience time.Duration) (over bool, err error) {
	attempt := d.state.Current()
	follower := &remote.Follower{
		Stdout: d.logTo(d.folder.Stdout(), attempt.Stdout), Stderr: d.logTo(d.folder.Stderr(), attempt.Stderr), Timeout: patience,
	}
	return d.job().follow(ctx, follower)
}

func (d *runDriver) job() *Job { return &Job{d.sandbox, runscript.JobID} }

func (d *runDriver) logTo(path string, base int64) remote.Log {
	return remote.Log{To: &runLog{driver: d, path: path}, Offset: max(logtail.Size(path)-base, 0)}
}

// runLog gives a log up, rather than the run, when the state folder cannot take it.
type runLog struct {
	driver *runDriver
	path   string
	failed bool
}

func (l *runLog) Write(data []byte) (int, error) {
	if !l.failed {
		if _, err := appender(l.path).Write(data); err != nil {
			l.failed = true
			l.driver.emit(EventWarning, fmt.Sprintf("%s goes on, but the rest of its output is not kept: %v", l.driver.ID(), err))
		}
		nudge(l.driver.view.wake)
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

// keepCopying brings the metrics and the checkpoint here until ctx ends.
func (d *runDriver) keepCopying(ctx context.Context) {
	every := d.state.Plan.CheckpointEvery
	copier, warned := checkpointCopier{runDriver: d}, false
	for pause(ctx, every, nil) {
		err := errors.Join(copier.round(ctx), d.pullMetrics(ctx))
		if err != nil && !warned && ctx.Err() == nil && d.sandbox.Err() == nil {
			d.emit(EventWarning, fmt.Sprintf("%s could not copy its checkpoint or metrics, and will keep trying: %v", d.title(), err))
		}
		warned = err != nil
	}
}

func (d *runDriver) pullMetrics(ctx context.Context) error {
	path := d.folder.Metrics(len(d.state.Attempts))
	have := logtail.Size(path)
	if have >= maxMetricsSize {
		return nil
	}
	return d.stream(ctx, appender(path), func(runDir string) string { return runscript.Metrics(runDir, have, maxMetricsSize-have) })
}

// peek copies what the logs and metrics have gained, and leaves the run as it is.
func (d *runDriver) peek(ctx context.Context) error {
	attempt := d.state.Current()
	if attempt == nil || d.state.Collected {
		return nil
	}
	if err := d.findSandbox(ctx); err != nil || d.sandbox.Err() != nil {
		return err
	}
	pull := func(stream, path string, base int64) error {
		have := max(logtail.Size(path)-base, 0)
		return d.stream(ctx, appender(path), func(runDir string) string { return runscript.Log(runDir, stream, have) })
	}
	return errors.Join(pull("stdout", d.folder.Stdout(), attempt.Stdout), pull("stderr", d.folder.Stderr(), attempt.Stderr), d.pullMetrics(ctx))
}

func (d *runDriver) runDir(ctx context.Context) (string, error) {
	op, err := d.sandbox.begin(ctx)
	if err != nil {
		return "", err
	}
	facts, err := op.host.Facts(op.ctx)
	return facts.RunDir, op.finish(err)
}

// stream copies what one of the run's own scripts prints.
func (d *runDriver) stream(ctx context.Context, to io.Writer, script func(runDir string) string) error {
	runDir, err := d.runDir(ctx)
	if err != nil {
		return err
	}
	op, err := d.sandbox.begin(ctx)
	if err != nil {
		return err
	}
	output, err := op.host.Open(op.ctx, sshconn.Interactive, script(runDir))
	if err != nil {
		return op.finish(err)
	}
	if _, err = io.Copy(to, output); err == nil {
		err = output.Wait()
	}
	_ = output.Close() // all of it has been read
	return op.finish(err)
}

// ask is stream for a short answer.
func (d *runDriver) ask(ctx context.Context, script func(runDir string) string) (string, error) {
	var answer remote.Capture
	err := d.stream(ctx, &answer, script)
	return strings.TrimSpace(answer.String()), err
}
