package osdc

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

const extendAction = "extend_reservation"

// action is a message about a reservation, and the signs of its outcome.
type action struct {
	message message
	once    bool // it does harm if it arrives twice
	done    func(item) bool
	refusal string // the attribute that holds the server's reason
}

// act returns the item once the action's effect is seen.
func (d *driver) act(ctx context.Context, r *region, before item, a action) (item, error) {
	// A refusal stays until the next success, so a repeat shows only in last_updated, which has whole seconds.
	old := before.text(a.refusal)
	if pause := before.time("last_updated").Add(time.Second).Sub(r.now()); old != "" && pause > 0 {
		if err := sleep(ctx, min(pause, time.Second)); err != nil {
			return before, err
		}
	}
	a.message.ReservationID = before.id()
	var unclear error
	if a.once {
		if unclear = r.sendOnce(ctx, a.message); provider.IsRefused(unclear) {
			return before, unclear
		}
	} else if err := r.send(ctx, a.message); err != nil {
		return before, err
	}

	var now item
	var repeated time.Time
	err := await(ctx, d.pace.Answer, func() (finished bool, err error) {
		if now, err = r.item(ctx, before.id()); err != nil {
			return false, err
		}
		reason := now.text(a.refusal)
		if reason != "" && repeated.IsZero() && now.text("last_updated") != before.text("last_updated") {
			repeated = time.Now()
		}
		switch {
		case a.done(now):
			return true, nil
		case !now.live():
			return true, hasEnded(now)
		// Other writes move last_updated too, so a success gets a moment to show.
		case reason != "" && (reason != old || !repeated.IsZero() && time.Since(repeated) > d.pace.Settle):
			return true, errs.Invalid("OSDC refused: %s", reason)
		}
		return false, nil
	})
	if errors.Is(err, errNoAnswer) {
		err = errs.Errorf("%s may still take effect, so look before you repeat it: %w", a.message.Action, errors.Join(err, unclear))
	}
	return now, err
}

func hasEnded(it item) error {
	switch cause := it.cause(); {
	case cause != nil:
		return cause
	case !it.exists():
		return errs.Errorf("%w: OSDC does not have the reservation yet", errs.ErrNotFound)
	case it.ranOut():
		return errs.ErrExpired
	}
	return errs.ErrCancelled
}

// findActive is for actions, which the server drops or refuses in other states.
func (d *driver) findActive(ctx context.Context, ref provider.Ref) (*region, item, error) {
	r, it, err := d.find(ctx, ref)
	switch {
	case err != nil:
		return nil, it, err
	case it.exists() && !it.live():
		return nil, it, hasEnded(it)
	case it.status() != provider.Active:
		return nil, it, errs.Errorf("it is %s, not active", it.status()).Hint("wait until it is ready")
	}
	return r, it, nil
}

// inTurn keeps this state folder's actions apart, since their outcomes share an item's attributes.
func (d *driver) inTurn(ctx context.Context, ref provider.Ref) (unlock func(), err error) {
	// The id's first character spreads them over few files.
	return state.Lock(ctx, filepath.Join(d.dir, "actions", fmt.Sprintf("%.1x.lock", ref.ID)))
}

func (d *driver) Extend(ctx context.Context, ref provider.Ref, by time.Duration) (provider.Machine, error) {
	unlock, err := d.inTurn(ctx, ref)
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	defer unlock()
	r, before, err := d.findActive(ctx, ref)
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	// The client counts what it asked for, and the server may have granted more.
	if left, limited := room(before, ref.Notes); limited && by > left+d.pace.Settle {
		return provider.Machine{}, errs.Errorf("%w: OSDC has it until %s, and {Spec.MaxSpend} pays for only %v more", errs.ErrSpendLimit, before.time("expires_at").Format(time.RFC3339), max(left, 0).Truncate(time.Second))
	}
	after, err := d.act(ctx, r, before, action{
		message: message{Action: extendAction, ExtensionHours: by.Hours()},
		once:    true, refusal: "extension_error",
		done: func(it item) bool {
			return it.time("expires_at").Sub(before.time("expires_at")) > max(by-time.Millisecond, 0)
		},
	})
	if err != nil {
		return provider.Machine{}, err
	}
	d.holdToLimit(ctx, r, after, ref.Notes)
	return d.describeOurs(r, after, ref.Notes), nil
}

func (d *driver) AddUser(ctx context.Context, ref provider.Ref, githubUser string) error {
	if !provider.GitHubUser.MatchString(githubUser) { // the server puts it in a shell line
		return errs.Invalid("%.80q is no GitHub user name", githubUser)
	}
	unlock, err := d.inTurn(ctx, ref)
	if err != nil {
		return err
	}
	defer unlock()
	admitted := func(it item) bool {
		return slices.ContainsFunc(it.list("secondary_users"), func(user row) bool { return strings.EqualFold(user.text(""), githubUser) })
	}
	r, before, err := d.findActive(ctx, ref)
	if err != nil || admitted(before) {
		return err
	}
	_, err = d.act(ctx, r, before, action{message: message{Action: "add_user", GitHubUsername: githubUser}, done: admitted, refusal: "add_user_error"})
	return err
}
