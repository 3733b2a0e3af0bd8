package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/usage"
)

const (
	usualDays, mostDays = 30, 3660
	maxUsageRows        = 500
)

// nobody names the row of what belongs to none.
var nobody = map[usage.By]string{usage.Provider: "(unknown)", usage.GPU: "(no GPU)", usage.Run: "(no run)", usage.Sweep: "(no sweep)"}

func (r request) usageReport() (Usage, error) {
	by := cmp.Or(usage.By(r.choice("by", "day", "provider", "gpu", "run", "sweep")), usage.Day)
	now, query := time.Now(), usage.Query{By: by}
	days := now.Day()
	if r.param("days") != "month" {
		days = int(r.count("days", usualDays, mostDays))
	}
	if r.fault != nil {
		return Usage{}, r.fault
	}
	if days > 0 {
		query.Since = human.Midnight(now.Year(), now.Month(), now.Day()+1-days, now.Location())
	}
	report, problem := r.client.Usage.Report(r.ctx, query)
	limits, limitsErr := r.client.Sandboxes.Limits().Limits()
	report.Total.Name = "Total"
	reply := Usage{By: string(by), Rows: []UsageRow{}, Total: newUsageRow(report.Total), DayLimit: limits.Day.Dollars(), Problems: r.problems(problem, limitsErr)}
	rows := report.Rows
	if by == usage.Day {
		rows = everyDay(rows, now, days)
	} else if len(rows) > maxUsageRows {
		rows = append(rows[:maxUsageRows:maxUsageRows], sumOf(rows[maxUsageRows:]))
	}
	for _, row := range rows {
		row.Name = cmp.Or(r.text(nil, row.Name), row.Key, nobody[by])
		if by == usage.Run {
			row.Name = r.usageName(row)
		} else if by == usage.Sweep && row.Key != "" && !r.isUnnamed(row.Key) { // for the others, every run would have to be read
			_, err := r.settings(row.Key)
			row.Pruned = errors.Is(err, fs.ErrNotExist)
		}
		reply.Rows = append(reply.Rows, newUsageRow(row))
	}
	return reply, nil
}

// usageName gives the id of a pruned run, whose record no longer says what its name must hide.
func (r request) usageName(row usage.Row) string {
	if record := r.recordOf(row.Key); record != nil {
		return cmp.Or(r.name(record), row.Key)
	}
	return cmp.Or(row.Key, row.Name)
}

func newUsageRow(row usage.Row) UsageRow {
	return UsageRow{
		Key: row.Key, Name: row.Name, Spent: row.Spent.Dollars(), Seconds: row.Time.Seconds(), GPUSeconds: row.GPUTime.Seconds(),
		Machines: row.Machines, UnpricedSeconds: row.UnpricedTime.Seconds(), Pruned: row.Pruned,
	}
}

func sumOf(rows []usage.Row) usage.Row {
	sum := usage.Row{Name: fmt.Sprintf("(%d others)", len(rows))}
	for _, row := range rows {
		sum.Spent, sum.Time, sum.GPUTime = sum.Spent+row.Spent, sum.Time+row.Time, sum.GPUTime+row.GPUTime
		sum.UnpricedTime, sum.Machines = sum.UnpricedTime+row.UnpricedTime, sum.Machines+row.Machines
	}
	return sum
}

// everyDay adds the days without spend, back to the first with any if days is 0.
func everyDay(rows []usage.Row, now time.Time, days int) []usage.Row {
	byKey := map[string]usage.Row{}
	for _, row := range rows {
		byKey[row.Key] = row
	}
	for back := range cmp.Or(days, mostDays) {
		key := time.Date(now.Year(), now.Month(), now.Day()-back, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
		if days == 0 && (len(rows) == 0 || key < rows[0].Key) {
			break
		}
		byKey[key] = cmp.Or(byKey[key], usage.Row{Key: key})
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b usage.Row) int { return cmp.Compare(a.Key, b.Key) })
}
