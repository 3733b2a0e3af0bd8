package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

func (a *app) sweepsCommand() *cobra.Command {
	shown := listing{header: "SWEEP\tSTATUS\tSTARTED\tTRIALS\tRUNNING\tFAILED\tSPENT\tBEST\tBEST TRIAL", none: "No named sweeps."}
	cmd := &cobra.Command{
		Use:   "sweeps",
		Short: "List, show and stop named sweeps",
		Long: `List the sweeps that were given a --name, or detached, from this state folder.

  active       a process is running it, or it is detached
  interrupted  its command was killed; "sweeps stop" ends any machines that are left
  stopped      it ended with trials left, as after Ctrl-C
  ended        it has no trials left

To resume one, give its "gpudev sweep" command again, with its --name.`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usagef("write `gpudev sweeps show NAME` or `gpudev sweeps stop NAME`; `gpudev sweep` starts a sweep")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			sweeps, listErr := client.Sweeps(cmd.Context())
			return list(a, shown, sweeps, func(sweep *gpudev.Sweep) sweepRow { return newSweepRow(sweep.Info()) }, listErr)
		},
	}
	shown.register(cmd)
	cmd.AddCommand(a.showSweepCommand(), a.stopSweepCommand())
	return cmd
}

type sweepRow struct {
	Name      string             `json:"name"`
	Status    gpudev.SweepStatus `json:"status"`
	Metric    string             `json:"metric"`
	Maximize  bool               `json:"maximize"`
	Planned   int                `json:"planned,omitzero"`
	Running   int                `json:"running"`
	Succeeded int                `json:"succeeded"`
	Stopped   int                `json:"stopped"`
	Failed    int                `json:"failed"`
	Best      string             `json:"best,omitempty"`
	BestValue *sample            `json:"best_value,omitempty"`
	Spent     gpudev.USD         `json:"spent_usd"`
	MaxSpend  gpudev.USD         `json:"max_spend_usd,omitzero"`
	TimeLeft  float64            `json:"seconds_left,omitzero"`
	CreatedAt time.Time          `json:"created_at"`
}

func newSweepRow(info gpudev.SweepInfo) sweepRow {
	r := sweepRow{
		Name: info.Name, Status: info.Status, Metric: cmp.Or(info.Metric, defaultMetric), Maximize: info.Order == gpudev.HighestFirst,
		Planned: info.Planned, Running: info.Running, Succeeded: info.Succeeded, Stopped: info.Stopped, Failed: info.Failed,
		Best: info.Best, Spent: info.Spent, MaxSpend: info.MaxSpend, TimeLeft: info.TimeLeft.Seconds(), CreatedAt: info.CreatedAt,
	}
	if info.Best != "" {
		r.BestValue = new(sample(info.BestValue))
	}
	return r
}

func (r sweepRow) cells() []string {
	best := ""
	if r.BestValue != nil {
		best = r.Metric + " " + r.BestValue.String()
	}
	return []string{
		r.Name, string(r.Status), formatAge(r.CreatedAt), formatProgress(r.Succeeded+r.Stopped+r.Failed, r.Planned),
		strconv.Itoa(r.Running), strconv.Itoa(r.Failed), formatSpent(r.Spent, r.MaxSpend), best, r.Best,
	}
}

func (a *app) findSweep(ctx context.Context, name string) (*gpudev.Sweep, error) {
	client, err := a.open()
	if err != nil {
		return nil, err
	}
	return client.GetSweep(ctx, name)
}

func (a *app) showSweepCommand() *cobra.Command {
	var format resultFormat
	var wait bool
	cmd := &cobra.Command{
		Use:   "show NAME",
		Short: "Print a sweep's ranked results so far",
		Long: `Print a sweep's ranked results so far. The columns are:

  TRIAL       the name that logs, result and telemetry take
  variables   unless the names spell them out; --csv has long values whole
  metrics     each one's last value
  TIME, WAIT  the work, and the wait before the program first started
  RESULT      ok, stopped (early), or the error

In CSV, a variable or metric whose name another column has gets "params." or "metrics."
before it, and terminal escapes are spelt out.

With --wait, stay until it ends, and exit as "sweep" would. Ctrl-C leaves it going.`,
		Example: `  gpudev sweeps show lr-search --wait --csv >results.csv`,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := format.check(); err != nil {
				return err
			}
			sweep, err := a.findSweep(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.showSweep(cmd.Context(), sweep, format, wait)
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for a sweep that has not ended")
	format.register(cmd)
	return cmd
}

func (a *app) showSweep(ctx context.Context, sweep *gpudev.Sweep, format resultFormat, wait bool) error {
	read := sweep.Results
	if wait {
		read = sweep.Wait
	}
	results, err := read(ctx)
	info := sweep.Info()
	if ctx.Err() != nil && info.Status == gpudev.SweepActive {
		a.say("The sweep goes on; `gpudev sweeps stop %s` ends it.", quoteWord(info.Name))
		return ctx.Err()
	}
	if len(results) == 0 && err != nil {
		return err
	}
	if wait {
		err = sweepFailure(results, err)
	}
	a.say("%s (%s): %d running, %s.", info.Name, info.Status, info.Running, describeEnded(info))
	err = errors.Join(a.showRanked(results, info.Metric, info.Order, format), err)
	if info.Status == gpudev.SweepInterrupted {
		a.say("! Its program has gone, and its machines may still be billing: `gpudev sweeps stop %s` ends them.", quoteWord(info.Name))
	}
	if info.Status == gpudev.SweepInterrupted || info.Status == gpudev.SweepStopped {
		a.sayHowToResume(info.Name)
	}
	return err
}

func (a *app) stopSweepCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "stop NAME...",
		Short:   "Stop sweeps, fetch their trials' outputs and release their machines",
		Example: `  gpudev sweeps stop lr-search`,
		Args:    takes(1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			return forEach(args, func(name string) error {
				sweep, err := a.findSweep(cmd.Context(), name)
				if err != nil {
					return err
				}
				complete := sweep.Info().Status == gpudev.SweepEnded
				// Half a stop would leave machines billing.
				if err := sweep.Stop(context.WithoutCancel(cmd.Context())); err != nil {
					return fmt.Errorf("stop %s: %w", name, err)
				}
				if complete {
					a.say("%s had already ended, and its machines are released.", name)
					return nil
				}
				a.say("%s is stopped, and its machines are released.", name)
				a.sayHowToResume(name)
				return nil
			})
		},
	}
}
