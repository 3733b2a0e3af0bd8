package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

type evalFlags struct {
	workFlags
	model, like        string
	minimize, maximize string
	detach, asJSON     bool
}

func (a *app) evalCommand() *cobra.Command {
	f := new(evalFlags)
	cmd := &cobra.Command{
		Use:   "eval NAME[@VERSION] [flags] (FILE::FUNCTION | 'SHELL LINE' | -- COMMAND [ARG...])",
		Short: "Score a version of a model, and rank it among the others",
		Long: `Do what "run" does, with the version in the folder "model" of the working folder,
and keep the result with the version.

Stdout ends with a row for each version that the same evaluation has scored, best
first. Other code, arguments, variables or inputs make another evaluation, whose
scores are ranked apart. --like repeats an earlier one with the code it had then.`,
		Example: `  gpudev eval resnet@3 eval.py::run
  gpudev eval resnet --gpu h100 --max-spend 1 --maximize accuracy -- python eval.py
  gpudev eval resnet@4 --like run-k4t9`,
		Args:              takes(1, anyNumber),
		ValidArgsFunction: a.completeModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.read(cmd, args); err != nil {
				return err
			}
			return fromProgram(a.eval(cmd, f))
		},
	}
	f.register(cmd)
	return cmd
}

func (f *evalFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.minimize, "minimize", "", "rank by this `metric`, lowest first (default: loss, if there is one)")
	flags.StringVar(&f.maximize, "maximize", "", "rank by this `metric`, highest first")
	flags.StringVar(&f.like, "like", "", "take the code and settings of this earlier evaluation's `run`")
	flags.BoolVarP(&f.detach, "detach", "d", false, "print the run's id once it has started, and leave it running")
	flags.BoolVar(&f.asJSON, "json", false, "print the ranking, or the quote, as JSON; the program's stdout goes to stderr")
	f.workFlags.register(cmd)
	showDefaultDuration(cmd)
}

func (f *evalFlags) read(cmd *cobra.Command, args []string) error {
	typed := cmd.Flags().Changed
	f.model = args[0]
	switch {
	case cmd.ArgsLenAtDash() == 0 || strings.Contains(f.model, "::"):
		return usagef("name the model first, as in: gpudev eval resnet@3 eval.py::run")
	case f.minimize != "" && f.maximize != "":
		return usagef("--minimize and --maximize rule each other out")
	case f.detach && f.asJSON && typed("json") && !f.quoteOnly:
		return usagef("--detach prints no ranking; `gpudev model show NAME --json` has the score afterwards")
	case !typed("like"):
		return f.workFlags.read(cmd, args[1:])
	case f.like == "":
		return usagef("--like is empty; `gpudev model show NAME` lists the runs that have scored a version")
	case f.noUpload || f.quoteOnly:
		return usagef("--like goes with neither --no-upload nor --quote-only")
	}
	return f.readChanges(cmd, args[1:])
}

func (f *evalFlags) evalSpec() gpudev.EvalSpec {
	spec := gpudev.EvalSpec{Model: f.model, Run: f.run, Metric: cmp.Or(f.minimize, f.maximize)}
	spec.Run.Spec = f.spec
	if f.maximize != "" {
		spec.Order = gpudev.HighestFirst
	}
	return spec
}

func (a *app) eval(cmd *cobra.Command, f *evalFlags) error {
	ctx := cmd.Context()
	if f.maximize != "" {
		a.names["EvalSpec.Metric"] = "--maximize"
	}
	a.names["RunSpec.Rerun"] = "--like"
	if f.like != "" {
		return a.evalLike(ctx, f)
	}
	if err := a.declare(cmd, &f.workFlags); err != nil {
		return err
	}
	client, err := a.openFor(&f.machineFlags)
	if err != nil {
		return err
	}
	wanted := runOrder(f.spec, f.detach, f.asJSON)
	if f.quoteOnly {
		return a.showQuote(ctx, wanted)
	}
	if err := a.approve(ctx, &f.machineFlags, wanted); err != nil {
		return err
	}
	return a.launchEval(ctx, client, f)
}

