// Package staging lets a machine leave all that a run has made in the run's bucket, when no client comes for it.
//
// Each attempt has an area of its own, apart from every version, so that nothing expires it and no URL can change a version:
//
//	staging/<run's name in the bucket>/<attempt>/
//	    marker     by the client, before the start: what the run was to leave
//	    objects/N  by the machine
//	    manifest   by the machine, last: it confirms that all is there
//	    adopted    by any client, once the files are versions
//
// The machine begins 5 seconds after the command's end, and masks secrets in the logs, metrics, event files and result.
// It holds URLs for its area alone, in memory. They last 7 days from the command's start, or as long as temporary keys do.
// Adopting has the server copy the files, so the first reader needs keys that can write. Collecting the run clears the area.
//
// The machine waits for a client instead if a URL is refused, it lacks Python 3.6, the outputs are still being written or
// are over about 1 TiB, a name that the run gave is not UTF-8, a rescue is over its limits, or it makes no progress for ten
// minutes. So it does if it is shared, its container has restarted, or a client had begun to collect.
package staging

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

const (
	root = "staging/"
	// slots of 4 GiB each take about 1 TiB.
	slots         = 256
	format        = 1
	maxMarkerSize = 16 << 20
)

// Area is where one attempt's files are staged.
type Area struct {
	Blobs  blob.Store
	Prefix string
}

// Prefix is that of an attempt, counted from 1.
func Prefix(name string, attempt int) string { return root + name + "/" + strconv.Itoa(attempt) + "/" }

// Name is the run's name in the bucket.
func (a Area) Name() string { return path.Base(path.Dir(path.Clean(a.Prefix))) }

func (a Area) marker() string   { return a.Prefix + "marker" }
func (a Area) manifest() string { return a.Prefix + "manifest" }
func (a Area) adopted() string  { return a.Prefix + "adopted" }

func (a Area) slots() []string {
	keys := make([]string, slots)
	for i := range keys {
		keys[i] = a.Prefix + "objects/" + strconv.Itoa(i)
	}
	return keys
}

// Marker tells any client what a run was to leave. No machine can write it. Its JSON is part of the state format.
type Marker struct {
	Format          int             `json:"format"`
	CreatedAt       time.Time       `json:"created_at"`
	Outputs         []string        `json:"outputs,omitempty"`
	Checkpoint      string          `json:"checkpoint,omitempty"`
	CheckpointEvery time.Duration   `json:"checkpoint_every,omitzero"`
	Origin          artifact.Origin `json:"origin"` // at the start
	Hourly          money.Micros    `json:"hourly,omitzero"`
}

// Marker returns fs.ErrNotExist for an area that has been cleared.
func (a Area) Marker(ctx context.Context) (marker Marker, _ error) {
	text, err := blob.ReadAll(ctx, a.Blobs, a.marker(), maxMarkerSize)
	switch {
	case err != nil:
		return marker, err
	case json.Unmarshal(text, &marker) != nil:
		return marker, errs.Errorf("%s in %v %w", a.marker(), a.Blobs, store.ErrDamaged)
	case marker.Format > format:
		return marker, errs.Unsupported("%s was started by a newer gpudev", a.Name()).Hint("upgrade to use it")
	}
	return marker, nil
}

// State is how far an area has got.
type State struct {
	Area
	Confirmed bool // by its machine
	Adopted   bool
	// Took is from the start to the confirmation, by the bucket's clock.
	Took time.Duration
}

// List returns the areas of a run, or of all for "".
func List(ctx context.Context, blobs blob.Store, name string) ([]State, error) {
	return list(ctx, blobs, path.Join(root, name)+"/")
}

func list(ctx context.Context, blobs blob.Store, prefix string) (states []State, _ error) {
	objects, err := blobs.List(ctx, prefix)
	if err != nil {
		return nil, err
	}
	written := map[string]time.Time{}
	for _, object := range objects {
		written[object.Key] = object.ModTime
		if parts := strings.SplitAfterN(object.Key, "/", 4); len(parts) == 4 {
			states = append(states, State{Area: Area{blobs, strings.Join(parts[:3], "")}})
		}
	}
	states = slices.CompactFunc(states, func(x, y State) bool { return x.Prefix == y.Prefix })
	for i := range states {
		state := &states[i]
		began, marked := written[state.marker()]
		ended, sent := written[state.manifest()]
		_, state.Adopted = written[state.adopted()]
		state.Confirmed, state.Took = marked && sent, max(ended.Sub(began), 0)
	}
	return states, nil
}

// State asks the bucket once.
func (a Area) State(ctx context.Context) (State, error) {
	states, err := list(ctx, a.Blobs, a.Prefix)
	if len(states) == 0 {
		return State{Area: a}, err
	}
	return states[0], nil
}

// MarkAdopted frees the objects that versions now have copies of. The logs stay, for the run's own client.
func (a Area) MarkAdopted(ctx context.Context, left *Left) error {
	if err := a.Blobs.Put(ctx, a.adopted(), []byte("\n")); err != nil {
		return err
	}
	var keys []string
	for _, entry := range slices.Concat(left.Outputs, left.Rescued, left.Checkpoint) {
		for _, piece := range entry.Pieces {
			keys = append(keys, piece.Object)
		}
	}
	slices.Sort(keys)
	_ = a.Blobs.Delete(ctx, slices.Compact(keys)...) // else they go when it is cleared
	return nil
}

// Clear removes the marker first, so that nobody takes up the rest.
func (a Area) Clear(ctx context.Context) error {
	if err := a.Blobs.Delete(ctx, a.marker()); err != nil {
		return err
	}
	objects, err := a.Blobs.List(ctx, a.Prefix)
	if err != nil || len(objects) == 0 {
		return err
	}
	keys := make([]string, len(objects))
	for i, object := range objects {
		keys[i] = object.Key
	}
	return a.Blobs.Delete(ctx, keys...)
}

// mark keeps the marker of a start that is being repeated, since the command may have run by now.
func (a Area) mark(ctx context.Context, marker Marker) error {
	marker.Format = format
	text, err := json.Marshal(marker)
	if err == nil {
		err = a.Blobs.Create(ctx, a.marker(), text)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
