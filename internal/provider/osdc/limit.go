package osdc

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// spendLimit is the longest duration that MaxSpend pays for. 0: no limit.
func spendLimit(notes provider.Notes) time.Duration {
	limit, _ := time.ParseDuration(notes[noteLimit])
	return limit
}

func firstLaunch(notes provider.Notes) time.Time { return row{"": str(notes[noteLaunched])}.time("") }

// room is how much later a reservation may expire within its spend limit. It
// is negative once the queue has delivered an extension too many.
func room(it item, notes provider.Notes) (left time.Duration, limited bool) {
	limit, expires := spendLimit(notes), it.time("expires_at")
	if limit == 0 || !it.launched() || expires.IsZero() {
		return 0, false
	}
	return limit - expires.Sub(it.time("launched_at")), true
}

// holdToLimit takes back the time that the server has granted past the spend
// limit, so that its own expiry keeps the limit again.
func (d *driver) holdToLimit(ctx context.Context, r *region, it item, notes provider.Notes) {
	if left, _ := room(it, notes); it.status() == provider.Active && left < -d.pace.Settle {
		if err := d.shorten(ctx, r, it, -left); err != nil {
			d.logger.Warn("could not shorten a reservation to its spend limit", "id", it.id(), "error", err)
		}
	}
}

// shorten asks once for each expiry, whichever process sees it: a second
// message would take away time that was paid for.
func (d *driver) shorten(ctx context.Context, r *region, it item, by time.Duration) error {
	path := filepath.Join(d.dir, "shortened", it.id())
	unlock, err := state.Lock(ctx, filepath.Join(filepath.Dir(path), "lock"))
	if err != nil {
		return err
	}
	defer unlock()
	last, err := readTicket(path)
	if err != nil {
		return err
	}
	if last.ID == it.text("expires_at") || time.Since(last.Sent) < d.pace.Answer {
		return nil
	}
	if err := state.WriteJSON(path, ticket{it.text("expires_at"), time.Now()}); err != nil {
		return err
	}
	err = r.sendOnce(ctx, message{Action: extendAction, ReservationID: it.id(), ExtensionHours: -by.Hours()})
	if provider.IsRefused(err) {
		return errors.Join(err, state.WriteJSON(path, last))
	}
	return err
}