func (a *app) evalLike(ctx context.Context, f *evalFlags) error {
	earlier, err := a.findRun(ctx, "eval", []string{f.like})
	if errors.Is(err, gpudev.ErrNotFound) {
		return fmt.Errorf("%w: no run %.80q is in this state folder, and --like needs the code that is kept there; "+
			"to be ranked with a teammate's scores, evaluate with the same files and arguments", gpudev.ErrNotFound, f.like)
	} else if err != nil {
		return err
	}
	if earlier.Evaluates() == "" {
		return usagef("--like takes an evaluation, and %s is none; `gpudev model show NAME` lists those of a version", earlier.ID())
	}
	client, err := a.prepareRepeat(ctx, "rerun", earlier.ID(), &f.workFlags)
	if err != nil {
		return err
	}
	return a.launchEval(ctx, client, f)
}

// launchEval makes an evaluation that has been approved.
func (a *app) launchEval(ctx context.Context, client *gpudev.Client, f *evalFlags) error {
	tidy, err := f.placeOutputs()
	if err != nil {
		return err
	}
	spec := f.evalSpec()
	defer a.onInterrupt(ctx, "Stopping: fetching the outputs, then releasing the machine…")()

	if f.detach {
		run, err := client.StartEvaluation(ctx, spec)
		if err != nil {
			tidy()
			return err
		}
		return a.handOver(ctx, run)
	}
	defer tidy()
	output := &lineEnder{Writer: lossy{a.stdout}}
	if f.asJSON {
		output.Writer = lossy{a.stderr}
	}
	spec.Run.Stdout, spec.Run.Stderr = output, lossy{a.stderr}
	result, err := client.Evaluate(ctx, spec)
	if len(result.Ranking) == 0 {
		return a.conclude(result.Run, err)
	}
	_ = output.endLine() // conclude reports what stdout has lost
	err = a.conclude(result.Run, err)
	return errors.Join(err, a.showRanking(result, f.asJSON))
}

// lineEnder knows whether what went through it ended in the middle of a line.
type lineEnder struct {
	io.Writer
	midLine bool
}

func (w *lineEnder) Write(data []byte) (int, error) {
	if len(data) > 0 {
		w.midLine = data[len(data)-1] != '\n'
	}
	return w.Writer.Write(data)
}

func (w *lineEnder) endLine() (err error) {
	if w.midLine {
		_, err = w.Write([]byte{'\n'})
	}
	return err
}

// showRanking keeps the header off stdout, so that every line which follows the program's is a version.
func (a *app) showRanking(result gpudev.EvalResult, asJSON bool) error {
	table := [][]string{{"MODEL", result.Metric, "RUN", "SCORED", "OTHER METRICS"}}
	rows, reported := make([]evaluationRow, len(result.Ranking)), false
	for i, evaluation := range result.Ranking {
		rows[i] = newEvaluationRow(evaluation)
		score := "-"
		if value, found := evaluation.Metric(result.Metric); found {
			score, reported = formatScore(value), true
		}
		others := maps.Clone(evaluation.Origin.Metrics)
		delete(others, result.Metric)
		table = append(table, []string{
			evaluation.Model, score, evaluation.Origin.Run, formatAge(evaluation.EndedAt), cmp.Or(human.Shorten(formatMetrics(others), 60), "-"),
		})
	}
	switch {
	case !reported:
		a.say("Not ranked, since no version reported %q; --minimize or --maximize names the metric.", result.Metric)
	case result.Order == gpudev.HighestFirst:
		a.say("Ranked by %s, highest first.", result.Metric)
	default:
		a.say("Ranked by %s, lowest first.", result.Metric)
	}
	if asJSON {
		return writeJSON(a.stdout, rows)
	}
	var text bytes.Buffer
	if err := human.Table(&text, table); err != nil {
		return err
	}
	header, versions, _ := strings.Cut(text.String(), "\n")
	fmt.Fprintln(os.Stderr, header)
	_, err := io.WriteString(a.stdout, versions)
	return err
}
