package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const (
	whereStored = `The store is a folder in the state folder, or the bucket that $GPUDEV_STORE names,
as s3://bucket/prefix.`

	howGot = `Each file is checked against its hash. One that is there already is not fetched,
and one with other content is replaced only with --force.`
)

func (a *app) storageCommand() *cobra.Command {
	cmd := parentCommand("storage", "List, put, get and delete data sets and other files",
		a.storageListCommand(), a.storagePutCommand(), a.storageGetCommand(), a.storageDeleteCommand())
	cmd.Long = `Keep files and folders under names. A run takes one with --input PATH=storage:NAME.

` + whereStored + `
With a bucket, runs/RUN has a run's outputs.`
	return cmd
}

func (a *app) storageListCommand() *cobra.Command {
	shown := listing{header: "NAME\tFILES\tSIZE\tCHANGED", none: "Nothing is stored."}
	cmd := &cobra.Command{
		Use:     "ls [NAME]",
		Aliases: []string{"list"},
		Short:   "List the stored names, or the files of one",
		Example: "  gpudev storage ls\n  gpudev storage ls cifar\n  gpudev storage ls runs/run-k4t9",
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			files, listErr := client.ListStorage(cmd.Context(), optional(args, 0))
			return list(a, shown, files, newStoredRow, listErr)
		},
	}
	shown.register(cmd)
	return cmd
}

type storedRow struct {
	Name      string    `json:"name"`
	IsDir     bool      `json:"is_dir"`
	Size      int64     `json:"size_bytes"`
	FileCount int       `json:"file_count"`
	ChangedAt time.Time `json:"changed_at,omitzero"`
}

func newStoredRow(file gpudev.StoredFile) storedRow {
	return storedRow{Name: file.Name, IsDir: file.IsDir, Size: file.Size, FileCount: file.FileCount, ChangedAt: file.ModTime}
}

func (r storedRow) label() string {
	if r.IsDir {
		return r.Name + "/"
	}
	return r.Name
}

func (r storedRow) cells() []string {
	return []string{r.label(), strconv.Itoa(r.FileCount), human.Bytes(r.Size), formatAge(r.ChangedAt)}
}

func (a *app) storagePutCommand() *cobra.Command {
	var options gpudev.PutOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "put LOCAL [NAME]",
		Short: "Store a file or folder under a name",
		Long: `Store a file or folder under a name, in place of what the name had. Only what has
changed is sent. If that would drop stored files, it needs --force.

Without NAME, or after a NAME that ends in /, it keeps its own name.`,
		Example: "  gpudev storage put ./cifar\n  gpudev storage put labels.csv data/labels-2024.csv",
		Args:    takes(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			stored, err := client.PutStorage(cmd.Context(), args[0], optional(args, 1), options)
			if err != nil || !asJSON {
				return err
			}
			return writeJSON(a.stdout, newStoredRow(stored))
		},
	}
	cmd.Flags().BoolVarP(&options.Replace, "force", "f", false, "also drop the stored files that LOCAL lacks")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

func (a *app) storageGetCommand() *cobra.Command {
	var options gpudev.GetOptions
	cmd := &cobra.Command{
		Use:   "get NAME[/PATH] [LOCAL]",
		Short: "Copy a stored file or folder to this computer",
		Long: `Copy a stored file or folder to LOCAL, by default its own name in this folder.
A folder's contents land in LOCAL.

` + howGot,
		Example: "  gpudev storage get cifar\n  gpudev storage get runs/run-k4t9/out/best.pt model.pt",
		Args:    takes(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if optional(args, 1) == "-" {
				return usagef("storage get does not write to stdout; give a path, or ./- for a file of that name")
			}
			client, err := a.open()
			if err != nil {
				return err
			}
			return client.GetStorage(cmd.Context(), args[0], optional(args, 1), options)
		},
	}
	registerGetOptions(cmd, &options)
	return cmd
}

func registerGetOptions(cmd *cobra.Command, options *gpudev.GetOptions) {
	cmd.Flags().BoolVarP(&options.Overwrite, "force", "f", false, "replace local files that have other content")
}

func (a *app) storageDeleteCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"delete"},
		Short:   "Delete stored names, and all that they hold",
		Long:    "Delete stored names, and all that they hold. On a terminal it asks first.",
		Args:    takes(1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			return a.deleteEach(cmd.Context(), args, yes, client.DeleteStorage)
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

// deleteEach asks first where somebody can answer, and goes on after a failure.
func (a *app) deleteEach(ctx context.Context, names []string, yes bool, remove func(context.Context, string) error) error {
	if !yes && canAsk() {
		if err := confirm(ctx, "Delete "+human.Line(strings.Join(names, ", "))+" for good?"); err != nil {
			return err
		}
	}
	var problems []error
	for _, name := range names {
		if err := remove(ctx, name); err != nil {
			problems = append(problems, err)
			continue
		}
		a.say("Deleted %s.", name)
	}
	return errors.Join(problems...)
}

// optional is "" for an argument that was left out.
func optional(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}
