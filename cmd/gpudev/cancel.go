package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) cancelCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "cancel SANDBOX...",
		Short: "End sandboxes",
		Long: `End sandboxes, and wait until the provider confirms it. SANDBOX is a name, an id or
the start of one.

A run on the sandbox is stopped first, and its outputs are fetched. Of the other
files, only those on a disk outlive it.`,
		Example: "  gpudev cancel dev",
		Args:    takes(1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			underWay := sync.OnceValue(func() (runs []*gpudev.Run) {
				if !force { // a damaged record cannot be collected, and must keep no machine billing
					runs, _ = client.Runs(cmd.Context(), gpudev.RunStarting, gpudev.RunActive, gpudev.RunInterrupted, gpudev.RunUncollected)
				}
				return runs
			})
			return forEach(args, func(ref string) error {
				sb, err := client.Get(cmd.Context(), ref)
				if sb == nil {
					return err
				}
				if sb.Err() != nil {
					a.say("%s had already ended.", human.ShortID(sb.ID()))
					return sb.Cancel()
				}
				return a.collectAndCancel(cmd.Context(), sb, underWay())
			})
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "end it at once, and fetch no run's outputs first")
	return cmd
}

// collectAndCancel keeps a sandbox that still has the only copy of a run's outputs.
func (a *app) collectAndCancel(ctx context.Context, sb *gpudev.Sandbox, underWay []*gpudev.Run) error {
	var runs []*gpudev.Run
	for _, run := range underWay {
		if run.Info().SandboxID == sb.ID() {
			runs = append(runs, run)
		}
	}
	err := forEach(runs, func(run *gpudev.Run) error {
		a.say("Stopping %s first, to fetch its outputs…", run.ID())
		// Half a stop would leave the machine billing.
		result, err := run.Stop(context.WithoutCancel(ctx))
		a.sayOutputs(result)
		return err
	})
	for _, run := range runs {
		if !hasEnded(run) {
			return errors.Join(err, fmt.Errorf("%s goes on, since it still has the outputs of %s; --force gives them up", human.ShortID(sb.ID()), run.ID()))
		}
	}
	return errors.Join(err, sb.Cancel())
}
