// Package runpodtest is a stand-in for RunPod, with its faults. Its pods are
// real machines, which run the command that they are given.
package runpodtest

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/runpod"
)

const (
	urlVariable = "GPUDEV_RUNPOD_URL"
	pageSize    = 3
)

// Routes that tests often name.
const (
	CreatePod    = "POST /v2/pods"
	ListPods     = "GET /v2/pods"
	GetPod       = "GET /v2/pods/{id}"
	DeletePod    = "DELETE /v2/pods/{id}"
	CreateVolume = "POST /v2/network-volumes"
	RenameVolume = "PATCH /v2/network-volumes/{id}"
)

// Description is RunPod's published API, with what has been added to it since.
var Description = cloudtest.Description{
	File: "runpod-v2.openapi.json",
	Path: func(path string) string { return path },
	Corrections: map[string]string{
		"/components/schemas/BaseContainerConfig/properties/cmd":        `{"type": "array", "items": {"type": "string"}}`,
		"/components/schemas/BaseContainerConfig/properties/entrypoint": `{"type": "array", "items": {"type": "string"}}`,
		"/components/schemas/GpuConfig/required":                        `["id", "count"]`,
		"/paths/~1v2~1pods/get/parameters/-":                            cursorParameter,
		"/paths/~1v2~1network-volumes/get/parameters/-":                 cursorParameter,
	},
}

const cursorParameter = `{"name": "cursor", "in": "query", "schema": {"type": "string"}}`

// GPU is a type in the catalogue.
type GPU struct {
	ID      string
	Price   float64  // dollars for one GPU and hour
	Centers []string // where it is in stock
}

// Behaviour is what a test may change.
type Behaviour struct {
	GPUs []GPU
	// Full names data centres that the catalogue still shows in stock.
	Full          []string
	NoCredit      bool
	Surcharge     float64       // what a new pod costs above the catalogue's price
	ListingLag    time.Duration // until a new pod can be read or listed; with any, the first read misses it
	PodKeyDeletes bool          // else a pod's own key may only stop it
	NoPodKey      bool
	BrokenImage   bool
	Programs      map[string]string // on each new pod
	Files         map[string]string // in each new container
	// OldDrivers names data centres whose hosts have CUDA 12.4.
	OldDrivers []string
	// Refusals answers a create in a data centre with this status, and in words that say nothing of stock.
	Refusals map[string]int
	// BadHosts gives the pods of a data centre a fault.
	BadHosts map[string]HostFault
	// IgnoresUser starts NonRootImage as its own user, whatever RUNPOD_POD_USER says.
	IgnoresUser bool
	// WrongPod has the SSH address lead to a pod that another request made.
	WrongPod bool
}

// HostFault is what is wrong with a host.
type HostFault int

// The faults of a host.
const (
	RefusesKeys HostFault = iota + 1
	DeadPort
	LoadsForever
	CannotStart
)

// NonRootImage has a USER other than root.
const NonRootImage = "example/non-root"

// Cloud is a running stand-in.
type Cloud struct {
	*cloudtest.Server
	behaviour Behaviour
	pods      []*pod
	volumes   []*Volume
	serial    int

	settled, exposure float64 // dollars: the cost of what has been deleted, and see Bill
}

// New starts a stand-in, which stops with the test. Of its data centres, EU-RO-1 and US-KS-2 have standard volumes.
func New(t testing.TB) *Cloud {
	t.Helper()
	tooMany := problem(http.StatusTooManyRequests, "rate limit exceeded")
	tooMany.Header.Set("Retry-After", "1")
	everywhere := []string{"AP-JP-1", "EU-RO-1", "US-KS-2"}
	c := &Cloud{Server: cloudtest.NewServer(t, Description, tooMany), behaviour: Behaviour{GPUs: []GPU{
		{"NVIDIA H100 80GB HBM3", 2.69, everywhere},
		{"NVIDIA A100-SXM4-80GB", 1.49, everywhere},
		{"NVIDIA A100 80GB PCIe", 1.39, everywhere},
		{"NVIDIA GeForce RTX 4090", 0.69, everywhere},
		{"NVIDIA L4", 0.39, everywhere},
		{"NVIDIA B200", 5.99, nil},
		{"NVIDIA Unheard Of", 0.25, everywhere},
		{"AMD Instinct MI300X OAM", 2.49, everywhere},
	}}}
	for route, handler := range map[string]func(cloudtest.Request) cloudtest.Response{
		"GET /v2/catalog/gpus":        c.listGPUs,
		"GET /v2/catalog/datacenters": listCenters,
		CreatePod:                     c.createPod,
		ListPods:                      c.listPods,
		GetPod:                        c.withPod(c.getPod),
		DeletePod:                     c.withPod(c.deletePod),
		"POST /v2/pods/{id}/action":   c.withPod(c.actOnPod),
		"GET /v2/pods/{id}/logs":      c.withPod(podLogs),
		CreateVolume:                  c.createVolume,
		"GET /v2/network-volumes":     c.listVolumes,
		RenameVolume:                  c.withVolume(renameVolume),

		"DELETE /v2/network-volumes/{id}": c.withVolume(c.deleteVolume),
	} {
		c.Handle(route, c.authorised(route, handler))
	}
	return c
}

