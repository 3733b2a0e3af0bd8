package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

const repeatArguments = " RUN [flags] [FILE::FUNCTION | 'SHELL LINE' | -- COMMAND [ARG...]]"

const repeatRules = `It has that run's stored code, command, machine and limits, except for what is
given here; --dir takes a folder as it is now. The limits count anew, and the
outputs get a new folder.

A run's variables are deleted when it ends. Give them again with --env or
--env-file, or type them when asked. A value that gpudev.toml or its env file
still has is taken from there.`

func (a *app) resumeCommand() *cobra.Command {
	return a.repeatCommand(&cobra.Command{
		Use:     "resume" + repeatArguments,
		Short:   "Carry an ended run on from its checkpoint, under a new limit",
		Long:    "Start a new run from the checkpoint of one that has ended.\n\n" + repeatRules,
		Example: "  gpudev resume run-k4t9 --max-spend 10\n  gpudev resume run-k4t9 --gpu h200 -- python train.py --epochs 20",
	})
}

func (a *app) rerunCommand() *cobra.Command {
	return a.repeatCommand(&cobra.Command{
		Use:     "rerun" + repeatArguments,
		Short:   "Repeat a run, with its own code and settings",
		Long:    "Start a new run that repeats an earlier one from the beginning.\n\n" + repeatRules,
		Example: "  gpudev rerun run-k4t9\n  gpudev rerun run-k4t9 --gpu h200 --arg lr=0.003",
	})
}

func (a *app) repeatCommand(cmd *cobra.Command) *cobra.Command {
	var work workFlags
	var detach bool
	cmd.Args = takes(1, anyNumber)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := work.readChanges(cmd, args[1:]); err != nil {
			return err
		}
		client, err := a.prepareRepeat(cmd.Context(), cmd.Name(), args[0], &work)
		if err != nil {
			return fromProgram(err)
		}
		return fromProgram(a.launch(cmd.Context(), client, &work, detach))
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

// readChanges is read for a resume or rerun, in which all that is not given stays zero.
func (f *workFlags) readChanges(cmd *cobra.Command, program []string) error {
	switch {
	case f.noUpload || f.quoteOnly:
		return usagef("%s takes neither --no-upload nor --quote-only", cmd.Name())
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
	f.run.Setup = setupLine(f.setup)
	return cmp.Or(f.readInputs(), f.readVariables())
}

// prepareRepeat points work at an earlier run, and gets what it lacks: the variables and an approval.
func (a *app) prepareRepeat(ctx context.Context, verb, ref string, work *workFlags) (*gpudev.Client, error) {
	earlier, err := a.findRun(ctx, verb, []string{ref})
	if err != nil {
		return nil, err
	}
	info := earlier.Info()
	if verb == "resume" {
		work.run.Resume = info.ID
	} else {
		work.run.Rerun = info.ID
	}
	work.inheritsOutputs = info.HasOutputs
	if len(a.providerNames) == 0 {
		if err := a.enable(info.Provider); err != nil {
			return nil, err
		}
	}
	client, err := a.open()
	if err != nil {
		return nil, err
	}
	if err := a.askVariables(ctx, work, earlier); err != nil {
		return nil, err
	}
	return client, a.approveRepeat(ctx, verb, work, info)
}

// askVariables finds the values that the flags leave out. Only a flag can give another value than the run had.
func (a *app) askVariables(ctx context.Context, work *workFlags, earlier *gpudev.Run) error {
	for _, name := range earlier.EnvNames() {
		if _, given := work.run.Env[name]; given || slices.Contains(work.run.Secrets, name) {
			continue
		}
		values := work.env.inProject(name)
		if same := slices.IndexFunc(values, func(value string) bool { return earlier.HadEnv(name, value) }); same >= 0 {
			work.run.Env[name] = values[same]
		} else if canAsk() {
			value, err := a.askHidden(ctx, fmt.Sprintf("Value of %s in %s", name, earlier.ID()))
			if err != nil {
				return err
			}
			if !earlier.HadEnv(name, value) {
				return fmt.Errorf("that is not the value of %s that %s had; --env gives another", name, earlier.ID())
			}
			work.run.Env[name] = value
		}
	}
	return nil
}

// approveRepeat asks before money is spent, where somebody can answer.
func (a *app) approveRepeat(ctx context.Context, verb string, work *workFlags, earlier gpudev.RunInfo) error {
	if !work.yes && !canAsk() && work.spec.GPU != "" { // else it stays with the earlier run's provider
		return refuseUnasked(slices.DeleteFunc(a.projectsClouds(&work.machineFlags), func(cloud string) bool { return cloud == earlier.Provider }))
	}
	ended := !earlier.EndedAt.IsZero()
	free := ended && earlier.Attempts > 0 && earlier.Spent == 0 && work.spec.GPU == ""
	if work.yes || !canAsk() || free || !ended && verb == "resume" { // which is refused
		return nil
	}
	limit := "with no dollar limit"
	if dollars := cmp.Or(work.spec.MaxSpend, earlier.MaxSpend); dollars > 0 {
		limit = "for up to " + dollars.String() + " more"
	}
	machine := cmp.Or(work.spec.GPU, formatGPUs(earlier.GPU, earlier.GPUCount, false)+" on "+earlier.Provider)
	return confirm(ctx, fmt.Sprintf("%s spent %v. %s it on %s, %s?", earlier.ID, earlier.Spent, strings.ToUpper(verb[:1])+verb[1:], machine, limit))
}
