package gpudev

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// wish is a spec that has passed every check that needs neither keys nor the network.
type wish struct {
	spec     Spec
	want     provider.Want
	strategy strategy // nil where the GPU is named
	backends []*backend
}

func (c *Client) resolve(spec Spec) (wish, error) {
	spec, err := spec.settled()
	if err != nil {
		return wish{}, err
	}
	w := wish{spec: spec, backends: c.backends.enabled, want: provider.Want{
		GPUCount: max(spec.GPUCount, 1), Duration: spec.Duration, RequireDisk: spec.RequireDisk,
		Spot: spec.Spot, Name: spec.Name, Image: spec.Image, Ref: spec.Ref, Jupyter: spec.Jupyter,
		Limited: spec.MaxSpend > 0 || spec.MaxHourlyPrice > 0, Unattended: spec.Detach && spec.NoWait,
	}}
	gpu := strings.TrimSpace(spec.GPU)
	if name, rest, found := strings.Cut(gpu, "/"); found {
		b, err := c.backends.named(name)
		if err != nil {
			return wish{}, fmt.Errorf("Spec.GPU %.80q: %w", spec.GPU, err)
		}
		w.backends, gpu = []*backend{b}, rest
	}
	if err := w.placeDisk(c.backends); err != nil {
		return wish{}, err
	}
	if err := w.chooseGPU(gpu); err != nil {
		return wish{}, err
	}

	var able []*backend
	var refusals []error
	for _, b := range w.backends {
		if err := w.check(b); err != nil {
			refusals = append(refusals, b.wrap(err))
		} else {
			able = append(able, b)
		}
	}
	if w.backends = able; len(able) == 0 {
		return wish{}, errors.Join(refusals...)
	}
	return w, nil
}

// placeDisk narrows the providers to the one that the disk's location names, if it names one.
func (w *wish) placeDisk(set *backends) error {
	if w.spec.Disk == "" {
		return nil
	}
	location, name, err := splitDisk("Spec.Disk", w.spec.Disk)
	if err != nil {
		return err
	}
	w.want.Disk = name
	home, err := set.diskProvider(location)
	switch {
	case err != nil:
		return err
	case home == nil:
		w.want.DiskLocation = location
	case strings.Contains(w.spec.GPU, "/") && w.backends[0] != home:
		return fmt.Errorf("%w: Spec.Disk is on %s but Spec.GPU is on %s, and a disk cannot move", ErrInvalid, home.name, w.backends[0].name)
	case !slices.Contains(w.backends, home):
		return fmt.Errorf("%w: Spec.Disk is on %s, which is not enabled; write it in Spec.GPU too, as in \"%s/H100\", or set %s",
			ErrInvalid, home.name, home.name, chosenByEnv)
	default:
		w.backends = []*backend{home}
	}
	return nil
}

func (w *wish) chooseGPU(name string) error {
	if w.strategy = strategies[strings.ToLower(name)]; w.strategy != nil {
		w.want.AnyGPU = true
		return nil
	}
	if name == "" {
		w.backends = w.backends[:1]
		return nil
	}
	gpu, known := catalog.Lookup(name)
	if !known {
		return fmt.Errorf("%w: Spec.GPU %.80q is unknown; did you mean %q?", ErrInvalid, name, catalog.Nearest(name, slices.Sorted(maps.Keys(strategies))...))
	}
	w.want.GPU = gpu.Name
	if gpu.Vendor == catalog.NoVendor {
		if w.want.GPUCount = 0; w.spec.GPUCount != 0 {
			return fmt.Errorf("%w: Spec.GPUCount is %d, but %s has no GPU; leave it 0", ErrInvalid, w.spec.GPUCount, gpu.Name)
		}
	}
	if err := w.suits(gpu); err != nil || len(w.backends) == 1 {
		return err
	}

	var forms []string
	w.backends = slices.DeleteFunc(slices.Clone(w.backends), func(b *backend) bool {
		return b.traits.GPUs != nil && !slices.Contains(b.traits.GPUs, gpu.Name)
	})
	for _, b := range w.backends {
		forms = append(forms, b.name+"/"+gpu.Name)
	}
	switch len(forms) {
	case 0:
		return fmt.Errorf("%w: no enabled provider has %s; Availability lists what they have", errors.ErrUnsupported, gpu.Name)
	case 1:
		return nil
	}
	return fmt.Errorf("%w: Spec.GPU %q is ambiguous; write %s", ErrInvalid, name, strings.Join(forms, " or "))
}

// suits refuses a card that the rest of the spec rules out.
func (w *wish) suits(gpu catalog.GPU) error {
	if !gpu.Suits(w.spec.Image) {
		image := map[catalog.Vendor]string{catalog.NVIDIA: ImageCUDAPyTorch, catalog.AMD: ImageROCmPyTorch}[gpu.Vendor]
		return fmt.Errorf("%w: Spec.Image %q is built for %s GPUs, but %s is %s's; use %q",
			ErrInvalid, w.spec.Image, catalog.ImageVendor(w.spec.Image), gpu.Name, gpu.Vendor, image)
	}
	if gpu.MemoryGB < w.spec.MinGPUMemoryGB {
		return fmt.Errorf("%w: %s has %d GB of GPU memory, but Spec.MinGPUMemoryGB is %d; name a larger card, or \"cheapest\"",
			ErrInvalid, gpu.Name, gpu.MemoryGB, w.spec.MinGPUMemoryGB)
	}
	return nil
}

func (w *wish) check(b *backend) error {
	if err := b.driver.Check(w.want); err != nil {
		return err
	}
	if w.want.Disk != "" {
		if _, err := b.diskKeeper(); err != nil {
			return err
		}
	}
	if w.spec.Detach {
		if err := b.needsNoClient("Spec.Detach"); err != nil {
			return err
		}
	}
	if w.spec.MaxSpend > 0 {
		return b.needsNoClient("Spec.MaxSpend")
	}
	return nil
}

// needsNoClient refuses a feature that rests on a deadline which holds without this process.
func (b *backend) needsNoClient(feature string) error {
	if b.traits.Expiry != provider.ExpiryByClient {
		return nil
	}
	return fmt.Errorf("%w: %s needs a machine that can end itself, and on %s only a live client can end it; its config can opt into a key on the machine",
		errors.ErrUnsupported, feature, b.name)
}
