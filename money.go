package gpudev

import (
	"fmt"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// USD is an amount in US dollars, so that MaxSpend: 5 means $5.
type USD float64

// String gives dollars and cents, such as "$1.05".
func (u USD) String() string {
	if !money.Valid(float64(u)) {
		return fmt.Sprintf("$%g", float64(u))
	}
	return u.micros().String()
}

func (u USD) micros() money.Micros { return money.FromDollars(float64(u)) }

func usd(m money.Micros) USD { return USD(m.Dollars()) }

// validLimit also refuses an amount that would round to "no limit".
func validLimit(limit USD) bool {
	return limit == 0 || money.Valid(float64(limit)) && limit.micros() > 0
}

func limitProblem(field string, limit USD) string {
	return fmt.Sprintf("%s is %g; give dollars, such as 5, or 0 for no limit", field, float64(limit))
}
