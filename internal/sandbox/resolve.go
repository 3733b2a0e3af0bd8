package sandbox

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// request is a spec that has passed every check that needs neither keys nor the network.
type request struct {
	spec     Spec
	want     provider.Want
	strategy strategy // nil where the GPU is named
	backends []*backend
}

func (set *backends) resolve(spec Spec) (request, error) {
	if err := spec.Validate(); err != nil {
		return request{}, err
	}
	spec = spec.withDefaults()
	r := request{spec: spec, backends: set.enabled, want: provider.Want{
		GPUCount: max(spec.GPUCount, 1), Duration: spec.Duration, RequireDisk: spec.RequireDisk,
		Spot: spec.Spot, Name: spec.Name, Image: spec.Image, Ref: spec.Ref, Jupyter: spec.Jupyter,
		Limited: spec.MaxSpend > 0 || spec.MaxHourlyPrice > 0, Unattended: spec.Detach && spec.NoWait,
		KeepHome: spec.KeepHome, ReopenHome: spec.ReopenHome,
	}}
	gpu := strings.TrimSpace(spec.GPU)
	if name, rest, found := strings.Cut(gpu, "/"); found {
		b, err := set.named(name)
		if err != nil {
			return request{}, errs.Errorf("{Spec.GPU} %.80q: %w", spec.GPU, err)
		}
		r.backends, gpu = []*backend{b}, rest
	}
	if err := r.placeDisk(set); err != nil {
		return request{}, err
	}
	if err := r.chooseGPU(gpu); err != nil {
		return request{}, err
	}

	var able []*backend
	var refusals []error
	for _, b := range r.backends {
		if err := r.check(b); err != nil {
			refusals = append(refusals, b.wrap(err))
		} else {
			able = append(able, b)
		}
	}
	if len(able) == 0 {
		return request{}, errors.Join(refusals...)
	}
	r.backends = able
	return r, nil
}

// placeDisk narrows the providers to the one that the disk's location names, if it names one.
func (r *request) placeDisk(set *backends) error {
	if r.spec.Disk == "" {
		return nil
	}
	location, name, err := splitDisk(specDisk, r.spec.Disk)
	if err != nil {
		return err
	}
	r.want.Disk = name
	home, err := set.diskProvider(location)
	switch {
	case err != nil:
		return err
	case home == nil:
		r.want.DiskLocation = location
	case strings.Contains(r.spec.GPU, "/") && r.backends[0] != home:
		return errs.Invalid("{Spec.Disk} is on %s but {Spec.GPU} is on %s, and a disk cannot move", home.name, r.backends[0].name)
	case !slices.Contains(r.backends, home):
		return errs.Invalid("{Spec.Disk} is on %s, which is not enabled", home.name).
			Hint(`write it in {Spec.GPU} too, as in "%s/H100", or set %s`, home.name, providerVariable)
	default:
		r.backends = []*backend{home}
	}
	return nil
}

func (r *request) chooseGPU(name string) error {
	r.strategy = strategies[strings.ToLower(name)]
	if r.strategy != nil {
		r.want.AnyGPU = true
		return nil
	}
	if name == "" {
		r.backends = r.backends[:1]
		return nil
	}
	gpu, known := catalog.Lookup(name)
	if !known {
		return errs.Invalid("{Spec.GPU} %.80q is unknown", name).Hint("did you mean %q?", catalog.Nearest(name, slices.Sorted(maps.Keys(strategies))...))
	}
	r.want.GPU = gpu.Name
	if gpu.Vendor == catalog.NoVendor {
		if r.spec.GPUCount != 0 {
			return errs.Invalid("{Spec.GPUCount} is %d, but %s has no GPU", r.spec.GPUCount, gpu.Name).Hint("leave it out")
		}
		r.want.GPUCount = 0
	}
	if err := r.suits(gpu); err != nil || len(r.backends) == 1 {
		return err
	}

	var forms []string
	r.backends = slices.DeleteFunc(slices.Clone(r.backends), func(b *backend) bool {
		return b.traits.GPUs != nil && !slices.Contains(b.traits.GPUs, gpu.Name)
	})
	for _, b := range r.backends {
		forms = append(forms, b.name+"/"+gpu.Name)
	}
	switch len(forms) {
	case 0:
		return errs.Unsupported("no enabled provider has %s", gpu.Name).Hint("{Client.Availability} lists what they have")
	case 1:
		return nil
	}
	return errs.Invalid("{Spec.GPU} %q is ambiguous", name).Hint("write %s", strings.Join(forms, " or "))
}

// suits refuses a card that the rest of the spec rules out.
func (r *request) suits(gpu catalog.GPU) error {
	if !gpu.Suits(r.spec.Image) {
		image := map[catalog.Vendor]string{catalog.NVIDIA: provider.ImageCUDAPyTorch, catalog.AMD: provider.ImageROCmPyTorch}[gpu.Vendor]
		return errs.Invalid("{Spec.Image} %q is built for %s GPUs, but %s is %s's", r.spec.Image, catalog.ImageVendor(r.spec.Image), gpu.Name, gpu.Vendor).
			Hint("use %q", image)
	}
	if gpu.MemoryGB < r.spec.MinGPUMemoryGB {
		return errs.Invalid("%s has %d GB of GPU memory, but {Spec.MinGPUMemoryGB} is %d", gpu.Name, gpu.MemoryGB, r.spec.MinGPUMemoryGB).
			Hint(`name a larger card, or "cheapest"`)
	}
	return nil
}

func (r *request) check(b *backend) error {
	if err := b.driver.Check(r.want); err != nil {
		return err
	}
	if r.want.Disk != "" {
		if _, err := b.diskKeeper(); err != nil {
			return err
		}
	}
	if r.spec.ReopenHome && !b.keepsHome(r.want) {
		return errs.Unsupported("it keeps no home folder to reopen")
	}
	if r.spec.Detach {
		if err := b.needsNoClient("Spec.Detach"); err != nil {
			return err
		}
	}
	if r.spec.MaxSpend > 0 {
		return b.needsNoClient("Spec.MaxSpend")
	}
	return nil
}
