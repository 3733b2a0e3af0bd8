package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) reserveCommand() *cobra.Command {
	machine := machineFlags{spec: gpudev.Spec{Detach: true, Duration: 8 * time.Hour}}
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "reserve",
		Short: "Reserve a sandbox, and print its id once it is ready",
		Long: `Reserve a sandbox, and print its id once it is ready. It runs, and is billed, until
"gpudev cancel", its --duration or its --max-spend ends it. Ctrl-C during the wait
cancels the request. A --name that a live sandbox has is refused.

` + howQuoted,
		Example: "  gpudev reserve --gpu h100 --gpu-count 4 --duration 2h --disk my-project --name dev",
		Args:    takes(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.reserve(cmd.Context(), &machine, asJSON) },
	}
	machine.register(cmd)
	cmd.Flags().BoolVar(&machine.spec.Jupyter, "jupyter", false, "on OSDC, start JupyterLab")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the sandbox, or the quote, as JSON")
	return cmd
}

func (a *app) reserve(ctx context.Context, machine *machineFlags, asJSON bool) error {
	client, err := a.openFor(machine)
	if err != nil {
		return err
	}
	wanted := order{spec: machine.spec, asJSON: asJSON}
	if machine.quoteOnly {
		return a.showQuote(ctx, wanted)
	}
	if err := a.approve(ctx, machine, wanted); err != nil {
		return err
	}
	defer a.onInterrupt(ctx, "Cancelling the request…")()
	sb, err := client.ReserveUnique(ctx, machine.spec)
	if err != nil {
		return err
	}
	info := sb.Info()
	if asJSON {
		err = writeJSON(a.stdout, newSandboxRow(info))
	} else {
		_, err = fmt.Fprintln(a.stdout, info.ID)
	}
	if err = errors.Join(err, ctx.Err()); err != nil {
		return errors.Join(err, sb.Cancel()) // nobody has learnt its id
	}
	if info.JupyterURL != "" {
		a.say("Jupyter: %s", info.JupyterURL)
	}
	a.say("It runs %s. `gpudev cancel %s` ends it sooner.", until(info), human.ShortID(info.ID))
	return nil
}

func until(info gpudev.Info) string {
	if info.ExpiresAt.IsZero() {
		return "until it is cancelled"
	}
	return fmt.Sprintf("for %s, until %s", formatDuration(time.Until(info.ExpiresAt)), info.ExpiresAt.Local().Format("Jan 2 15:04"))
}

const sandboxHeader = "SANDBOX\tNAME\tSTATUS\tPROVIDER\tGPU\tDISK\tLEFT\tPRICE\tSPENT"

var sandboxStatuses = []gpudev.Status{
	gpudev.StatusPending, gpudev.StatusQueued, gpudev.StatusPreparing, gpudev.StatusActive,
	gpudev.StatusCancelled, gpudev.StatusExpired, gpudev.StatusFailed,
}

func (a *app) listCommand() *cobra.Command {
	var names []string
	var all bool
	shown := listing{header: sandboxHeader, none: "No sandboxes."}
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the live sandboxes",
		Long: `List your live sandboxes on the enabled providers, and those that were reserved
from this state folder on any other. SPENT comes from the price and the time.

To see a sandbox on another cluster or account, use the settings that it was made with.`,
		Example: `  gpudev list --all`,
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			wanted := statuses[gpudev.Status](names)
			for _, status := range wanted {
				// A typing mistake must not pass for "nothing is running".
				if !slices.Contains(sandboxStatuses, status) {
					return usagef("--status %.40q is none of %v", status, sandboxStatuses)
				}
			}
			if all && len(wanted) == 0 {
				wanted = sandboxStatuses
			}
			client, err := a.open()
			if err != nil {
				return err
			}
			found, listErr := client.List(cmd.Context(), wanted...)
			return list(a, shown, found, func(sb *gpudev.Sandbox) sandboxRow { return newSandboxRow(sb.Info()) }, listErr)
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "ended ones too")
	cmd.Flags().StringSliceVar(&names, "status", nil, "only those with one of these `statuses`, such as queued")
	shown.register(cmd)
	return cmd
}

