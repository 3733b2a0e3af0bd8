package cloud

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// The notes that every cloud keeps. They are part of the state format.
const (
	NoteInstance = "instance" // the cloud's id for the machine
	NoteSent     = "sent"     // when the create call last went out
	noteAddress  = "address"
	noteAccount  = "account"
	noteLabel    = "label"
	noteSeen     = "seen" // a read or a delete has known it, so its absence is no longer a lag
	noteSSH      = "ssh"
	noteGuarded  = "guarded"
)

// API is what a Fleet needs of one cloud.
type API interface {
	// Account names whose machines the calls see.
	Account(ctx context.Context) (string, error)
	// Read returns one machine, or none if the cloud says that it has none such.
	Read(ctx context.Context, instance string, notes provider.Notes) ([]provider.Machine, error)
	// Search returns at least the machines with this label, or all for "". Any notes are those of the one that is sought.
	Search(ctx context.Context, label string, notes provider.Notes) ([]provider.Machine, error)
	// Delete ends a machine, and reports whether the cloud knew of it.
	Delete(ctx context.Context, instance string) (known bool, err error)
}

// Fleet makes, finds and ends the machines of one account.
type Fleet struct {
	*Client
	API API
}

// Send makes the call that creates a machine, once the journal has all that End needs to find it.
func (f Fleet) Send(ctx context.Context, req provider.Request, term Term, call Call) (Reply, error) {
	account, err := f.API.Account(ctx)
	if err != nil {
		return Reply{}, provider.Refused(err)
	}
	call.Creates = true
	call.BeforeSend = func() error {
		return req.Save(provider.Notes{
			noteAddress: f.Base, noteAccount: account, noteLabel: term.Label, NoteSent: time.Now().Format(time.RFC3339Nano),
		})
	}
	return f.Do(ctx, call)
}

// Created notes the id that a create call gave, and describes the new machine.
func Created(req provider.Request, term Term, instance string) (provider.Machine, error) {
	notes := provider.Notes{NoteInstance: instance}
	return provider.Machine{
		ID: req.ID, Notes: notes, Instance: instance, Status: provider.Pending, Location: req.Offer.Location,
		GPU: req.Offer.GPU, GPUCount: req.Offer.GPUCount, Spot: req.Offer.Spot,
		CreatedAt: term.Start, StartedAt: term.Start, ExpiresAt: term.Deadline,
	}, req.Save(maps.Clone(notes))
}

// Recover looks for the machine of a create call that failed with lost, and may have worked.
func (f Fleet) Recover(ctx context.Context, req provider.Request, term Term, lost error) (provider.Machine, error) {
	var found provider.Machine
	if f.Await(ctx, func() bool {
		machines, _ := f.API.Search(ctx, term.Label, nil)
		machines = slices.DeleteFunc(machines, func(m provider.Machine) bool { return m.ID != req.ID })
		if len(machines) > 0 {
			found = machines[0]
		}
		return len(machines) > 0
	}) {
		return found, nil
	}
	return found, errs.Errorf("%w; no machine labelled %s has appeared, and the call is not repeated in case one does",
		errors.Join(lost, ctx.Err()), term.Label)
}

// Await asks until the answer is yes, for as long as reads may lag behind a create.
func (c *Client) Await(ctx context.Context, visible func() bool) bool {
	for end := time.Now().Add(c.Timing.Settle); ; {
		last := time.Now().After(end)
		if visible() {
			return true
		}
		if last || Sleep(ctx, c.Timing.Pause(3*time.Second)) != nil {
			return false
		}
	}
}

// Get implements provider.Driver.
func (f Fleet) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	account, err := f.account(ctx, ref)
	if err != nil {
		return provider.Machine{}, err
	}
	asked := time.Now()
	machines, err := f.locate(ctx, ref)
	if err != nil {
		return provider.Machine{}, err
	}
	if len(machines) > 0 {
		machine := f.sighted(machines[0], account)
		machine.ID = ref.ID
		f.setAddress(ref.ID, machine.Notes[noteSSH])
		return machine, nil
	}
	if err := f.sameAccount(ref, account); err != nil {
		return provider.Machine{}, err
	}
	if asked.Before(f.VisibleBy(ref)) {
		return provider.Machine{ID: ref.ID, Status: provider.Pending}, nil
	}
	return provider.Machine{}, errs.Errorf("%w: %s has no machine for %s", errs.ErrNotFound, f.service.Name, ref.ID)
}

