package osdc

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

type sentCancel struct {
	at     time.Time
	status provider.Status
}

// End sends the cancel whenever the item is live, since the server drops or
// overwrites it in most states, and confirms only an end that cannot be undone.
func (d *driver) End(ctx context.Context, ref provider.Ref) error {
	r, it, err := d.find(ctx, ref)
	switch {
	case err != nil:
		return err
	case !it.exists() && d.mayArrive(ref):
		return errs.Errorf("%w: OSDC has not taken the request from its queue yet", errs.ErrUnconfirmed)
	case d.endsItself(r, it, ref.Notes):
		return errs.Errorf("%w: its pod is stopping the work before it cancels itself", errs.ErrUnconfirmed)
	case it.live():
		if err := d.cancelLive(ctx, r, it, ref); err != nil {
			return err
		}
		return errs.Errorf("%w: OSDC still has it as %s", errs.ErrUnconfirmed, it.status())
	}
	doubt := d.doubt(it, ref.Notes)
	if left := doubt - r.now().Sub(it.endedAt()); it.exists() && doubt > 0 && left > 0 {
		return errs.Errorf("%w: it is %s, but OSDC may still be starting its pod, for up to %v", errs.ErrUnconfirmed, it.status(), left.Round(time.Second))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.cancels, ref.ID)
	return nil
}

func (d *driver) cancelLive(ctx context.Context, r *region, it item, ref provider.Ref) error {
	if err := d.firstCloneOver(ctx, r, it); err != nil {
		return err
	}
	resting := it.status() == provider.Queued || it.status() == provider.Pending && it.flag("is_multinode")
	// A cancel now would leave doubt for a quarter of an hour; a moment later it is final.
	if !resting && it.status() != provider.Active && time.Since(ref.Created) < d.pace.RestTimeout {
		return nil
	}
	note := "no"
	if resting {
		note = restingMark(it)
	}
	if old := ref.Notes[noteResting]; old != note && (resting || old != "") {
		if err := ref.Save(provider.Notes{noteResting: note}); err != nil {
			d.logger.Warn("could not note a cancel", "id", ref.ID, "error", err)
		}
	}
	return d.cancel(ctx, r, it)
}

// firstCloneOver returns nil unless the server's clone is taking the first snapshot of the pod's disk.
// A cancel meanwhile would take no other, and lose all that was written since that one began.
func (d *driver) firstCloneOver(ctx context.Context, r *region, it item) error {
	if it.status() != provider.Active || it.disk() == "" || it.name() == checkHelper {
		return nil
	}
	clone, _ := readTicket(d.diskFiles(r, it.disk()).firstClone()) // a damaged one must not keep the pod
	if time.Since(clone.Sent).Abs() > d.pace.Allocation {
		return nil
	}
	result, err := r.read(ctx, operationsTable, row{"operation_id": str(clone.ID)})
	if result != nil {
		return nil
	}
	return errors.Join(errs.Errorf("%w: a clone is taking the first snapshot of %s, and a cancel now would lose later writes", errs.ErrUnconfirmed, it.disk()), err)
}

// restingMark changes if an allocation starts, since that writes a new detail.
func restingMark(it item) string { return "at: " + it.detail() }

// cancel repeats a cancel for the same status only after a pause.
func (d *driver) cancel(ctx context.Context, r *region, it item) error {
	d.mu.Lock()
	last := d.cancels[it.id()]
	d.mu.Unlock()
	if last.status == it.status() && time.Since(last.at) < d.pace.Settle {
		return nil
	}
	if err := r.send(ctx, message{Type: "cancellation", ReservationID: it.id()}); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancels[it.id()] = sentCancel{time.Now(), it.status()}
	return nil
}

// cancelAgain finishes a cancel that the server overwrote, whoever sent it.
func (d *driver) cancelAgain(ctx context.Context, r *region, it item) {
	if err := d.cancel(ctx, r, it); err != nil {
		d.logger.Warn("could not repeat a cancel", "id", it.id(), "error", err)
	}
}

// doubt is how long after its end an item can come back to life.
func (d *driver) doubt(it item, notes provider.Notes) time.Duration {
	detail := it.detail()
	switch {
	case it.status() == provider.Expired, it.launched() && it.flag("warm_claimed"):
		return 0
	case it.launched(): // a second delivery of the reserve may be a step behind the first
		return max(d.pace.Settle-it.endedAt().Sub(it.time("launched_at")), 0)
	case it.status() == provider.Failed && it.text("failed_at") != "":
		return d.pace.Allocation // the expiry job failed it, perhaps as it booted
	case it.status() == provider.Failed && (strings.HasPrefix(detail, "Validation error") || strings.HasPrefix(detail, "Processing error")):
		return 0
	case it.status() == provider.Failed:
		return d.pace.Settle + time.Second // the sweep puts it back in the queue; last_updated has whole seconds
	case it.text("pod_name") == "" && strings.HasSuffix(detail, "preparing resources"):
		return 0 // the allocation's next write is the one that a cancel does stop
	case notes[noteResting] == restingMark(it), waitsInQueue(detail):
		return d.pace.Settle // the sweep may have read it just before
	}
	return d.pace.Allocation
}

func waitsInQueue(detail string) bool {
	return waitsForBackup(detail) || strings.Contains(detail, "position #") ||
		strings.HasPrefix(detail, "Spot instance requested") || strings.HasPrefix(detail, "Allocation error")
}
