package direct

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/store"
)

// script ends by carrying out the order that follows it on stdin.
var script = sync.OnceValue(func() string { return Load(ownModule("direct_get"), ownModule("direct_serve")) + ".serve()" })

const (
	// The script ends by itself after a minute without a heartbeat.
	heartbeat = 5 * time.Second
	// longestLine has room for the hashes of a file of 7 TiB.
	longestLine = 64 << 20
)

// order is what the script is to do.
type order struct {
	Verb   string        `json:"verb"`
	Root   []byte        `json:"root"`
	Probe  string        `json:"probe"` // a URL to try first; "": none
	URLs   []string      `json:"urls"`
	Files  []orderedFile `json:"files"`
	Mirror bool          `json:"mirror"`
	Known  []store.Hash  `json:"known"`
}

type orderedFile struct {
	Path    []byte         `json:"path"`
	Folder  bool           `json:"folder"`
	Mode    fs.FileMode    `json:"mode"`
	Size    int64          `json:"size"`
	ModTime int64          `json:"mtime"`
	Inode   uint64         `json:"inode"`
	Log     bool           `json:"log"`
	Pieces  []orderedPiece `json:"pieces"`
}

type orderedPiece struct {
	URL    int        `json:"url"`
	Offset int64      `json:"offset"`
	Size   int64      `json:"size"`
	Hash   store.Hash `json:"hash"`
}

// attempt runs the script once.
func (l *Link) attempt(ctx context.Context, t *task) (ending, error) {
	root, err := l.shell.Locate(ctx, t.dir)
	if err != nil {
		return ending{}, err
	}
	order, err := t.order(ctx)
	if err != nil {
		return ending{}, err
	}
	order.Root = []byte(root)

	running, stop := context.WithCancel(ctx)
	stdin, toStdin := io.Pipe()
	fromStdout, stdout := io.Pipe()
	h := &hearing{task: t, ready: make(chan struct{})}
	var feeding, listening sync.WaitGroup
	feeding.Go(func() { feed(running, toStdin, h.ready, order) })
	listening.Go(func() {
		if h.err = h.listen(ctx, fromStdout); h.err != nil {
			stop()
		}
		_, _ = io.Copy(io.Discard, fromStdout)
	})
	// Without -I and -S, a file in the home folder or a package could stand in for a module.
	args := []string{"python3", "-I", "-S", "-c", fmt.Sprintf("import sys; exec(sys.stdin.buffer.read(%d))", len(script()))}
	err = l.shell.Pipe(running, args, stdin, stdout)
	stop()
	_, _ = stdin.Close(), stdout.Close()
	feeding.Wait()
	listening.Wait()

	switch {
	case h.end != nil:
		return *h.end, nil
	case h.err != nil || err != nil && !errors.Is(err, ErrExited):
		return ending{}, cmp.Or(h.err, err)
	case h.failure != nil:
		return ending{}, h.failure
	case !wait.IsClosed(h.ready):
		return ending{}, &failure{Kind: noPython}
	}
	return ending{}, &failure{Kind: died}
}

// feed holds the order back until the script runs, so that nothing else can read a URL and quote it.
func feed(ctx context.Context, stdin io.WriteCloser, ready <-chan struct{}, order order) {
	defer func() { _ = stdin.Close() }()
	_, err := io.WriteString(stdin, script())
	select {
	case <-ready:
	case <-ctx.Done():
		return
	}
	err = cmp.Or(err, json.NewEncoder(stdin).Encode(order))
	for err == nil && wait.Sleep(ctx, heartbeat, nil) {
		_, err = io.WriteString(stdin, "\n")
	}
}

// hearing is what one run of the script has said.
type hearing struct {
	*task
	ready   chan struct{}
	end     *ending
	failure *failure
	err     error
}

func (h *hearing) listen(ctx context.Context, stdout io.Reader) error {
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, longestLine)
	lines.Split(wholeLines)
	for h.end == nil && h.failure == nil && lines.Scan() {
		said, err := parseLine(lines.Bytes())
		if !wait.IsClosed(h.ready) {
			// A wrapper round python3 may print something first.
			if said.Ready {
				close(h.ready)
			}
			continue
		}
		if err == nil {
			err = h.hear(ctx, said)
		}
		if err != nil {
			return err
		}
		h.advance(said.Done)
		h.end, h.failure = said.End, said.Failure
	}
	if lines.Err() != nil {
		return errs.Errorf("%w: a line of it is too long", errReport)
	}
	return nil
}

// wholeLines drops a line that a lost link has cut off.
func wholeLines(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) }
