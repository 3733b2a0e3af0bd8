package runpod

import (
	"context"
	_ "embed"
	"fmt"
	"net/http"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

//go:embed serve.sh
var serveScript string

type podRequest struct {
	Name          string            `json:"name"`
	Image         string            `json:"image"`
	Cloud         string            `json:"cloud"`
	GPU           gpuChoice         `json:"gpu"`
	Disk          int               `json:"disk"`
	Ports         []string          `json:"ports"`
	Env           map[string]string `json:"env"`
	StartSSH      bool              `json:"startSsh"`
	Entrypoint    []string          `json:"entrypoint,omitempty"`
	Cmd           []string          `json:"cmd"`
	Mounts        mounts            `json:"mounts,omitzero"`
	DataCenterIDs []string          `json:"dataCenterIds,omitempty"`
}

func (d *driver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	if req.Disk == "" {
		return d.createPod(ctx, req, volume{})
	}
	unlock, err := d.lock(ctx, "disk", req.Disk)
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	defer unlock()
	disk, fresh, err := d.volumeFor(ctx, req)
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	machine, err := provider.Machine{}, d.claim(disk, &req)
	if err == nil {
		machine, err = d.createPod(ctx, req, disk)
	}
	if provider.IsRefused(err) {
		d.dropClaim(disk.ID, req.ID)
		// Left here, the empty disk would tie the next offer to a data centre that has just said no.
		if fresh && d.deleteVolume(context.WithoutCancel(ctx), disk) != nil {
			req.Notify(fmt.Sprintf("The new, empty disk %s stays in %s, and is billed until it is deleted", disk.Name, disk.DataCenter))
		}
	}
	return machine, err
}

func (d *driver) createPod(ctx context.Context, req provider.Request, disk volume) (provider.Machine, error) {
	term := cloud.NewTerm(req)
	body := d.podRequest(req, term, disk)
	if err := cloud.AddProof(req, body.Env); err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	reply, err := d.Send(ctx, req, term, cloud.Call{Method: http.MethodPost, Path: "/pods", Body: body, Pace: writePace})
	if provider.IsRefused(err) {
		return provider.Machine{}, d.explainRefusal(err)
	}
	var created pod
	if err == nil {
		if created, err = cloud.Decode[pod](reply); err == nil && created.ID == "" {
			err = d.Lacks("id")
		}
	}
	if err != nil {
		found, err := d.Recover(ctx, req, term, err)
		if err != nil {
			return provider.Machine{}, err
		}
		created = pod{ID: found.Instance, Cost: found.Hourly.Dollars()}
	}
	machine, err := cloud.Created(req, term, created.ID)
	// The request has no field for a highest price.
	if quoted := req.Offer.Rate.Hourly - cloud.Storage(disk.Size, volumePrice); cloud.Dearer(created.Cost, quoted) {
		err = errs.Errorf("%w: RunPod asks %s an hour for pod %s, which was quoted at %s", errs.ErrNoCapacity, money.FromDollars(created.Cost), created.ID, quoted)
	}
	return machine, err
}

func (d *driver) explainRefusal(err error) error {
	switch answer := cloud.Answer(err); {
	case answer.Status == http.StatusBadRequest && answer.Says("no longer any instances available", "no instances available"):
		return errs.Errorf("%w: %w", errs.ErrNoCapacity, err)
	// Only the wording tells a full place from a bad request, so the next offer is tried. The last one's error blames the request.
	case answer.Status == http.StatusBadRequest:
		return errs.Errorf("%w, or %w in this place: %w", errs.ErrInvalid, errs.ErrNoCapacity, err)
	case answer.Status == http.StatusUnprocessableEntity:
		return errs.Errorf("%w: %w", errs.ErrInvalid, err)
	case answer.Status == http.StatusForbidden && answer.JSON:
		return errs.Errorf("%w that this account may rent: %w", errs.ErrNoCapacity, d.BadKey(err))
	}
	return d.explain(err)
}

func (d *driver) podRequest(req provider.Request, term cloud.Term, disk volume) podRequest {
	body := podRequest{
		Name: term.Label, Image: cudaImage, Cloud: "SECURE", Disk: d.containerGB, Ports: []string{"22/tcp"}, StartSSH: true,
		GPU: gpuChoice{ID: req.Offer.Key, Count: req.Offer.GPUCount},
		// RUNPOD_POD_USER overrides the image's USER, since sshd needs root.
		Env: map[string]string{"PUBLIC_KEY": strings.Join(cloud.AuthorizedKeys(req.Keys), "\n"), "RUNPOD_POD_USER": "0"},
	}
	script := d.awaitLogin(req)
	switch {
	case !isAMD(req.Offer.GPU):
		body.GPU.MinCUDA = cudaFloor
	case !ownImage(req.Image):
		body.Image = rocmImage
		script += "PATH=" + rocmPrograms + ":$PATH\n"
	}
	if req.Offer.Location != "" {
		body.DataCenterIDs = []string{req.Offer.Location}
	}
	home := loginHome
	if disk.ID != "" {
		home = diskHome
		body.Mounts.Network = []mount{{VolumeID: disk.ID, Path: diskHome}}
	}
	container := cloud.Container{KeyVariable: "RUNPOD_API_KEY", IDVariable: "RUNPOD_POD_ID", EndLine: d.endLine()}
	script += container.Boot(req.Guard, term, home) + shell.Compact(serveScript)
	body.Cmd = []string{"/bin/sh", "-c", script}
	if ownImage(req.Image) {
		// Its own entry point might never run the command.
		body.Image, body.Entrypoint, body.Cmd = req.Image, body.Cmd[:2], body.Cmd[2:]
	}
	return body
}
