package provider

import (
	"context"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// TrafficBiller has the provider's own figure for the traffic of machines whose Rate bills it.
// Its Prepare starts watchdog.Meter, so that a limit holds from the first login.
type TrafficBiller interface {
	// TrafficBill is what a machine has been charged so far, which may lag. It is
	// called at each poll, so it may give a minute-old answer, unless last is set.
	TrafficBill(ctx context.Context, ref Ref, last bool) (money.Micros, error)
}

// DiskPricer is a DiskKeeper that charges for disks. The Rate of a machine includes its disk.
type DiskPricer interface {
	// ClonePrice is what a clone of this disk costs for each hour that it exists. location may be "".
	ClonePrice(ctx context.Context, location, source string) (money.Micros, error)
}
