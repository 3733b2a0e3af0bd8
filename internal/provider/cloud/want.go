package cloud

import (
	"cmp"
	"errors"
	"fmt"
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
		return Unsupported("%s has no %s: choose from %v", name, want.GPU, has.GPUs)
	case want.Spot && !has.Spot:
		return Unsupported("%s has no spot machines: leave Spec.Spot out, or use vastai", name)
	case want.Disk != "" && !has.Disks:
		return Unsupported("%s has no disks that outlive a machine: leave Spec.Disk out, and keep your work with RunSpec.Checkpoint", name)
	case want.Ref != "":
		return Unsupported("only OSDC stages a PyTorch ref: on %s leave Spec.Ref out", name)
	case want.Jupyter:
		return Unsupported("Spec.Jupyter is not offered on %s: start Jupyter yourself, and reach it with Sandbox.DialContext", name)
	case want.Image != "" && !provider.ImageReference.MatchString(want.Image):
		return fmt.Errorf("%w: Spec.Image %.80q is no image reference, such as ubuntu:24.04", errs.ErrInvalid, want.Image)
	}
	return nil
}

// UsesOwnImage reports whether the user's image takes the place of the cloud's CUDA one.
func UsesOwnImage(image string) bool { return image != "" && image != provider.ImageCUDAPyTorch }

// Unsupported words an errors.ErrUnsupported.
func Unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...))
}

// Size checks a config's field of gigabytes, for which 0 means usual.
func Size(field string, given, usual, least, most int) (int, error) {
	size := cmp.Or(given, usual)
	if size < least || size > most {
		return 0, fmt.Errorf("%w: %s is %d, and must be from %d to %d", errs.ErrInvalid, field, given, least, most)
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
	return fmt.Errorf("%w: %s has no machine with %d× %s in stock%s: try later, or see Client.Availability",
		errs.ErrNoCapacity, c.service.Name, want.GPUCount, cmp.Or(want.GPU, "GPU"), where)
}
