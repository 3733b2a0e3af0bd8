package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const limitsExample = "gpudev limits set --day 50 --month 500 --gpus 16"

func (a *app) limitsCommand() *cobra.Command {
	var asJSON bool
	cmd := parentCommand("limits", "Show or set the limits for a day, a month and GPUs at once", a.setLimitsCommand())
	cmd.Long = `Show the limits that bind every client of this state folder, and what is left of them.

HELD is what the live machines could still cost until their deadlines. It is set aside,
so that the limits hold even if this computer is switched off. A machine that ends
early frees the rest.`
	cmd.Example = "  " + limitsExample
	refuse := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			if slices.Contains([]string{"clear", "unset", "remove", "rm", "delete", "reset"}, args[0]) {
				return usagef("to remove a limit, set it to none: gpudev limits set --day none --month none --gpus none")
			}
			return refuse(cmd, args)
		}
		client, err := a.open()
		if err != nil {
			return err
		}
		status, err := client.Limits(cmd.Context())
		if err != nil {
			return err
		}
		if asJSON {
			return writeJSON(a.stdout, newLimitsJSON(status))
		}
		err = writeLimits(a.stdout, status)
		if status.Limits == (gpudev.Limits{}) {
			a.say("No limit is set. To set some: %s", limitsExample)
		}
		return err
	}
	cmd.SuggestFor = []string{"budget", "quota", "cap"}
	cmd.SetFlagErrorFunc(func(called *cobra.Command, err error) error {
		if called == cmd {
			return usagef("%v; to set a limit, write: %s", err, limitsExample)
		}
		return flagError(called, err)
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

func (a *app) setLimitsCommand() *cobra.Command {
	var typed gpudev.Limits
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Change the limits that are given, and keep the others",
		Long: `Change the limits that are given, and keep the others; "none" removes one.
Days and months end at this computer's midnight. Live machines keep their deadlines.`,
		Example: "  " + limitsExample + "\n  gpudev limits set --day none",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			given := cmd.Flags().Changed
			if !given("day") && !given("month") && !given("gpus") {
				return usagef("give --day, --month or --gpus, as in: %s", limitsExample)
			}
			client, err := a.open()
			if err != nil {
				return err
			}
			err = client.UpdateLimits(cmd.Context(), func(limits *gpudev.Limits) {
				if given("day") {
					limits.Day = typed.Day
				}
				if given("month") {
					limits.Month = typed.Month
				}
				if given("gpus") {
					limits.GPUs = typed.GPUs
				}
			})
			if err != nil {
				return err
			}
			status, err := client.Limits(cmd.Context())
			if err != nil {
				return fmt.Errorf("the limits are set, but: %w", err)
			}
			err = writeLimits(a.stdout, status)
			a.warnOfLimits(status)
			return err
		},
	}
	cmd.Flags().Var(periodLimitFlag{&typed.Day}, "day", "the most to spend in a day, or none")
	cmd.Flags().Var(periodLimitFlag{&typed.Month}, "month", "the most to spend in a calendar month, or none")
	cmd.Flags().Var(gpuLimitFlag{&typed.GPUs}, "gpus", "the most GPUs to have at once, or none")
	return cmd
}

// warnOfLimits tells what a new limit cannot undo.
func (a *app) warnOfLimits(status gpudev.LimitStatus) {
	limits := status.Limits
	period := func(name string, limit gpudev.USD, s gpudev.Spending) {
		switch {
		case limit == 0:
		case s.Spent+s.Held > limit && s.Held > 0:
			a.say("Live machines keep their deadlines, and may take %s to %v, past the limit of %v. `gpudev list` shows them, and `gpudev cancel` ends one.", name, s.Spent+s.Held, limit)
		case s.Spent >= limit:
			a.say("%v is spent %s already, so no paid machine starts before %s.", s.Spent, name, formatReset(s.ResetsAt))
		}
	}
	period("today", limits.Day, status.Day)
	period("this month", limits.Month, status.Month)
	if limits.GPUs > 0 && status.GPUs > limits.GPUs {
		a.say("Live machines have %d GPUs, and keep them. New work waits until it fits within %d.", status.GPUs, limits.GPUs)
	}
	if limits.Month > 0 && limits.Day > limits.Month {
		a.say("The day's limit is above the month's, so it has no effect.")
	}
}

// The library counts amounts in this range.
const leastDollars, mostDollars = 1e-6, 1e9

