package kubernetes

import (
	"context"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
)

const (
	// watchLag is how far a watch may be behind a read.
	watchLag = 2 * time.Second
	// endMemory is how long a pod's end is remembered after its watch.
	endMemory = 10 * time.Minute
)

// podEnd is how a watch saw its pod end. Once the pod is gone, nothing else
// tells a cancel from a preemption.
type podEnd struct {
	once    sync.Once
	heard   chan struct{}
	machine provider.Machine
}

func (f *podEnd) hear(machine provider.Machine) {
	f.once.Do(func() {
		f.machine = machine
		close(f.heard)
	})
}

// expectEnd is for a watch, which calls done as it ends.
func (d *driver) expectEnd(id string) (_ *podEnd, done func()) {
	f := &podEnd{heard: make(chan struct{})}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ends[id] = f
	forget := func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.ends[id] == f {
			delete(d.ends, id)
		}
	}
	return f, func() {
		select {
		case <-f.heard:
			time.AfterFunc(endMemory, forget)
		default:
			forget()
		}
	}
}

// lastSeen gives the end of a pod that is gone, if a watch saw it.
func (d *driver) lastSeen(ctx context.Context, id string) (_ provider.Machine, seen bool) {
	d.mu.Lock()
	f := d.ends[id]
	d.mu.Unlock()
	if f != nil {
		select {
		case <-f.heard:
			return f.machine, true
		case <-time.After(watchLag):
		case <-ctx.Done():
		}
	}
	return provider.Machine{}, false
}
