package usage

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/limits"
)

// Complete fills in what the day and the month have cost, which the ledger counts only under a dollar limit.
func (h *History) Complete(ctx context.Context, status *limits.Status) error {
	if status.Limits().OnDollars() {
		return nil
	}
	report, err := h.Report(ctx, Query{By: Day, Since: status.Month.Start, Until: status.Month.End})
	status.Month.Spent = report.Total.Spent
	for _, row := range report.Rows {
		if row.Key == status.Day.Start.Local().Format(time.DateOnly) {
			status.Day.Spent = row.Spent
		}
	}
	return err
}