var errZeroLimit = errors.New("0 could mean no limit or no work; write none to remove the limit, or a number above 0")

func meansNone(text string) bool {
	return slices.Contains([]string{"none", "off", "unlimited"}, fold(text))
}

// periodLimitFlag is dollars, or 0 for none.
type periodLimitFlag struct{ value *gpudev.USD }

func (f periodLimitFlag) Type() string { return "dollars" }

func (f periodLimitFlag) String() string { return (*limitFlag)(f.value).String() }

func (f periodLimitFlag) Set(text string) (err error) {
	if meansNone(text) {
		*f.value = 0
		return nil
	}
	switch *f.value, err = parseDollars(text); {
	case err != nil || *f.value > mostDollars:
		return errors.New("write only the dollars, such as 50 or 0.50, or none")
	case *f.value < leastDollars: // the shell turns $50 into 0
		return fmt.Errorf("%w (quote a $, or the shell eats it)", errZeroLimit)
	}
	return nil
}

// gpuLimitFlag is a number of GPUs, or 0 for none.
type gpuLimitFlag struct{ value *int }

func (f gpuLimitFlag) Type() string { return "number" }

func (f gpuLimitFlag) String() string { return formatCount(*f.value, "") }

func (f gpuLimitFlag) Set(text string) error {
	if meansNone(text) {
		*f.value = 0
		return nil
	}
	if err := (countFlag{f.value, 0}).Set(text); err != nil {
		return errors.New("write a whole number above 0, or none")
	}
	if *f.value == 0 {
		return errZeroLimit
	}
	return nil
}

func formatReset(t time.Time) string { return t.Local().Format("Mon 2 Jan 15:04") }

func writeLimits(w io.Writer, status gpudev.LimitStatus) error {
	period := func(name string, limit gpudev.USD, s gpudev.Spending) []string {
		line := []string{name, "none", s.Spent.String(), s.Held.String(), "-", formatReset(s.ResetsAt)}
		if limit > 0 {
			line[1], line[4] = limit.String(), s.Left.String()
		}
		return line
	}
	limits, gpusLeft := status.Limits, "-"
	if limits.GPUs > 0 {
		gpusLeft = strconv.Itoa(max(limits.GPUs-status.GPUs, 0))
	}
	err := human.Table(w, [][]string{
		strings.Split("\tLIMIT\tSPENT\tHELD\tLEFT\tRESETS", "\t"),
		period("Today", limits.Day, status.Day),
		period("This month", limits.Month, status.Month),
		{"GPUs", cmp.Or(formatCount(limits.GPUs, ""), "none"), "-", strconv.Itoa(status.GPUs), gpusLeft, "-"},
	})
	if err == nil && status.Machines > 0 {
		_, err = fmt.Fprintf(w, "\n%s, at %v an hour\n", human.Count(status.Machines, "live machine"), status.HourlyPrice)
	}
	return err
}

// limitsJSON has null for a limit that is not set, and for what is left of it.
type limitsJSON struct {
	Day         spendingJSON `json:"day"`
	Month       spendingJSON `json:"month"`
	GPULimit    *int         `json:"gpu_limit"`
	GPUs        int          `json:"gpus"`
	Machines    int          `json:"machines"`
	HourlyPrice gpudev.USD   `json:"hourly_usd"`
}

type spendingJSON struct {
	Limit    *gpudev.USD `json:"limit_usd"`
	Spent    gpudev.USD  `json:"spent_usd"`
	Held     gpudev.USD  `json:"held_usd"`
	Left     *gpudev.USD `json:"left_usd"`
	ResetsAt time.Time   `json:"resets_at"`
}

func newLimitsJSON(status gpudev.LimitStatus) limitsJSON {
	period := func(limit gpudev.USD, s gpudev.Spending) spendingJSON {
		out := spendingJSON{Spent: s.Spent, Held: s.Held, ResetsAt: s.ResetsAt}
		if limit > 0 {
			out.Limit, out.Left = &limit, &s.Left
		}
		return out
	}
	out := limitsJSON{
		Day: period(status.Limits.Day, status.Day), Month: period(status.Limits.Month, status.Month),
		GPUs: status.GPUs, Machines: status.Machines, HourlyPrice: status.HourlyPrice,
	}
	if status.Limits.GPUs > 0 {
		out.GPULimit = &status.Limits.GPUs
	}
	return out
}
