package main

import "github.com/spf13/cobra"

func (a *app) attendCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "attend",
		Short: "Look after all unattended runs until they have ended",
		Long: `Look after every run that nobody is attached to: start it if it was submitted,
copy its checkpoint, restart it after a preemption, collect it and release its
machine. Exit once none is left. Ctrl-C leaves the runs going.

A command that leaves a run going leaves a process behind that does this, unless
$GPUDEV_NO_ATTENDANT is 1. So this is for after a reboot, or for a service manager.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			if err := client.Attend(cmd.Context()); err != nil {
				return err
			}
			a.say("No run is left to attend.")
			return nil
		},
	}
}
