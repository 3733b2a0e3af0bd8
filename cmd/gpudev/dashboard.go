package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) dashboardCommand() *cobra.Command {
	var port int
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a web page of what is billing, and of runs, sweeps, models and spend",
		Long: `Serve a web page of what is billing, and of runs, sweeps, models and spend, and print
its address. It listens on 127.0.0.1 only. The address holds a token that is new at
each start: whoever has it can read logs and stop work.

A sweep's charts have up to 1,000 trials, the running and the best. A log opens with
at most its last 256 KiB. A bucket is asked for its models at most every 30 seconds.

Ctrl-C ends the dashboard, and leaves all work going.`,
		Example: `  gpudev dashboard
  ssh -t -L 7420:127.0.0.1:7420 HOST gpudev dashboard --port 7420`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			return client.Dashboard().Serve(cmd.Context(), port, func(address string) {
				fmt.Fprintln(a.stdout, address)
				a.say("Open that address in a browser. Ctrl-C ends the dashboard, and leaves all work going.")
			})
		},
	}
	cmd.Flags().Var(countFlag{&port, 0}, "port", "listen on the port with this `number` (default: any that is free)")
	return cmd
}
