package curve

import (
	"cmp"
	"container/list"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
)

// DefaultSize is how many bytes a Cache holds, at 16 to 32 for a point.
const DefaultSize = 512 << 20

// Cache holds the curves of the runs that were asked for last. Its zero value is ready, for any number of goroutines.
type Cache struct {
	// Size, if set before the first call, replaces DefaultSize. The latest run is held whatever its size.
	Size int

	mu    sync.Mutex
	byDir map[string]*entry
	order list.List // of folders, the latest first
	held  int
}

type entry struct {
	inOrder *list.Element // this and size are under the Cache's lock
	size    int

	mu           sync.Mutex
	own, scalars source
	curves       *Curves
}

// Load returns a run's curves as its files now are. A missing file is empty.
func (c *Cache) Load(files runner.MetricFiles) (*Curves, error) {
	e := c.entry(files.Dir)
	e.mu.Lock()
	defer e.mu.Unlock()
	err := e.update(files)
	c.resize(files.Dir, e, 1024+e.own.size()+e.scalars.size())
	if err != nil {
		return nil, errs.Errorf("read a run's metrics: %w", err)
	}
	return e.curves, nil
}

func (c *Cache) entry(dir string) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byDir == nil {
		c.byDir = map[string]*entry{}
	}
	if c.byDir[dir] == nil {
		c.byDir[dir] = &entry{inOrder: c.order.PushFront(dir)}
	}
	c.order.MoveToFront(c.byDir[dir].inOrder)
	return c.byDir[dir]
}

func (c *Cache) resize(dir string, e *entry, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byDir[dir] != e { // it has been dropped meanwhile
		return
	}
	c.held, e.size = c.held+size-e.size, size
	for c.held > cmp.Or(c.Size, DefaultSize) && c.order.Len() > 1 {
		oldest, _ := c.order.Remove(c.order.Back()).(string)
		c.held -= c.byDir[oldest].size
		delete(c.byDir, oldest)
	}
}

func (e *entry) update(files runner.MetricFiles) error {
	ownChanged, ownErr := e.own.update(files.Metrics, files.Attempts)
	scalarsChanged, scalarsErr := e.scalars.update(files.TensorBoard, files.Attempts)
	if err := cmp.Or(ownErr, scalarsErr); err != nil {
		e.own, e.scalars, e.curves = source{}, source{}, nil
		return err
	}
	if e.curves != nil && !ownChanged && !scalarsChanged {
		return nil
	}
	e.curves = &Curves{Partial: e.own.partial || e.scalars.partial, byName: map[string]Curve{}}
	// A name in $GPUDEV_METRICS hides the same in event files.
	for _, from := range []*source{&e.scalars, &e.own} {
		for name, c := range from.columns {
			if c.axis < 0 {
				e.curves.byName[name] = c.part(0, len(c.X))
			}
		}
	}
	return nil
}
