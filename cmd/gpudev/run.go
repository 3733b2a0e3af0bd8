package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) runCommand() *cobra.Command {
	var work workFlags
	var detach, asJSON bool
	cmd := &cobra.Command{
		Use:   "run [flags] (FILE::FUNCTION | 'SHELL LINE' | -- COMMAND [ARG...])",
		Short: "Run this folder's code on a machine, and give the machine back",
		Long: `Upload this folder, and run a Python function or a command in it. Then fetch the
outputs and release the machine. What git or a .gpudevignore ignores stays here, and
so do untracked credentials. One word is a shell line; words after -- stay literal.

The program's output goes to stdout and stderr, gpudev's own lines go to stderr, and
the exit status is the program's. It gets no stdin. What the function returns, or the
program writes to the file $GPUDEV_RESULT, is the result. JSON objects appended to
the file $GPUDEV_METRICS are its metrics.

` + howQuoted + `

Ctrl-C stops the run, fetches the outputs and releases the machine. With --detach, a
background process looks after the run: see "gpudev attend --help".`,
		Example: `  gpudev run --gpu h100 train.py::run --max-spend 5.00
  gpudev run --gpu h100 --output model.pt -- python train.py --epochs 3
  gpudev run --spot --checkpoint ckpt 'pip install -e . && python train.py'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if asJSON && !work.quoteOnly {
				return usagef("--json goes with --quote-only; `gpudev result RUN --json` describes a run")
			}
			if err := work.read(cmd, args); err != nil {
				return err
			}
			if err := a.declare(cmd, &work); err != nil {
				return fromProgram(err)
			}
			return fromProgram(a.run(cmd.Context(), &work, detach, asJSON))
		},
	}
	work.register(cmd)
	showDefaultDuration(cmd)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "print the run's id once it has started, and leave it running")
	cmd.Flags().BoolVar(&asJSON, "json", false, "with --quote-only, print the quote as JSON")
	return cmd
}

func (a *app) run(ctx context.Context, work *workFlags, detach, asJSON bool) error {
	client, err := a.openFor(&work.machineFlags)
	if err != nil {
		return err
	}
	wanted := runOrder(work.spec, detach, asJSON)
	if work.quoteOnly {
		return a.showQuote(ctx, wanted)
	}
	if err := a.approve(ctx, &work.machineFlags, wanted); err != nil {
		return err
	}
	return a.launch(ctx, client, work, detach)
}

// launch makes a run that has been approved.
func (a *app) launch(ctx context.Context, client *gpudev.Client, work *workFlags, detach bool) error {
	tidy, err := work.placeOutputs()
	if err != nil {
		return err
	}
	spec := work.run
	spec.Spec = work.spec
	defer a.onInterrupt(ctx, "Stopping: fetching the outputs, then releasing the machine…")()

	if detach {
		run, err := client.StartRun(ctx, spec)
		if err != nil {
			tidy()
			return err
		}
		return a.handOver(ctx, run)
	}
	defer tidy()
	spec.Stdout, spec.Stderr = lossy{a.stdout}, lossy{a.stderr}
	return a.conclude(client.Run(ctx, spec))
}

// conclude ends a command that has shown a run's output, and must not succeed if some was lost.
func (a *app) conclude(result gpudev.RunResult, err error) error {
	a.sayResult(result)
	if lost := a.stdout.lost.Load(); lost != nil && !errors.Is(err, *lost) {
		err = errors.Join(err, fmt.Errorf("%w; `gpudev logs %s` has the output", *lost, result.ID))
	}
	return afterStart(result, err)
}

// handOver stops a run whose id reaches nobody.
func (a *app) handOver(ctx context.Context, run *gpudev.Run) error {
	if _, err := fmt.Fprintln(a.stdout, run.ID()); err != nil || ctx.Err() != nil {
		_, stopErr := run.Stop(context.WithoutCancel(ctx))
		return errors.Join(err, ctx.Err(), stopErr)
	}
	a.say("Follow it with `gpudev logs -f %[1]s`, or end it with `gpudev stop %[1]s`.", run.ID())
	return nil
}

func (a *app) sayResult(result gpudev.RunResult) {
	const longest = 500
	a.sayOutputs(result)
	var value bytes.Buffer
	if json.Compact(&value, result.Value) != nil {
		return
	}
	if text := human.Shorten(value.String(), longest); text != value.String() {
		a.say("Result: %s (`gpudev result %s` prints it all)", text, result.ID)
	} else {
		a.say("Result: %s", text)
	}
}
