package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) diskCommand() *cobra.Command {
	cmd := parentCommand("disk", "List, create, clone and delete persistent disks",
		a.diskListCommand(), a.diskCreateCommand(), a.diskCloneCommand(), a.diskDeleteCommand())
	cmd.Long = `A disk is a home folder that outlives sandboxes. --disk NAME makes one on first use.

Where a name is ambiguous, write LOCATION/NAME, as "disk list" shows them. A disk on a
provider that is not enabled is named as in runpod/NAME.`
	cmd.Example = "  gpudev disk create my-project\n  gpudev disk clone my-project experiment"
	return cmd
}

func (a *app) diskListCommand() *cobra.Command {
	shown := listing{header: "DISK\tPROVIDER\tLOCATION\tSIZE\tUSED BY\tCREATED", none: "No disks."}
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the disks on the enabled providers",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			disks, listErr := client.Disks(cmd.Context())
			return list(a, shown, disks, newDiskRow, listErr)
		},
	}
	shown.register(cmd)
	return cmd
}

type diskRow struct {
	Name      string    `json:"name"`
	Provider  string    `json:"provider"`
	Location  string    `json:"location"`
	InUse     bool      `json:"in_use"`
	SandboxID string    `json:"sandbox_id"`
	SizeGB    int       `json:"size_gb,omitzero"`
	Snapshots int       `json:"snapshots"`
	CreatedAt time.Time `json:"created_at,omitzero"`
}

func newDiskRow(disk gpudev.Disk) diskRow {
	return diskRow{
		Name: disk.Name, Provider: disk.Provider, Location: disk.Location, InUse: disk.InUse, SandboxID: disk.SandboxID,
		SizeGB: disk.SizeGB, Snapshots: disk.Snapshots, CreatedAt: disk.CreatedAt,
	}
}

func (r diskRow) cells() []string {
	holder := ""
	if r.InUse {
		holder = cmp.Or(human.ShortID(r.SandboxID), "a sandbox")
	}
	return []string{r.Name, r.Provider, r.Location, formatCount(r.SizeGB, " GB"), holder, formatAge(r.CreatedAt)}
}

func (a *app) diskCreateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "create NAME",
		Short: "Make an empty disk",
		Long:  "Make an empty disk, without a machine. LOCATION/NAME chooses the provider, region or\nhost. Some providers bill it until it is deleted.",
		Args:  takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			_, err = client.CreateDisk(cmd.Context(), args[0])
			return err
		},
	}
}

func (a *app) diskCloneCommand() *cobra.Command {
	var lastSnapshot bool
	cmd := &cobra.Command{
		Use:   "clone SOURCE TARGET",
		Short: "Copy a disk as it is now, in use or not",
		Long:  "Copy a disk as it is now, in use or not. Some providers need a small machine for\nthe copy, and bill it.",
		Args:  takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			var options []gpudev.CloneOption
			if lastSnapshot {
				options = append(options, gpudev.LastSnapshot())
			}
			_, err = client.CloneDisk(cmd.Context(), args[0], args[1], options...)
			return err
		},
	}
	cmd.Flags().BoolVar(&lastSnapshot, "last-snapshot", false, "accept the provider's last snapshot, however old")
	return cmd
}

func (a *app) diskDeleteCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:     "delete DISK...",
		Aliases: []string{"rm"},
		Short:   "Delete disks, and all that is on them",
		Long:    "Delete disks, and all that is on them. On a terminal it asks first.",
		Args:    takes(1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			if !yes && canAsk() {
				if err := confirm(cmd.Context(), "Delete "+human.Line(strings.Join(args, ", "))+" for good?"); err != nil {
					return err
				}
			}
			return forEach(args, func(disk string) error { return client.DeleteDisk(cmd.Context(), disk) })
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}
