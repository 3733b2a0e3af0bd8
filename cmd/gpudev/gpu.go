package main

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

func (a *app) gpuCommand() *cobra.Command {
	return parentCommand("gpu", "See which GPUs there are", a.offersCommand("list", "ls", "catalog"))
}

func (a *app) catalogCommand() *cobra.Command {
	cmd := a.offersCommand("catalog")
	cmd.Short = `The same as "gpu list"`
	return cmd
}

func (a *app) offersCommand(name string, aliases ...string) *cobra.Command {
	var types bool
	shown := listing{header: "GPU\tMEMORY\tPROVIDER\tLOCATION\tPRICE\tAVAILABLE\tQUEUE", none: "Nothing is on offer."}
	cmd := &cobra.Command{
		Use:     name,
		Aliases: aliases,
		Short:   "List the enabled providers' GPUs, with prices and stock",
		Long: `List the enabled providers' GPUs, with the price of one GPU and the stock.
A cloud is asked only if --provider or $GPUDEV_PROVIDER names it.

--types lists the cards that gpudev knows, with their vendors' figures for dense 16-bit
arithmetic and memory bandwidth. SPEED is the geometric mean of the two, with an H100 as
1. It is an estimate, by which --gpu cheapest, fastest and auto choose.`,
		Example: "  gpudev gpu list --provider runpod,vastai",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if types {
				shown.header = "GPU\tMEMORY\tTFLOPS\tGB/S\tSPEED\tVENDOR\tALSO WRITTEN"
				return list(a, shown, gpudev.Catalog(), newTypeRow, nil)
			}
			client, err := a.open()
			if err != nil {
				return err
			}
			offers, listErr := client.Availability(cmd.Context())
			err = list(a, shown, offers, newOfferRow, listErr)
			if err == nil && !shown.asJSON && a.chosenBy == byDefault {
				a.say("--provider asks others, and --types lists every type that --gpu knows.")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&types, "types", false, "list every type that --gpu knows, and ask no provider")
	shown.register(cmd)
	return cmd
}

type offerRow struct {
	GPU           string      `json:"gpu"`
	MemoryGB      int         `json:"memory_gb"`
	Provider      string      `json:"provider"`
	Location      string      `json:"location"`
	Spot          bool        `json:"spot"`
	HourlyPrice   *gpudev.USD `json:"hourly_usd"`
	Available     int         `json:"available"`
	Total         int         `json:"total,omitzero"`
	MaxReservable int         `json:"max_reservable,omitzero"`
	QueueLength   int         `json:"queue_length"`
	WaitSeconds   float64     `json:"wait_seconds,omitzero"`
}

func newOfferRow(offer gpudev.Offer) offerRow {
	r := offerRow{
		GPU: offer.GPU, MemoryGB: offer.MemoryGB, Provider: offer.Provider, Location: offer.Location, Spot: offer.Spot,
		Available: offer.Available, Total: offer.Total, MaxReservable: offer.MaxReservable,
		QueueLength: offer.QueueLength, WaitSeconds: offer.EstimatedWait.Seconds(),
	}
	if offer.PriceKnown {
		r.HourlyPrice = &offer.HourlyPrice
	}
	return r
}

func (r offerRow) cells() []string {
	price, stock := "unknown", strconv.Itoa(r.Available)
	if r.HourlyPrice != nil {
		if price = r.HourlyPrice.String() + "/h"; *r.HourlyPrice == 0 {
			price = "free"
		}
	}
	if r.Total > 0 {
		stock += " of " + strconv.Itoa(r.Total)
	}
	return []string{formatGPUs(r.GPU, 1, r.Spot), formatCount(r.MemoryGB, " GB"), r.Provider, r.Location, price, stock, formatCount(r.QueueLength, "")}
}

type typeRow struct {
	GPU         string   `json:"gpu"`
	MemoryGB    int      `json:"memory_gb"`
	Vendor      string   `json:"vendor"`
	Aliases     []string `json:"aliases"`
	TFLOPS      float64  `json:"tflops"`
	BandwidthGB float64  `json:"bandwidth_gb"`
	Speed       float64  `json:"speed"`
}

func newTypeRow(gpu gpudev.GPUType) typeRow {
	return typeRow{
		GPU: gpu.Name, MemoryGB: gpu.MemoryGB, Vendor: gpu.Vendor, Aliases: append([]string{}, gpu.Aliases...),
		TFLOPS: gpu.TFLOPS, BandwidthGB: gpu.BandwidthGB, Speed: gpu.Speed,
	}
}

func (r typeRow) cells() []string {
	figure := func(value float64, decimals int) string {
		if value == 0 {
			return ""
		}
		return strconv.FormatFloat(value, 'f', decimals, 64)
	}
	return []string{
		r.GPU, formatCount(r.MemoryGB, " GB"), figure(r.TFLOPS, 0), figure(r.BandwidthGB, 0), figure(r.Speed, 2), r.Vendor, strings.Join(r.Aliases, ", "),
	}
}
