package osdc

import (
	"context"
	_ "embed"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// The server restores the snapshot that was begun last, which may be a scanner's
// copy of an old one, and no client can see the snapshots. So each reservation
// stamps its disk, and the state folder remembers the stamp.

//go:embed stamp.sh
var stampScript string

// stamp names the last reservation from this state folder whose writes a disk should have.
type stamp struct {
	ID       string    `json:"id"`
	Launched time.Time `json:"launched"`
}

func (f diskFiles) readStamp() (stamp, error) {
	last, err := state.ReadJSON[stamp](f.stamp())
	if errors.Is(err, fs.ErrNotExist) {
		return stamp{}, nil
	}
	return last, err
}

// checkAndStamp fails a reservation whose disk is older than it should be, once.
func (d *driver) checkAndStamp(ctx context.Context, r *region, it item, sh provider.Shell, notify func(string)) error {
	files := d.diskFiles(r, it.disk())
	if err := d.checkStamp(ctx, r, it, sh, notify); err != nil {
		return err
	}
	if it.name() == checkHelper || it.name() == copyHelper { // a clone has its source's stamp
		return nil
	}
	own := stamp{it.id(), it.time("launched_at")}
	var said strings.Builder
	if err := sh.Run(ctx, shell.Call(stampScript, own.Launched.Format(time.RFC3339Nano)), nil, &said); err != nil || said.Len() == 0 {
		return err
	}
	return state.WriteJSON(files.stamp(), own)
}

func (d *driver) checkStamp(ctx context.Context, r *region, it item, sh provider.Shell, notify func(string)) error {
	files := d.diskFiles(r, it.disk())
	want, err := files.readStamp()
	if err != nil || want.ID == "" || want.ID == it.id() {
		return err
	}
	var text strings.Builder
	if err := sh.Run(ctx, shell.Call(stampScript), nil, &text); err != nil {
		return err
	}
	have, unreadable := time.Parse(time.RFC3339Nano, strings.TrimSpace(text.String()))
	if unreadable == nil && !have.Before(want.Launched) {
		return nil
	}
	var last item
	err = await(ctx, d.pace.Answer, func() (bool, error) {
		last, err = r.item(ctx, want.ID)
		return err == nil, err
	})
	switch {
	case err != nil:
		return err
	case last.live() || last.cause() != nil: // a pod that vanished gets no backup
		notify("Disk " + it.disk() + " lacks the writes of reservation " + short(want.ID) + ", which was not backed up")
		return nil
	case unreadable != nil:
		notify("Disk " + it.disk() + " lacks ~/.gpudev-disk: unless you removed that, OSDC has restored an older snapshot")
		return nil
	}
	return errors.Join(errs.Errorf("%w: OSDC restored disk %s from an older snapshot, perhaps a scanner's copy, without the writes of reservation %s (%s)",
		errs.ErrFailed, it.disk(), want.ID, want.Launched.Format(time.DateTime+" UTC")).
		Hint("ask the deployment's operator for that reservation's snapshot, or reserve again to go on from the older one"), os.Remove(files.stamp()))
}
