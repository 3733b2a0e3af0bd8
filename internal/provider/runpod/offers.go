package runpod

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const (
	cudaImage = "runpod/pytorch:1.0.3-cu1281-torch280-ubuntu2404"
	cudaFloor = "12.8"
	rocmImage = "runpod/rocm:1.6.0-rocm644-ubuntu2404-py312-pytorch271"
	// rocmPrograms is that image's conda environment with PyTorch, which RunPod leaves to the user to activate.
	rocmPrograms = "/opt/conda/envs/py_3.12/bin"

	standardVolume = "STANDARD"
	// placesPerType keeps one type from using up a search among all types.
	placesPerType = 2

	// In dollars per gigabyte and month. The API does not serve them.
	containerPrice = 0.10
	volumePrice    = 0.07
)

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

func ownImage(image string) bool {
	return cloud.UsesOwnImage(image) && image != provider.ImageROCmPyTorch
}

// gpuTypes reads the stock of one vendor's cards, under the CUDA floor that a create sends. AMD's meet no floor.
func (d *driver) gpuTypes(ctx context.Context, count int, amd bool) ([]gpuType, error) {
	query := url.Values{"include": {"AVAILABILITY"}, "product": {"POD"}, "cloud": {"SECURE"}, "count": {strconv.Itoa(count)}}
	if !amd {
		query.Set("minCudaVersion", cudaFloor)
	}
	types, err := list(ctx, d, "/catalog/gpus", query, func(p page) []gpuType { return p.GPUs })
	return slices.DeleteFunc(types, func(t gpuType) bool {
		name := gpuByID[t.ID]
		return !t.Secure || name == "" || isAMD(name) != amd || t.Price.Secure <= 0 || !money.Valid(t.Price.Secure)
	}), err
}

func (d *driver) allTypes(ctx context.Context, count int) ([]gpuType, error) {
	nvidia, err := d.gpuTypes(ctx, count, false)
	if err != nil {
		return nvidia, err
	}
	amd, err := d.gpuTypes(ctx, count, true)
	return append(nvidia, amd...), err
}

// wantedTypes includes AMD's cards only where the GPU or the image asks for them, or the image is the user's own.
func (d *driver) wantedTypes(ctx context.Context, want provider.Want) ([]gpuType, error) {
	if want.AnyGPU && ownImage(want.Image) {
		return d.allTypes(ctx, want.GPUCount)
	}
	types, err := d.gpuTypes(ctx, want.GPUCount, isAMD(want.GPU) || want.Image == provider.ImageROCmPyTorch)
	return slices.DeleteFunc(types, func(t gpuType) bool { return !want.AnyGPU && gpuByID[t.ID] != want.GPU }), err
}

// places lists where a type is in stock and the site allows it, the best stocked first.
func (t gpuType) places(want provider.Want, allowed site) []dataCenter {
	places := slices.Clone(t.DataCenters)
	if len(places) == 0 {
		places = []dataCenter{{Availability: t.Availability}}
	}
	places = slices.DeleteFunc(places, func(at dataCenter) bool {
		return stockByLevel[at.Availability] == 0 || want.Disk != "" && !slices.Contains(allowed.centers, at.ID)
	})
	slices.SortStableFunc(places, func(a, b dataCenter) int { return stockByLevel[b.Availability] - stockByLevel[a.Availability] })
	if want.AnyGPU {
		return places[:min(len(places), placesPerType)]
	}
	return places
}

func (d *driver) offer(t gpuType, count int, at dataCenter, volumeGB int) provider.Offer {
	hourly := money.FromDollars(t.Price.Secure*float64(count)) +
		cloud.Storage(d.containerGB, containerPrice) + cloud.Storage(volumeGB, volumePrice)
	return provider.Offer{
		Key: t.ID, GPU: gpuByID[t.ID], GPUCount: count, Location: at.ID,
		Host: t.ID + "@" + at.ID, // a create cannot name or avoid a machine
		Rate: money.Rate{Hourly: hourly, Lag: cloud.ContainerLag}, Priced: true, Available: count * stockByLevel[at.Availability],
	}
}

func (d *driver) Offers(ctx context.Context) ([]provider.Offer, error) {
	types, err := d.allTypes(ctx, 1)
	var offers []provider.Offer
	for _, t := range types {
		offers = append(offers, d.offer(t, 1, dataCenter{Availability: t.Availability}, 0))
	}
	cloud.ByPrice(offers)
	return offers, err
}

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if !want.AnyGPU {
		want.GPU = cmp.Or(want.GPU, defaultGPU(want.Image))
	}
	want.GPUCount = max(want.GPUCount, 1)
	site, err := d.site(ctx, want)
	if err != nil {
		return nil, err
	}
	types, err := d.wantedTypes(ctx, want)
	if err != nil {
		return nil, err
	}
	var offers []provider.Offer
	for _, t := range types {
		if want.GPUCount > t.MaxCount.Secure {
			continue
		}
		for _, at := range t.places(want, site) {
			offers = append(offers, d.offer(t, want.GPUCount, at, site.volumeGB))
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
	centers, err := d.diskCenters(ctx, want.DiskLocation)
	return site{centers, d.diskGB, " in a data centre that has disks"}, err
}

// diskCenters lists where a new disk may go. location may be "".
func (d *driver) diskCenters(ctx context.Context, location string) (ids []string, _ error) {
	centers, err := list(ctx, d, "/catalog/datacenters", nil, func(p page) []dataCenter { return p.DataCenters })
	for _, center := range centers {
		if slices.Contains(center.NetworkVolumeTypes, standardVolume) && within(location, center.ID) {
			ids = append(ids, center.ID)
		}
	}
	if err == nil && location != "" && len(ids) == 0 {
		err = errs.Invalid("RunPod has no data centre %q with standard disks", location).Hint("leave the location out")
	}
	return ids, err
}
