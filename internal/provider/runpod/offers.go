package runpod

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const (
	defaultGPU = "RTX-4090"
	cudaImage  = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"
	cudaFloor  = "12.8"

	// In dollars per gigabyte and month. The API does not serve them.
	containerPrice = 0.10
	volumePrice    = 0.07
)

var gpuByID = map[string]string{
	"NVIDIA B300 SXM6 AC":            "B300",
	"NVIDIA B200":                    "B200",
	"NVIDIA H200":                    "H200",
	"NVIDIA H100 80GB HBM3":          "H100-SXM",
	"NVIDIA H100 PCIe":               "H100-PCIe",
	"NVIDIA A100-SXM4-80GB":          "A100-80GB",
	"NVIDIA A100 80GB PCIe":          "A100-80GB",
	"NVIDIA RTX 6000 Ada Generation": "RTX-6000-ADA",
	"NVIDIA GeForce RTX 5090":        "RTX-5090",
	"NVIDIA GeForce RTX 4090":        "RTX-4090",
	"NVIDIA GeForce RTX 3090":        "RTX-3090",
	"NVIDIA L4":                      "L4",
	"AMD Instinct MI300X OAM":        "MI300X",
}

// RunPod gives a level of stock, not a count. These stand for the levels, in machines.
var stockByLevel = map[string]int{"LOW": 1, "MEDIUM": 4, "HIGH": 16}

type gpuType struct {
	ID           string
	Secure       bool
	Price        struct{ Secure float64 }
	MaxCount     struct{ Secure int }
	Availability string
	DataCenters  []dataCenter
}

type dataCenter struct {
	ID                 string
	Availability       string
	NetworkVolumeTypes []string
}

func gpuNames() []string { return slices.Compact(slices.Sorted(maps.Values(gpuByID))) }

func isAMD(name string) bool {
	gpu, _ := catalog.Lookup(name)
	return gpu.Vendor == catalog.AMD
}

func hasImage(gpu, image string) bool { return !isAMD(gpu) || cloud.UsesOwnImage(image) }

func (d *driver) gpuTypes(ctx context.Context, count int) ([]gpuType, error) {
	query := url.Values{"include": {"AVAILABILITY"}, "product": {"POD"}, "cloud": {"SECURE"}, "count": {strconv.Itoa(count)}}
	types, err := list(ctx, d, "/catalog/gpus", query, func(p page) []gpuType { return p.GPUs })
	return slices.DeleteFunc(types, func(t gpuType) bool {
		return !t.Secure || gpuByID[t.ID] == "" || t.Price.Secure <= 0 || !money.Valid(t.Price.Secure)
	}), err
}

func (d *driver) offer(t gpuType, count int, at dataCenter, volumeGB int) provider.Offer {
	hourly := money.FromDollars(t.Price.Secure*float64(count)) +
		cloud.Storage(d.containerGB, containerPrice) + cloud.Storage(volumeGB, volumePrice)
	return provider.Offer{
		Key: t.ID, GPU: gpuByID[t.ID], GPUCount: count, Location: at.ID,
		Rate: money.Rate{Hourly: hourly, Lag: cloud.ContainerLag}, Priced: true, Available: count * stockByLevel[at.Availability],
	}
}

func (d *driver) Offers(ctx context.Context) ([]provider.Offer, error) {
	types, err := d.gpuTypes(ctx, 1)
	var offers []provider.Offer
	for _, t := range types {
		offers = append(offers, d.offer(t, 1, dataCenter{Availability: t.Availability}, 0))
	}
	cloud.ByPrice(offers)
	return offers, err
}

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if !want.AnyGPU {
		want.GPU = cmp.Or(want.GPU, defaultGPU)
	}
	want.GPUCount = max(want.GPUCount, 1)
	site, err := d.site(ctx, want)
	if err != nil {
		return nil, err
	}
	types, err := d.gpuTypes(ctx, want.GPUCount)
	if err != nil {
		return nil, err
	}
	var offers []provider.Offer
	for _, t := range types {
		name := gpuByID[t.ID]
		if !want.AnyGPU && name != want.GPU || !hasImage(name, want.Image) || want.GPUCount > t.MaxCount.Secure {
			continue
		}
		places := t.DataCenters
		if want.Disk == "" {
			places = []dataCenter{{Availability: t.Availability}}
		}
		for _, at := range places {
			if stockByLevel[at.Availability] > 0 && (want.Disk == "" || slices.Contains(site.centers, at.ID)) {
				offers = append(offers, d.offer(t, want.GPUCount, at, site.volumeGB))
			}
		}
	}
	if len(offers) == 0 {
		return nil, d.SoldOut(want, site.words)
	}
	slices.SortStableFunc(offers, func(a, b provider.Offer) int { return b.Available - a.Available })
	cloud.ByPrice(offers)
	return offers, nil
}

// site is where a disk lets a pod be.
type site struct {
	centers  []string
	volumeGB int
	words    string
}

func (d *driver) site(ctx context.Context, want provider.Want) (site, error) {
	if want.Disk == "" {
		return site{}, nil
	}
	existing, found, err := d.wantedVolume(ctx, want)
	if err != nil {
		return site{}, err
	}
	if found {
		return site{[]string{existing.DataCenter}, existing.Size, fmt.Sprintf(" in %s, where disk %s is", existing.DataCenter, want.Disk)}, nil
	}
	centers, err := list(ctx, d, "/catalog/datacenters", nil, func(p page) []dataCenter { return p.DataCenters })
	fresh := site{volumeGB: d.diskGB, words: " in a data centre that has disks"}
	for _, center := range centers {
		if len(center.NetworkVolumeTypes) > 0 && within(want.DiskLocation, center.ID) {
			fresh.centers = append(fresh.centers, center.ID)
		}
	}
	if err == nil && want.DiskLocation != "" && len(fresh.centers) == 0 {
		err = errs.Invalid("RunPod has no data centre %q with disks", want.DiskLocation).Hint("leave the location out")
	}
	return fresh, err
}
