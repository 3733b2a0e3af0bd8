package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

func (a *app) resumeCommand() *cobra.Command {
	var work workFlags
	var detach bool
	cmd := &cobra.Command{
		Use:   "resume RUN [flags] [FILE::FUNCTION | 'SHELL LINE' | -- COMMAND [ARG...]]",
		Short: "Carry an ended run on from its checkpoint, under a new limit",
		Long: `Start a new run from the checkpoint of one that has ended. It has that run's
command, machine and limits, except for those that are given here. The limits
count anew, the code is uploaded as it is now, and the outputs get a new folder.

A run's variables are deleted when it ends, so give them again with --env.`,
		Example: "  gpudev resume run-k4t9 --max-spend 10\n  gpudev resume run-k4t9 --gpu h200 -- python train.py --epochs 20",
		Args:    takes(1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := work.readChanges(cmd, args[1:]); err != nil {
				return err
			}
			return fromProgram(a.resume(cmd.Context(), args[0], &work, detach))
		},
	}
	work.register(cmd)
	for _, name := range []string{"no-upload", "quote-only"} {
		_ = cmd.Flags().MarkHidden(name)
	}
	for _, name := range []string{"dir", "restarts"} {
		cmd.Flags().Lookup(name).DefValue = ""
	}
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "print the new run's id once it has started, and leave it running")
	return cmd
}

// readChanges is read for a resume, in which all that is not given stays zero.
func (f *workFlags) readChanges(cmd *cobra.Command, program []string) (err error) {
	switch {
	case f.noUpload || f.quoteOnly:
		return usagef("resume takes neither --no-upload nor --quote-only")
	case cmd.Flags().Changed("spot") && !f.spec.Spot && f.spec.GPU == "":
		return usagef("to leave spot machines, name the machine again with --gpu")
	case !cmd.Flags().Changed("restarts"):
		f.run.Restarts = 0
	case f.run.Restarts == 0:
		f.run.Restarts = -1
	}
	if !cmd.Flags().Changed("dir") {
		f.run.Dir = ""
	}
	switch {
	case len(program) == 1 && f.isEntry(program[0]):
		f.run.Entry = program[0]
	case len(program) > 0:
		if err := checkCommand(program, cmd.ArgsLenAtDash() == 1); err != nil {
			return err
		}
		f.run.Command = shellLine(program)
	}
	f.run.Env, err = f.env.read()
	return err
}

func (a *app) resume(ctx context.Context, ref string, work *workFlags, detach bool) error {
	earlier, err := a.findRun(ctx, []string{ref})
	if err != nil {
		return err
	}
	info := earlier.Info()
	if work.run.Resume = info.ID; len(a.providerNames) == 0 {
		if err := a.enable(info.Provider); err != nil {
			return err
		}
	}
	client, err := a.open()
	if err != nil {
		return err
	}
	if err := approveResume(ctx, work, info); err != nil {
		return err
	}
	return a.launch(ctx, client, work, detach)
}

// approveResume asks before money is spent, where somebody can answer.
func approveResume(ctx context.Context, work *workFlags, earlier gpudev.RunInfo) error {
	if work.yes || !canAsk() || earlier.EndedAt.IsZero() || earlier.Spent == 0 && work.spec.GPU == "" {
		return nil
	}
	limit := "with no dollar limit"
	if dollars := cmp.Or(work.spec.MaxSpend, earlier.MaxSpend); dollars > 0 {
		limit = "for up to " + dollars.String() + " more"
	}
	machine := cmp.Or(work.spec.GPU, formatGPUs(earlier.GPU, earlier.GPUCount, false)+" on "+earlier.Provider)
	return confirm(ctx, fmt.Sprintf("%s spent %v. Resume it on %s, %s?", earlier.ID, earlier.Spent, machine, limit))
}
