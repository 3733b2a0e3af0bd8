package vastai

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const (
	defaultGPU = "RTX-4090"

	cudaFloor        = 12.8
	reliabilityFloor = 0.95
	megabitsFloor    = 128
	// bidMargin keeps the next bidder's smallest step from taking the machine.
	bidMargin = 1.15

	searchLimit = 256
)

// ask is an offer as Vast.ai lists it. Any number may be null.
type ask struct {
	hardware
	ID          int64    `json:"id"`
	MachineID   int64    `json:"machine_id"`
	OnDemand    float64  `json:"dph_base"`
	MinBid      float64  `json:"min_bid"`
	StorageCost *float64 `json:"storage_cost"`
	UpCost      float64  `json:"inet_up_cost"`
	DownCost    float64  `json:"inet_down_cost"`
	DiskSpace   *float64 `json:"disk_space"`
	CUDA        *float64 `json:"cuda_max_good"`
	Duration    *float64 `json:"duration"`
	Reliability *float64 `json:"reliability2"`
	Rentable    *bool    `json:"rentable"`
}

// terms is what Create needs of an ask. It travels in Offer.Key.
type terms struct {
	id  int64
	bid float64 // dollars an hour; 0 on demand
}

func (t terms) key() string { return fmt.Sprint(t.id, t.bid) }

func parseTerms(key string) (t terms, err error) {
	_, err = fmt.Sscan(key, &t.id, &t.bid)
	return t, err
}

type bound[T any] struct {
	Eq  *T  `json:"eq,omitempty"`
	Gte *T  `json:"gte,omitempty"`
	Lt  *T  `json:"lt,omitempty"`
	In  []T `json:"in,omitempty"`
}

type search struct {
	Type        string         `json:"type"`
	Order       [][]string     `json:"order"`
	Limit       int            `json:"limit"`
	Storage     int            `json:"allocated_storage"`
	Rentable    bound[bool]    `json:"rentable"`
	Rented      bound[bool]    `json:"rented"`
	Verified    bound[bool]    `json:"verified"`
	GPUName     bound[string]  `json:"gpu_name"`
	GPURAM      bound[float64] `json:"gpu_ram,omitzero"`
	NumGPUs     bound[int]     `json:"num_gpus,omitzero"`
	DiskSpace   bound[int]     `json:"disk_space"`
	Ports       bound[int]     `json:"direct_port_count"`
	CUDA        bound[float64] `json:"cuda_max_good"`
	Duration    bound[float64] `json:"duration"`
	Reliability bound[float64] `json:"reliability2"`
	Download    bound[int]     `json:"inet_down"`
}

func atLeast[T any](least T) bound[T] { return bound[T]{Gte: &least} }
func exactly[T any](value T) bound[T] { return bound[T]{Eq: &value} }

func (d *driver) search(want provider.Want, among []card) search {
	s := search{
		Type: "on-demand", Order: [][]string{{"dph_total", "asc"}}, Limit: searchLimit, Storage: d.containerGB,
		Rentable: exactly(true), Rented: exactly(false), Verified: exactly(true),
		DiskSpace: atLeast(d.containerGB), Ports: atLeast(1), CUDA: atLeast(cudaFloor), Download: atLeast(megabitsFloor),
		Duration: atLeast(math.Ceil(want.Duration.Seconds())), Reliability: atLeast(reliabilityFloor),
	}
	if want.Spot {
		s.Type = "bid"
	}
	if want.GPUCount > 0 {
		s.NumGPUs = exactly(want.GPUCount)
	}
	for _, c := range among {
		s.GPUName.In = append(s.GPUName.In, c.listed...)
	}
	if only := among[0]; len(among) == 1 && only.least > 0 {
		s.GPURAM.Gte = &only.least
	} else if len(among) == 1 && only.below > 0 {
		s.GPURAM.Lt = &only.below
	}
	return s
}

// price checks an ask again, since Vast.ai's filters let some through, and works out its rate.
func (d *driver) price(a ask, want provider.Want) (provider.Offer, bool) {
	under := func(value *float64, floor float64) bool { return value != nil && *value < floor }
	t, hourly := terms{id: a.ID}, a.OnDemand
	if want.Spot {
		t.bid = math.Ceil(a.MinBid*bidMargin*1000) / 1000
		hourly = t.bid
	}
	switch {
	case a.ID <= 0, a.NumGPUs < 1, want.GPUCount > 0 && a.NumGPUs != want.GPUCount, a.Rentable != nil && !*a.Rentable,
		!gigabytePrice(a.DownCost), !gigabytePrice(a.UpCost),
		hourly <= 0, !money.Valid(hourly), a.StorageCost == nil || !money.Valid(*a.StorageCost*float64(d.containerGB)),
		under(a.DiskSpace, float64(d.containerGB)), under(a.CUDA, cudaFloor),
		under(a.Duration, want.Duration.Seconds()), under(a.Reliability, reliabilityFloor):
		return provider.Offer{}, false
	}
	return provider.Offer{
		Key: t.key(), GPU: a.catalogName(), GPUCount: a.NumGPUs, Location: d.Clean(a.Location), Spot: want.Spot, Available: a.NumGPUs,
		Rate: money.Rate{
			Hourly: money.FromDollars(hourly) + cloud.Storage(d.containerGB, *a.StorageCost), Lag: cloud.ContainerLag,
			In: perGigabyte(a.DownCost), Out: perGigabyte(a.UpCost), Upfront: imageGB * perGigabyte(a.DownCost),
		},
		Priced: true, Host: strconv.FormatInt(cmp.Or(a.MachineID, a.ID), 10),
	}, true
}

