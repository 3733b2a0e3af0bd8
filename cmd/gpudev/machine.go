package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const howQuoted = `On a terminal, a paid machine is quoted first and needs a yes. The request, and any
replacement, is then held to the hourly price in the question, which leaves room for
offers that cost up to 25% more. Off a terminal nothing is asked.`

// machineFlags describe the machine, for run, sweep and reserve.
type machineFlags struct {
	spec           gpudev.Spec
	yes, quoteOnly bool
	gpu            *pflag.Flag
}

func (f *machineFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.spec.GPU, "gpu", "", "the `type`: h100, h100:8, vastai/rtx4090, cpu, cheapest, fastest or auto; h100,a100 takes the first to be had")
	flags.Var(countFlag{&f.spec.GPUCount, 1}, "gpu-count", "GPUs in the machine (default 1)")
	flags.Var(gigabytesFlag{&f.spec.MinGPUMemoryGB}, "min-gpu-memory", "rule out cards with less memory")
	flags.BoolVar(&f.spec.Spot, "spot", false, "take a cheaper machine that may be taken back")
	flags.StringVar(&f.spec.Image, "image", "", "the container `image`, or "+gpudev.ImageCUDAPyTorch+" or "+gpudev.ImageROCmPyTorch)
	flags.StringVar(&f.spec.Disk, "disk", "", "the `name` of a persistent home folder, made on first use")
	flags.BoolVar(&f.spec.RequireDisk, "require-disk", false, "fail rather than make a new, empty disk")
	flags.StringVar(&f.spec.Ref, "pytorch-ref", "", "on OSDC, stage this PyTorch `ref`: a branch, commit or pr/N")
	flags.StringVar(&f.spec.Name, "name", "", "a `name` to find it by")
	flags.Var((*durationFlag)(&f.spec.Duration), "duration", "end after this long, such as 90m or 1.5h")
	flags.Var((*limitFlag)(&f.spec.MaxSpend), "max-spend", "end before this much is spent, even if this command dies")
	flags.Var(hourlyFlag{(*limitFlag)(&f.spec.MaxHourlyPrice)}, "max-hourly-price", "take no machine that costs more an hour")
	flags.Var((*durationFlag)(&f.spec.ReadyTimeout), "ready-timeout", "wait this long for a machine (default 30m)")
	flags.BoolVar(&f.quoteOnly, "quote-only", false, "show the machine and its price, and spend nothing")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask before spending")
	f.gpu = flags.Lookup("gpu")
	_ = cmd.RegisterFlagCompletionFunc("gpu", cobra.FixedCompletions(gpuNames(), cobra.ShellCompDirectiveNoFileComp))
}

func gpuNames() []string {
	names := []string{"cheapest", "fastest", "auto"}
	for _, gpu := range gpudev.Catalog() {
		names = append(names, strings.ToLower(gpu.Name))
	}
	return names
}

// openFor returns a client that can reserve the machine.
func (a *app) openFor(f *machineFlags) (*gpudev.Client, error) {
	if f.spec.RequireDisk && f.spec.Disk == "" {
		return nil, usagef("--require-disk needs --disk")
	}
	return a.open()
}

// order is what a quote is for.
type order struct {
	spec   gpudev.Spec
	sweep  *sweepSize // nil for one machine
	asJSON bool
}

// dearest is the costliest of the offers that it takes to have all the machines at once.
func (o order) dearest(quote gpudev.Quote) gpudev.Quote {
	dearest, machines, wanted := quote, 0, 1
	if o.sweep != nil {
		_, wanted = o.sweep.atOnce()
	}
	for _, next := range append([]gpudev.Quote{quote}, quote.RunnersUp...) {
		if next.HourlyPrice > dearest.HourlyPrice {
			dearest = next
		}
		if machines += max(next.Offer.Available/max(next.GPUCount, 1), 1); machines >= wanted {
			break
		}
	}
	return dearest
}

// ceiling is the dearest offer to agree to. It takes in the runners-up that cost little more, so that a bad host can be left.
func (o order) ceiling(quote gpudev.Quote) gpudev.Quote {
	ceiling := o.dearest(quote)
	most := ceiling.HourlyPrice * 1.25
	for _, next := range quote.RunnersUp {
		if next.HourlyPrice > ceiling.HourlyPrice && next.HourlyPrice <= most {
			ceiling = next
		}
	}
	return ceiling
}

// showQuote serves --quote-only.
func (a *app) showQuote(ctx context.Context, o order) error {
	quote, err := a.client.Quote(ctx, o.spec)
	if err != nil {
		return err
	}
	if o.asJSON {
		shown := newQuoteJSON(quote)
		if o.sweep != nil {
			shown.Sweep = o.sweep.json(o.ceiling(quote))
		}
		return writeJSON(a.stdout, shown)
	}
	_, err = io.WriteString(a.stdout, o.describe(quote))
	return err
}

