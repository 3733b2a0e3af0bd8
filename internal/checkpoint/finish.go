package checkpoint

import (
	"context"
	"maps"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
)

// Left says what a command has left in its checkpoint folder.
type Left struct {
	Nothing bool
	Doubted bool // some saves were fetched beside the view, since the command's end may have cut them off
}

// Finish copies what a command has left.
func (c *Copier) Finish(ctx context.Context, ending Ending) (Left, error) {
	// Something that the command started may still be writing.
	for triesLeft := 3; ; {
		found, err := c.compare(ctx, 0)
		if err != nil {
			return Left{}, err
		}
		next, doubtful := ending.lastUpdate(found, c.period)
		trusted := next.take
		if newest := newestFirst(trusted); len(newest) < len(trusted) && triesLeft == 3 {
			triesLeft--
			next.take, next.dropAll = newest, false
			if _, err := c.apply(ctx, next); err != nil {
				return Left{}, err
			}
			continue
		}
		taken, err := c.apply(ctx, next)
		if err != nil {
			return Left{}, err
		}
		maps.DeleteFunc(trusted, func(name string, _ save) bool { return taken.has(name) })
		if triesLeft--; len(trusted) > 0 && triesLeft > 0 {
			continue
		}
		for name := range trusted {
			doubtful[name] = found.listed[name]
		}
		return Left{Nothing: len(found.listed)+len(found.last.saves) == 0, Doubted: len(doubtful) > 0}, c.fetchDoubtful(ctx, doubtful)
	}
}

// lastUpdate takes the saves that the ending has left whole.
func (e Ending) lastUpdate(found comparison, period time.Duration) (_ update, doubtful saves) {
	trusted, doubtful := e.sort(found, int64(period))
	noDoubt := len(doubtful) == 0
	return update{comparison: found, take: trusted, settled: func(save) bool { return noDoubt }, dropAll: noDoubt && e.succeeded()}, doubtful
}

// sort parts the saves that differ from their copies. One may be doubtful, and yet have a part that is trusted.
func (e Ending) sort(found comparison, period int64) (trusted, doubtful saves) {
	trusted, doubtful = saves{}, saves{}
	for name, s := range found.listed {
		switch copied := found.last.saves[name]; {
		case sameFiles(s.files, copied.files):
		case s.sameState(copied) || e.trusts(s, found, period):
			trusted[name] = s
		default:
			doubtful[name] = s
			if earlier, ok := s.withoutLastStep(copied); ok && e.trusts(earlier, found, period) {
				trusted[name] = earlier
			}
		}
	}
	return trusted, doubtful
}

func (c *Copier) fetchDoubtful(ctx context.Context, doubtful saves) error {
	if len(doubtful) == 0 {
		return nil
	}
	files := doubtful.files()
	for i := range files {
		files[i].Log = true // as much of it as there is
	}
	if err := c.storage.putAside(ctx, files); err != nil {
		return err
	}
	c.notify(c.storage.names().doubt())
	return nil
}

func (n names) doubt() event.Event {
	return event.New(event.Notice, "its end may have cut off a save, which is in %s. Only whole saves are in %s", n.aside, n.view)
}
