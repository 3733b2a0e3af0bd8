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
	terminated = "TERMINATED"
)

type pod struct {
	ID, Name, Status, Image, DataCenterID string
	Cost                                  float64
	GPU                                   gpuChoice
	Mounts                                mounts
	CreatedAt                             string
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

func (p pod) machine() provider.Machine {
	m := cloud.Labelled(p.ID, p.Name)
	m.GPU, m.GPUCount, m.Image, m.Location = cmp.Or(gpuByID[p.GPU.ID], p.GPU.ID), p.GPU.Count, p.Image, p.DataCenterID
	m.CreatedAt, _ = time.Parse(time.RFC3339, p.CreatedAt) // a missing time must not hide the pod
	m.Hourly = money.FromDollars(p.Cost)
	for _, mount := range p.Mounts.Network {
		m.Notes[noteVolume] = mount.VolumeID
	}
	switch stopped := p.Status == "EXITED"; {
	case p.Status == "RUNNING" && cloud.Reachable(&m, "root", p.SSH.Direct.Host, p.SSH.Direct.Port):
		m.Status = provider.Active
	case p.Status == "RUNNING":
		m.Status, m.Detail = provider.Preparing, "Waiting for the pod's SSH port"
	case stopped && m.ID != "" && !time.Now().Before(m.ExpiresAt):
		m.Status = provider.Expired
	case stopped:
		m.Status = provider.Failed
		m.Cause = errs.Errorf("%w: pod %s was stopped: in RunPod's console, for an empty balance, or by its watchdog when its owner fell silent", errs.ErrFailed, p.ID)
	case p.Status == "ERROR":
		m.Status, m.Cause = provider.Failed, errs.Errorf("%w: RunPod reports an error on pod %s", errs.ErrFailed, p.ID).Hint("check that its image exists")
	case p.Status == "PROVISIONING":
		m.Status, m.Detail = provider.Preparing, "Placing the pod"
	default:
		m.Status, m.Detail = provider.Preparing, "Pulling the image and starting the pod"
	}
	return m
}

func (d *driver) Read(ctx context.Context, id string, _ provider.Notes) ([]provider.Machine, error) {
	p, err := read[pod](ctx, d, podPath(id), nil)
	switch {
	case missing(err) || p.Status == terminated:
		return nil, nil
	case err != nil:
		return nil, err
	case p.ID != id:
		return nil, d.Lacks("id")
	}
	return []provider.Machine{p.machine()}, nil
}

func (d *driver) Search(ctx context.Context, _ string, _ provider.Notes) ([]provider.Machine, error) {
	pods, err := list(ctx, d, "/pods", nil, func(p page) []pod { return p.Pods })
	var machines []provider.Machine
	for _, p := range pods {
		if p.ID == "" {
			return machines, d.Lacks("id")
		}
		if p.Status != terminated {
			machines = append(machines, p.machine())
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
	access.Prelude, access.EndLine = cloud.ContainerPrelude, d.endLine()
	if ref.Notes[noteVolume] != "" {
		access.Home, access.Flush = diskHome, provider.FlushBy("sync")
	}
	return access, err
}

// endLine falls back on stopping, which a pod's key is known to allow. A stopped pod costs nothing.
func (d *driver) endLine() string {
	remove := cloud.SelfCall{Folder: cloud.ContainerKeys, Method: http.MethodDelete, Before: d.Base + "/pods/"}
	stop := remove
	stop.Method, stop.After, stop.Body = http.MethodPost, "/action", `{"action":"stop"}`
	return remove.Shell() + " || " + stop.Shell()
}

func (d *driver) Prepare(ctx context.Context, ref provider.Ref, sh provider.Shell, _ func(string)) error {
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
