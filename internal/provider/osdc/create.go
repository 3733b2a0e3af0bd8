package osdc

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// claimTurn is how long a claim waits for another, before it starts cold instead.
const claimTurn = 5 * time.Second

func customImage(want provider.Want) string {
	if want.Image == provider.ImageCUDAPyTorch {
		return ""
	}
	return want.Image
}

// warmFor reports whether a warm pod can be all that want asks for.
func (p placement) warmFor(want provider.Want) bool {
	return p.kind.in(p.region) == pooled && p.count <= 1 && want.Disk+want.Ref+customImage(want) == "" && !want.Jupyter
}

func (d *driver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	notes := provider.Notes{}
	r, p, err := d.admit(ctx, req, notes)
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	m := message{
		ReservationID: req.ID, GitHubUser: d.githubUser, GPUType: p.kind.name, GPUCount: &p.count,
		DurationHours: req.Duration.Hours(), Name: storedName(req.Name, req.ID),
		DiskName: req.Disk, NoDisk: req.Disk == "", // with neither, the server attaches the disk "default"
		Image: customImage(req.Want), Ref: req.Ref, Spot: p.spot(), Jupyter: req.Jupyter,
	}
	maps.Copy(notes, r.notes())
	notes[noteType] = p.kind.name
	for key, value := range map[string]string{noteImage: m.Image, noteRef: m.Ref} {
		if value != "" {
			notes[key] = value
		}
	}
	if m.Jupyter {
		notes[noteJupyter] = yes
	}
	if req.MaxDuration > 0 {
		notes[noteLimit] = req.MaxDuration.String()
	}

	if err = req.Save(notes); err != nil {
		err = provider.Refused(err)
	} else {
		err = d.request(ctx, r, m, p, req)
	}
	if provider.IsRefused(err) && req.Disk != "" {
		d.diskFiles(r, req.Disk).dropTicket()
	}
	return provider.Machine{
		ID: req.ID, Notes: notes, Status: provider.Pending, User: r.who.user, Location: r.name,
		Name: req.Name, Disk: req.Disk, Image: m.Image, GPU: p.kind.catalogue, GPUCount: p.count, Spot: m.Spot,
	}, err
}

// admit does all that comes before the request is sent.
func (d *driver) admit(ctx context.Context, req provider.Request, notes provider.Notes) (*region, placement, error) {
	if req.Offer.GPU != "" {
		req.GPU = req.Offer.GPU
	}
	p, err := d.place(req.Want)
	if err == nil && req.Duration <= 0 { // the server would give eight hours
		err = errs.Invalid("the duration is %v", req.Duration)
	}
	if err == nil {
		err = d.requireGitHubUser()
	}
	if err != nil {
		return nil, p, err
	}
	r, err := d.region(ctx, p.region)
	if err == nil && req.Disk != "" {
		err = d.takeDisk(ctx, r, req, notes)
	}
	return r, p, err
}

func (d *driver) request(ctx context.Context, r *region, m message, p placement, req provider.Request) error {
	if p.warmFor(req.Want) {
		if claimed, err := d.claim(ctx, r, m, req.Notify); claimed || err != nil {
			return err
		}
	}
	if p.behindWarmPods(req.Offer) {
		req.Notify("Warm pods may hold the last free " + p.kind.name + " GPUs, and OSDC does not evict them: the request may stay in preparing until others are released")
	}
	// The queue may deliver a message twice, and each delivery could take a warm
	// pod. Any ref but master forces a cold start, and main stages the same tree.
	if m.NoDisk && (m.Ref == "" || strings.EqualFold(m.Ref, "master")) {
		m.Ref = "main"
	}
	err := r.sendOnce(ctx, m)
	if err == nil || provider.IsRefused(err) {
		return err
	}
	return d.adopt(ctx, r, m.ReservationID, err)
}

// adopt waits for the item of a request whose reply was lost. It is never sent again.
func (d *driver) adopt(ctx context.Context, r *region, id string, lost error) error {
	err := await(ctx, d.pace.Answer, func() (bool, error) {
		it, err := r.item(ctx, id)
		return it.exists(), err
	})
	if err != nil {
		return errs.Errorf("the request may or may not have reached OSDC, and is cancelled if it appears: %w (%w)", lost, err)
	}
	return nil
}

// ticket is a request, kept in the state folder until the server shows it.
type ticket struct {
	ID   string    `json:"id"`
	Sent time.Time `json:"sent"`
}

// readTicket gives a missing ticket as one that was sent long ago.
func readTicket(path string) (ticket, error) {
	last, err := state.ReadJSON[ticket](path)
	if errors.Is(err, fs.ErrNotExist) {
		return ticket{}, nil
	}
	return last, err
}

// claim takes a warm pod. If it returns false and nil, the id is still unused.
//
// Two claims that overlap can be given one pod, so claims from one state folder
// take turns. A lock alone would not do: a claim runs on after its reply is
// lost or its process has died.
func (d *driver) claim(ctx context.Context, r *region, m message, notify func(string)) (claimed bool, err error) {
	skip := func(why error) bool {
		d.logger.Debug("starting cold", "id", m.ReservationID, "reason", why)
		return false
	}
	path := filepath.Join(d.dir, "claims", r.name+"-"+m.GPUType)
	turn, cancel := context.WithTimeout(ctx, claimTurn)
	defer cancel()
	unlock, err := state.Lock(turn, path+".lock")
	if err != nil {
		return skip(err), nil
	}
	defer unlock()
	if err := errors.Join(d.lastClaimOver(ctx, r, path), ctx.Err()); err != nil {
		return skip(err), nil
	}
	if err := state.WriteJSON(path, ticket{m.ReservationID, time.Now()}); err != nil {
		return skip(err), nil
	}

	reply, err := r.postClaim(ctx, m)
	if errors.Is(err, errForbidden) && !d.claimDenied.Swap(true) {
		notify("OSDC refuses to hand over warm pods, so starts are slower: your AWS role needs lambda:InvokeFunction beside lambda:InvokeFunctionUrl and lambda:GetFunctionUrlConfig")
	}
	if err != nil && !provider.IsRefused(err) {
		unlock()
		return true, d.adopt(ctx, r, m.ReservationID, err)
	}
	_ = os.Remove(path)
	switch {
	case err != nil:
		return skip(err), nil
	case *reply.Claimed:
		return true, nil
	}
	unlock()
	// A claim that breaks half-way is refused too, and leaves an item.
	reading, done := outlive(ctx)
	defer done()
	switch it, err := r.item(reading, m.ReservationID); {
	case err != nil:
		return false, err
	case it.exists():
		return false, errs.Errorf("%w: OSDC's warm pod broke as it was handed over", errs.ErrNoCapacity).Hint("reserve again")
	}
	return skip(errors.New(reply.Reason)), nil
}

// lastClaimOver returns nil if no earlier claim can still be choosing its pod.
func (d *driver) lastClaimOver(ctx context.Context, r *region, path string) error {
	last, err := readTicket(path)
	if err != nil || time.Since(last.Sent) > d.pace.Allocation {
		return err
	}
	it, err := r.item(ctx, last.ID)
	if err == nil && !it.exists() {
		return errs.Errorf("claim %s may still be running", last.ID)
	}
	return err
}
