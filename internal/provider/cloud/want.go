package cloud

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// ContainerLag covers the watchdog's flush and a few tries of its call.
const ContainerLag = 30 * time.Second

const hoursPerMonth = 720

// Features says which parts of a Want a cloud can meet.
type Features struct {
	GPUs        []string
	Spot, Disks bool
}

// Check refuses what a cloud lacks.
func (c *Client) Check(want provider.Want, has Features) error {
	name := c.service.Name
	switch {
	case want.GPU != "" && !slices.Contains(has.GPUs, want.GPU):
		return errs.Unsupported("%s has no %s", name, want.GPU).Hint("choose from %v", has.GPUs)
	case want.Spot && !has.Spot:
		return errs.Unsupported("%s has no spot machines", name).Hint("leave {Spec.Spot} out, or use vastai")
	case want.Disk != "" && !has.Disks:
		return errs.Unsupported("%s has no disks that outlive a machine", name).
			Hint("leave {Spec.Disk} out, and keep your work with {RunSpec.Checkpoint}")
	case want.Ref != "":
		return errs.Unsupported("only OSDC stages a PyTorch ref").Hint("on %s leave {Spec.Ref} out", name)
	case want.Jupyter:
		return errs.Unsupported("{Spec.Jupyter} is not offered on %s", name).Hint("start Jupyter yourself, and reach it with {Sandbox.DialContext}")
	}
	return nil
}

// UsesOwnImage reports whether the user's image takes the place of the cloud's CUDA one.
func UsesOwnImage(image string) bool { return image != "" && image != provider.ImageCUDAPyTorch }

// Size checks a config's field of gigabytes, for which 0 means usual.
func Size(field errs.Name, given, usual, least, most int) (int, error) {
	size := cmp.Or(given, usual)
	if size < least || size > most {
		return 0, errs.Invalid("%s is %d, and must be from %d to %d", field, given, least, most)
	}
	return size, nil
}

// Storage is the hourly price of a disk that is priced by the gigabyte and month.
func Storage(gigabytes int, monthly float64) money.Micros {
	return money.Micros(math.Ceil(float64(gigabytes) * monthly / hoursPerMonth * 1e6))
}

// Dearer reports whether a machine's hourly price in dollars passes the quoted one by more than rounding.
func Dearer(dollars float64, quoted money.Micros) bool { return dollars > quoted.Dollars()+0.005 }

// ByPrice puts the cheapest offers first, and otherwise keeps their order.
func ByPrice(offers []provider.Offer) {
	slices.SortStableFunc(offers, func(a, b provider.Offer) int { return cmp.Compare(a.Rate.Hourly, b.Rate.Hourly) })
}

// SoldOut is the error for a Want that nothing in stock meets. where may be "".
func (c *Client) SoldOut(want provider.Want, where string) error {
	return errs.Errorf("%w: %s has no machine with %d× %s in stock%s", errs.ErrNoCapacity, c.service.Name, want.GPUCount, cmp.Or(want.GPU, "GPU"), where).
		Hint("try later, or see {Client.Availability}")
}
