package remote

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// ErrJobLost says that a job left no exit status.
var ErrJobLost = errors.New("its supervisor was killed, or the machine restarted, so its outcome is unknown; Kill ends what may be left of it")

// A follower that `pkill sh` ended is replaced. One that always dies is not, for long.
const maxFollowerDeaths = 10

var errFollowerDied = errors.New("the shell that followed the job ended too early")

// Log is where one of a job's streams goes.
type Log struct {
	To     io.Writer // nil: discarded
	Offset int64     // how much the caller has; it grows with each byte that To takes
}

func (l *Log) Write(p []byte) (n int, err error) {
	if n = len(p); l.To != nil {
		if n, err = l.To.Write(p); err == nil && n < len(p) {
			err = io.ErrShortWrite
		}
	}
	l.Offset += int64(n)
	if err != nil {
		return n, writeError{err}
	}
	return n, nil
}

type writeError struct{ error }

func (e writeError) Error() string { return "write the job's output: " + e.error.Error() }
func (e writeError) Unwrap() error { return e.error }

// Follower follows one job. With no writer in either log it only waits.
type Follower struct {
	ID             string
	Stdout, Stderr Log
	// Timeout is how long the machine may be out of reach. 0: until ctx ends.
	Timeout time.Duration

	heardAt time.Time
	ending  *ending
}

// ending is what follow.sh says of a job that is over.
type ending struct {
	outcome, answer        string
	stdoutSize, stderrSize int64
	cut                    bool
	stderr                 *Tail
}

// Follow copies the job's logs until it ends, across reconnects. If over is
// true, err is the job's own outcome: nil, an *ExitError, ErrJobLost, or why it
// never started. The two writers are never called at once.
func (h *Host) Follow(ctx context.Context, f *Follower) (over bool, err error) {
	f.heardAt, f.ending = time.Now(), nil
	deaths := 0
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		heardAt := f.heardAt
		if err = h.followOnce(ctx, f); err == nil {
			return true, f.result()
		}
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		retry := sshconn.Transient(err) && !errors.As(err, new(writeError))
		if errors.Is(err, errFollowerDied) {
			deaths++
			retry = deaths < maxFollowerDeaths
		}
		if !retry || f.Timeout > 0 && time.Since(f.heardAt) > f.Timeout {
			return false, err
		}
		if f.heardAt != heardAt {
			pause = 10 * time.Millisecond
		}
		if err := h.pool.Sleep(ctx, pause/2+rand.N(pause)); err != nil {
			return false, err
		}
	}
}

func (h *Host) followOnce(ctx context.Context, f *Follower) error {
	dir, _, err := h.jobDir(ctx, f.ID)
	if err != nil {
		return err
	}
	copying := f.Stdout.To != nil || f.Stderr.To != nil
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	if f.ending == nil {
		script := shell.Call(followScript, dir, "", "")
		if copying {
			script = shell.Call(followScript, dir, number(f.Stdout.Offset+1), number(f.Stderr.Offset+1))
		}
		word, stderr, err := h.copyLogs(ctx, f, script)
		if err != nil {
			return err
		}
		if f.ending, err = parseEnding(word, stderr); err != nil {
			return err
		}
	}
	behind := func() bool { return f.Stdout.Offset < f.ending.stdoutSize || f.Stderr.Offset < f.ending.stderrSize }
	if !copying || !behind() {
		return nil
	}
	_, _, err = h.copyLogs(ctx, f, shell.Call(restScript, dir,
		number(f.Stdout.Offset+1), number(f.ending.stdoutSize-f.Stdout.Offset),
		number(f.Stderr.Offset+1), number(f.ending.stderrSize-f.Stderr.Offset)))
	if err == nil && behind() {
		return errs.Errorf("the logs in %s could not be read to their end: they were shortened, or tail or head is missing", dir)
	}
	return err
}

// copyLogs runs a script whose streams, between two marks, continue the logs.
// It returns the last mark's word, and what stderr has from there to a third.
func (h *Host) copyLogs(ctx context.Context, f *Follower, script string) (string, *Tail, error) {
	s, err := h.plain[sshconn.Interactive].take(ctx, sshconn.Persist)
	if err != nil {
		return "", nil, err
	}
	defer s.Close()
	defer s.abortWith(ctx)()
	h.send(s, marking(s.token)+announce+script)

	h.pool.Go(func() {
		// If the shell is killed, its helpers hold the streams open.
		if exit, err := s.Wait(); err == nil && exit.Signal != "" {
			s.Abort(io.EOF)
		}
	})

	var turn sync.Mutex
	copyLog := func(from *markReader, to *Log) (word string, heard bool, err error) {
		if _, err = from.next(io.Discard); err == nil {
			heard = true
			word, err = from.next(lockedWriter{&turn, to})
		}
		if errors.As(err, new(writeError)) {
			s.Abort(err)
		} else if errors.Is(err, io.EOF) {
			err = errs.Errorf("%w: %w", errs.ErrConnectionLost, errFollowerDied)
		}
		return word, heard, err
	}
	var group sync.WaitGroup
	var stderr Tail
	var stderrErr error
	group.Go(func() {
		if _, _, stderrErr = copyLog(s.stderr, &f.Stderr); stderrErr == nil {
			_, _ = s.stderr.next(&stderr)
		}
	})
	word, heard, err := copyLog(s.stdout, &f.Stdout)
	group.Wait()
	if heard {
		f.heardAt = time.Now()
	}
	if err == nil || errors.As(stderrErr, new(writeError)) {
		err = stderrErr
	}
	if err == nil && word == "missing" {
		err = noSuchJob(f.ID)
	}
	return word, &stderr, err
}

type lockedWriter struct {
	mu *sync.Mutex
	to io.Writer
}

func (w lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}

func parseEnding(word string, stderr *Tail) (*ending, error) {
	if fields := strings.Split(word, ","); len(fields) == 5 {
		stdoutSize, stdoutErr := strconv.ParseInt(fields[2], 10, 64)
		stderrSize, stderrErr := strconv.ParseInt(fields[3], 10, 64)
		if stdoutErr == nil && stderrErr == nil {
			return &ending{fields[0], fields[1], stdoutSize, stderrSize, fields[4] != "", stderr}, nil
		}
	}
	return nil, errs.Errorf("the job's folder is damaged: its state reads %q", word)
}

func (f *Follower) result() error {
	e := f.ending
	if e.outcome == "" {
		return ErrJobLost
	}
	if e.answer != "started" && !strings.HasSuffix(e.outcome, "-signal") {
		return Request{}.refusal(Facts{Home: "that was given"}, cmp.Or(e.answer, "exit "+e.outcome))
	}
	err := outcomeError(e.outcome, e.stderr)
	if err == nil && e.cut && (f.Stdout.To != nil || f.Stderr.To != nil) {
		return errors.New("it succeeded, but its log is cut short: the disk that holds it was full")
	}
	return err
}
