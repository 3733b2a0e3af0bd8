package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

var groupings = []string{"day", "month", "provider", "gpu", "run", "sweep"}

type usageOptions struct {
	by, since, until string
	asJSON, asCSV    bool
}

func (a *app) usageCommand() *cobra.Command {
	var o usageOptions
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Show what has been spent, by day, month, provider, GPU, run or sweep",
		Long: `Show what the machines of this state folder have cost, live ones included. Days are
this computer's, and a machine that runs past midnight counts on both. Pruning runs
does not lower the figures.

Every grouping adds up to the same total. A trial has its share of a reused machine,
and the row "(no run)" has the rest, such as sandboxes and idle time.

--since and --until take a day (2026-12-24), a month (2026-12), a time
('2026-12-24 18:00' or RFC 3339), now, today, yesterday, week (from Monday), month, or
an age such as 7d. --csv and --json print the rows without the total.`,
		Example: `  gpudev usage --since 7d
  gpudev usage --by run --since today
  gpudev usage --by provider --since 2026-12 --until 2026-12 --csv`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			query, err := o.query(time.Now())
			if err != nil {
				return err
			}
			client, err := a.open()
			if err != nil {
				return err
			}
			usage, err := client.Usage(cmd.Context(), query)
			if len(usage.Rows) == 0 && err != nil {
				return err
			}
			return errors.Join(o.show(a, query, usage), err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.by, "by", "day", "the `rows`: "+strings.Join(groupings, ", "))
	flags.StringVar(&o.since, "since", "", "from the start of this `time` (default: all time)")
	flags.StringVar(&o.until, "until", "", "to the end of this `time`")
	flags.BoolVar(&o.asJSON, "json", false, "print a JSON array")
	flags.BoolVar(&o.asCSV, "csv", false, "print CSV")
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions(groupings, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o usageOptions) query(now time.Time) (query gpudev.UsageQuery, err error) {
	by := strings.TrimSuffix(fold(o.by), "s")
	switch {
	case !slices.Contains(groupings, by):
		return query, usagef("--by %.40q is none of %s", o.by, strings.Join(groupings, ", "))
	case o.asJSON && o.asCSV:
		return query, usagef("--json and --csv rule each other out")
	}
	query.By = gpudev.UsageBy(by)
	if query.Since, _, err = parsePeriod(o.since, now); err != nil {
		return query, usagef("--since %.40q: %w", o.since, err)
	}
	if _, query.Until, err = parsePeriod(o.until, now); err != nil {
		return query, usagef("--until %.40q: %w", o.until, err)
	}
	return query, nil
}

// parsePeriod reads a day, a week from Monday, a month or an instant, which starts and ends at once. "" is the zero time.
func parsePeriod(text string, now time.Time) (start, end time.Time, _ error) {
	if instant, err := time.Parse(time.RFC3339, strings.TrimSpace(text)); err == nil {
		return instant, instant, nil
	}
	if instant, err := time.ParseInLocation("2006-1-2 15:04", strings.TrimSpace(text), now.Location()); err == nil {
		return instant, instant, nil
	}
	midnight := func(date time.Time, months time.Month, days int) time.Time {
		return human.Midnight(date.Year(), date.Month()+months, date.Day()+days, now.Location())
	}
	switch text = strings.TrimPrefix(fold(text), "this "); text {
	case "":
		return start, end, nil
	case "now":
		return now, now, nil
	case "week":
		sinceMonday := (int(now.Weekday()) + 6) % 7
		return midnight(now, 0, -sinceMonday), midnight(now, 0, 7-sinceMonday), nil
	case "today":
		text = now.Format(time.DateOnly)
	case "yesterday":
		text = time.Date(now.Year(), now.Month(), now.Day()-1, 12, 0, 0, 0, now.Location()).Format(time.DateOnly)
	case "month":
		text = now.Format("2006-01")
	}
	if date, err := time.Parse("2006-1-2", text); err == nil {
		return midnight(date, 0, 0), midnight(date, 0, 1), nil
	}
	if month, err := time.Parse("2006-1", text); err == nil {
		return midnight(month, 0, 0), midnight(month, 1, 0), nil
	}
	// Slurm's form of a time would take 12-24 for 13 days.
	if age, err := parseDuration(text); err == nil && !strings.Contains(text, "-") {
		return now.Add(-age), now.Add(-age), nil
	}
	return start, end, errors.New("write a day as 2026-12-24, a month as 2026-12, a time as '2026-12-24 18:00' or in RFC 3339, now, today, yesterday, week, month, or an age up to 365d")
}

func (o usageOptions) show(a *app, query gpudev.UsageQuery, usage gpudev.Usage) error {
	rows := make([]usageRow, len(usage.Rows))
	for i, row := range usage.Rows {
		rows[i] = newUsageRow(row)
	}
	var err error
	switch {
	case o.asJSON:
		err = writeJSON(a.stdout, rows)
	case o.asCSV:
		err = writeUsageCSV(a.stdout, query.By, rows)
	case len(rows) > 0:
		err = writeUsageTable(a.stdout, query.By, usage)
		if period := describePeriod(query); period != "" {
			a.say("That is %s.", period)
		}
	case query.Since.IsZero() && query.Until.IsZero():
		a.say("No machine has been used yet. `gpudev run` starts one.")
	default:
		a.say("No machine was used %s.", describePeriod(query))
	}
	if unpriced := usage.Total.UnpricedTime; unpriced > 0 {
		a.say("The price of %s of machine time is not known, so more was spent than this shows. --price or %s gives one to later machines.", formatDuration(unpriced), pricesVariable)
	}
	return err
}

// describePeriod shows how the flags were understood, since 1m is a minute.
func describePeriod(query gpudev.UsageQuery) string {
	const layout = "Mon 2 Jan 2006 15:04 MST"
	var ends []string
	if !query.Since.IsZero() {
		ends = append(ends, "from "+query.Since.Local().Format(layout))
	}
	if !query.Until.IsZero() {
		ends = append(ends, "until "+query.Until.Local().Format(layout))
	}
	return strings.Join(ends, " ")
}

type usageRow struct {
	Key             string     `json:"key"`
	Name            string     `json:"name,omitzero"`
	Pruned          bool       `json:"pruned,omitzero"`
	Spent           gpudev.USD `json:"spent_usd"`
	Machines        int        `json:"machines"`
	Seconds         float64    `json:"seconds"`
	GPUSeconds      float64    `json:"gpu_seconds"`
	UnpricedSeconds float64    `json:"unpriced_seconds"`
}

func newUsageRow(row gpudev.UsageRow) usageRow {
	seconds := func(d time.Duration) float64 { return float64(d.Round(time.Millisecond).Milliseconds()) / 1000 }
	return usageRow{row.Key, row.Name, row.Pruned, row.Spent, row.Machines, seconds(row.Time), seconds(row.GPUTime), seconds(row.UnpricedTime)}
}

func writeUsageCSV(w io.Writer, by gpudev.UsageBy, rows []usageRow) error {
	number := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
	lines := [][]string{{string(by), "name", "spent_usd", "machines", "seconds", "gpu_seconds", "unpriced_seconds"}}
	for _, r := range rows {
		lines = append(lines, []string{
			human.CSVCell(r.Key), human.CSVCell(r.Name), number(float64(r.Spent)), strconv.Itoa(r.Machines),
			number(r.Seconds), number(r.GPUSeconds), number(r.UnpricedSeconds),
		})
	}
	return csv.NewWriter(w).WriteAll(namesOnlyForRuns(by, lines))
}

func writeUsageTable(w io.Writer, by gpudev.UsageBy, usage gpudev.Usage) error {
	nobody := map[gpudev.UsageBy]string{gpudev.ByRun: "(no run)", gpudev.BySweep: "(no sweep)"}[by]
	usage.Total.Key = "Total"
	lines := [][]string{{strings.ToUpper(string(by)), "NAME", "SPENT", "MACHINES", "TIME", "GPU TIME"}}
	for _, r := range slices.Concat(usage.Rows, []gpudev.UsageRow{usage.Total}) {
		spent, gpuTime := r.Spent.String(), "-"
		switch {
		case r.UnpricedTime > 0 && r.Spent == 0:
			spent = "unknown"
		case r.UnpricedTime > 0:
			spent += " + unknown"
		}
		if r.GPUTime > 0 {
			gpuTime = formatDuration(r.GPUTime)
		}
		if r.Pruned {
			r.Name = strings.TrimSpace(r.Name + " (pruned)")
		}
		lines = append(lines, []string{cmp.Or(r.Key, nobody, "(unknown)"), cmp.Or(r.Name, "-"), spent, strconv.Itoa(r.Machines), formatDuration(r.Time), gpuTime})
	}
	return human.Table(w, namesOnlyForRuns(by, lines))
}

func namesOnlyForRuns(by gpudev.UsageBy, lines [][]string) [][]string {
	if by != gpudev.ByRun {
		for i, line := range lines {
			lines[i] = slices.Delete(line, 1, 2)
		}
	}
	return lines
}
