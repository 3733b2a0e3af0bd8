package vastai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const (
	noteRate     = "rate" // the quoted one, in millionths of a dollar an hour
	noteRan      = "ran"
	noteResumed  = "resumed"
	noteOwnImage = "own-image"
	noteProxy    = "proxy"

	pageSize = 25
	maxPages = 1000
)

type instance struct {
	hardware
	ID        int64   `json:"id"`
	MachineID int64   `json:"machine_id"`
	Label     string  `json:"label"`
	Actual    string  `json:"actual_status"`
	Intended  string  `json:"intended_status"`
	Current   string  `json:"cur_state"`
	Next      string  `json:"next_state"`
	Message   string  `json:"status_msg"`
	IsBid     bool    `json:"is_bid"`
	Hourly    float64 `json:"dph_total"`
	Start     float64 `json:"start_date"`
	HostLimit float64 `json:"end_date"`
	Image     string  `json:"image_uuid"`
	Address   string  `json:"public_ipaddr"`
	ProxyHost string  `json:"ssh_host"`
	ProxyPort int     `json:"ssh_port"`
	// Ports is raw, since a shape that is not the expected one must not hide the instance.
	Ports json.RawMessage `json:"ports"`
}

func instancePath(id string) string { return "/v0/instances/" + url.PathEscape(id) + "/" }

func (i instance) directPort() int {
	var ports map[string][]struct{ HostPort json.Number }
	if json.Unmarshal(i.Ports, &ports) != nil || len(ports["22/tcp"]) == 0 {
		return 0
	}
	port, _ := strconv.Atoi(ports["22/tcp"][0].HostPort.String())
	return port
}

func (d *driver) machine(i instance, notes provider.Notes) provider.Machine {
	m := cloud.Labelled(strconv.FormatInt(i.ID, 10), i.Label)
	m.GPU, m.GPUCount, m.Spot = cmp.Or(i.catalogName(), d.Clean(i.GPUName)), i.NumGPUs, i.IsBid
	m.Image, m.Location, m.Hourly = i.Image, d.Clean(i.Location), money.FromDollars(i.Hourly)
	if i.Start > 0 {
		m.CreatedAt = time.Unix(int64(i.Start), 0)
	}
	switch m.Cause = d.cause(i, notes); {
	case m.Cause != nil:
		m.Status = provider.Failed
	case i.Actual == "running" && d.reachable(&m, i):
		m.Status, m.Notes[noteRan] = provider.Active, "yes"
	case notes[noteRan] != "" && i.Actual != "running", i.Actual == "offline":
		// A host that drops off the network may come back, with the work intact.
		m.Status = provider.Status(cmp.Or(d.Clean(i.Actual), "unknown"))
	case i.Actual == "":
		m.Status = provider.Pending
	default:
		m.Status, m.Detail = provider.Preparing, "The instance is "+d.Clean(i.Actual)
	}
	return m
}

// reachable records the ways to an instance's sshd, and reports whether there is one.
func (d *driver) reachable(m *provider.Machine, i instance) bool {
	proxied := cloud.Reachable(m, "root", i.ProxyHost, i.ProxyPort)
	byProxy := *m
	if direct := cloud.Reachable(m, "root", i.Address, i.directPort()); !direct || !proxied {
		return direct || proxied
	}
	m.Notes[noteProxy] = net.JoinHostPort(byProxy.Host, strconv.Itoa(i.ProxyPort))
	if d.proxies.update(m.Instance, func(p *proxy) { p.addr = m.Notes[noteProxy] }).needed {
		m.Host, m.SSHCommand = byProxy.Host, byProxy.SSHCommand
	}
	return true
}

// read returns nil for an instance that is gone.
func (d *driver) read(ctx context.Context, id string) (*instance, error) {
	reply, err := fetch[struct{ Instances json.RawMessage }](ctx, d, cloud.Call{Method: http.MethodGet, Path: instancePath(id), Pace: readPace})
	if err != nil {
		return nil, err
	}
	var found *instance
	if json.Unmarshal(reply.Instances, &found) != nil || found != nil && strconv.FormatInt(found.ID, 10) != id {
		return nil, d.Lacks("instances")
	}
	return found, nil
}

