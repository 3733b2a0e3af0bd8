package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

func (a *app) sweepCommand() *cobra.Command {
	f := new(sweepFlags)
	cmd := &cobra.Command{
		Use:   "sweep [flags] (FILE::FUNCTION | 'SHELL LINE' | -- COMMAND [ARG...])",
		Short: "Run a grid or a search of trials, and rank the results",
		Long: `Do what "run" does for each combination of the --grid values, which a trial gets as
environment variables, and as the function's parameters of those names. The status
goes to stderr, and a ranked table to stdout: see "gpudev sweeps show --help".

With --range or --trials it is a search: each trial's values are chosen from the
results so far, until --trials or --max-spend is reached. On a free machine, only
--trials can end it.

Each trial gets a folder of its own for its outputs. To resume a sweep, give its
command again with the same --name; it goes on with the code that it started with,
and its outputs join the earlier ones. To end a sweep from elsewhere, use "sweeps stop";
after "cancel" of one of its machines, it goes on with another.

The quote's last line is for the whole sweep. Reused machines are also billed between
trials, so with --reuse only --max-spend gives a total.

Ctrl-C stops the trials, fetches their outputs and releases their machines. The exit
status is 1 if a trial failed, or if none reported the metric that you named.`,
		Example: `  gpudev sweep --grid LR=0.01,0.001 --grid BATCH=32,64 --minimize loss train.py::run
  gpudev sweep --grid SEED=1,2,3 --max-spend 20 'python train.py --seed $SEED'
  gpudev sweep --range LR=log:1e-5:1e-1 --max-spend 20 --reuse --stop-early train.py::run`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkMeantSweeps(cmd); err != nil {
				return err
			}
			if err := f.read(cmd, args); err != nil {
				return err
			}
			a.noticeLiteralWords(args, f.space.variables())
			// A sweep that is resumed has its own code, whatever has become of the folder.
			if err := a.declare(cmd, &f.workFlags); err != nil && f.spec.Name == "" {
				return err
			}
			return a.sweep(cmd.Context(), f)
		},
	}
	f.register(cmd)
	return cmd
}

func (a *app) sweep(ctx context.Context, f *sweepFlags) error {
	if f.trialLimit > 0 {
		a.names["Spec.MaxSpend"] = "--trial-max-spend"
	}
	if len(f.space.ranges) > 0 {
		a.names["Trial.Env"] = "--grid or --range"
	}
	if f.maximize != "" {
		a.names["SweepSpec.Metric"] = "--maximize"
	}
	client, err := a.openFor(&f.machineFlags)
	if err != nil {
		return err
	}
	if err := a.checkSearchEnds(ctx, f.order()); err != nil {
		return err
	}
	if f.quoteOnly {
		return a.showQuote(ctx, f.order())
	}
	if err := a.approve(ctx, &f.machineFlags, f.order()); err != nil {
		return err
	}
	if f.spec.Name != "" && f.run.OutputDir == "" {
		f.run.OutputDir = a.earlierOutputs(ctx, f.spec.Name)
	}
	if f.detach && f.spec.Name == "" {
		f.spec.Name = "sweep-" + strings.ToLower(rand.Text()[:6])
	}
	tidy, err := f.placeOutputs()
	if err != nil {
		return err
	}
	if f.detach {
		sweep, err := client.StartSweep(ctx, f.sweepSpec())
		if err != nil {
			tidy()
			return err
		}
		return a.handOverSweep(ctx, sweep)
	}
	defer tidy()

	spec := f.sweepSpec()
	board := newBoard(len(spec.Trials))
	spec.OnTrial, spec.OnProgress = board.update, board.progress
	if f.showLogs {
		spec.Run.Stdout, spec.Run.Stderr = board, board
	}
	undo := a.showWith(board.hear)
	done := a.onInterrupt(ctx, "Stopping: fetching the outputs, then releasing the machines…")
	results, err := client.Sweep(ctx, spec)
	done()
	board.close()
	undo()
	if len(results) == 0 {
		return err
	}
	err = errors.Join(a.showRanked(results, spec.Metric, spec.Order, f.format), sweepFailure(results, err))
	if ctx.Err() != nil && spec.Name != "" {
		a.sayHowToResume(spec.Name)
	}
	return err
}

// checkSearchEnds leaves a quote that fails to the sweep, which may wait for a machine.
func (a *app) checkSearchEnds(ctx context.Context, o order) error {
	if o.sweep.trials > 0 {
		return nil
	}
	if quote, err := a.client.Quote(ctx, o.spec); err == nil && quote.Offer.PriceKnown && quote.HourlyPrice == 0 {
		return usagef("the machine on %s is free, so --max-spend would never end the search; give --trials, or a price with --price", quote.Offer.Provider)
	}
	return nil
}

// earlierOutputs is the folder that a sweep's trials have so far, or "". Resuming it reports what cannot be read.
func (a *app) earlierOutputs(ctx context.Context, name string) string {
	sweep, err := a.findSweep(ctx, name)
	if err != nil {
		return ""
	}
	results, _ := sweep.Results(ctx)
	for _, result := range slices.Backward(results) {
		if dir := filepath.Dir(result.OutputDir); filepath.Base(result.OutputDir) == result.Name && exists(dir) {
			return dir
		}
	}
	return ""
}

// handOverSweep stops a sweep whose name reaches nobody.
func (a *app) handOverSweep(ctx context.Context, sweep *gpudev.Sweep) error {
	name := sweep.Info().Name
	if _, err := fmt.Fprintln(a.stdout, name); err != nil || ctx.Err() != nil {
		return errors.Join(err, ctx.Err(), sweep.Stop(context.WithoutCancel(ctx)))
	}
	a.say("See it with `gpudev sweeps show %[1]s`, or end it with `gpudev sweeps stop %[1]s`.", quoteWord(name))
	return nil
}
