// Gpudev runs code on a GPU machine within a dollar limit, and shows and ends
// the machines that programs have reserved.
//
//	gpudev run --gpu h100 train.py::run --max-spend 5.00
//	gpudev list
//
// "gpudev help" is the reference, and docs/cli.md an introduction.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func main() {
	a := newApp()
	ctx := a.watchSignals(context.Background())
	cmd, err := a.rootCommand().ExecuteContextC(ctx)
	os.Exit(a.report(ctx, cmd, errors.Join(err, a.closeClient())))
}

func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := parentCommand("gpudev", "Run code on a GPU machine, within a dollar limit")
	root.Long = `Run code on a GPU machine, within a dollar limit, and give the machine back.

Machines come from the providers that --provider or $GPUDEV_PROVIDER names. With
neither, they come from $GPUDEV_HOSTS if that is set, else from OSDC if its gpu-dev
command is set up, else from this computer; --gpu vastai/h100 may then name another.

A gpudev.toml in the project's folder gives defaults for the flags.`
	root.Example = `  gpudev run --gpu h100 train.py::run --max-spend 5.00
  gpudev run --gpu vastai/rtx4090 --output model.pt -- python train.py
  gpudev reserve --gpu h100 --duration 2h --name dev && gpudev ssh dev`
	root.Version = version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetVersionTemplate("gpudev {{.Version}}\n")
	root.SetOut(a.stdout)
	root.SetFlagErrorFunc(flagError)
	root.PersistentPreRunE = a.useProjectFile

	flags := root.PersistentFlags()
	flags.StringSliceVar(&a.providerNames, "provider", nil, "use these `names`: "+strings.Join(providerNames, ", "))
	flags.StringArrayVar(&a.priceList, "price", nil, "a `price` an hour where none is served: osdc/h100=4.95, local=2")
	flags.BoolVar(&a.debug, "debug", false, "log details to stderr")
	_ = root.RegisterFlagCompletionFunc("provider", cobra.FixedCompletions(providerNames, cobra.ShellCompDirectiveNoFileComp))

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Runs", a.runCommand(), a.sweepCommand(), a.runsCommand(), a.sweepsCommand(), a.logsCommand(), a.resultCommand(),
		a.telemetryCommand(), a.stopCommand(), a.resumeCommand(), a.rerunCommand(), a.attendCommand(), a.secretsCommand())
	group("Models and storage", a.modelCommand(), a.evalCommand(), a.storageCommand())
	group("Sandboxes", a.reserveCommand(), a.listCommand(), a.execCommand(), a.sshCommand(), a.cpCommand(),
		a.extendCommand(), a.cancelCommand(), a.reapCommand())
	group("Spend", a.limitsCommand(), a.usageCommand(), a.dashboardCommand())
	group("Providers", a.gpuCommand(), a.catalogCommand(), a.diskCommand(), a.loginCommand(), a.whoamiCommand())
	root.AddCommand(a.versionCommand())
	addHelp(root)
	return root
}

// parentCommand refuses an unknown subcommand, for which cobra would print help and succeed.
func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2, DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("there is no command %q; did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return usagef("there is no command %q", args[0])
		},
	}
	parent.AddCommand(children...)
	return parent
}

const anyNumber = -1

// takes checks the number of arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("an argument is missing; write: %s", cmd.UseLine())
		case most != anyNumber && len(args) > most:
			return usagef("%q is one argument too many; write: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

func flagError(cmd *cobra.Command, err error) error {
	if !strings.HasPrefix(err.Error(), "unknown") {
		return usageError{err}
	}
	if err := checkMeantSweeps(cmd); err != nil {
		return err
	}
	advice := "; if"
	if near := nearestFlag(cmd, err); near != "" {
		err, advice = fmt.Errorf("%w; did you mean --%s?", err, near), " If"
	}
	if wrapsCommand(cmd) {
		err = fmt.Errorf("%w%s it is your program's, put -- before the program", err, advice)
	}
	return usageError{err}
}

func nearestFlag(cmd *cobra.Command, err error) string {
	typed, long := strings.CutPrefix(err.Error(), "unknown flag: --")
	if !long {
		return ""
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	return nearest(typed, names)
}