type sandboxRow struct {
	ID            string        `json:"id"`
	Name          string        `json:"name"`
	Status        gpudev.Status `json:"status"`
	Detail        string        `json:"detail"`
	EndReason     string        `json:"end_reason,omitzero"`
	QueuePosition int           `json:"queue_position,omitzero"`
	Provider      string        `json:"provider"`
	Location      string        `json:"location"`
	Instance      string        `json:"instance"`
	GPU           string        `json:"gpu"`
	GPUCount      int           `json:"gpu_count"`
	Spot          bool          `json:"spot"`
	Disk          string        `json:"disk"`
	Image         string        `json:"image"`
	Detached      bool          `json:"detached"`
	SSHCommand    string        `json:"ssh_command"`
	JupyterURL    string        `json:"jupyter_url,omitzero"`
	CreatedAt     time.Time     `json:"created_at,omitzero"`
	StartedAt     time.Time     `json:"started_at,omitzero"`
	ExpiresAt     time.Time     `json:"expires_at,omitzero"`
	EndedAt       time.Time     `json:"ended_at,omitzero"`
	HourlyPrice   gpudev.USD    `json:"hourly_usd"`
	Spent         gpudev.USD    `json:"spent_usd"`
	MaxSpend      gpudev.USD    `json:"max_spend_usd,omitzero"`
}

func newSandboxRow(info gpudev.Info) sandboxRow {
	return sandboxRow{
		ID: info.ID, Name: info.Name, Status: info.Status, Detail: info.Detail, EndReason: info.EndReason, QueuePosition: info.QueuePosition,
		Provider: info.Provider, Location: info.Location, Instance: info.Instance, GPU: info.GPU, GPUCount: info.GPUCount, Spot: info.Spot,
		Disk: info.Disk, Image: info.Image, Detached: info.Detached, SSHCommand: info.SSHCommand, JupyterURL: info.JupyterURL,
		CreatedAt: info.CreatedAt, StartedAt: info.StartedAt, ExpiresAt: info.ExpiresAt, EndedAt: info.EndedAt,
		HourlyPrice: info.HourlyPrice, Spent: info.Spent, MaxSpend: info.MaxSpend,
	}
}

func (r sandboxRow) cells() []string {
	status := string(r.Status)
	if r.QueuePosition > 0 {
		status += fmt.Sprintf(" (#%d)", r.QueuePosition)
	}
	var left, price, spent string
	if r.EndReason == "" && r.EndedAt.IsZero() && !r.ExpiresAt.IsZero() {
		left = formatDuration(time.Until(r.ExpiresAt))
	}
	if r.HourlyPrice > 0 {
		price, spent = r.HourlyPrice.String()+"/h", formatSpent(r.Spent, r.MaxSpend)
	}
	return []string{human.ShortID(r.ID), r.Name, status, r.Provider, formatGPUs(r.GPU, r.GPUCount, r.Spot), r.Disk, left, price, spent}
}

func (a *app) findSandbox(ctx context.Context, ref string) (*gpudev.Sandbox, error) {
	client, err := a.open()
	if err != nil {
		return nil, err
	}
	return client.Get(ctx, ref)
}

func (a *app) extendCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "extend SANDBOX TIME",
		Short: "Move a sandbox's deadline later",
		Long: `Move a sandbox's deadline later by TIME. The extra time must fit its --max-spend,
and the limits for the day and the month.`,
		Example: "  gpudev extend dev 90m",
		Args:    takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			by, err := parseDuration(args[1])
			if err != nil {
				return usagef("cannot extend by %.40q: %w", args[1], err)
			}
			sb, err := a.findSandbox(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if err := sb.Extend(cmd.Context(), by); err != nil {
				return err
			}
			a.say("%s now runs %s.", human.ShortID(sb.ID()), until(sb.Info()))
			return nil
		},
	}
}

// forEach works on all at once, so that one slow provider keeps no other machine billing.
func forEach[T any](items []T, work func(T) error) error {
	problems := make([]error, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { problems[i] = work(item) })
	}
	group.Wait()
	return errors.Join(problems...)
}

func (a *app) reapCommand() *cobra.Command {
	shown := listing{header: sandboxHeader, none: "Nothing to reap."}
	cmd := &cobra.Command{
		Use:   "reap",
		Short: "End the sandboxes that were left behind, and list them",
		Long: `End the sandboxes of this state folder whose program has died, whose time is up, or
whose release was never confirmed, on whichever provider they are. Runs that have
ended with nobody attached are collected. Running runs, and sandboxes from
"gpudev reserve", are spared until their time is up.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			reaped, listErr := client.Reap(cmd.Context())
			return list(a, shown, reaped, newSandboxRow, listErr)
		},
	}
	shown.register(cmd)
	return cmd
}
