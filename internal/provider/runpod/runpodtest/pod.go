package runpodtest

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

//go:embed start.sh
var startScript string

type podRequest struct {
	Name, Image, Cloud string
	GPU                struct {
		ID, MinCudaVersion string
		Count              int
	}
	Disk            int
	Ports           []string
	Env             map[string]string
	StartSSH        bool
	Entrypoint, Cmd []string
	DataCenterIDs   []string
	Mounts          struct {
		Network []struct {
			VolumeID string `json:"volumeId"`
			Path     string `json:"path"`
		}
	}
}

type pod struct {
	podRequest
	id, key, center string
	cost            float64
	created, shown  time.Time
	started         time.Time
	fault           HostFault
	ended           string // EXITED or ERROR
	binds           map[string]string
	host            *cloudtest.Host
	deadPort        int
	runningReads    int
	missFirstRead   bool
}

func (c *Cloud) createPod(r cloudtest.Request) cloudtest.Response {
	p := &pod{created: time.Now(), shown: time.Now().Add(c.behaviour.ListingLag), binds: map[string]string{}}
	p.missFirstRead = c.behaviour.ListingLag > 0
	decoder := json.NewDecoder(bytes.NewReader(r.JSON))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&p.podRequest); err != nil {
		return problem(http.StatusUnprocessableEntity, err.Error())
	}
	if c.behaviour.NoCredit {
		return problem(http.StatusPaymentRequired, "insufficient balance")
	}
	for _, gpu := range c.behaviour.GPUs {
		for _, center := range gpu.Centers {
			inStock := gpu.ID == p.GPU.ID && !slices.Contains(c.behaviour.Full, center) && c.hasCUDA(gpu, center, p.GPU.MinCudaVersion)
			if inStock && p.center == "" && (p.DataCenterIDs == nil || slices.Contains(p.DataCenterIDs, center)) {
				p.center, p.cost = center, gpu.Price*float64(p.GPU.Count)+c.behaviour.Surcharge
			}
		}
	}
	if status := c.behaviour.Refusals[p.center]; status != 0 {
		return problem(status, "the request was declined")
	}
	if p.center == "" || p.GPU.Count < 1 || p.GPU.Count > 8 {
		return problem(http.StatusBadRequest, "There are no longer any instances available with the requested specifications.")
	}
	for _, mount := range p.Mounts.Network {
		v := c.volume(mount.VolumeID)
		if v == nil || v.DataCenter != p.center {
			return problem(http.StatusBadRequest, "the network volume is not in the pod's data center")
		}
		p.binds[mount.Path] = v.Folder
	}
	p.id, p.key = c.newID("pod"), c.NewSecret()
	c.pods = append(c.pods, p)
	c.noteExposure()
	p.fault = c.behaviour.BadHosts[p.center]
	if p.fault == DeadPort {
		p.deadPort = c.DeadPort()
	}
	if c.behaviour.BrokenImage || p.fault == CannotStart {
		p.ended = "ERROR"
	} else if p.fault != LoadsForever {
		c.boot(p)
	}
	return cloudtest.Response{Status: http.StatusCreated, Body: p.view()}
}

// boot starts a container afresh: only a volume outlives the last one.
func (c *Cloud) boot(p *pod) {
	home := c.Folder()
	config := machine.Config{
		Home: home, Binds: p.binds, Programs: map[string]string{}, Files: map[string]string{},
		Boot:      "exec " + shell.Join(append(slices.Clone(p.Entrypoint), p.Cmd...)...),
		BootEnv:   []string{"RUNPOD_POD_ID=" + p.id, "CUDA_VERSION=12.8.1"},
		Authorize: func(key ssh.PublicKey) bool { return p.fault != RefusesKeys && cloudtest.Admits(home, key) },
	}
	if strings.HasPrefix(p.Image, "runpod/") {
		config.Files["/start.sh"] = startScript
	} else {
		// The machine has its own SSH server.
		config.Programs = map[string]string{"sshd": "echo sshd started", "ssh-keygen": ":"}
	}
	maps.Copy(config.Programs, c.behaviour.Programs)
	maps.Copy(config.Files, c.behaviour.Files)
	if strings.Contains(p.Image, ":1.0.2-") {
		// That release turns hf_transfer on, and lacks it.
		config.Programs["hf"] = "echo hf_transfer is not available >&2; exit 1"
	} else {
		config.Programs["hf"] = "echo downloaded"
	}
	if strings.Contains(p.Image, "-rocm644-") {
		config.Binds = maps.Clone(p.binds)
		config.Binds["/opt/conda/envs/py_3.12/bin"] = c.condaFolder()
	}
	if p.Image == NonRootImage && (c.behaviour.IgnoresUser || p.Env["RUNPOD_POD_USER"] != "0") {
		config.User = "app"
	}
	if len(p.Cmd) == 0 {
		config.Boot = "exec /start.sh"
	}
	if !c.behaviour.NoPodKey {
		config.BootEnv = append(config.BootEnv, "RUNPOD_API_KEY="+p.key)
	}
	for name, value := range p.Env {
		if name == cloud.ProofVariable && c.behaviour.WrongPod {
			value = "another"
		}
		config.BootEnv = append(config.BootEnv, name+"="+value)
	}
	p.host, p.runningReads, p.started = c.Boot(config), 0, time.Now()
}

