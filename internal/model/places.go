package model

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// place is a local file or folder that has held a model, which an evaluation must not take for code.
// Its JSON is part of the state format. Losing one costs only a ranking that splits, with a notice.
type place struct {
	Path      string `json:"path"`
	Published bool   `json:"published,omitzero"` // all of it
	// Fetched has the times of the files that were written there, in seconds, which every file system keeps.
	Fetched map[string]int64 `json:"fetched,omitempty"`
}

func (l Library) placesDir() string { return filepath.Join(l.StateDir, "model-places") }

func (l Library) changePlace(local string, change func(*place)) {
	file := filepath.Join(l.placesDir(), runstore.Key(local)+".json")
	known, _ := state.ReadJSON[place](file) // it is absent at first
	known.Path = local
	change(&known)
	_ = state.WriteJSON(file, known)
}

func (l Library) notePublished(local string) {
	l.changePlace(local, func(p *place) { p.Published = true })
}

// fetchModel is fetch that notes the files which it brings.
func (l Library) fetchModel(ctx context.Context, d download) error {
	brought := map[string]int64{}
	for _, entry := range d.contents.Tree {
		modified := time.Unix(0, entry.ModTime).Unix()
		if info, err := os.Stat(filepath.Join(d.dir, entry.Path)); entry.Mode.IsRegular() && (err != nil || info.ModTime().Unix() != modified) {
			brought[entry.Path] = modified
		}
	}
	if err := l.fetch(ctx, d); err != nil {
		return err
	}
	l.changePlace(d.dir, func(p *place) {
		for name, modified := range p.Fetched {
			if info, err := os.Stat(filepath.Join(d.dir, name)); err == nil && info.ModTime().Unix() == modified {
				brought[name] = modified
			}
		}
		p.Fetched = brought
	})
	return nil
}

// places forgets those that are gone.
func (l Library) places() (all []place) {
	files, _ := os.ReadDir(l.placesDir())
	for _, file := range files {
		name := filepath.Join(l.placesDir(), file.Name())
		known, err := state.ReadJSON[place](name)
		if err != nil || filepath.Ext(name) != ".json" {
			continue
		}
		if _, err := os.Stat(known.Path); errors.Is(err, fs.ErrNotExist) {
			_ = os.Remove(name)
		} else {
			all = append(all, known)
		}
	}
	return all
}