// gigabytePrice refuses a host whose traffic could use up a limit within one second of its meter.
func gigabytePrice(dollars float64) bool { return dollars >= 0 && dollars <= 1 }

func perGigabyte(dollars float64) money.Micros { return money.Micros(math.Ceil(dollars * 1e6)) }

func byTypicalPrice(offers []provider.Offer) {
	slices.SortStableFunc(offers, func(a, b provider.Offer) int { return cmp.Compare(a.Rate.Typical(), b.Rate.Typical()) })
}

// market returns the offers for each card. A search has no pages, and cheap
// cards crowd dear ones out, so it is repeated for the cards not yet seen.
func (d *driver) market(ctx context.Context, want provider.Want, among []card) (map[string][]provider.Offer, error) {
	found := map[string][]provider.Offer{}
	for len(among) > 0 {
		reply, err := fetch[struct{ Offers []ask }](ctx, d, cloud.Call{
			Method: http.MethodPost, Path: "/v0/bundles/", Body: d.search(want, among), Pace: searchPace,
		})
		if err != nil {
			return nil, err
		}
		if reply.Offers == nil {
			return nil, d.Lacks("offers")
		}
		for _, a := range reply.Offers {
			if l, fit := d.price(a, want); fit && slices.ContainsFunc(among, func(c card) bool { return c.name == l.GPU }) {
				found[l.GPU] = append(found[l.GPU], l)
			}
		}
		unseen := slices.DeleteFunc(slices.Clone(among), func(c card) bool { return found[c.name] != nil })
		if len(unseen) == len(among) {
			break
		}
		among = unseen
	}
	return found, nil
}

func (d *driver) Offers(ctx context.Context) ([]provider.Offer, error) {
	var offers []provider.Offer
	for _, spot := range []bool{false, true} {
		found, err := d.market(ctx, provider.Want{Spot: spot, Duration: time.Hour}, cards)
		if err != nil {
			return offers, err
		}
		for _, c := range cards {
			offers = append(offers, summarise(provider.Offer{GPU: c.name, GPUCount: 1, Spot: spot}, found[c.name]))
		}
	}
	return offers, nil
}

// summarise gives the lowest price for a GPU, and the stock over all hosts. A host's offers share its GPUs.
func summarise(sum provider.Offer, listings []provider.Offer) provider.Offer {
	byHost := map[string]int{}
	for _, l := range listings {
		if !sum.Priced || int64(l.Rate.Hourly)*int64(sum.GPUCount) < int64(sum.Rate.Hourly)*int64(l.GPUCount) {
			sum.Rate, sum.GPUCount, sum.Priced = l.Rate, l.GPUCount, true
		}
		sum.Largest = max(sum.Largest, l.GPUCount)
		byHost[l.Host] = max(byHost[l.Host], l.GPUCount)
	}
	for _, gpus := range byHost {
		sum.Available += gpus
	}
	return sum
}

// forgetAsked leaves it to the coming search to say which offers are still rented.
func (d *driver) forgetAsked() {
	d.asking.Range(func(key, done any) bool {
		if done != (time.Time{}) {
			d.asking.CompareAndDelete(key, done)
		}
		return true
	})
}

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	want.GPUCount = max(want.GPUCount, 1)
	among, keep := cards, 4
	if !want.AnyGPU {
		want.GPU = cmp.Or(want.GPU, defaultGPU)
		among, keep = slices.DeleteFunc(slices.Clone(cards), func(c card) bool { return c.name != want.GPU }), 32
	}
	d.forgetAsked()
	found, err := d.market(ctx, want, among)
	if err != nil {
		return nil, err
	}
	var offers []provider.Offer
	for _, c := range among {
		var ofCard []provider.Offer
		for _, l := range found[c.name] {
			if _, spokenFor := d.asking.Load(l.Key); !spokenFor {
				ofCard = append(ofCard, l)
			}
		}
		byTypicalPrice(ofCard)
		offers = append(offers, ofCard[:min(len(ofCard), keep)]...)
	}
	if len(offers) == 0 {
		return nil, d.SoldOut(want, " on a verified host for "+want.Duration.String())
	}
	byTypicalPrice(offers)
	return offers, nil
}
