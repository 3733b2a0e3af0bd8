package osdc

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

const (
	prodRegion    = "us-east-2"
	spotRegion    = "us-east-1"
	stagingRegion = "us-west-1"

	maxGPUDuration = 240 * time.Hour
	// helperType is the one on-demand type that every region has.
	helperType = "cpu-x86"
)

// gpuType is one of the server's types.
type gpuType struct {
	name, catalogue string
	perNode         int // 0: a CPU type
	prod, spot      supply
	staging         supply
}

// supply says how a region has a type.
type supply int

const (
	absent supply = iota
	onDemand
	pooled // on demand, with warm pods
	spotOnly
)

var gpuTypes = []gpuType{
	{"b300", "B300", 8, absent, spotOnly, absent},
	{"b200", "B200", 8, pooled, spotOnly, absent},
	{"h200", "H200", 8, onDemand, spotOnly, absent},
	{"h100", "H100-SXM", 8, pooled, spotOnly, onDemand},
	{"a100", "A100-40GB", 8, onDemand, spotOnly, absent},
	{"rtxpro6000", "RTX-PRO-6000", 4, onDemand, spotOnly, absent},
	{"l4", "L4", 4, onDemand, spotOnly, absent},
	{"a10g", "A10G", 4, onDemand, absent, absent},
	{"t4", "T4", 4, onDemand, spotOnly, pooled},
	{"t4-small", "T4-small", 1, absent, absent, onDemand},
	{"h100-mig-1g", "H100-MIG-1g", 16, pooled, absent, absent},
	{"h100-mig-2g", "H100-MIG-2g", 8, pooled, absent, absent},
	{"h100-mig-3g", "H100-MIG-3g", 8, pooled, absent, absent},
	{"b200-mig-1g", "B200-MIG-1g", 4, pooled, absent, absent},
	{"b200-mig-2g", "B200-MIG-2g", 2, pooled, absent, absent},
	{"b200-mig-3g", "B200-MIG-3g", 2, pooled, absent, absent},
	{"cpu-x86", "cpu-x86", 0, pooled, onDemand, pooled},
	{"cpu-arm", "cpu-arm", 0, pooled, absent, pooled},
	{"cpu-spot", "cpu-spot", 0, absent, spotOnly, absent},
}

// defaultTypes are tried in turn, where the usual default has no nodes.
var defaultTypes = []string{"h100", "h200", "b200", "a100", "rtxpro6000", "l4", "a10g", "t4", "t4-small"}

// in gives the type's supply. A deployment of one's own may have any type.
func (t gpuType) in(region string) supply {
	switch region {
	case prodRegion:
		return t.prod
	case spotRegion:
		return t.spot
	case stagingRegion:
		return t.staging
	}
	return onDemand
}

// typeNamed accepts the server's names and the catalogue's.
func typeNamed(name string) (gpuType, bool) {
	gpu, _ := catalog.Lookup(name)
	if gpu.Name == catalog.CPU {
		gpu.Name = helperType
	}
	for _, kind := range gpuTypes {
		if kind.catalogue == gpu.Name {
			return kind, true
		}
	}
	return gpuType{}, false
}

// regions lists where the user's reservations and disks may be, home first.
func (s settings) regions() []string {
	switch s.home {
	case prodRegion:
		return []string{prodRegion, spotRegion}
	case spotRegion:
		return []string{spotRegion, prodRegion}
	}
	return []string{s.home}
}

// placement is where and on what a request will run.
type placement struct {
	region string
	kind   gpuType
	count  int
}

func (p placement) spot() bool { return p.kind.in(p.region) == spotOnly }

// warmPods is the most that the server keeps ready. They hold GPUs which it counts as free, and does not evict.
func (p placement) warmPods() int {
	switch {
	case p.kind.in(p.region) != pooled:
		return 0
	case p.kind.perNode == 0:
		return 5
	case p.kind.name == "h100", p.kind.name == "b200":
		return 1
	}
	return 2
}

