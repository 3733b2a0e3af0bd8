// Package vastaitest is a stand-in for Vast.ai, with its faults. Its instances
// are real machines, which run the start-up script that they are given.
package vastaitest

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai"
)

const urlVariable = "GPUDEV_VASTAI_URL"

// Routes that tests often name.
const (
	Search  = "POST /api/v0/bundles/"
	Create  = "PUT /api/v0/asks/{id}/"
	List    = "GET /api/v1/instances/"
	Get     = "GET /api/v0/instances/{id}/"
	Destroy = "DELETE /api/v0/instances/{id}/"
	Attach  = "POST /api/v0/instances/{id}/ssh/"
	User    = "GET /api/v0/users/current/"
	Charges = "GET /api/v0/charges/"
)

const (
	searchSchema = "/paths/~1api~1v0~1bundles/post/requestBody/content/application~1json/schema"
	createSchema = "/paths/~1api~1v0~1asks~1{id}/put/requestBody/content/application~1json/schema"
)

// Description is Vast.ai's published API, corrected by what its own client sends.
// It is also closed to unknown fields, which the service would silently ignore.
var Description = cloudtest.Description{
	File: "vastai.openapi.json",
	Path: func(path string) string { return strings.TrimSuffix(path, "/") },
	Corrections: map[string]string{
		searchSchema + "/additionalProperties":      `false`,
		searchSchema + "/properties/type/enum":      `["on-demand", "bid"]`,
		searchSchema + "/properties/reliability2":   `{"type": "object"}`,
		searchSchema + "/properties/order":          `{"type": "array", "items": {"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 2}}`,
		createSchema + "/additionalProperties":      `false`,
		createSchema + "/properties/client_id":      `{"const": "me"}`,
		createSchema + "/properties/env":            `{"type": "object"}`,
		createSchema + "/properties/onstart":        `{"type": "string", "maxLength": 4048}`,
		createSchema + "/properties/label":          `{"type": "string", "maxLength": 60}`,
		createSchema + "/properties/runtype/enum/-": `"ssh_direc ssh_proxy"`,
	},
}

// Behaviour is what a test may change.
type Behaviour struct {
	Offers     []Offer
	NoCredit   bool
	ListingLag time.Duration // until a new instance can be read or listed; with any, the first read misses it
	// DestroyGap is the least time between two destroy calls with one key.
	DestroyGap time.Duration
	// SearchCap is the most offers in a reply, whatever limit is asked for.
	SearchCap int
	Images    map[string]Image // by name
	// PullGB is the traffic of each image's pull.
	PullGB         float64
	NoBillingRight bool // the key may not read the charges
	BillLags       bool // the charges show only the image's pull yet
}

// Image is how an image fares, on every host.
type Image int

// The kinds of image.
const (
	Runs    Image = iota
	Missing       // the registry has no such tag
	Private       // the registry wants a login
	NotRoot       // it exits unless the request overrides its USER
	Exits         // it exits under any user
)

func (b Behaviour) image(r rentRequest) Image {
	if b.Images[r.Image] == NotRoot && r.User == "root" {
		return Runs
	}
	return b.Images[r.Image]
}

// Cloud is a running stand-in.
type Cloud struct {
	*cloudtest.Server
	behaviour   Behaviour
	instances   []*instance
	billed      []*instance // those that were destroyed too
	serial      int64
	deadPort    int
	lastDestroy map[string]time.Time
}

var tooMany = cloudtest.Response{Status: http.StatusTooManyRequests, Body: "API requests too frequent"}

// New starts a stand-in, which stops with the test. It has sixteen hosts with one RTX 4090, and a few with other cards.
func New(t testing.TB) *Cloud {
	t.Helper()
	c := &Cloud{
		Server: cloudtest.NewServer(t, Description, tooMany), serial: 7000, lastDestroy: map[string]time.Time{},
		behaviour: Behaviour{Offers: usualOffers(), DestroyGap: cloudtest.Quick.Pause(2 * time.Second), SearchCap: 64},
	}
	c.deadPort = c.DeadPort()
	c.Handle(Search, c.search)
	for route, handler := range map[string]func(cloudtest.Request) cloudtest.Response{
		Create: c.create, Charges: c.listCharges, List: c.list, Get: c.get, Destroy: c.destroy, Attach: c.withInstance(attach),
		"PUT /api/v0/instances/{id}/": c.withInstance(relabel),
		User: func(cloudtest.Request) cloudtest.Response {
			return cloudtest.OK(cloudtest.Object{"id": 1, "email": "user@example.com", "credit": 25})
		},
		"GET /api/v0/instances/": func(cloudtest.Request) cloudtest.Response {
			return failure(http.StatusGone, "deprecated_endpoint", "use /api/v1/instances/")
		},
	} {
		c.Handle(route, func(r cloudtest.Request) cloudtest.Response {
			own := c.instance(r)
			if r.Scheme != "Bearer" || r.Key != c.Key && (route != Destroy || own == nil || own.key != r.Key) {
				return failure(http.StatusNotFound, "auth_error", "Invalid user key")
			}
			return handler(r)
		})
	}
	return c
}

// Provider leads to this stand-in, with short waits. Convert it to a gpudev.Provider.
func (c *Cloud) Provider() provider.Handle { return vastai.New(vastai.Config{Settings: c.Settings()}) }

// Env leads another process to this stand-in.
func (c *Cloud) Env() []string { return []string{urlVariable + "=" + c.URL, "VAST_API_KEY=" + c.Key} }

// FromEnv is Provider for a process that was given Env.
func FromEnv() provider.Handle {
	return vastai.New(vastai.Config{Settings: cloudtest.FromEnv(urlVariable)})
}

// Set changes the stand-in's behaviour.
func (c *Cloud) Set(change func(*Behaviour)) {
	c.Lock()
	defer c.Unlock()
	change(&c.behaviour)
}

func failure(status int, code, message string) cloudtest.Response {
	return cloudtest.Response{Status: status, Body: cloudtest.Object{"success": false, "error": code, "msg": message}}
}

func success() cloudtest.Response { return cloudtest.OK(cloudtest.Object{"success": true}) }

func pathID(r cloudtest.Request) int64 {
	id, _ := strconv.ParseInt(r.PathValue("id"), 10, 64)
	return id
}

func (c *Cloud) instance(r cloudtest.Request) *instance {
	if at := slices.IndexFunc(c.instances, func(i *instance) bool { return i.id == pathID(r) }); at >= 0 {
		return c.instances[at]
	}
	return nil
}

func (c *Cloud) withInstance(handler func(cloudtest.Request, *instance) cloudtest.Response) func(cloudtest.Request) cloudtest.Response {
	return func(r cloudtest.Request) cloudtest.Response {
		if i := c.instance(r); i != nil {
			return handler(r, i)
		}
		return failure(http.StatusNotFound, "no_such_instance", "Instance not found")
	}
}
