package runpod

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// claim names the last reservation that asked for a volume. RunPod would
// mount a volume in two pods, and its listing may not show the first yet.
type claim struct {
	ID      string         `json:"id"`
	Created time.Time      `json:"created"`
	Notes   provider.Notes `json:"notes"`
}

func (d *driver) claimPath(volumeID string) string {
	return filepath.Join(d.env.Dir, "claims", url.QueryEscape(volumeID)+".json")
}

// claim makes all that is saved for req go to the volume's claim too. The caller has the disk's lock.
func (d *driver) claim(v volume, req *provider.Request) error {
	held, save := claim{ID: req.ID, Created: time.Now(), Notes: provider.Notes{}}, req.Save
	req.Save = func(notes provider.Notes) error {
		maps.Copy(held.Notes, notes)
		return errors.Join(save(notes), state.WriteJSON(d.claimPath(v.ID), held))
	}
	if err := req.Save(provider.Notes{noteVolume: v.ID}); err != nil {
		return provider.Refused(err)
	}
	return nil
}

func (d *driver) dropClaim(volumeID, id string) {
	if held, err := state.ReadJSON[claim](d.claimPath(volumeID)); err == nil && held.ID == id {
		_ = os.Remove(d.claimPath(volumeID)) // a stale claim lapses once its pod is seen to be gone
	}
}

func (d *driver) holder(ctx context.Context, v volume) (_ provider.Machine, held bool, _ error) {
	pods, err := d.Search(ctx, "", nil)
	if err != nil {
		return provider.Machine{}, false, err
	}
	return d.holderAmong(ctx, v, pods)
}

func (d *driver) holderAmong(ctx context.Context, v volume, pods []provider.Machine) (_ provider.Machine, held bool, _ error) {
	for _, pod := range pods {
		if pod.Notes[noteVolume] == v.ID && !pod.Status.Ended() {
			return pod, true, nil
		}
	}
	last, err := state.ReadJSON[claim](d.claimPath(v.ID))
	var pod provider.Machine
	if err == nil {
		pod, err = d.Get(ctx, provider.Ref{ID: last.ID, Created: last.Created, Notes: last.Notes})
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, errs.ErrNotFound), errors.Is(err, provider.ErrElsewhere), pod.Status.Ended():
		return provider.Machine{}, false, nil
	case err != nil:
		return provider.Machine{}, false, err
	}
	return pod, true, nil
}

func (d *driver) requireFree(ctx context.Context, v volume) error {
	holder, held, err := d.holder(ctx, v)
	if held {
		return inUse(v, holder)
	}
	return err
}

func inUse(v volume, holder provider.Machine) error {
	return errs.Errorf("%w: %s is held by %s: end that first", errs.ErrDiskInUse, v.Name, cmp.Or(holder.ID, "pod "+holder.Instance))
}
