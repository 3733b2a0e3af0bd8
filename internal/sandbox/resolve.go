package sandbox

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// request is a spec that has passed every check that needs neither keys nor the network.
type request struct {
	spec     Spec
	want     provider.Want // the first choice's
	backends []*backend    // those of all choices
	choices  []choice      // nil: want, on backends
	byPrice  bool          // the choices have no order
	forCopy  bool          // a driver borrows the machine, to copy a disk

	firstOfTwo, secondOfTwo bool       // that copy needs two machines at once
	reapOnce                *sync.Once // for the sake of the state folder's limits
}

// choice is an entry of Spec.GPU, with the providers that may have it.
type choice struct {
	gpu      string // a catalogue name; "": the provider's default, or the strategy's pick
	count    int
	strategy strategy
	backends []*backend
}

// wantOf is what a provider is asked, for one choice.
func (r *request) wantOf(c choice) provider.Want {
	want := r.want
	want.GPU, want.GPUCount, want.AnyGPU = c.gpu, c.count, c.strategy != nil
	return want
}

func (set *backends) resolve(spec Spec) (request, error) {
	if err := spec.Validate(); err != nil {
		return request{}, err
	}
	spec = spec.withDefaults()
	list, err := human.ParseGPUs(spec.GPU)
	if err != nil {
		return request{}, errs.Invalid("{Spec.GPU} %.80q %w", spec.GPU, err)
	}
	r := request{spec: spec, byPrice: list.ByPrice, want: provider.Want{
		Duration: spec.Duration, RequireDisk: spec.RequireDisk,
		Spot: spec.Spot, Name: spec.Name, Image: spec.Image, Ref: spec.Ref, Jupyter: spec.Jupyter,
		Limited: spec.MaxSpend > 0 || spec.MaxHourlyPrice > 0, Unattended: spec.Detach && spec.NoWait,
		KeepHome: spec.KeepHome, ReopenHome: spec.ReopenHome,
	}}
	enabled, err := set.enabledBy(list)
	if err != nil {
		return request{}, errs.Errorf("{Spec.GPU} %.80q: %w", spec.GPU, err)
	}
	diskHome, err := r.placeDisk(set)
	if err != nil {
		return request{}, err
	}

	// A miswritten entry fails the request. One that cannot be had is left out.
	var refusals []error
	for _, entry := range list.Entries {
		c, err := r.readEntry(entry)
		if err != nil {
			return request{}, err
		}
		c.backends, err = r.providersOf(set, entry, enabled, diskHome)
		if err == nil {
			c.backends, err = r.able(c, entry, len(list.Entries) == 1)
		}
		if err != nil {
			refusals = append(refusals, err)
			continue
		}
		r.choices, r.backends = append(r.choices, c), union(r.backends, c.backends...)
	}
	if len(r.choices) == 0 {
		return request{}, joinDistinct(refusals)
	}
	r.want = r.wantOf(r.choices[0])
	return r, nil
}

// enabledBy returns the enabled providers. Where nobody has chosen any, a list enables those that it names.
func (set *backends) enabledBy(list human.GPUList) ([]*backend, error) {
	enabled := slices.Clone(set.enabled)
	for _, entry := range list.Entries {
		if entry.Provider == "" {
			continue
		}
		b, err := set.named(entry.Provider)
		if err == nil {
			enabled = union(enabled, b)
		} else if !set.knows(entry.Provider) && !set.narrowed() {
			return nil, err
		}
	}
	return enabled, nil
}

// narrowed is true of what only returns. It serves a stored spec, which may name providers that this client has never heard of.
func (set *backends) narrowed() bool { return set.opened == nil }

// placeDisk returns the provider that the disk's location names, if it names one.
func (r *request) placeDisk(set *backends) (*backend, error) {
	if r.spec.Disk == "" {
		return nil, nil
	}
	location, name, err := splitDisk(specDisk, r.spec.Disk)
	if err != nil {
		return nil, err
	}
	r.want.Disk = name
	home, err := set.diskProvider(location)
	if home == nil {
		r.want.DiskLocation = location
	}
	return home, err
}

// readEntry checks an entry's name and count.
func (r *request) readEntry(entry human.GPUEntry) (choice, error) {
	count := cmp.Or(entry.Count, r.spec.GPUCount)
	c := choice{count: max(count, 1), strategy: strategies[strings.ToLower(entry.Name)]}
	switch {
	case r.spec.GPUCount != 0 && r.spec.GPUCount != count:
		return c, errs.Invalid("{Spec.GPUCount} is %d, but {Spec.GPU} has %.80q", r.spec.GPUCount, entry.String()).Hint("give the count once")
	case count > maxGPUCount:
		return c, errs.Invalid("{Spec.GPU} %.80q has too many GPUs", entry.String()).Hint("give 1 to %d", maxGPUCount)
	case c.strategy != nil || entry.Name == "":
		return c, nil
	}
	gpu, known := catalog.Lookup(entry.Name)
	if !known {
		return c, unknownGPU(entry.Name)
	}
	c.gpu = gpu.Name
	if gpu.Vendor != catalog.NoVendor {
		return c, nil
	}
	c.count = 0
	switch {
	case entry.Count != 0:
		return c, errs.Invalid("{Spec.GPU} %.80q has a count, but %s has no GPU", entry.String(), gpu.Name).Hint("leave it out")
	case count != 0:
		return c, errs.Invalid("{Spec.GPUCount} is %d, but %s has no GPU", count, gpu.Name).Hint("leave it out")
	}
	return c, nil
}

