package watchdog

import (
	_ "embed"
	"fmt"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/shell"
)

var (
	//go:embed meter.sh
	meterScript string
	//go:embed count.sh
	countScript string
)

// interfaces is where Linux counts traffic.
const interfaces = "/sys/class/net"

// Meter counts what a machine's traffic costs, and ends the machine before that and its time pass a limit.
// It has these files in the run folder, whose numbers never go down:
//
//	paid-until, work-until   epoch seconds at which time alone uses up the limit, and a run's part of it
//	billed                   the least that the traffic has cost, in millionths of a dollar
//
// Each second it writes the file "traffic", for the client and for a run's keeper: the cost so far and that
// of the last ten seconds, the seconds of work that are left, and those two costs in seconds of the machine's time.
type Meter struct {
	Dir     string
	Rate    money.Rate
	Start   time.Time    // of the bill
	Limit   money.Micros // 0: none
	Billed  money.Micros // beside Rate.Upfront
	EndLine string
}

// Script starts the meter unless it runs, tells it the limit, and prints what ParseMeter reads.
func (m Meter) Script() string { return m.script(interfaces) }

func (m Meter) script(interfaces string) string {
	until := func(kept money.Micros) string {
		if m.Limit == 0 {
			return "0"
		}
		return strconv.FormatInt(m.Start.Add(m.Rate.Affords(m.Limit-kept)).Unix(), 10)
	}
	number := func(amount money.Micros) string { return strconv.FormatInt(int64(amount), 10) }
	return shell.Call(meterScript, m.Dir, until(0), until(m.Rate.ForOutputs(m.Limit)), number(m.Billed), shell.Compact(countScript),
		interfaces, number(m.Rate.In), number(m.Rate.Out), number(max(m.Rate.Hourly, 1)), m.EndLine)
}

// ParseMeter returns the cost of the traffic so far, and that of about the last ten seconds.
func ParseMeter(text string) (cost, recent money.Micros, _ error) {
	if _, err := fmt.Sscan(text, &cost, &recent); err != nil || !money.Valid(cost.Dollars()) || !money.Valid(recent.Dollars()) {
		return 0, 0, errs.Errorf("the machine's count of its traffic reads %.80q", text)
	}
	return cost, recent, nil
}
