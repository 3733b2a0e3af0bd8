package hotaisletest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

// VM is a virtual machine, which is billed for as long as it exists.
type VM struct {
	Name, Deployment, Description string
	Teammates                     bool // it was added by AddTeammateVM
}

type vm struct {
	VM
	gpus  int
	shown time.Time
	off   bool
	host  *cloudtest.Host
}

// minimumMinutes is the shortest rental of each size.
var minimumMinutes = map[int]int{1: 1, 2: 60, 4: 120}

func specs(gpus, cores int) cloudtest.Object {
	return cloudtest.Object{
		"cpu_cores": cores, "ram_capacity": int64(gpus) * 224 << 30, "disk_capacity": int64(12) << 40,
		"cpus": cloudtest.Object{"count": 1, "manufacturer": "Intel", "model": "Xeon", "cores": cores, "frequency": int64(2_600_000_000)},
		"gpus": []cloudtest.Object{{"count": gpus, "manufacturer": "AMD", "model": "MI300X"}},
	}
}

func listSizes(cloudtest.Request) cloudtest.Response {
	size := func(gpus, cores, quantity int) cloudtest.Object {
		return cloudtest.Object{"Quantity": quantity, "OnDemandPrice": 299 * gpus, "MinimumReservationMinutes": minimumMinutes[gpus], "Specs": specs(gpus, cores)}
	}
	soldOut := size(4, 52, 0)
	delete(soldOut, "OnDemandPrice")
	return cloudtest.OK([]cloudtest.Object{size(1, 8, 6), size(1, 13, 3), size(2, 26, 2), soldOut})
}

// add gives a VM the first free name, so that names come back.
func (c *Cloud) add(gpus int) *vm {
	v := &vm{VM: VM{Deployment: uuid.NewString()}, gpus: gpus}
	for n := 1; v.Name == "" || slices.ContainsFunc(c.vms, func(other *vm) bool { return other.Name == v.Name }); n++ {
		v.Name = fmt.Sprintf("gpuvm%03d", n)
	}
	c.vms = append(c.vms, v)
	return v
}

func (c *Cloud) create(r cloudtest.Request) cloudtest.Response {
	var body struct{ GPUs []struct{ Count int } }
	switch {
	case json.Unmarshal(r.JSON, &body) != nil || len(body.GPUs) != 1:
		return refuse(http.StatusBadRequest, "invalid specs")
	case !slices.Contains(c.behaviour.Roles, "operator") && !slices.Contains(c.behaviour.Roles, "owner"):
		return refuse(http.StatusForbidden, "Forbidden")
	case !c.behaviour.Teammate && (len(c.sshKeys) == 0 || !slices.Contains(c.behaviour.Roles, "user")):
		return refuse(http.StatusPreconditionRequired, "no member of the team has an SSH key")
	case len(c.vms) >= c.behaviour.MaxVMs:
		return refuse(http.StatusUnauthorized, "Unauthorized")
	case c.behaviour.NoCredit:
		return refuse(http.StatusPaymentRequired, "insufficient balance")
	case c.behaviour.SoldOut || body.GPUs[0].Count > 2:
		return refuse(http.StatusNotFound, "no matching virtual machine is available")
	}
	v, home := c.add(body.GPUs[0].Count), c.Folder()
	programs := map[string]string{"sudo": `[ "$1" != -n ] || shift; exec "$@"`}
	maps.Copy(programs, c.behaviour.Programs)
	v.shown, v.host = time.Now().Add(c.behaviour.Provisioning), c.Boot(machine.Config{
		User: "hotaisle", Home: home, Programs: programs,
		Authorize: func(key ssh.PublicKey) bool {
			c.Lock()
			defer c.Unlock()
			return c.knows(key) && slices.Contains(c.behaviour.Roles, "user") || cloudtest.Admits(home, key)
		},
	})
	if c.behaviour.Duds > 0 {
		c.behaviour.Duds--
		v.host.Stop()
	}
	c.Unlock()
	defer c.Lock()
	select {
	case <-r.Context().Done():
	case <-time.After(time.Until(v.shown)):
	}
	return cloudtest.OK(cloudtest.Object{"name": v.Name, "deployment_id": v.Deployment, "status": "ready"})
}

