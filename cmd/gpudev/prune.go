package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) pruneCommand() *cobra.Command {
	spec := gpudev.PruneSpec{OlderThan: 30 * day}
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete old runs, and the stored code that no run names",
		Long: `Delete the runs that ended long ago, with their logs and results, and print their
ids. Then delete the stored code that no run names. A named sweep goes whole or
not at all. Folders of outputs outside the state folder are never touched,
and neither is a bucket: "gpudev storage rm runs/RUN" deletes from that.`,
		Example: "  gpudev runs prune --older-than 1w --dry-run",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			pruned, err := client.PruneRuns(cmd.Context(), spec)
			for _, id := range pruned.Runs {
				fmt.Fprintln(lossy{a.stdout}, id)
			}
			if spec.DryRun {
				a.say("That would delete %s and free %s.", human.Count(len(pruned.Runs), "run"), human.Bytes(pruned.Bytes))
			} else {
				a.say("Deleted %s, and freed %s.", human.Count(len(pruned.Runs), "run"), human.Bytes(pruned.Bytes))
			}
			if kept := pruned.WithOutputs; len(kept) > 0 {
				a.say("Kept for their outputs in the state folder, which --outputs deletes too: %s", human.Shorten(strings.Join(kept, ", "), 200))
			}
			return err
		},
	}
	cmd.Flags().Var(ageFlag{(*durationFlag)(&spec.OlderThan)}, "older-than", "only runs that ended this long ago; 0 for all that have ended")
	cmd.Flags().BoolVar(&spec.Outputs, "outputs", false, "also runs whose outputs lie in the state folder, with those")
	cmd.Flags().BoolVar(&spec.DryRun, "dry-run", false, "only show what would be deleted")
	return cmd
}

// ageFlag also takes no time at all, which the library writes as a negative one.
type ageFlag struct{ *durationFlag }

func (f ageFlag) Set(text string) error {
	if noTime.MatchString(text) {
		*f.durationFlag = -1
		return nil
	}
	return f.durationFlag.Set(text)
}