var refPattern = regexp.MustCompile(`^[A-Za-z0-9._#][A-Za-z0-9._/#-]{0,199}$`)

// Check refuses what the server would fail, ignore or leave queued for 48 hours.
func (d *driver) Check(want provider.Want) error {
	switch {
	case want.Ref != "" && want.Disk != "":
		return errs.Invalid("{Spec.Ref} and {Spec.Disk} are both set, but OSDC stages no ref on a disk").Hint("leave one out")
	case want.Ref != "" && !refPattern.MatchString(want.Ref):
		return errs.Invalid("{Spec.Ref} %.220q", want.Ref).Hint("give a branch, tag, commit or pr/N, of at most 200 letters, digits and ._/#-")
	case want.Image == provider.ImageROCmPyTorch:
		return errs.Unsupported("OSDC has no AMD GPUs, and so no %s image", want.Image)
	case want.Spot && !slices.Contains(d.regions(), spotRegion):
		return errs.Unsupported("OSDC has no spot machines in %s", d.home).Hint("leave {Spec.Spot} out, or use the prod environment")
	case want.AnyGPU:
		return nil
	}
	_, err := d.place(want)
	return err
}

func (s settings) place(want provider.Want) (placement, error) {
	name := want.GPU
	switch {
	case name == "" && s.home == stagingRegion:
		name = "t4"
	case name == "":
		name = "h100"
	case name == catalog.CPU && want.Spot:
		name = "cpu-spot"
	}
	kind, found := typeNamed(name)
	if !found {
		return placement{}, errs.Unsupported("OSDC has no %s", name).Hint("see {Client.Availability} for its types")
	}
	p := placement{region: s.home, kind: kind, count: max(want.GPUCount, 1)}
	spot := want.Spot || kind.name == "cpu-spot"
	switch {
	case spot && slices.Contains(s.regions(), spotRegion):
		p.region = spotRegion
	case slices.Contains(s.regions(), want.DiskLocation):
		p.region = want.DiskLocation
	}
	if kind.perNode == 0 {
		p.count = 0
	}
	return p, p.check(want, spot)
}

func (p placement) check(want provider.Want, spot bool) error {
	name := p.kind.name
	switch {
	case want.DiskLocation != "" && want.DiskLocation != p.region:
		return errs.Invalid("{Spec.Disk} is in %s, but this request runs in %s, and OSDC's regions share no disks", want.DiskLocation, p.region)
	case spot && !p.spot():
		return errs.Unsupported("OSDC has no spot %s for %s", name, p.region).Hint("leave {Spec.Spot} out, or see {Client.Availability}")
	case !spot && p.spot(), p.kind.in(p.region) == absent && p.region == prodRegion && p.kind.spot == spotOnly:
		return errs.Unsupported("OSDC has %s only as a spot machine, in %s", name, spotRegion).
			Hint("set {Spec.Spot}, or choose another type or environment")
	case p.kind.in(p.region) == absent:
		return errs.Unsupported("OSDC has no %s in %s", name, p.region).Hint("see {Client.Availability} for its types")
	case p.count > p.kind.perNode:
		return errs.Unsupported("{Spec.GPUCount} is %d, but an OSDC node has %d %s and a sandbox is one node", p.count, p.kind.perNode, name).
			Hint("use the gpu-dev CLI for several")
	case p.count&(p.count-1) != 0:
		return errs.Invalid("{Spec.GPUCount} is %d: OSDC gives 1, 2, 4, 8 or 16, and at most %d %s", p.count, p.kind.perNode, name)
	case p.count > 0 && want.Duration > maxGPUDuration:
		return errs.Invalid("{Spec.Duration} is %v: OSDC gives GPUs for at most %v", want.Duration, maxGPUDuration)
	}
	return nil
}

// catalogueName turns the server's name for a type, in either letter case, into ours.
func catalogueName(name string) string {
	kind, _ := typeNamed(name)
	return cmp.Or(kind.catalogue, strings.ToLower(name))
}