func (v *vm) view() cloudtest.Object {
	view := specs(v.gpus, 8)
	maps.Copy(view, cloudtest.Object{"name": v.Name, "deployment_id": v.Deployment, "status": "ready"})
	// Without a port there is no address either, or the client would try this computer's own sshd.
	if port := v.host.Port(); port != 0 {
		view["ip_address"], view["ssh_access"] = cloudtest.Loopback, cloudtest.Object{"ip_address": cloudtest.Loopback, "port": port}
	}
	if v.Description != "" {
		view["description"] = v.Description
	}
	return view
}

func (v *vm) visible() bool { return !time.Now().Before(v.shown) }

func (c *Cloud) list(cloudtest.Request) cloudtest.Response {
	var views []cloudtest.Object
	for _, v := range c.vms {
		if v.visible() {
			views = append(views, v.view())
		}
	}
	return cloudtest.OK(views)
}

func (c *Cloud) withVM(handler func(cloudtest.Request, *vm) cloudtest.Response) func(cloudtest.Request) cloudtest.Response {
	return func(r cloudtest.Request) cloudtest.Response {
		for _, v := range c.vms {
			if wanted := r.PathValue("vm"); v.visible() && (v.Name == wanted || v.Deployment == wanted) {
				return handler(r, v)
			}
		}
		return refuse(http.StatusNotFound, "Not Found")
	}
}

func getVM(_ cloudtest.Request, v *vm) cloudtest.Response { return cloudtest.OK(v.view()) }

func getState(_ cloudtest.Request, v *vm) cloudtest.Response {
	if v.off || v.host.Port() == 0 {
		return cloudtest.OK(cloudtest.Object{"state": "shut off", "host": "host1"})
	}
	return cloudtest.OK(cloudtest.Object{"state": "running", "host": "host1"})
}

func describe(r cloudtest.Request, v *vm) cloudtest.Response {
	var body struct{ Description string }
	if err := json.Unmarshal(r.JSON, &body); err != nil {
		return refuse(http.StatusBadRequest, err.Error())
	}
	v.Description = body.Description
	return cloudtest.Response{Status: http.StatusNoContent}
}

func (c *Cloud) delete(r cloudtest.Request, v *vm) cloudtest.Response {
	if r.URL.Query().Get("force") != "true" && time.Since(v.shown) < time.Duration(minimumMinutes[v.gpus])*time.Minute {
		return refuse(http.StatusBadRequest, "the minimum reservation has not passed")
	}
	v.host.Stop()
	c.vms = slices.DeleteFunc(c.vms, func(other *vm) bool { return other == v })
	return cloudtest.Response{Status: http.StatusNoContent}
}

// VMs lists every VM, also those that are still being made.
func (c *Cloud) VMs() []VM {
	c.Lock()
	defer c.Unlock()
	var vms []VM
	for _, v := range c.vms {
		vms = append(vms, v.VM)
	}
	return vms
}

// Billing lists the VMs that were made through the API: by reservation, or by deployment if they bear no label.
func (c *Cloud) Billing() []string {
	var ids []string
	for _, v := range c.VMs() {
		if !v.Teammates {
			ids = append(ids, cmp.Or(cloud.Labelled("", v.Description).ID, v.Deployment))
		}
	}
	return ids
}

// AddTeammateVM adds a VM with one GPU and no description.
func (c *Cloud) AddTeammateVM() VM {
	c.Lock()
	defer c.Unlock()
	v := c.add(1)
	v.Teammates = true
	return v.VM
}

// PowerOff shuts a reservation's VM down, which does not end its bill.
func (c *Cloud) PowerOff(id string) {
	c.Lock()
	defer c.Unlock()
	for _, v := range c.vms {
		if strings.Contains(v.Description, id) {
			v.off = true
			v.host.Stop()
		}
	}
}

// DeleteInConsole deletes a VM as a person would.
func (c *Cloud) DeleteInConsole(deployment string) {
	c.Raw(http.MethodDelete, "/api/teams/"+Team+"/virtual_machines/"+deployment+"/?force=true", "Token "+c.Key, "")
}