// condaFolder stands for the ROCm image's environment with PyTorch, which has to be activated.
func (c *Cloud) condaFolder() string {
	dir := c.Folder()
	_ = os.Symlink("/bin/echo", filepath.Join(dir, "torchrun")) // a test that needs it fails without it
	return dir
}

func (p *pod) view() cloudtest.Object {
	ssh := cloudtest.Object{"direct": nil, "proxy": cloudtest.Object{"host": "proxy.invalid", "port": 22, "username": p.id}}
	view := cloudtest.Object{
		"id": p.id, "name": p.Name, "image": p.Image, "status": "STARTING", "cost": p.cost, "env": p.Env, "ssh": ssh, "runtime": nil,
		"gpu": cloudtest.Object{"id": p.GPU.ID, "count": p.GPU.Count}, "mounts": cloudtest.Object{"network": p.Mounts.Network},
		"dataCenterId": p.center, "createdAt": p.created, "startedAt": nil,
	}
	if !p.started.IsZero() {
		view["startedAt"] = p.started
	}
	switch port := p.host.Port(); {
	case p.ended != "":
		view["status"], view["cost"] = p.ended, 0
	case port != 0:
		view["status"] = "RUNNING"
		if p.runningReads++; p.runningReads > 1 && slices.Contains(p.Ports, "22/tcp") {
			ssh["direct"] = cloudtest.Object{"host": cloudtest.Loopback, "port": cmp.Or(p.deadPort, port), "username": "root"}
		}
	}
	return view
}

func (p *pod) visible() bool { return !time.Now().Before(p.shown) }

func (c *Cloud) listPods(r cloudtest.Request) cloudtest.Response {
	var views []cloudtest.Object
	for _, p := range c.pods {
		if p.visible() {
			views = append(views, p.view())
		}
	}
	return paged(r, "pods", views)
}

func (c *Cloud) withPod(handler func(cloudtest.Request, *pod) cloudtest.Response) func(cloudtest.Request) cloudtest.Response {
	return func(r cloudtest.Request) cloudtest.Response {
		for _, p := range c.pods {
			if p.id != r.PathValue("id") {
				continue
			}
			if p.missFirstRead && r.Method == http.MethodGet {
				p.missFirstRead = false
			} else if p.visible() {
				return handler(r, p)
			}
		}
		return problem(http.StatusNotFound, "pod not found")
	}
}

func (c *Cloud) getPod(_ cloudtest.Request, p *pod) cloudtest.Response { return cloudtest.OK(p.view()) }

func (c *Cloud) deletePod(_ cloudtest.Request, p *pod) cloudtest.Response {
	p.host.Stop()
	c.settled += p.costUntil(time.Now())
	c.pods = slices.DeleteFunc(c.pods, func(other *pod) bool { return other == p })
	return cloudtest.Response{Status: http.StatusNoContent}
}

func (c *Cloud) actOnPod(r cloudtest.Request, p *pod) cloudtest.Response {
	var body struct{ Action string }
	if json.Unmarshal(r.JSON, &body) != nil || body.Action != "stop" || p.ended != "" {
		return problem(http.StatusConflict, "the pod's state forbids that")
	}
	p.host.Stop()
	p.ended = "EXITED"
	return cloudtest.OK(p.view())
}

func podLogs(_ cloudtest.Request, p *pod) cloudtest.Response {
	var stream strings.Builder
	if p.host != nil {
		for line := range strings.Lines(p.host.BootLog()) {
			event, _ := json.Marshal(map[string]string{"source": "container", "line": strings.TrimSuffix(line, "\n")})
			stream.WriteString("data: " + string(event) + "\n\n")
		}
	}
	return cloudtest.Response{Status: http.StatusOK, Body: stream.String(), Header: http.Header{"Content-Type": {"text/event-stream"}}}
}

func (c *Cloud) reservations(keep func(*pod) bool) []string {
	c.Lock()
	defer c.Unlock()
	var ids []string
	for _, p := range c.pods {
		if id := cloud.Labelled(p.id, p.Name).ID; id != "" && keep(p) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Billing lists the reservations whose pods cost money. A stopped pod does not.
func (c *Cloud) Billing() []string {
	return c.reservations(func(p *pod) bool { return p.ended != "EXITED" })
}

// Existing lists the reservations that have a pod, stopped or not.
func (c *Cloud) Existing() []string { return c.reservations(func(*pod) bool { return true }) }

// Restart replaces a reservation's container, as RunPod does when its main process ends.
func (c *Cloud) Restart(id string) {
	c.Lock()
	defer c.Unlock()
	for _, p := range c.pods {
		if strings.Contains(p.Name, id) {
			p.host.Stop()
			c.boot(p)
		}
	}
}

// AddForeignPod adds a pod that gpudev did not make, holding the volume with this id unless that is "".
func (c *Cloud) AddForeignPod(name, volumeID string) {
	c.Lock()
	defer c.Unlock()
	p := &pod{id: c.newID("pod"), key: c.NewSecret(), created: time.Now()}
	p.Name = name
	if volumeID != "" {
		_ = json.Unmarshal([]byte(`{"network": [{"volumeId": "`+volumeID+`"}]}`), &p.Mounts)
	}
	c.pods = append(c.pods, p)
}
