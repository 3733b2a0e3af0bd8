package checkpoint

import (
	"context"
	"maps"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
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
		found, err := c.compare(ctx)
		if err != nil {
			return Left{}, err
		}
		trusted, doubtful := ending.sort(found, int64(c.period))
		next := update{comparison: found, take: newestFirst(trusted), settled: func(save) bool { return len(doubtful) == 0 }}
		if len(next.take) < len(trusted) && triesLeft == 3 {
			triesLeft--
			if _, err := c.apply(ctx, next); err != nil {
				return Left{}, err
			}
			continue
		}
		next.take, next.dropAll = trusted, ending.succeeded() && len(doubtful) == 0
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
	g := c.generations
	newest, err := g.newest()
	if err != nil {
		return err
	}
	aside, copyOf := g.View()+".unverified-"+g.RunID, copiesIn(g.dir(newest), newest.saves)
	var wanted []filesync.File
	for _, file := range doubtful.files() {
		if copied := copyOf(file); copied == "" || share(copied, filepath.Join(aside, file.Path)) != nil {
			file.Log = true // as much of it as there is
			wanted = append(wanted, file)
		}
	}
	if _, err := c.folder.Fetch(ctx, aside, wanted); err != nil {
		return err
	}
	g.Notify(event.New(event.Notice, "its end may have cut off a save, which is in %s. Only whole saves are in %s", aside, g.View()))
	return nil
}
