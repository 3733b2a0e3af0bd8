package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

type sweepFlags struct {
	workFlags
	sweep                   gpudev.SweepSpec
	axes                    []string
	trialLimit              gpudev.USD
	minimize, maximize      string
	showLogs, asJSON, asCSV bool
}

func (a *app) sweepCommand() *cobra.Command {
	f := &sweepFlags{sweep: gpudev.SweepSpec{Parallel: 4}}
	cmd := &cobra.Command{
		Use:   "sweep --grid NAME=A,B [flags] (FILE::FUNCTION | 'SHELL LINE' | -- COMMAND [ARG...])",
		Short: "Run once for each point of a grid, and rank the results",
		Long: `Do what "run" does for each combination of the --grid values, which a trial gets
as environment variables, and as the function's parameters of those names. The
status goes to stderr, and a ranked table to stdout.

Each trial gets a clone of the --disk, and a folder of its own for its outputs.
Ctrl-C stops the trials, fetches their outputs and releases their machines.
The exit status is 1 unless every trial succeeded.`,
		Example: `  gpudev sweep --grid LR=0.01,0.001 --grid BATCH=32,64 --minimize loss train.py::run
  gpudev sweep --grid SEED=1,2,3 --max-spend 20 'python train.py --seed $SEED'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.read(cmd, args); err != nil {
				return err
			}
			// A sweep that is resumed has its own code, whatever has become of the folder.
			if err := a.declare(cmd, &f.workFlags); err != nil && f.spec.Name == "" {
				return err
			}
			return a.sweep(cmd.Context(), f)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.axes, "grid", nil, "a variable and its values, as `NAME=A,B,C`; repeatable")
	flags.StringVar(&f.minimize, "minimize", "", "rank by this `metric`, lowest first (default: loss, if there is one)")
	flags.StringVar(&f.maximize, "maximize", "", "rank by this `metric`, highest first")
	flags.Var(countFlag{&f.sweep.Parallel, 1}, "parallel", "how many trials run at once")
	flags.Var((*limitFlag)(&f.trialLimit), "trial-max-spend", "the most that one trial may spend")
	flags.BoolVar(&f.sweep.KeepDisks, "keep-disks", false, "keep the trials' clones of the disk")
	flags.BoolVar(&f.showLogs, "logs", false, "show the trials' output, on stderr")
	flags.BoolVar(&f.asJSON, "json", false, "print the results, or the quote, as JSON")
	flags.BoolVar(&f.asCSV, "csv", false, "print the results as CSV")
	f.register(cmd)
	flags.Lookup("name").Usage = "a `name`; given again, it resumes the sweep"
	flags.Lookup("disk").Usage = "the `name` of a disk, of which each trial gets a clone"
	flags.Lookup("duration").Usage = "end each trial after this long (default 24h)"
	flags.Lookup("max-spend").Usage = "the most that all trials together may spend"
	return cmd
}

func (f *sweepFlags) read(cmd *cobra.Command, args []string) (err error) {
	switch {
	case f.minimize != "" && f.maximize != "":
		return usagef("--minimize and --maximize rule each other out")
	case f.asJSON && f.asCSV:
		return usagef("--json and --csv rule each other out")
	}
	if cmd.ArgsLenAtDash() != 0 {
		if err := checkStrayValues(f.axes, args); err != nil {
			return err
		}
	}
	if f.sweep.Trials, err = parseGrid(f.axes); err != nil {
		return err
	}
	return f.workFlags.read(cmd, args)
}

func (f *sweepFlags) order() order {
	trial := f.spec
	trial.MaxSpend, trial.Duration = cmp.Or(f.trialLimit, f.spec.MaxSpend), cmp.Or(trial.Duration, defaultRunDuration)
	n := len(f.sweep.Trials)
	atOnce := min(n, f.sweep.Parallel)
	return order{spec: trial, atOnce: atOnce, asJSON: f.asJSON, total: func(quote gpudev.Quote) string {
		text := fmt.Sprintf("%s, %d at a time", count(n, "trial"), atOnce)
		if total := quote.MaxCost * gpudev.USD(n); total > 0 {
			text += fmt.Sprintf(": at most %v in all", min(total, cmp.Or(f.spec.MaxSpend, total)))
		}
		return text
	}}
}

func (a *app) sweep(ctx context.Context, f *sweepFlags) error {
	if f.trialLimit > 0 {
		a.names["Spec.MaxSpend"] = "--trial-max-spend"
	}
	client, err := a.openFor(&f.machineFlags)
	if err != nil {
		return err
	}
	if f.quoteOnly {
		return a.showQuote(ctx, f.order())
	}
	if err := a.approve(ctx, &f.machineFlags, f.order()); err != nil {
		return err
	}
	tidy, err := f.placeOutputs()
	if err != nil {
		return err
	}
	defer tidy()

	board := newBoard(len(f.sweep.Trials))
	spec := f.sweep
	spec.Run, spec.Name, spec.MaxSpend, spec.OnTrial = f.run, f.spec.Name, f.spec.MaxSpend, board.update
	spec.Run.Spec = f.spec
	spec.Run.Spec.Name, spec.Run.Spec.MaxSpend = "", f.trialLimit
	if f.declaredImage {
		spec.Run.Spec.Image = "" // a resumed sweep takes that of its stored code
	}
	if f.showLogs {
		spec.Run.Stdout, spec.Run.Stderr = board, board
	}
	undo := a.showWith(board.hear)
	done := a.onInterrupt(ctx, "Stopping: fetching the outputs, then releasing the machines…")
	results, err := client.Sweep(ctx, spec)
	done()
	board.close()
	undo()
	if results == nil {
		return err
	}
	return a.reportSweep(f, results)
}

func (a *app) reportSweep(f *sweepFlags, results []gpudev.RunResult) error {
	metric, direction, end := cmp.Or(f.minimize, f.maximize, "loss"), gpudev.LowestFirst, "lowest"
	if f.maximize != "" {
		direction, end = gpudev.HighestFirst, "highest"
	}
	reported := slices.ContainsFunc(results, func(r gpudev.RunResult) bool {
		_, found := r.Metric(metric)
		return found
	})
	if reported {
		a.say("Ranked by %s, %s first.", metric, end)
	} else {
		a.say("Not ranked, since no trial reported %q; --minimize or --maximize names the metric.", metric)
	}

	var err error
	switch ranked := briefResults(gpudev.Rank(results, metric, direction)); {
	case f.asJSON:
		err = gpudev.WriteJSON(a.stdout, ranked)
	case f.asCSV:
		err = gpudev.WriteCSV(a.stdout, ranked)
	default:
		err = gpudev.WriteTable(a.stdout, ranked)
	}
	for _, dir := range outputFolders(results) {
		a.sayOutputs(dir)
	}
	return errors.Join(err, sweepFailure(results))
}

// outputFolders are several after a resume, since a trial's outputs stay where its run put them.
func outputFolders(results []gpudev.RunResult) (dirs []string) {
	for _, result := range results {
		dir := result.OutputDir
		if filepath.Base(dir) == result.Name {
			dir = filepath.Dir(dir)
		}
		if dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// sweepFailure tells of the first failure, and of every machine that may be left.
func sweepFailure(results []gpudev.RunResult) error {
	failed := slices.DeleteFunc(slices.Clone(results), func(r gpudev.RunResult) bool { return r.Err == nil })
	if len(failed) == 0 {
		return nil
	}
	parts := []error{fmt.Errorf("%d of %s did not succeed", len(failed), count(len(results), "trial"))}
	for i, result := range failed {
		if i == 0 || errors.Is(result.Err, gpudev.ErrUnconfirmed) {
			parts = append(parts, eachPart(brief(result.ID, result.Err), func(part error) error {
				return startedError{fmt.Errorf("%s: %w", result.Name, part)}
			}))
		}
	}
	if failed[0].Attempts > 0 {
		parts = append(parts, fmt.Errorf("`gpudev logs %s` prints its output", failed[0].ID))
	}
	return errors.Join(parts...)
}
