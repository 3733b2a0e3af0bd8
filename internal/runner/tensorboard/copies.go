package tensorboard

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"time"
)

// Copy is an event file as its machine left it.
type Copy struct {
	Path    string // from the working folder
	Size    int64
	Changed time.Time // its ctime
	Content io.ReaderAt
}

// ReadCopies is the last Script and Read for a machine that has gone. It sorts copies. since is when its command started.
func (f *Follower) ReadCopies(since time.Time, copies []Copy) error {
	if err := f.load(); err != nil {
		return err
	}
	// What has no copy would otherwise be waited for.
	copied := map[string]bool{}
	for _, c := range copies {
		copied["./"+c.Path] = true
	}
	for more := true; more; {
		news, budget := report{since: float64(since.UnixNano()) / 1e9}, int64(roundLimit)
		for name := range f.progress.Files {
			if !copied[name] {
				news.gone = append(news.gone, name)
			}
		}
		// The oldest come first, since newer files of their folders wait for them.
		slices.SortStableFunc(copies, func(a, b Copy) int { return cmp.Compare(f.progress.age(a), f.progress.age(b)) })
		for _, c := range copies {
			next, wanted, err := f.progress.nextChunk(c, budget)
			if err != nil {
				return err
			}
			if wanted {
				news.chunks, budget = append(news.chunks, next), budget-int64(len(next.data))
			}
		}
		var err error
		if more, err = f.take(news); err != nil {
			return err
		}
	}
	return nil
}

func (p *progress) age(c Copy) float64 {
	if p.Files["./"+c.Path] == nil {
		return math.Inf(1)
	}
	return p.opened("./" + c.Path)
}

// nextChunk is what poll.sh would print of a file.
func (p *progress) nextChunk(c Copy, budget int64) (next chunk, wanted bool, _ error) {
	next = chunk{name: "./" + c.Path, size: c.Size, changed: c.Changed.Unix()}
	window := int64(firstWindow)
	if f := p.Files[next.name]; f != nil {
		if !f.Behind && f.Size == c.Size {
			return next, false, nil
		}
		window = f.Window
		if s := p.Streams[f.Stream]; s != nil {
			next.start = (s.Offset - int64(len(s.Mark))) / blockSize * blockSize
		}
	}
	if budget <= 0 {
		window = blockSize
	}
	next.data = make([]byte, max(min(window, c.Size-next.start), 0))
	if n, err := c.Content.ReadAt(next.data, next.start); n < len(next.data) {
		return next, false, errors.Join(io.ErrUnexpectedEOF, err)
	}
	next.cut = next.end() < c.Size
	return next, true, nil
}
