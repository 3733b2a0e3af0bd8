// Package direct has a machine move files to and from a bucket by itself, with presigned URLs.
//
// A Python script does the work. It reads itself, and then its order, from stdin,
// so no URL is in a command line or a file. Nothing that it says is trusted.
//
// The machine needs python3, 3.6 or later, and uses the proxy variables of its login environment. Its URLs read the
// objects that hold its files, which may hold other small files of the same name, and write only new objects of its
// own upload. A URL shows the key's id and session token, never the secret, and ends when temporary keys do.
package direct

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

const (
	// After a failure to reach a bucket, the machine is not asked again for this long.
	avoidFor = 10 * time.Minute
	// A lost link is waited for this long, if nothing gets further.
	linkTimeout = time.Minute
	// mostFruitless is how many attempts in a row may fail and get no further.
	mostFruitless = 3
)

// Shell is the way to a machine. A lost connection is errs.ErrConnectionLost.
type Shell interface {
	// Locate makes a path absolute.
	Locate(ctx context.Context, path string) (string, error)
	// Pipe runs a program in the home folder, and ends it if ctx ends. The program's own failure is ErrExited.
	Pipe(ctx context.Context, args []string, stdin io.Reader, stdout io.Writer) error
}

// ErrExited is the failure of a program.
var ErrExited = errors.New("the program failed")

// UnusableError says that a transfer must go through the client.
type UnusableError struct {
	Reason string // what is wrong with the machine, as a predicate
	First  bool   // no earlier call on this Link has said so
}

func (e *UnusableError) Error() string { return "the machine " + e.Reason }

// Link is one machine's way to buckets. It is safe for concurrent use.
type Link struct {
	shell Shell

	mu      sync.Mutex
	avoided map[string]avoidance // by bucket
}

type avoidance struct {
	reason string
	until  time.Time
}

// NewLink touches nothing.
func NewLink(shell Shell) *Link { return &Link{shell: shell, avoided: map[string]avoidance{}} }

// Progress is told how many bytes are done. It may be nil.
type Progress func(done, total int64)

// task is one call. Each attempt at it gets a new order, with new URLs.
type task struct {
	bucket   string
	dir      string
	total    int64
	progress Progress
	order    func(context.Context) (order, error)
	hear     func(context.Context, line) error

	furthest int64
}

func (t *task) advance(done int64) {
	if done = min(done, t.total); done > t.furthest {
		t.furthest = done
		if t.progress != nil {
			t.progress(done, t.total)
		}
	}
}

func (l *Link) carryOut(ctx context.Context, t *task) (ending, error) {
	l.mu.Lock()
	avoided := l.avoided[t.bucket]
	l.mu.Unlock()
	if time.Now().Before(avoided.until) {
		return ending{}, &UnusableError{Reason: avoided.reason}
	}
	end, err := l.persist(ctx, t)
	if unusable, ok := errors.AsType[*UnusableError](err); ok {
		l.mu.Lock()
		defer l.mu.Unlock()
		unusable.First = l.avoided[t.bucket].until.IsZero()
		l.avoided[t.bucket] = avoidance{unusable.Reason, time.Now().Add(avoidFor)}
	}
	return end, err
}

// persist makes attempts for as long as they get further.
func (l *Link) persist(ctx context.Context, t *task) (ending, error) {
	fruitless, since := 0, time.Now()
	for {
		before := t.furthest
		end, err := l.attempt(ctx, t)
		if err == nil || ctx.Err() != nil {
			return end, err
		}
		if fruitless++; t.furthest > before {
			fruitless, since = 0, time.Now()
		}
		failed, said := errors.AsType[*failure](err)
		var spent bool
		switch {
		case said && failed.mayPass():
			spent = fruitless >= mostFruitless
		case errors.Is(err, errs.ErrConnectionLost):
			spent = fruitless >= mostFruitless && time.Since(since) > linkTimeout
		default:
			spent = true
		}
		switch {
		case spent && said:
			return end, failed.explain(t.bucket)
		case spent:
			return end, err
		case !wait.Sleep(ctx, min(time.Duration(fruitless*fruitless)*100*time.Millisecond, 3*time.Second), nil):
			return end, context.Cause(ctx)
		}
	}
}
