package main

import "github.com/spf13/cobra"

func (a *app) attendCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "attend",
		Short: "Look after all unattended runs and sandboxes until they have ended",
		Long: `Look after every run that nobody is attached to: start it if it was submitted,
copy its checkpoint, restart it after a preemption, collect it and release its
machine. End each remote sandbox whose owner dies or whose time runs out. Exit
once none of them is left. Ctrl-C leaves them going.

A command that rents a machine or leaves a run going starts a background process
that does this, the attendant, unless $GPUDEV_NO_ATTENDANT is 1. So you need this
command only after a reboot, or under a service manager.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			if err := client.Attend(cmd.Context()); err != nil {
				return err
			}
			a.say("Nothing is left to attend.")
			return nil
		},
	}
}