func (d *driver) Read(ctx context.Context, id string, notes provider.Notes) ([]provider.Machine, error) {
	found, err := d.read(ctx, id)
	if found == nil {
		return nil, err
	}
	return []provider.Machine{d.machine(*found, notes)}, nil
}

func (d *driver) Search(ctx context.Context, label string, notes provider.Notes) ([]provider.Machine, error) {
	query := url.Values{"limit": {strconv.Itoa(pageSize)}}
	if label != "" {
		query.Set("select_filters", fmt.Sprintf(`{"label":{"eq":%q}}`, label))
	}
	var machines []provider.Machine
	for range maxPages {
		page, err := fetch[struct {
			Instances []instance
			Next      string `json:"next_token"`
		}](ctx, d, cloud.Call{Method: http.MethodGet, Path: "/v1/instances/", Query: query, Pace: listPace})
		if err != nil {
			return machines, err
		}
		if page.Instances == nil {
			return machines, d.Lacks("instances")
		}
		for _, i := range page.Instances {
			machines = append(machines, d.machine(i, notes))
		}
		if page.Next == "" {
			return machines, nil
		}
		if page.Next == query.Get("after_token") {
			break
		}
		query.Set("after_token", page.Next)
	}
	return machines, d.Lacks("a token that leads to the last page")
}

func (d *driver) Delete(ctx context.Context, id string) (bool, error) {
	d.proxies.forget(id)
	_, err := fetch[outcome](ctx, d, cloud.Call{Method: http.MethodDelete, Path: instancePath(id), Pace: destroyPace})
	if cloud.Answer(err).Says("no_such_instance", "not_found") {
		return false, nil
	}
	return err == nil, err
}

func (d *driver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	access, err := d.Reach(ctx, ref, "root")
	access.Prelude, access.EndLine = cloud.ContainerPrelude, d.endLine()
	direct, id := access.Dial, ref.Notes[cloud.NoteInstance]
	access.Dial = func(ctx context.Context) (net.Conn, error) {
		addr := cmp.Or(d.proxies.get(id).addr, ref.Notes[noteProxy])
		if addr == "" {
			return direct(ctx)
		}
		conn, proxied, err := dialEither(ctx, direct, addr)
		if err == nil {
			d.proxies.update(id, func(p *proxy) { p.needed = proxied })
		}
		return conn, err
	}
	return access, err
}

func (d *driver) endLine() string {
	return cloud.SelfCall{Folder: cloud.ContainerKeys, Method: http.MethodDelete, Before: d.Base + "/v0/instances/", After: "/"}.Shell()
}

func (d *driver) Prepare(ctx context.Context, ref provider.Ref, sh provider.Shell, _ func(string)) error {
	err := cloud.Guarded(ctx, ref, sh, cloud.ContainerKeys)
	if errors.Is(err, errs.ErrFailed) && ref.Notes[noteOwnImage] == "" {
		return errs.Errorf("%w: %w: %w", errs.ErrNoCapacity, provider.ErrBadHost, err)
	}
	if err != nil {
		return err
	}
	if err := prepareForRestart(ctx, ref, sh); err != nil {
		return err
	}
	return d.startMeter(ctx, ref, sh)
}

// Extend survives a restart, because the container keeps its files and the watchdog keeps the later deadline.
func (d *driver) Extend(ctx context.Context, ref provider.Ref, by time.Duration) (provider.Machine, error) {
	return d.Relabel(ctx, ref, by, func(id, label string, deadline time.Time) error {
		found, err := d.read(ctx, id)
		if err != nil {
			return err
		}
		if found != nil && found.HostLimit > 0 && float64(deadline.Unix()) > found.HostLimit {
			return errs.Invalid("the host takes instance %s back at %s: extend by less", id, time.Unix(int64(found.HostLimit), 0).Format(time.DateTime))
		}
		_, err = fetch[outcome](ctx, d, cloud.Call{Method: http.MethodPut, Path: instancePath(id), Body: map[string]string{"label": label}, Pace: otherPace})
		return err
	})
}
