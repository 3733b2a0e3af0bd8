package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// lister lists the checkpoint folder on a machine, as filesync does.
type lister interface {
	List(ctx context.Context) (filesync.Listing, error)
}

// Folder is the checkpoint folder on a machine. filesync documents Fetch.
type Folder interface {
	lister
	Fetch(ctx context.Context, local string, files []filesync.File) (changed []string, _ error)
	// Send uploads a local folder's content. With mirror, it then deletes all else.
	Send(ctx context.Context, local string, mirror bool) error
}

// Copier moves a checkpoint between one machine and its generations. One goroutine at a time uses it.
type Copier struct {
	storage storage
	folder  lister
	notify  event.Listener
	period  time.Duration
	history *history

	restoredAt   int64 // by the machine's clock
	copiedAt     time.Time
	waitingSince map[string]time.Time // by the pattern of a save that is not copied; zero once that has been said
	gone         map[string]time.Time // copied saves that the trainer has deleted
	viewBehind   bool
}

// NewCopier touches nothing. A save counts as whole once it has been at rest for period.
func NewCopier(generations Generations, folder Folder, period time.Duration) *Copier {
	return newCopier(local{generations, folder}, folder, generations.Notify, period)
}

func newCopier(storage storage, folder lister, notify event.Listener, period time.Duration) *Copier {
	return &Copier{
		storage: storage, folder: folder, notify: notify, period: period, history: newHistory(period),
		waitingSince: map[string]time.Time{}, gone: map[string]time.Time{}, viewBehind: true,
	}
}

func (c *Copier) compare(ctx context.Context, maxAge time.Duration) (comparison, error) {
	last, intact, err := c.storage.load(ctx, maxAge)
	if err != nil {
		return comparison{}, err
	}
	last.saves = intact
	listing, err := c.folder.List(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		listing.Now = c.history.now
	} else if err != nil {
		return comparison{}, err
	}
	found := compare(last, c.history.observe(listing, last.saves))
	found.previous, found.restoredAt = c.history.previousWrites(), c.restoredAt
	return found, nil
}

// recheckEvery spares a bucket, which bills each request, from being asked at every look.
const recheckEvery = time.Minute

// Look copies the saves that a running command has finished, and says when to look again.
// stillRunning is asked before any is trusted, since a writer that has died leaves its files closed too.
func (c *Copier) Look(ctx context.Context, stillRunning func(context.Context) error) (again time.Duration, _ error) {
	began := time.Now()
	found, err := c.compare(ctx, recheckEvery)
	if err != nil {
		return c.period, err
	}
	whole, pending := c.choose(found)
	again = c.period / 3
	if pending || len(whole) > 0 {
		again = c.period / 10
	}
	// The jitter keeps the looks from falling in step with the saves. A large folder is looked at less often.
	again = max(again-rand.N(again/4+1), time.Since(began))
	next := update{comparison: found, take: newestFirst(whole), settled: c.noteDeleted(found, pending)}
	if len(whole) == 0 && len(next.dropped(found.last.saves)) == 0 {
		return again, c.catchUpView(ctx, found.last)
	}
	if err := stillRunning(ctx); err != nil {
		return c.period, err
	}
	taken, err := c.apply(ctx, next)
	if c.viewBehind = err != nil; err != nil {
		return c.period, err
	}
	if len(taken) > 0 {
		c.copiedAt = time.Now()
	}
	for name, s := range taken {
		if !s.sameState(found.last.saves[name]) {
			c.history.taken(s)
			delete(c.waitingSince, s.pattern)
		}
	}
	return again, nil
}

// catchUpView finishes what a crash or an error has left undone.
func (c *Copier) catchUpView(ctx context.Context, last generation) (err error) {
	if c.viewBehind {
		err = c.storage.tidy(ctx, last)
		c.viewBehind = err != nil
	}
	return err
}

// choose returns the saves that are worth copying now, and whether others are yet to be.
func (c *Copier) choose(found comparison) (whole saves, pending bool) {
	whole, logs := saves{}, saves{}
	waiting := map[string]string{}
	for name, s := range found.listed {
		switch copied := found.last.saves[name]; {
		case sameFiles(s.files, copied.files):
		case s.sameState(copied):
			logs[name] = s
		default:
			waiting[s.pattern] = name
			if verdict := c.history.judge(s, found); verdict == atRest || verdict == betweenSaves && time.Since(c.copiedAt) >= c.period/2 {
				whole[name] = s
			} else {
				pending = true
			}
		}
	}
	c.warnOfStarvation(waiting)
	// Each copy of a log moves all of it and links every other file anew, so with much of either it is made less often.
	periods := len(c.history.files) / 1000
	for _, file := range logs.files() {
		if file.Log {
			periods += int(file.Size / (4 << 20))
		}
	}
	if time.Since(c.copiedAt)/c.period > time.Duration(periods) {
		maps.Copy(whole, logs)
	}
	return whole, pending
}

func (c *Copier) warnOfStarvation(waiting map[string]string) {
	maps.DeleteFunc(c.waitingSince, func(key string, _ time.Time) bool { return waiting[key] == "" })
	for key, name := range waiting {
		switch since, known := c.waitingSince[key]; {
		case !known:
			c.waitingSince[key] = time.Now()
		case !since.IsZero() && time.Since(since) > time.Duration(patience(int64(c.period)))+3*c.period:
			c.waitingSince[key] = time.Time{}
			c.notify(event.New(event.Warning, "%s has been changing for %s, and no whole save of it could be copied. Save less often, or shorten {RunSpec.CheckpointEvery}",
				filepath.Join(c.storage.names().checkpoint, name), human.Duration(time.Since(since))))
		}
	}
}

// noteDeleted returns an update's settled: the folder must have come to rest without the save.
func (c *Copier) noteDeleted(found comparison, pending bool) func(deleted save) bool {
	maps.DeleteFunc(c.gone, func(name string, _ time.Time) bool { return found.listed.has(name) || !found.last.saves.has(name) })
	for name := range found.last.saves {
		if _, noted := c.gone[name]; !noted && !found.listed.has(name) {
			c.gone[name] = time.Now()
		}
	}
	return func(deleted save) bool { return !pending && time.Since(c.gone[deleted.name]) >= c.period }
}
