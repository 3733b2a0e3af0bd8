package vastaitest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
)

// StorageCost is every host's price for a gigabyte and month.
const StorageCost = 0.18

// Quirk is something about an offer that a search does not show.
type Quirk int

// The quirks.
const (
	Sound         Quirk = iota
	Taken               // somebody else gets it first
	BidRises            // a bid fails, and leaves an instance all the same
	PriceRises          // the instance costs twice what was shown
	BrokenRuntime       // the container cannot be made
	ProxyOnly           // SSH has no direct port
	NullPrices
	DeadDirectPort // the direct port is listed, and only the proxy answers
	StaleError     // the instance runs, and still shows an error from its start
	LooseKeyFile   // authorized_keys is there at the start, with a mode that sshd refuses
	LateLooseKeys  // it gets that mode once the start-up script has run
)

// Fault is a way in which a host is bad, and of which the API says nothing.
type Fault int

// The faults. The zero value is a host without one.
const (
	RefusesKeys    Fault = iota + 1 // sshd lets nobody in
	DeadPort                        // neither the direct port nor the proxy leads to sshd
	EndlessLoading                  // the image never arrives
)

// Offer is a machine on the market. One that is rented is not offered.
type Offer struct {
	ID       int64
	GPUName  string
	GPUs     int
	MemoryMB float64
	OnDemand float64 // dollars an hour; the least bid is half of it
	DownCost float64 // dollars a gigabyte; 0 shows as null
	Quirk    Quirk
	Fault    Fault
	// Message is the status_msg of its instance, while that loads and ever after.
	Message string
}

// hostLimit is how long every host lets its machine.
const hostLimit = 30 * 24 * time.Hour

func usualOffers() []Offer {
	var offers []Offer
	for n := range 16 {
		offers = append(offers, Offer{GPUName: "RTX 4090", GPUs: 1, MemoryMB: 24564, OnDemand: 0.40 + float64(n)/100})
	}
	offers = append(offers,
		Offer{GPUName: "RTX 3090", GPUs: 1, MemoryMB: 24576, OnDemand: 0.20},
		Offer{GPUName: "RTX 4090", GPUs: 2, MemoryMB: 24564, OnDemand: 0.90},
		Offer{GPUName: "A100 PCIE", GPUs: 1, MemoryMB: 40960, OnDemand: 0.60},
		Offer{GPUName: "A100 SXM4", GPUs: 1, MemoryMB: 81920, OnDemand: 0.95},
		Offer{GPUName: "H100 NVL", GPUs: 1, MemoryMB: 95830, OnDemand: 1.50},
		Offer{GPUName: "H100 SXM", GPUs: 1, MemoryMB: 81559, OnDemand: 0.01, Quirk: NullPrices},
		Offer{GPUName: "H100 SXM", GPUs: 1, MemoryMB: 81559, OnDemand: 1.90},
		Offer{GPUName: "H100 SXM", GPUs: 8, MemoryMB: 81559, OnDemand: 16},
	)
	for i := range offers {
		offers[i].ID = int64(100 + i)
	}
	return offers
}

func (o Offer) machineID() int64 { return 5000 + o.ID }

func (o Offer) minBid() float64 { return o.OnDemand / 2 }

func (o Offer) view() cloudtest.Object {
	view := cloudtest.Object{
		"id": o.ID, "machine_id": o.machineID(), "gpu_name": o.GPUName, "num_gpus": float64(o.GPUs), "gpu_ram": o.MemoryMB,
		"dph_base": o.OnDemand, "min_bid": o.minBid(), "storage_cost": StorageCost, "inet_up_cost": 0.004, "inet_down_cost": nil,
		"geolocation": "Sweden, SE", "rentable": true, "rented": false, "verified": true, "disk_space": 500.0, "direct_port_count": 10.0,
		"cuda_max_good": 12.9, "duration": hostLimit.Seconds(), "reliability2": 0.99, "inet_down": 900.0,
	}
	if o.DownCost != 0 {
		view["inet_down_cost"] = o.DownCost
	}
	if o.Quirk == NullPrices {
		view["dph_base"], view["min_bid"], view["storage_cost"] = nil, nil, nil
	}
	return view
}

func (c *Cloud) rented(o Offer) bool {
	return slices.ContainsFunc(c.instances, func(i *instance) bool { return i.offer.ID == o.ID })
}

// search needs no key, as on the real service.
func (c *Cloud) search(r cloudtest.Request) cloudtest.Response {
	var query cloudtest.Object
	if err := json.Unmarshal(r.JSON, &query); err != nil {
		return failure(http.StatusBadRequest, "invalid_args", err.Error())
	}
	limit, _ := query["limit"].(float64)
	views := []cloudtest.Object{}
	for _, o := range slices.SortedFunc(slices.Values(c.behaviour.Offers), func(a, b Offer) int { return cmp.Compare(a.OnDemand, b.OnDemand) }) {
		if view := o.view(); !c.rented(o) && passes(view, query) && len(views) < min(int(limit), c.behaviour.SearchCap) {
			views = append(views, view)
		}
	}
	return cloudtest.OK(cloudtest.Object{"offers": views})
}

// passes applies filters of the form {field: {operator: value}}.
func passes(view, filters cloudtest.Object) bool {
	for field, filter := range filters {
		operators, _ := filter.(cloudtest.Object)
		for operator, wanted := range operators {
			have, _ := view[field].(float64)
			bound, _ := wanted.(float64)
			among, _ := wanted.([]any)
			if !map[string]bool{
				"eq": operator == "eq" && view[field] == wanted, "in": slices.Contains(among, view[field]), "gte": have >= bound, "lt": have < bound,
			}[operator] {
				return false
			}
		}
	}
	return true
}
