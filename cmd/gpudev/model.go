package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) modelCommand() *cobra.Command {
	cmd := parentCommand("model", "Publish, list, show, get and delete versions of models",
		a.modelPublishCommand(), a.modelListCommand(), a.modelShowCommand(), a.modelGetCommand(), a.modelDeleteCommand())
	cmd.Long = `A model is a file or folder with a name and numbered versions, which never change.
NAME@3 is a version, and NAME alone is the newest.

` + whereStored
	return cmd
}

func (a *app) modelPublishCommand() *cobra.Command {
	var run string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "publish NAME [--run RUN] PATH",
		Short: "Make a model's next version, and print it as NAME@3",
		Long: `Make a model's next version from a file or folder, and print it as NAME@3.

With --run, PATH is among that run's outputs or its checkpoint, and the version
records the run's code, arguments, machine, cost and metrics.`,
		Example: "  gpudev model publish resnet --run run-k4t9 out/best.pt\n  gpudev model publish resnet ./weights",
		Args:    takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			// An unset variable in a script would publish a local path of the same name.
			if cmd.Flags().Changed("run") && run == "" {
				return usagef("--run is empty; leave it out to publish a local path")
			}
			client, err := a.open()
			if err != nil {
				return err
			}
			model, err := client.PublishModel(cmd.Context(), gpudev.PublishSpec{Name: args[0], Run: run, Path: args[1]})
			if err != nil {
				return err
			}
			if asJSON {
				return writeJSON(a.stdout, newModelRow(model))
			}
			_, err = fmt.Fprintln(a.stdout, model)
			return err
		},
	}
	cmd.Flags().StringVar(&run, "run", "", "take PATH from this `run`, by its id or name")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

func (a *app) modelListCommand() *cobra.Command {
	shown := listing{header: "MODEL\tFILES\tSIZE\tPUBLISHED\tRUN\tMETRICS", none: "No models."}
	cmd := &cobra.Command{
		Use:               "list [NAME]",
		Aliases:           []string{"ls"},
		Short:             "List the versions of all models, or of one",
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			models, listErr := client.Models(cmd.Context(), optional(args, 0))
			return list(a, shown, models, newModelRow, listErr)
		},
	}
	shown.register(cmd)
	return cmd
}

type modelRow struct {
	Model     string      `json:"model"`
	Name      string      `json:"name"`
	Version   int         `json:"version"`
	CreatedAt time.Time   `json:"created_at"`
	Size      int64       `json:"size_bytes"`
	FileCount int         `json:"file_count"`
	Digest    string      `json:"digest"`
	Origin    *originJSON `json:"origin"`
}

func newModelRow(model gpudev.Model) modelRow {
	row := modelRow{
		Model: model.String(), Name: model.Name, Version: model.Version, CreatedAt: model.CreatedAt,
		Size: model.Size, FileCount: model.FileCount, Digest: model.Digest,
	}
	if model.Origin != nil {
		row.Origin = new(newOriginJSON(*model.Origin))
	}
	return row
}

func (r modelRow) cells() []string {
	var run, metrics string
	if r.Origin != nil {
		run, metrics = r.Origin.Run, human.Shorten(formatMetrics(r.Origin.Metrics), 60)
	}
	return []string{r.Model, strconv.Itoa(r.FileCount), human.Bytes(r.Size), formatAge(r.CreatedAt), run, metrics}
}

func (a *app) modelGetCommand() *cobra.Command {
	var options gpudev.GetOptions
	cmd := &cobra.Command{
		Use:               "get NAME[@VERSION] DIR",
		Short:             "Copy a version's files into a folder",
		Long:              "Copy a version's files into a folder.\n\n" + howGot,
		Example:           "  gpudev model get resnet@3 weights",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			_, err = client.GetModel(cmd.Context(), args[0], args[1], options)
			return err
		},
	}
	registerGetOptions(cmd, &options)
	return cmd
}

func (a *app) modelDeleteCommand() *cobra.Command {
	var all, yes bool
	cmd := &cobra.Command{
		Use:     "delete NAME[@VERSION]...",
		Aliases: []string{"rm"},
		Short:   "Delete versions, with their evaluations",
		Long: `Delete versions, with their evaluations. NAME alone is the newest version, or with
--all every one. A number is never used again. On a terminal it asks first.`,
		Args:              takes(1, anyNumber),
		ValidArgsFunction: a.completeModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			versions, err := versionsOf(cmd.Context(), client, args, all)
			if err != nil {
				return err
			}
			return a.deleteEach(cmd.Context(), versions, yes, func(ctx context.Context, version string) error {
				_, err := client.DeleteModel(ctx, version)
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "delete every version of each NAME")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

// versionsOf gives each ref its number, so that a version published during the question is not deleted.
func versionsOf(ctx context.Context, client *gpudev.Client, refs []string, all bool) (versions []string, _ error) {
	add := func(version string) {
		if !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
	}
	for _, ref := range refs {
		switch numbered := strings.Contains(ref, "@"); {
		case ref == "":
			return nil, usagef("a model's name is empty")
		case numbered && all:
			return nil, usagef("--all takes a name alone, and %.80q has a version", ref)
		case numbered:
			add(ref)
			continue
		}
		numbers, err := client.ModelVersions(ctx, ref)
		if err != nil {
			return nil, err
		}
		if !all {
			numbers = numbers[max(len(numbers)-1, 0):]
		}
		for _, number := range numbers {
			add(gpudev.Model{Name: ref, Version: number}.String())
		}
	}
	return versions, nil
}

// completeModel offers versions for a command's first argument.
func (a *app) completeModel(cmd *cobra.Command, args []string, typed string) (refs []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) > 0 && cmd.Name() != "delete" {
		return nil, cobra.ShellCompDirectiveDefault
	}
	client, err := a.open()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	models, _ := client.Models(ctx, "") // an error cannot be shown here
	for _, model := range models {
		if strings.Contains(typed, "@") {
			refs = append(refs, model.String())
		} else {
			refs = append(refs, model.Name)
		}
	}
	return slices.Compact(refs), cobra.ShellCompDirectiveNoFileComp
}

const completionTimeout = 5 * time.Second
