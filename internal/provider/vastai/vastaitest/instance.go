package vastaitest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

const pageSize = 25

type rentRequest struct {
	Image, User, Label, RunType, Onstart string
	Disk                                 float64
	Price                                *float64
	Env                                  map[string]string
}

type instance struct {
	rentRequest
	id             int64
	offer          Offer
	key            string
	created, shown time.Time
	destroyed      time.Time
	attached       []string
	stopped        bool
	offline        bool
	reads          int
	missFirstRead  bool

	home    string
	binds   map[string]string // with home, the files that outlive a stop
	hostKey ssh.Signer
	host    *cloudtest.Host
}

func (c *Cloud) create(r cloudtest.Request) cloudtest.Response {
	i := &instance{created: time.Now(), shown: time.Now().Add(c.behaviour.ListingLag), missFirstRead: c.behaviour.ListingLag > 0}
	err := json.Unmarshal(r.JSON, &i.rentRequest)
	at := slices.IndexFunc(c.behaviour.Offers, func(o Offer) bool { return o.ID == pathID(r) && o.Quirk != Taken && !c.rented(o) })
	switch {
	case err != nil, len(i.Onstart) > 4048, i.RunType != "ssh_direc ssh_proxy" && i.RunType != "ssh_direct":
		return failure(http.StatusBadRequest, "invalid_args", "check onstart, env and runtype")
	case c.behaviour.NoCredit:
		return failure(http.StatusBadRequest, "insufficient_credit", "Your account lacks credit")
	case at < 0:
		return failure(http.StatusNotFound, "invalid_args", "error 404/3603: no_such_ask Instance type is not available")
	}
	c.serial++
	i.id, i.offer, i.key = c.serial, c.behaviour.Offers[at], c.NewSecret()
	c.instances, c.billed = append(c.instances, i), append(c.billed, i)
	reply := cloudtest.Object{"success": true, "new_contract": i.id, "instance_api_key": i.key}
	if i.Price != nil && (*i.Price < i.offer.minBid() || i.offer.Quirk == BidRises) {
		i.stopped, reply["success"] = true, false
		return cloudtest.Response{Status: http.StatusBadRequest, Body: reply}
	}
	i.home, i.binds = c.Folder(), map[string]string{"/tmp": c.Folder(), cloud.ContainerKeys: c.Folder(), "/sys/class/net": c.newInterfaces()}
	if _, i.hostKey, err = sshserver.NewKey(); err != nil {
		return failure(http.StatusInternalServerError, "internal", err.Error())
	}
	if i.offer.Quirk == LooseKeyFile {
		loosenKeys(i.home)
	}
	if i.offer.Quirk != BrokenRuntime && i.offer.Fault != EndlessLoading && c.behaviour.image(i.rentRequest) == Runs {
		c.boot(i)
	}
	return cloudtest.OK(reply)
}

func (c *Cloud) boot(i *instance) {
	env := []string{"CONTAINER_ID=" + strconv.FormatInt(i.id, 10), "CONTAINER_API_KEY=" + i.key, "CUDA_VERSION=12.8.1"}
	for name, value := range i.Env {
		env = append(env, name+"="+value)
	}
	i.stopped, i.host = false, c.Boot(machine.Config{
		Home: i.home, Binds: i.binds, HostKey: i.hostKey, Boot: i.Onstart, BootEnv: env,
		Files: map[string]string{"/venv/main/bin/in-venv": "#!/bin/sh\necho yes\n"},
		Authorize: func(key ssh.PublicKey) bool {
			c.Lock()
			defer c.Unlock()
			listed := cloudtest.Admits(i.home, key)
			if listed && i.offer.Quirk == LateLooseKeys {
				i.offer.Quirk = Sound
				loosenKeys(i.home)
			}
			return i.offer.Fault != RefusesKeys && strictModes(i.home) && (listed || cloudtest.Lists(strings.Join(i.attached, "\n"), key))
		},
	})
}

func keyFile(home string) string { return filepath.Join(home, ".ssh", "authorized_keys") }

func loosenKeys(home string) {
	_ = os.MkdirAll(filepath.Dir(keyFile(home)), 0o700)
	if file, err := os.OpenFile(keyFile(home), os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_, _, _ = file.Chmod(0o666), file.Close(), os.Chmod(filepath.Dir(keyFile(home)), 0o777)
	}
}

