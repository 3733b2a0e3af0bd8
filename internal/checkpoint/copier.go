package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// Folder is the checkpoint folder on a machine. filesync documents List and Fetch.
type Folder interface {
	List(ctx context.Context) (filesync.Listing, error)
	Fetch(ctx context.Context, local string, files []filesync.File) (changed []string, _ error)
	// Send uploads a local folder's content. With mirror, it then deletes all else.
	Send(ctx context.Context, local string, mirror bool) error
}

// Copier moves a checkpoint between one machine and its generations. One goroutine at a time uses it.
type Copier struct {
	generations Generations
	folder      Folder
	period      time.Duration
	history     *history

	copiedAt     time.Time
	waitingSince map[string]time.Time // by the pattern of a save that is not copied; zero once that has been said
	gone         map[string]time.Time // copied saves that the trainer has deleted
	viewBehind   bool
}

// NewCopier touches nothing. A save counts as whole once it has been at rest for period.
func NewCopier(generations Generations, folder Folder, period time.Duration) *Copier {
	return &Copier{
		generations: generations, folder: folder, period: period, history: newHistory(period),
		waitingSince: map[string]time.Time{}, gone: map[string]time.Time{}, viewBehind: true,
	}
}

func (c *Copier) survey(ctx context.Context) (survey, error) {
	last, err := c.generations.newest()
	if err != nil {
		return survey{}, err
	}
	last.saves = c.generations.intact(last)
	listing, err := c.folder.List(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return survey{}, err
	}
	if err != nil {
		listing.Now = c.history.now
	}
	return survey{last, c.history.observe(listing, last.saves)}, nil
}

// Look copies the saves that a running command has finished, and says when to look again.
// stillRunning is asked before any is trusted, since a writer that has died leaves its files closed too.
func (c *Copier) Look(ctx context.Context, stillRunning func(context.Context) error) (again time.Duration, _ error) {
	found, err := c.survey(ctx)
	if err != nil {
		return c.period, err
	}
	whole, changes := c.judge(found)
	again = c.period / 3
	if changes > 0 {
		again = c.period / 10
	}
	// The jitter keeps the looks from falling in step with the saves.
	again -= rand.N(again/4 + 1)
	if time.Since(c.copiedAt) < c.period/2 {
		return again, nil
	}
	update := update{survey: found, take: whole, mayDrop: c.mayDrop(found, changes == len(whole))}
	if len(whole) == 0 && len(update.dropped(found.last.saves)) == 0 {
		return again, c.catchUpView(found.last)
	}
	if err := stillRunning(ctx); err != nil {
		return c.period, err
	}
	c.viewBehind = true
	taken, err := c.apply(ctx, update)
	if err != nil {
		return c.period, err
	}
	for name := range taken {
		c.copiedAt = time.Now()
		if !taken[name].sameState(found.last.saves[name]) {
			c.history.taken(name)
			delete(c.waitingSince, pattern(name))
		}
	}
	return again, nil
}

// catchUpView finishes what a crash or an error has left undone.
func (c *Copier) catchUpView(last generation) (err error) {
	if c.viewBehind {
		err = c.generations.show(last)
		c.viewBehind = err != nil
	}
	return err
}

// judge returns the saves that are worth copying now, and how many differ from their copies.
func (c *Copier) judge(found survey) (whole saves, changes int) {
	whole, logs := saves{}, saves{}
	waiting := map[string]string{}
	for name, s := range found.listed {
		switch copied := found.last.saves[name]; {
		case sameFiles(s.files, copied.files):
		case s.sameState(copied):
			logs[name] = s
		default:
			changes++
			if waiting[pattern(name)] = name; c.history.whole(s, found) {
				whole[name] = s
			}
		}
	}
	c.warnOfStarvation(waiting)
	// Each copy of a log moves all of it, so a large one is copied less often.
	var size int64
	for _, file := range logs.files() {
		if file.Log {
			size += file.Size
		}
	}
	if time.Since(c.copiedAt)/c.period > time.Duration(size/(4<<20)) {
		maps.Copy(whole, logs)
		changes += len(logs)
	}
	return whole, changes
}

func (c *Copier) warnOfStarvation(waiting map[string]string) {
	maps.DeleteFunc(c.waitingSince, func(key string, _ time.Time) bool { return waiting[key] == "" })
	for key, name := range waiting {
		switch since, known := c.waitingSince[key]; {
		case !known:
			c.waitingSince[key] = time.Now()
		case !since.IsZero() && time.Since(since) > 2*time.Duration(patience(int64(c.period))):
			c.waitingSince[key] = time.Time{}
			c.generations.Notify(event.New(event.Warning, "%s has been changing for %s, and no whole save of it could be copied. Save less often, or shorten {RunSpec.CheckpointEvery}",
				filepath.Join(c.generations.Checkpoint, name), human.Duration(time.Since(since))))
		}
	}
}

// mayDrop lets a deleted save go when a later step replaces it, or once the folder has come to rest without it.
func (c *Copier) mayDrop(found survey, atRest bool) func(deleted, newer save) bool {
	maps.DeleteFunc(c.gone, func(name string, _ time.Time) bool {
		return found.listed[name].name != "" || found.last.saves[name].name == ""
	})
	for name := range found.last.saves {
		if _, noted := c.gone[name]; !noted && found.listed[name].name == "" {
			c.gone[name] = time.Now()
		}
	}
	return func(deleted, newer save) bool {
		return pattern(deleted.name) == pattern(newer.name) || atRest && time.Since(c.gone[deleted.name]) >= c.period
	}
}

// Finish copies what a command has left. Saves that its end may have cut off go beside the view, and doubted says so.
func (c *Copier) Finish(ctx context.Context, ending Ending) (doubted bool, _ error) {
	// Something that the command started may still be writing.
	const tries = 3
	for try := 1; ; try++ {
		found, err := c.survey(ctx)
		if err != nil {
			return false, err
		}
		update := update{survey: found, take: saves{}, dropAll: ending.Succeeded, mayDrop: func(save, save) bool { return true }}
		doubtful := saves{}
		for name, s := range found.listed {
			switch copied := found.last.saves[name]; {
			case sameFiles(s.files, copied.files):
			case s.sameState(copied) || ending.trusts(s, found, c.period):
				update.take[name] = s
			default:
				doubtful[name] = s
			}
		}
		taken, err := c.apply(ctx, update)
		if err != nil {
			return false, err
		}
		if len(taken) < len(update.take) && try < tries {
			continue
		}
		for name, s := range update.take {
			if taken[name].name == "" {
				doubtful[name] = s
			}
		}
		return len(doubtful) > 0, c.setAside(ctx, doubtful)
	}
}

func (c *Copier) setAside(ctx context.Context, doubtful saves) error {
	if len(doubtful) == 0 {
		return nil
	}
	files := slices.Clone(doubtful.files())
	for i := range files {
		files[i].Log = true // as much of it as there is
	}
	view := c.generations.View()
	aside := view + ".unverified-" + c.generations.RunID
	if _, err := c.folder.Fetch(ctx, aside, files); err != nil {
		return err
	}
	c.generations.Notify(event.New(event.Notice, "its last save may have been cut off, so that is in %s. Only whole saves are in %s", aside, view))
	return nil
}