// List implements provider.Driver.
func (f Fleet) List(ctx context.Context, filter provider.Filter) ([]provider.Machine, error) {
	account, err := f.API.Account(ctx)
	if err != nil {
		return nil, err
	}
	all, err := f.API.Search(ctx, "", nil)
	var ours []provider.Machine
	for _, machine := range all {
		if machine.ID != "" && strings.HasPrefix(machine.ID, filter.Prefix) {
			ours = append(ours, f.sighted(machine, account))
		}
	}
	return ours, err
}

// End implements provider.Driver.
func (f Fleet) End(ctx context.Context, ref provider.Ref) error {
	account, err := f.account(ctx, ref)
	if err != nil {
		return err
	}
	f.setAddress(ref.ID, "")
	ref.Notes = maps.Collect(maps.All(ref.Notes))
	note := func(notes provider.Notes) {
		maps.Copy(ref.Notes, notes)
		_ = ref.Save(notes) // a journal that cannot be written must not keep a machine
	}
	var failed error
	deleted := map[string]bool{}
	remove := func(instance string) {
		known, err := f.API.Delete(ctx, instance)
		if known {
			note(provider.Notes{noteAccount: account, noteSeen: "yes"})
		}
		deleted[instance], failed = true, cmp.Or(err, failed)
	}
	// The delete goes first, so that a failing read cannot keep the bill running.
	if instance := ref.Notes[NoteInstance]; instance != "" {
		remove(instance)
	}
	for {
		asked := time.Now()
		machines, err := f.locate(ctx, ref)
		if err != nil {
			return cmp.Or(failed, err)
		}
		if len(machines) == 0 {
			return f.confirmAbsence(ref, account, asked)
		}
		instance := machines[0].Instance
		if deleted[instance] {
			return cmp.Or[error](failed, errs.Errorf("%w: %s still has machine %s", errs.ErrUnconfirmed, f.service.Name, instance))
		}
		note(provider.Notes{NoteInstance: instance})
		remove(instance)
	}
}

func (f Fleet) confirmAbsence(ref provider.Ref, account string, asked time.Time) error {
	if err := f.sameAccount(ref, account); err != nil {
		return err
	}
	if by := f.VisibleBy(ref); asked.Before(by) {
		return errs.Errorf("%w: %s shows no machine for %s, but one may appear until %s", errs.ErrUnconfirmed, f.service.Name, ref.ID, by.Local().Format(time.TimeOnly)).
			Hint("use {Client.Reap} after that")
	}
	return nil
}

// VisibleBy is the time from which a machine's absence counts as proof.
func (f Fleet) VisibleBy(ref provider.Ref) time.Time {
	sent, err := time.Parse(time.RFC3339Nano, ref.Notes[NoteSent])
	switch {
	case ref.Notes[noteSeen] != "":
		return time.Time{}
	case err != nil:
		return ref.Created.Add(f.Timing.Settle)
	case ref.Notes[NoteInstance] != "":
		return sent.Add(f.Timing.Settle)
	}
	return sent.Add(f.Timing.Grace)
}

// locate finds nothing only if both a read and a listing succeed and say so.
func (f Fleet) locate(ctx context.Context, ref provider.Ref) ([]provider.Machine, error) {
	instance := ref.Notes[NoteInstance]
	if instance != "" {
		if machines, err := f.API.Read(ctx, instance, ref.Notes); err != nil || len(machines) > 0 {
			return machines, err
		}
	}
	machines, err := f.API.Search(ctx, ref.Notes[noteLabel], ref.Notes)
	return slices.DeleteFunc(machines, func(m provider.Machine) bool { return m.ID != ref.ID && m.Instance != instance }), err
}

func (f Fleet) sighted(machine provider.Machine, account string) provider.Machine {
	maps.Copy(machine.Notes, provider.Notes{NoteInstance: machine.Instance, noteAddress: f.Base, noteAccount: account, noteSeen: "yes"})
	if machine.ID != "" {
		machine.Notes[noteLabel] = Label(machine.ID, machine.ExpiresAt)
	}
	return machine
}

// account refuses another address, where the same id would be another machine.
func (f Fleet) account(ctx context.Context, ref provider.Ref) (string, error) {
	if address := ref.Notes[noteAddress]; address != "" && address != f.Base {
		return "", errs.Errorf("%w: %s was made at %s, not %s", provider.ErrElsewhere, ref.ID, address, f.Base).
			Hint("set %s to that", f.service.URLVariable)
	}
	return f.API.Account(ctx)
}

func (f Fleet) sameAccount(ref provider.Ref, account string) error {
	if noted := ref.Notes[noteAccount]; noted != "" && noted != account {
		return errs.Errorf("%w: %s was made under the %s %s, and %s does not see it", provider.ErrElsewhere, ref.ID, f.service.Name, noted, account).
			Hint("use the former, or look in the console")
	}
	return nil
}