// strictModes is sshd's rule that only the user may write to the keys, or to the folders above them.
func strictModes(home string) bool {
	return !slices.ContainsFunc([]string{home, filepath.Dir(keyFile(home)), keyFile(home)}, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode()&0o022 != 0
	})
}

func (c *Cloud) view(i *instance) cloudtest.Object {
	hourly := i.offer.OnDemand
	if i.Price != nil {
		hourly = *i.Price
	}
	if i.offer.Quirk == PriceRises {
		hourly *= 2
	}
	view := cloudtest.Object{
		"id": i.id, "machine_id": i.offer.machineID(), "label": i.Label, "image_uuid": i.Image, "is_bid": i.Price != nil, "dph_total": hourly + i.Disk*StorageCost/720,
		"gpu_name": i.offer.GPUName, "num_gpus": i.offer.GPUs, "gpu_ram": i.offer.MemoryMB, "extra_env": [][]string{{"A", "b"}},
		"start_date": float64(i.created.UnixMilli()) / 1000, "end_date": float64(i.created.Add(hostLimit).Unix()),
		"actual_status": nil, "status_msg": nil, "ports": nil, "public_ipaddr": cloudtest.Loopback + "\n", "ssh_host": nil, "ssh_port": nil,
		"intended_status": "running", "cur_state": "running", "next_state": "running",
	}
	if i.offer.Message != "" {
		view["status_msg"] = i.offer.Message
	}
	running := func(direct, proxy int) {
		view["actual_status"], view["ssh_host"], view["ssh_port"] = "running", cloudtest.Loopback, proxy
		if direct != 0 {
			view["ports"] = cloudtest.Object{"22/tcp": []cloudtest.Object{{"HostIp": "0.0.0.0", "HostPort": strconv.Itoa(direct)}}}
		}
	}
	i.reads++
	switch port, image := i.host.Port(), c.behaviour.image(i.rentRequest); {
	case i.stopped:
		view["actual_status"], view["intended_status"], view["cur_state"], view["next_state"] = "exited", "stopped", "stopped", "stopped"
	case i.reads == 1:
	case i.offline:
		view["actual_status"] = "offline"
	case i.offer.Quirk == BrokenRuntime:
		view["actual_status"], view["status_msg"] = "created", "Error response from daemon: OCI runtime create failed: no such device"
	case image == Missing:
		view["actual_status"], view["status_msg"] = "loading", "Error response from daemon: manifest for "+i.Image+" not found: manifest unknown"
	case image == Private:
		view["actual_status"], view["status_msg"] = "loading", "Error response from daemon: pull access denied for "+i.Image
	case image == NotRoot, image == Exits:
		view["actual_status"], view["status_msg"] = "exited", "success, running "+i.Image
	case port == 0:
		view["actual_status"] = "loading"
	case i.offer.Quirk == ProxyOnly:
		running(0, port)
	case i.offer.Quirk == StaleError:
		running(port, c.deadPort)
		view["status_msg"] = "Error response from daemon: OCI runtime create failed: no such device"
	case i.offer.Fault == DeadPort:
		running(c.deadPort, c.deadPort)
	case i.offer.Quirk == DeadDirectPort:
		running(c.deadPort, port)
	default:
		running(port, c.deadPort) // so that a test notices if the direct port is not used
	}
	return view
}

func (i *instance) visible() bool { return i != nil && !time.Now().Before(i.shown) }

func (c *Cloud) get(r cloudtest.Request) cloudtest.Response {
	if i := c.instance(r); i != nil && i.missFirstRead {
		i.missFirstRead = false
	} else if i.visible() {
		return cloudtest.OK(cloudtest.Object{"instances": c.view(i)})
	}
	return cloudtest.OK(cloudtest.Object{"instances": nil})
}

func (c *Cloud) list(r cloudtest.Request) cloudtest.Response {
	var filters cloudtest.Object
	if err := json.Unmarshal([]byte(cmp.Or(r.URL.Query().Get("select_filters"), "{}")), &filters); err != nil {
		return failure(http.StatusBadRequest, "invalid_args", err.Error())
	}
	after, _ := strconv.ParseInt(r.URL.Query().Get("after_token"), 10, 64)
	views, reply := []cloudtest.Object{}, cloudtest.Object{"success": true, "next_token": nil}
	for _, i := range c.instances {
		if i.id <= after || !i.visible() || !passes(cloudtest.Object{"label": i.Label}, filters) {
			continue
		}
		if len(views) == pageSize {
			reply["next_token"] = strconv.FormatInt(after, 10)
			break
		}
		views, after = append(views, c.view(i)), i.id
	}
	reply["instances"] = views
	return cloudtest.OK(reply)
}