// approve asks before money is spent, where somebody can answer, and holds f.spec to the price that they saw.
func (a *app) approve(ctx context.Context, f *machineFlags, o order) error {
	switch {
	case f.yes:
		return nil
	case !canAsk():
		return refuseUnasked(a.projectsClouds(f))
	}
	quote, err := a.client.Quote(ctx, o.spec)
	if err != nil {
		return err
	}
	if quote.HourlyPrice == 0 {
		// Nobody has agreed to a paid provider's taking over, and a quote need not show them all.
		f.spec.GPU = human.GPUsOn(quote.Offer.Provider, f.spec.GPU)
		return nil
	}
	terms := "If that is taken, --max-hourly-price allows up to %v/h.\n"
	if f.spec.MaxHourlyPrice == 0 {
		f.spec.MaxHourlyPrice = o.ceiling(quote).HourlyPrice
		terms = "No machine above %v/h is taken, even as a replacement; --max-hourly-price allows more.\n"
	}
	quote.RunnersUp = slices.DeleteFunc(quote.RunnersUp, func(next gpudev.Quote) bool {
		return !next.Offer.PriceKnown || next.HourlyPrice > f.spec.MaxHourlyPrice
	})
	fmt.Fprint(os.Stderr, o.describe(quote))
	fmt.Fprintf(os.Stderr, terms, f.spec.MaxHourlyPrice)
	return confirm(ctx, "Go ahead?")
}

func (o order) describe(quote gpudev.Quote) string {
	text := describeOffer(quote)
	// The quote's time and cost are one trial's, which a reused machine outlives.
	if o.sweep == nil || !o.sweep.reuse {
		text += ", for up to " + formatDuration(quote.Duration)
		if quote.HourlyPrice > 0 {
			text += ": at most " + quote.MaxCost.String()
		}
	}
	lines := []string{text}
	switch {
	case quote.PaidFor >= quote.Duration:
	case quote.PaidFor < time.Second:
		lines = append(lines, "  other machines hold all that the limits have left (`gpudev limits`)")
	default:
		lines = append(lines, "  the limits now pay for only "+formatDuration(quote.PaidFor)+" (`gpudev limits`)")
	}
	if wait := quote.Offer.EstimatedWait; wait > 0 {
		lines = append(lines, "  the wait is about "+formatDuration(wait))
	}
	for _, next := range quote.RunnersUp {
		if line := "  else " + describeOffer(next); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if o.sweep != nil {
		lines = append(lines, o.sweep.describe(o.ceiling(quote)))
	}
	return strings.Join(lines, "\n") + "\n"
}

func describeOffer(quote gpudev.Quote) string {
	offer := quote.Offer
	place := offer.Provider
	if offer.Location != "" && offer.Location != place {
		place += " (" + offer.Location + ")"
	}
	price := " at " + quote.HourlyPrice.String() + "/h"
	if !offer.PriceKnown {
		price = " at an unknown price"
	} else if quote.HourlyPrice == 0 {
		price = ", free"
	}
	if quote.StandIn {
		price += ", as a rehearsal without the GPUs that were asked for"
	}
	if offer.Queues {
		price += ", after a wait in the queue"
	}
	return human.Line(formatGPUs(offer.GPU, quote.GPUCount, offer.Spot) + " on " + place + price)
}

type quoteJSON struct {
	Provider    string          `json:"provider"`
	Location    string          `json:"location"`
	GPU         string          `json:"gpu"`
	GPUCount    int             `json:"gpu_count"`
	Spot        bool            `json:"spot"`
	Queues      bool            `json:"queues"`
	StandIn     bool            `json:"stand_in"`
	HourlyPrice *gpudev.USD     `json:"hourly_usd"`
	Seconds     float64         `json:"seconds"`
	PaidSeconds float64         `json:"paid_seconds"`
	MaxCost     *gpudev.USD     `json:"max_cost_usd"`
	RunnersUp   []quoteJSON     `json:"runners_up,omitempty"`
	Sweep       *sweepQuoteJSON `json:"sweep,omitempty"`
}

func newQuoteJSON(quote gpudev.Quote) quoteJSON {
	offer := quote.Offer
	q := quoteJSON{
		Provider: offer.Provider, Location: offer.Location, GPU: offer.GPU, GPUCount: quote.GPUCount, Spot: offer.Spot,
		Queues: offer.Queues, StandIn: quote.StandIn, Seconds: quote.Duration.Seconds(), PaidSeconds: quote.PaidFor.Seconds(),
	}
	if offer.PriceKnown {
		q.HourlyPrice, q.MaxCost = &quote.HourlyPrice, &quote.MaxCost
	}
	for _, next := range quote.RunnersUp {
		q.RunnersUp = append(q.RunnersUp, newQuoteJSON(next))
	}
	return q
}
