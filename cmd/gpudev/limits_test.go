//go:build linux || darwin

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLimitsAreSetOneByOneAndBindTheNextCommand(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "GPUDEV_PRICES=local=6")
	limits := func() [3]any {
		status := decode[record](t, u.ok("limits", "--json").stdout)
		return [3]any{status["day"].(record)["limit_usd"], status["month"].(record)["limit_usd"], status["gpu_limit"]}
	}
	assert.Contains(t, u.ok("limits").stderr, "gpudev limits set --day")
	assert.Empty(t, u.ok("limits", "set", "--day", "$50", "--gpus", "16").stderr)
	u.ok("limits", "set", "--month", "1,000", "--gpus", "none")
	assert.Equal(t, [3]any{50.0, 1000.0, nil}, limits())

	u.ok("limits", "set", "--month", "20")
	assert.Subset(t, decode[record](t, u.ok("limits", "--json").stdout)["day"], record{"left_usd": 20.0}, "the month has no more")
	u.ok("limits", "set", "--month", "1000")

	u.ok("reserve", "--name", "dev", "--duration", "2h")
	assert.Contains(t, u.ok("limits").stdout, "1 live machine, at $6.00 an hour")
	assert.Contains(t, u.ok("limits", "set", "--day", "5").stderr, "may take today to $12.00, past the limit of $5.00")
	assert.Contains(t, u.exits(exitFailure, "reserve").stderr, "`gpudev limits set`")
	u.ok("cancel", "dev")

	u.ok("limits", "set", "--day", "none", "--month", "None")
	assert.Equal(t, [3]any{}, limits())
}

func TestAnAttachedRunWithNoLimitOfItsOwnHoldsAnHour(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "GPUDEV_PRICES=local=6")
	u.ok("limits", "set", "--day", "500")
	wait, open := u.gate()
	run := u.start("run", "echo begun; "+wait)
	run.await("begun\n")
	day := decode[record](t, u.ok("limits", "--json").stdout)["day"].(record)
	assert.InDelta(t, 6, day["held_usd"], 1)
	open()
	run.exits(0)
}

func TestAMistakeInLimitsOrUsageChangesNothing(t *testing.T) {
	u := newUser(t)
	for line, want := range map[string]string{
		"limits set":                            "give --day, --month or --gpus",
		"limits sett":                           "did you mean set",
		"limits set --month 9 --day 0":          "write none",
		"limits set --gpus 0":                   "write none",
		"limits set --gpus -1":                  "above 0, or none",
		"limits set --day 9999999999999":        "--day",
		"usage --by week":                       "none of day, month",
		"usage --since 12-24":                   "write a day as",
		"usage --since today --until yesterday": "--until is not after --since",
		"usage --csv --json":                    "rule each other out",
	} {
		assert.Contains(t, u.exits(exitUsage, strings.Fields(line)...).stderr, want, line)
	}
	assert.Contains(t, u.ok("limits").stderr, "No limit is set")
	assert.Contains(t, u.ok("usage").stderr, "`gpudev run`")
	assert.Contains(t, u.ok("usage", "--since", "2028-01").stderr, "from Sat 1 Jan 2028 00:00")
	assert.Equal(t, outcome{stdout: "[]\n"}, u.ok("usage", "--json"))
}

func TestUsageAgreesWithTheRunsAndOutlastsThem(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "GPUDEV_PRICES=local=3600")
	u.ok("run", "--name", "=1+1", "true")
	u.ok("sweep", "--name", "lr", "--grid", "N=1,2", "--reuse", "--parallel", "1", "true")
	want := map[any]any{}
	for _, run := range u.records("runs") {
		want[run["id"]] = run["spent_usd"]
	}
	sweep := u.only("sweeps")
	require.Len(t, strings.Fields(u.ok("runs", "prune", "--older-than", "0", "--outputs").stdout), 3)

	spent := func(by string) map[any]any {
		rows := map[any]any{}
		for _, row := range u.records("usage", "--by", by) {
			rows[row["key"]] = row["spent_usd"]
		}
		return rows
	}
	assert.Subset(t, spent("run"), want)
	assert.Equal(t, sweep["spent_usd"], spent("sweep")["lr"])
	assert.Contains(t, u.ok("usage", "--by", "run").stdout, "=1+1 (pruned)")
	assert.Contains(t, u.ok("usage", "--by", "run", "--csv").stdout, ",'=1+1,")
	assert.Regexp(t, `^PROVIDER +SPENT .*\nlocal +\$\d+\.00 +2 .*\nTotal `, u.ok("usage", "--by", "provider", "--since", "2d").stdout)
}

func TestAPeriodIsReadInTheLocalZone(t *testing.T) {
	zone := time.FixedZone("", -5*3600)
	now := time.Date(2027, 1, 1, 22, 0, 0, 0, zone)
	for text, want := range map[string]string{
		"today":                "01 Jan 27 00:00 to 02 Jan 27 00:00",
		"Yesterday":            "31 Dec 26 00:00 to 01 Jan 27 00:00",
		"month":                "01 Jan 27 00:00 to 01 Feb 27 00:00",
		"this week":            "28 Dec 26 00:00 to 04 Jan 27 00:00",
		"now":                  "01 Jan 27 22:00 to 01 Jan 27 22:00",
		"2026-12-24 18:00":     "24 Dec 26 18:00 to 24 Dec 26 18:00",
		"2026-12":              "01 Dec 26 00:00 to 01 Jan 27 00:00",
		"2026-2-28":            "28 Feb 26 00:00 to 01 Mar 26 00:00",
		"7d":                   "25 Dec 26 22:00 to 25 Dec 26 22:00",
		"2026-12-24T12:00:00Z": "24 Dec 26 07:00 to 24 Dec 26 07:00",
	} {
		start, end, err := parsePeriod(text, now)
		require.NoError(t, err)
		assert.Equal(t, want, start.In(zone).Format("02 Jan 06 15:04 to ")+end.In(zone).Format("02 Jan 06 15:04"), text)
	}
}