func (c *Cloud) destroy(r cloudtest.Request) cloudtest.Response {
	if time.Since(c.lastDestroy[r.Key]) < c.behaviour.DestroyGap {
		return tooMany
	}
	c.lastDestroy[r.Key] = time.Now()
	return c.withInstance(func(_ cloudtest.Request, i *instance) cloudtest.Response {
		i.host.Stop()
		i.destroyed = time.Now()
		c.instances = slices.DeleteFunc(c.instances, func(other *instance) bool { return other == i })
		return success()
	})(r)
}

func attach(r cloudtest.Request, i *instance) cloudtest.Response {
	var body struct {
		Key string `json:"ssh_key"`
	}
	if err := json.Unmarshal(r.JSON, &body); err != nil {
		return failure(http.StatusBadRequest, "invalid_args", err.Error())
	}
	if slices.Contains(i.attached, body.Key) {
		return cloudtest.OK(cloudtest.Object{"success": false, "msg": "SSH key already associated with instance."})
	}
	i.attached = append(i.attached, body.Key)
	return success()
}

func relabel(r cloudtest.Request, i *instance) cloudtest.Response {
	var body struct{ Label string }
	if err := json.Unmarshal(r.JSON, &body); err != nil {
		return failure(http.StatusBadRequest, "invalid_args", err.Error())
	}
	i.Label = body.Label
	return success()
}

// Billing lists the reservations that have an instance. A stopped one pays for its disk.
func (c *Cloud) Billing() []string {
	var ids []string
	c.each("gpudev-", func(i *instance) { ids = append(ids, cloud.Labelled("", i.Label).ID) })
	return ids
}

func (c *Cloud) each(id string, act func(*instance)) {
	c.Lock()
	defer c.Unlock()
	for _, i := range c.instances {
		if strings.Contains(i.Label, id) {
			act(i)
		}
	}
}

// Outbid stops a reservation's instance without warning. It keeps its files.
func (c *Cloud) Outbid(id string) { c.each(id, stop) }

func stop(i *instance) {
	i.stopped = true
	i.host.Stop()
}

// Resume starts a stopped instance again, as when its bid wins once more.
func (c *Cloud) Resume(id string) { c.each(id, c.boot) }

// Bounce is Outbid and Resume, with no moment between at which the API shows the instance stopped or loading.
func (c *Cloud) Bounce(id string) {
	c.each(id, func(i *instance) {
		stop(i)
		c.boot(i)
		for end := time.Now().Add(time.Minute); i.host.Port() == 0 && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
	})
}

// LivePort is the one at which a reservation's sshd does answer.
func (c *Cloud) LivePort(id string) (port int) {
	c.each(id, func(i *instance) { port = i.host.Port() })
	return port
}

// SetOffline says whether the API has lost touch with a reservation's host.
func (c *Cloud) SetOffline(id string, offline bool) {
	c.each(id, func(i *instance) { i.offline = offline })
}

// RewriteKeys drops the SSH keys that were not attached through the API, as Vast.ai does after some hours.
func (c *Cloud) RewriteKeys(id string) {
	c.each(id, func(i *instance) { _ = os.Remove(keyFile(i.home)) })
}

// AddForeignInstances adds instances that gpudev did not make.
func (c *Cloud) AddForeignInstances(n int) {
	c.Lock()
	defer c.Unlock()
	for range n {
		c.serial++
		c.instances = append(c.instances, &instance{id: c.serial, key: c.NewSecret(), stopped: true})
	}
}

// Has reports whether a reservation's instance has a file under /root or /tmp.
func (c *Cloud) Has(id, path string) (has bool) {
	c.each(id, func(i *instance) {
		_, err := os.Stat(strings.NewReplacer("/root/", i.home+"/", "/tmp/", i.binds["/tmp"]+"/").Replace(path))
		has = err == nil
	})
	return has
}