// countedName matches "8xH100" and "H100x8", as the clouds' own pages write them.
var countedName = regexp.MustCompile(`(?i)^(?:(\d{1,4}) ?[x×*] ?(.{1,40})|(.{1,40}?) ?[x×*] ?(\d{1,4}))$`)

func unknownGPU(name string) error {
	err := errs.Invalid("{Spec.GPU} %.80q is unknown", name)
	if meant := catalog.Nearest(name, slices.Sorted(maps.Keys(strategies))...); meant != "" {
		return err.Hint("did you mean %q?", meant)
	}
	if parts := countedName.FindStringSubmatch(name); parts != nil {
		card := parts[2] + parts[3]
		if _, known := catalog.Lookup(card); known {
			return err.Hint("did you mean %q?", card+":"+parts[1]+parts[4])
		}
	}
	if strings.HasSuffix(name, "+") { // SkyPilot's "80GB+"
		return err.Hint(`write "cheapest", and set {Spec.MinGPUMemoryGB}`)
	}
	return err.Hint(`{Client.Availability} lists the cards on offer; one of your own that the catalogue lacks is taken by "cheapest"`)
}

// providersOf returns the providers that an entry and the disk allow: at least one, or an error.
func (r *request) providersOf(set *backends, entry human.GPUEntry, enabled []*backend, diskHome *backend) ([]*backend, error) {
	if entry.Provider != "" {
		b, err := set.named(entry.Provider)
		switch {
		case err != nil:
			return nil, errs.Errorf("{Spec.GPU} %.80q: %w", r.spec.GPU, err)
		case diskHome != nil && b != diskHome:
			return nil, errs.Invalid("{Spec.Disk} is on %s but {Spec.GPU} is on %s, and a disk cannot move", diskHome.name, b.name)
		}
		return []*backend{b}, nil
	}
	switch {
	case diskHome == nil:
		return enabled, nil
	case !slices.Contains(enabled, diskHome):
		return nil, errs.Invalid("{Spec.Disk} is on %s, which is not enabled", diskHome.name).
			Hint(`write it in {Spec.GPU} too, as in "%s/H100", or set %s`, diskHome.name, providerVariable)
	}
	return []*backend{diskHome}, nil
}

// able returns those of a choice's providers that can serve it: at least one, or an error.
func (r *request) able(c choice, entry human.GPUEntry, alone bool) (able []*backend, _ error) {
	backends := c.backends
	if c.gpu != "" {
		gpu, _ := catalog.Lookup(c.gpu)
		if err := r.suits(gpu); err != nil {
			return nil, err
		}
		if len(backends) > 1 || !alone {
			backends = slices.DeleteFunc(slices.Clone(backends), func(b *backend) bool {
				return b.traits.GPUs != nil && !slices.Contains(b.traits.GPUs, c.gpu)
			})
		}
	} else if c.strategy == nil {
		backends = backends[:1]
	}
	switch {
	case len(backends) == 0 && entry.Provider != "":
		return nil, errs.Unsupported("%s has no %s", entry.Provider, c.gpu).Hint("{Client.Availability} lists what it has")
	case len(backends) == 0:
		return nil, errs.Unsupported("no enabled provider has %s", c.gpu).Hint("{Client.Availability} lists what they have")
	case len(backends) > 1 && c.gpu != "" && alone:
		return nil, ambiguousGPU(entry, c.gpu, backends)
	}

	var refusals []error
	for _, b := range backends {
		if err := r.check(b, r.wantOf(c)); err != nil {
			refusals = append(refusals, b.wrap(err))
		} else {
			able = append(able, b)
		}
	}
	if len(able) == 0 {
		return nil, errors.Join(refusals...)
	}
	return able, nil
}

func ambiguousGPU(entry human.GPUEntry, gpu string, backends []*backend) error {
	var forms []string
	for _, b := range backends {
		forms = append(forms, human.GPUEntry{Provider: b.name, Name: gpu, Count: entry.Count}.String())
	}
	return errs.Invalid("{Spec.GPU} %q is ambiguous", entry.Name).Hint("write %s", strings.Join(forms, " or "))
}

func union(backends []*backend, more ...*backend) []*backend {
	for _, b := range more {
		if !slices.Contains(backends, b) {
			backends = append(backends, b)
		}
	}
	return backends
}

// joinDistinct says once what several entries of a list have met with.
func joinDistinct(problems []error) error {
	var distinct []error
	for _, err := range problems {
		if err != nil && !slices.ContainsFunc(distinct, func(had error) bool { return had.Error() == err.Error() }) {
			distinct = append(distinct, err)
		}
	}
	return errors.Join(distinct...)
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

func (r *request) check(b *backend, want provider.Want) error {
	if err := b.driver.Check(want); err != nil {
		return err
	}
	if want.Disk != "" {
		if _, err := b.diskKeeper(); err != nil {
			return err
		}
	}
	if r.spec.ReopenHome && !b.keepsHome(want) {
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