// Provider leads to this stand-in, with short waits. Convert it to a gpudev.Provider.
func (c *Cloud) Provider() provider.Handle { return runpod.New(runpod.Config{Settings: c.Settings()}) }

// Env leads another process to this stand-in.
func (c *Cloud) Env() []string { return []string{urlVariable + "=" + c.URL, "RUNPOD_API_KEY=" + c.Key} }

// FromEnv is Provider for a process that was given Env.
func FromEnv() provider.Handle {
	return runpod.New(runpod.Config{Settings: cloudtest.FromEnv(urlVariable)})
}

// Set changes the stand-in's behaviour.
func (c *Cloud) Set(change func(*Behaviour)) {
	c.Lock()
	defer c.Unlock()
	change(&c.behaviour)
}

func (c *Cloud) newID(prefix string) string {
	c.serial++
	return prefix + strconv.Itoa(1000+c.serial)
}

func problem(status int, detail string) cloudtest.Response {
	return cloudtest.Response{
		Status: status, Header: http.Header{"Content-Type": {"application/problem+json"}},
		Body: cloudtest.Object{"title": http.StatusText(status), "status": status, "detail": detail},
	}
}

func (c *Cloud) authorised(route string, handler func(cloudtest.Request) cloudtest.Response) func(cloudtest.Request) cloudtest.Response {
	return func(r cloudtest.Request) cloudtest.Response {
		own := slices.IndexFunc(c.pods, func(p *pod) bool { return p.key == r.Key })
		switch agent := r.UserAgent(); {
		case agent == "" || agent == "Go-http-client/1.1" || strings.HasPrefix(agent, "Python-urllib"):
			return cloudtest.Response{Status: http.StatusForbidden, Body: "error code: 1010"}
		case r.Scheme != "Bearer" || r.Key != c.Key && own < 0:
			return problem(http.StatusUnauthorized, "invalid API key "+r.Key)
		case r.Key == c.Key:
		case c.pods[own].id != r.PathValue("id"), route == GetPod, route == DeletePod && !c.behaviour.PodKeyDeletes:
			return problem(http.StatusForbidden, "this key may not do that")
		}
		return handler(r)
	}
}

// paged answers with the items after the cursor, which is an id.
func paged(r cloudtest.Request, field string, items []cloudtest.Object) cloudtest.Response {
	page, pagination := []cloudtest.Object{}, cloudtest.Object{"nextCursor": nil, "hasNextPage": false}
	for _, item := range items {
		if id, _ := item["id"].(string); id <= r.URL.Query().Get("cursor") {
			continue
		}
		if len(page) == pageSize {
			pagination = cloudtest.Object{"nextCursor": page[pageSize-1]["id"], "hasNextPage": true}
			break
		}
		page = append(page, item)
	}
	return cloudtest.OK(cloudtest.Object{field: page, "pagination": pagination})
}

func (c *Cloud) listGPUs(r cloudtest.Request) cloudtest.Response {
	query := r.URL.Query()
	if query.Has("include") != query.Has("product") {
		return problem(http.StatusBadRequest, "include and product go together")
	}
	count, _ := strconv.Atoi(cmp.Or(query.Get("count"), "1"))
	gpus := []cloudtest.Object{}
	for _, gpu := range c.behaviour.GPUs {
		entry := cloudtest.Object{
			"id": gpu.ID, "name": gpu.ID, "secure": true, "availability": "NONE",
			"price": cloudtest.Object{"secure": gpu.Price, "community": gpu.Price / 2}, "maxCount": cloudtest.Object{"secure": 8, "community": 8},
		}
		var centers []cloudtest.Object
		for _, center := range gpu.Centers {
			if c.hasCUDA(gpu, center, query.Get("minCudaVersion")) {
				centers = append(centers, cloudtest.Object{"id": center, "name": center, "availability": "HIGH"})
			}
		}
		if centers != nil && count <= 8 {
			entry["availability"], entry["dataCenters"] = "HIGH", centers
		}
		gpus = append(gpus, entry)
	}
	return cloudtest.OK(cloudtest.Object{"gpus": gpus})
}

// hasCUDA reports whether a host meets a floor, which may be "". AMD's hosts meet none.
func (c *Cloud) hasCUDA(gpu GPU, center, floor string) bool {
	return floor == "" || !strings.HasPrefix(gpu.ID, "AMD") && !slices.Contains(c.behaviour.OldDrivers, center)
}

// volumeTypes has each data centre's default first.
var volumeTypes = map[string][]string{
	"AP-JP-1": {}, "CA-MTL-4": {"HIGH_PERFORMANCE"}, "EU-RO-1": {"HIGH_PERFORMANCE", "STANDARD"}, "US-KS-2": {"STANDARD"},
}

func listCenters(cloudtest.Request) cloudtest.Response {
	var centers []cloudtest.Object
	for id, types := range volumeTypes {
		centers = append(centers, cloudtest.Object{"id": id, "name": id, "networkVolumeTypes": types})
	}
	return cloudtest.OK(cloudtest.Object{"dataCenters": centers})
}
