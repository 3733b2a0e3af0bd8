package hotaisle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const (
	machinesPath = teamMark + "/virtual_machines/"
	user         = "hotaisle"

	noteBefore   = "before"   // the team's VMs just before the create call
	noteSuspects = "suspects" // after a lost reply, the only VMs that can be this one
	noteGPUs     = "gpus"
	noteRan      = "ran"
	noteSSHKeys  = "ssh-keys" // public ones
	notePyTorch  = "pytorch"
	noteMinted   = "minted" // an API key may have been made for it
)

// vm is always addressed by its deployment, since names are given out again.
type vm struct {
	specs
	Name        string
	Deployment  string `json:"deployment_id"`
	Description string
	Status      string
	Address     string `json:"ip_address"`
	SSH         struct {
		Address string `json:"ip_address"`
		Port    int
	} `json:"ssh_access"`
}

func vmPath(deployment string) string { return machinesPath + url.PathEscape(deployment) + "/" }

func (v vm) machine() provider.Machine {
	m := cloud.Labelled(v.Deployment, strings.TrimSpace(v.Description))
	m.GPU, m.GPUCount, m.Status = gpuName, v.count(), provider.Preparing
	reachable := cloud.Reachable(&m, user, v.SSH.Address, v.SSH.Port) || cloud.Reachable(&m, user, v.Address, 22)
	if reachable && cmp.Or(v.Status, "ready") == "ready" {
		m.Status = provider.Active
	}
	return m
}

func (d *driver) vms(ctx context.Context) ([]vm, error) {
	vms, err := fetch[[]vm](ctx, d, cloud.Call{Method: http.MethodGet, Path: machinesPath})
	if slices.ContainsFunc(vms, func(v vm) bool { return v.Deployment == "" }) {
		return nil, d.Lacks("deployment_id")
	}
	return vms, err
}

func (d *driver) Search(ctx context.Context, _ string, _ provider.Notes) ([]provider.Machine, error) {
	vms, err := d.vms(ctx)
	machines := make([]provider.Machine, len(vms))
	for i, v := range vms {
		machines[i] = v.machine()
	}
	return machines, err
}

func (d *driver) Read(ctx context.Context, deployment string, notes provider.Notes) ([]provider.Machine, error) {
	v, err := fetch[vm](ctx, d, cloud.Call{Method: http.MethodGet, Path: vmPath(deployment)})
	switch {
	case missing(err):
		return nil, nil
	case err != nil:
		return nil, err
	case v.Deployment != deployment:
		return nil, d.Lacks("deployment_id")
	}
	power, err := fetch[struct{ State string }](ctx, d, cloud.Call{Method: http.MethodGet, Path: vmPath(deployment) + "state/"})
	if missing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	m := v.machine()
	switch {
	case power.State == "running" && m.Status == provider.Active:
		m.Notes[noteRan] = "yes"
	case power.State != "running" && notes[noteRan] != "":
		// It still holds its work, so it is left until its deadline.
		m.Status, m.Detail = "stopped", fmt.Sprintf("The VM is %s, and is billed in full until it is cancelled", d.Clean(power.State))
	default:
		m.Status, m.Detail = provider.Preparing, "Starting the VM"
	}
	return []provider.Machine{m}, nil
}

func (d *driver) Delete(ctx context.Context, deployment string) (bool, error) {
	// Without force, a VM inside its minimum period is kept.
	_, err := d.call(ctx, cloud.Call{Method: http.MethodDelete, Path: vmPath(deployment), Query: url.Values{"force": {"true"}}, Slow: true})
	if missing(err) {
		return false, nil
	}
	return err == nil, err
}

func (d *driver) describe(ctx context.Context, deployment, label string) error {
	_, err := d.call(ctx, cloud.Call{Method: http.MethodPatch, Path: vmPath(deployment), Body: map[string]string{"description": label}})
	return err
}

func (d *driver) Extend(ctx context.Context, ref provider.Ref, by time.Duration) (provider.Machine, error) {
	return d.Relabel(ctx, ref, by, func(deployment, label string, _ time.Time) error { return d.describe(ctx, deployment, label) })
}

func (d *driver) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	machine, err := d.Fleet.Get(ctx, ref)
	if errors.Is(err, errs.ErrNotFound) {
		if doubt := d.doubt(ctx, ref); errors.Is(doubt, errs.ErrUnconfirmed) {
			return provider.Machine{ID: ref.ID, Status: provider.Failed, Cause: doubt}, nil
		} else if doubt != nil {
			return machine, doubt
		}
	}
	return machine, err
}

func (d *driver) End(ctx context.Context, ref provider.Ref) error {
	err := d.Fleet.End(ctx, ref)
	if err == nil || errors.Is(err, errs.ErrUnconfirmed) {
		err = cmp.Or(d.doubt(ctx, ref), err)
	}
	if err != nil {
		return err
	}
	return d.revokeKeys(ctx, ref)
}

// doubt names the VMs that a create call without a reply may have made. They
// could as well be a teammate's, so only a person may delete them.
func (d *driver) doubt(ctx context.Context, ref provider.Ref) error {
	if ref.Notes[cloud.NoteInstance] != "" || ref.Notes[cloud.NoteSent] == "" {
		return nil
	}
	settled := time.Now().After(d.VisibleBy(ref))
	vms, err := d.vms(ctx)
	if err != nil {
		return err
	}
	known, closed := ref.Notes[noteSuspects]
	var suspects, names []string
	for _, v := range vms {
		switch {
		case v.Description != "", strings.Contains(ref.Notes[noteBefore], v.Deployment), closed && !strings.Contains(known, v.Deployment):
		case v.count() == 0 || strconv.Itoa(v.count()) == ref.Notes[noteGPUs]:
			suspects, names = append(suspects, v.Deployment), append(names, fmt.Sprintf("%s (deployment %s)", d.Clean(v.Name), v.Deployment))
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	if settled && !closed {
		_ = ref.Save(provider.Notes{noteSuspects: strings.Join(suspects, " ")}) // else later VMs are named too
	}
	return errs.Errorf("%w: Hot Aisle's reply to the create call was lost, and VM %s has appeared since. It is billed, and may be yours or a teammate's, so it was not deleted. In Hot Aisle's console, delete it if it is yours, or give it a description if not; then use {Client.Reap}", errs.ErrUnconfirmed, strings.Join(names, " or "))
}
