package runpod

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const (
	loginHome = "/root"
	// diskHome is where a volume is mounted. sshd's keys stay in loginHome, so no clone carries them.
	diskHome = "/workspace"

	noteVolume = "volume"
	exited     = "EXITED"
	terminated = "TERMINATED"
)

type pod struct {
	ID, Name, Status, Image, DataCenterID string
	Cost                                  float64
	GPU                                   gpuChoice
	Mounts                                mounts
	CreatedAt, StartedAt                  string
	SSH                                   struct {
		Direct struct {
			Host string
			Port int
		}
	}
}

type gpuChoice struct {
	ID      string `json:"id"`
	Count   int    `json:"count"` // without it RunPod answers that it is out of stock
	MinCUDA string `json:"minCudaVersion,omitempty"`
}

type mounts struct {
	Network []mount `json:"network"`
}

type mount struct {
	VolumeID string `json:"volumeId"`
	Path     string `json:"path"`
}

func podPath(id string) string { return "/pods/" + url.PathEscape(id) }

// machine describes the pod. notes are nil in a listing.
func (p pod) machine(notes provider.Notes) provider.Machine {
	m := cloud.Labelled(p.ID, p.Name)
	m.GPU, m.GPUCount, m.Image, m.Location = cmp.Or(gpuByID[p.GPU.ID], p.GPU.ID), p.GPU.Count, p.Image, p.DataCenterID
	m.CreatedAt, _ = time.Parse(time.RFC3339, p.CreatedAt) // a missing time must not hide the pod
	m.Hourly = money.FromDollars(p.Cost)
	for _, mount := range p.Mounts.Network {
		m.Notes[noteVolume] = mount.VolumeID
	}
	used := cloud.WasGuarded(provider.Ref{Notes: notes})
	if notes != nil && p.StartedAt != "" && (!used || notes[noteStarted] == "") {
		m.Notes[noteStarted] = p.StartedAt
	}
	switch cause := p.cause(notes, used); {
	case p.Status == exited && m.ID != "" && !time.Now().Before(m.ExpiresAt):
		m.Status = provider.Expired
	case cause != nil:
		m.Status, m.Cause = provider.Failed, cause
	case p.Status == "RUNNING" && cloud.Reachable(&m, "root", p.SSH.Direct.Host, p.SSH.Direct.Port):
		m.Status = provider.Active
	case p.Status == "RUNNING":
		m.Status, m.Detail = provider.Preparing, "Waiting for the pod's SSH port"
	case p.Status == "PROVISIONING":
		m.Status, m.Detail = provider.Preparing, "Placing the pod"
	default:
		m.Status, m.Detail = provider.Preparing, "Pulling the image and starting the pod"
	}
	return m
}

// cause says why a pod is of no more use, or is nil. used says that it has been ready.
func (p pod) cause(notes provider.Notes, used bool) error {
	stopped, broken := p.Status == exited, p.Status == "ERROR"
	// RunPod does not say what moves startedAt, so it never condemns a pod that runs.
	startedAgain := notes[noteStarted] != "" && p.StartedAt != "" && p.StartedAt != notes[noteStarted]
	booting, usualImage := notes[cloud.NoteSent] != "" && !used, p.Image == cudaImage || p.Image == rocmImage
	switch {
	case booting && (notes[noteRestarted] != "" || broken && usualImage):
		return errs.Errorf("%w, so there is %w: RunPod could not start pod %s in %s", provider.ErrBadHost, errs.ErrNoCapacity, p.ID, p.DataCenterID)
	case notes[noteRestarted] != "", used && stopped && startedAgain:
		return restarted(p.ID)
	case used && broken:
		return errs.Errorf("%w: RunPod reports an error on pod %s, from which it cannot recover", errs.ErrPreempted, p.ID)
	case broken:
		return errs.Errorf("%w: RunPod reports an error on pod %s", errs.ErrFailed, p.ID).Hint("check that its image exists")
	case stopped && booting && !usualImage:
		return errs.Errorf("%w: pod %s stopped before any login, as it does if its image does not run as root", errs.ErrFailed, p.ID).
			Hint("end the image's Dockerfile with USER root")
	case stopped:
		return errs.Errorf("%w: pod %s was stopped: in RunPod's console, for an empty balance, or by its watchdog when its owner fell silent", errs.ErrFailed, p.ID)
	}
	return nil
}

func (d *driver) Read(ctx context.Context, id string, notes provider.Notes) ([]provider.Machine, error) {
	p, err := read[pod](ctx, d, podPath(id), nil)
	switch {
	case missing(err) || p.Status == terminated:
		return nil, nil
	case err != nil:
		return nil, err
	case p.ID != id:
		return nil, d.Lacks("id")
	}
	return []provider.Machine{p.machine(notes)}, nil
}

func (d *driver) Search(ctx context.Context, _ string, notes provider.Notes) ([]provider.Machine, error) {
	pods, err := list(ctx, d, "/pods", nil, func(p page) []pod { return p.Pods })
	var machines []provider.Machine
	for _, p := range pods {
		if p.ID == "" {
			return machines, d.Lacks("id")
		}
		if p.Status != terminated {
			machines = append(machines, p.machine(notes))
		}
	}
	return machines, err
}

func (d *driver) Delete(ctx context.Context, id string) (bool, error) {
	err := d.change(ctx, cloud.Call{Method: http.MethodDelete, Path: podPath(id)})
	if missing(err) {
		return false, nil
	}
	return err == nil, err
}

func (d *driver) End(ctx context.Context, ref provider.Ref) error {
	if err := d.Fleet.End(ctx, ref); err != nil {
		return err
	}
	d.dropClaim(ref.Notes[noteVolume], ref.ID)
	return d.sweepPartials(ctx, ref.Notes[noteVolume])
}

func (d *driver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	access, err := d.Reach(ctx, ref, "root")
	access.Prelude, access.EndLine, access.HostKey = cloud.ContainerPrelude, d.endLine(), pinHostKey(ref)
	if ref.Notes[noteVolume] != "" {
		access.Home, access.Flush = diskHome, provider.FlushBy("sync")
	}
	return access, err
}

// endLine falls back on stopping, which a pod's key is known to allow. A stopped pod costs nothing.
func (d *driver) endLine() string {
	stop, remove := d.selfCalls(cloud.ContainerKeys)
	return remove + " || " + stop
}

func (d *driver) Prepare(ctx context.Context, ref provider.Ref, sh provider.Shell, _ func(string)) error {
	if cloud.WasGuarded(ref) {
		return nil
	}
	if err := sh.Run(ctx, "mkdir -p "+cloud.ContainerKeys+" && true >"+loginMark, nil, nil); err != nil {
		return err
	}
	return cloud.Guarded(ctx, ref, sh, cloud.ContainerKeys)
}

func (d *driver) BootLog(ctx context.Context, ref provider.Ref) (string, error) {
	machine, err := d.Get(ctx, ref)
	if err != nil || machine.Instance == "" {
		return "", err
	}
	reply, err := d.Do(ctx, cloud.Call{
		Method: http.MethodGet, Path: podPath(machine.Instance) + "/logs", Query: url.Values{"tail": {"1000"}},
		Pace: readPace, Listen: 2 * time.Second,
	})
	if err != nil {
		return "", d.explain(err)
	}
	var log strings.Builder
	for line := range strings.Lines(string(reply.Body)) {
		var event struct{ Line string }
		if data, is := strings.CutPrefix(line, "data:"); is && json.Unmarshal([]byte(data), &event) == nil {
			log.WriteString(event.Line + "\n")
		}
	}
	return d.Redact(log.String()), nil
}
