package hotaisle

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/state"
)

func (d *driver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	s, err := d.connect(ctx)
	if err == nil {
		err = d.checkRoles(s.team)
	}
	if err == nil {
		err = d.registerKey(ctx, req)
	}
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	// A VM has no mark until its reply has come, so only one is asked for at a time.
	unlock, err := state.Lock(ctx, filepath.Join(d.dir, "create-"+url.QueryEscape(s.team.Handle)+".lock"))
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	defer unlock()
	if err := d.noteIntent(ctx, req); err != nil {
		return provider.Machine{}, provider.Refused(err)
	}

	term := cloud.NewTerm(req)
	reply, err := d.Send(ctx, req, term, s.complete(cloud.Call{Method: http.MethodPost, Path: machinesPath, Body: json.RawMessage(req.Offer.Key)}))
	if provider.IsRefused(err) {
		return provider.Machine{}, provider.Refused(d.explainRefusal(ctx, s, err))
	}
	var created vm
	if err == nil {
		if created, err = cloud.Decode[vm](reply); err == nil && created.Deployment == "" {
			err = d.Lacks("deployment_id")
		}
	}
	if err != nil {
		return provider.Machine{}, errs.Errorf("%w; the call is not repeated, since it may have made a VM", err)
	}
	machine, unsaved := cloud.Created(req, term, created.Deployment)
	// The mark is what finds the VM if the journal cannot, so it does not depend on ctx.
	if err := d.describe(context.WithoutCancel(ctx), created.Deployment, term.Label); err != nil {
		return machine, err
	}
	return machine, unsaved
}

func (d *driver) checkRoles(t team) error {
	switch {
	case !slices.Contains(t.Roles, "operator") && !slices.Contains(t.Roles, "owner"):
		return errs.Errorf("%w: the key in %s lacks the operator role in team %s, which makes and deletes VMs", errs.ErrAuth, d.KeySource(), t.Handle)
	// With any teammate's SSH key on file the VM would be made and billed, and then refuse the login.
	case !slices.Contains(slices.Concat(t.Roles, t.UserRoles), "user"):
		return errs.Errorf("%w: VMs admit your SSH key only once you have the user role in team %s", errs.ErrAuth, t.Handle).
			Hint("ask its owner for that")
	}
	return nil
}

func (d *driver) noteIntent(ctx context.Context, req provider.Request) error {
	vms, err := d.vms(ctx)
	if err != nil {
		return err
	}
	var before []string
	for _, v := range vms {
		before = append(before, v.Deployment)
	}
	notes := provider.Notes{
		noteBefore: strings.Join(before, " "), noteGPUs: strconv.Itoa(req.Offer.GPUCount),
		noteSSHKeys: strings.Join(cloud.AuthorizedKeys(req.Keys), "\n"),
	}
	if req.Image == provider.ImageROCmPyTorch {
		notes[notePyTorch] = "yes"
	}
	return req.Save(notes)
}

// registerKey adds the login key to the user's account, where it stays: a VM takes no key of its own.
func (d *driver) registerKey(ctx context.Context, req provider.Request) error {
	const path = "/user/ssh_keys/"
	_, err := d.call(ctx, cloud.Call{Method: http.MethodPost, Path: path, Body: map[string]string{"authorized_key": cloud.AuthorizedKeys(req.Keys)[0]}})
	fingerprint := ssh.FingerprintSHA256(req.Keys[0])
	switch cloud.Answer(err).Status {
	case http.StatusConflict:
		return nil
	case http.StatusUnauthorized, http.StatusForbidden:
		type sshKey struct{ Fingerprint string }
		if known, _ := fetch[[]sshKey](ctx, d, cloud.Call{Method: http.MethodGet, Path: path}); slices.Contains(known, sshKey{fingerprint}) {
			return nil
		}
		return errs.Errorf("%w: adding an SSH key takes the user role owner; or add this one in the console: %s", err, cloud.AuthorizedKeys(req.Keys)[0])
	}
	if err == nil {
		req.Notify("Added SSH key " + fingerprint + " to your Hot Aisle account, where it opens every machine of your teams")
	}
	return err
}

func (d *driver) explainRefusal(ctx context.Context, s *session, err error) error {
	switch cloud.Answer(err).Status {
	case http.StatusNotFound:
		return errs.Errorf("%w: %w", errs.ErrNoCapacity, err)
	case http.StatusPreconditionRequired:
		return errs.Errorf("%w: %w; your SSH key counts only once you have the user role in team %s", errs.ErrAuth, err, s.team.Handle)
	case http.StatusUnauthorized, http.StatusForbidden:
		// The team's limit is answered as a bad key is.
		if _, unproven := d.teams(ctx, s.scheme); unproven != nil {
			return errs.Errorf("%s; and then: %w", err.Error(), unproven)
		}
		return errs.Errorf("%w: team %s may have %d VMs at a time: end one, or ask Hot Aisle for more: %w", errs.ErrNoCapacity, s.team.Handle, s.team.MaxVMs, err)
	}
	return d.explain(err)
}
