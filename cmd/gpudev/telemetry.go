package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
)

func (a *app) telemetryCommand() *cobra.Command {
	shown := listing{
		header: "METRIC\tSAMPLES\tFIRST\tLAST\tMIN\tMAX\tCURVE",
		none:   `No metrics. A program reports them by appending lines such as {"loss": 0.31} to the file $GPUDEV_METRICS.`,
	}
	cmd := &cobra.Command{
		Use:   "telemetry [RUN]",
		Short: "Show a run's metrics and GPU use so far, each with a small curve",
		Long: `Show the metrics of a run, or of the latest one. They are the numbers in the JSON
objects that its program has appended to the file $GPUDEV_METRICS, and the scalars in
its TensorBoard event files. Lines that are no JSON objects are reported on stderr.

The load and memory of its GPUs follow, as sampled every 10 seconds.`,
		Example: `  gpudev telemetry run-k4t9`,
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := a.findRun(cmd.Context(), cmd.Name(), args)
			if err != nil {
				return err
			}
			result, listErr := run.Result(cmd.Context())
			if result.MetricsThinned {
				a.say("The metrics are over 64 MiB, so their middle is thinned. The last values are the true ones.")
			}
			for _, problem := range partsOf(run.CheckMetrics()) {
				a.say("! Left out: %v", problem)
			}
			series := result.Series()
			var rows []metricRow
			for _, name := range slices.Sorted(maps.Keys(series)) {
				rows = append(rows, newMetricRow(name, series[name]))
			}
			samples, gpuErr := run.GPUUse()
			if len(rows) == 0 && len(samples) > 0 && !shown.asJSON {
				a.say("%s", shown.none)
			}
			return list(a, shown, append(rows, gpuRows(samples)...), func(r metricRow) metricRow { return r }, errors.Join(listErr, gpuErr))
		},
	}
	shown.register(cmd)
	return cmd
}

type metricRow struct {
	Name   string   `json:"name"`
	Values []sample `json:"values"`
}

// sample is null in JSON where it is NaN.
type sample float64

var _ json.Marshaler = sample(0)

func (s sample) finite() bool { return !math.IsNaN(float64(s)) && !math.IsInf(float64(s), 0) }

func (s sample) MarshalJSON() ([]byte, error) {
	if !s.finite() {
		return []byte("null"), nil
	}
	return strconv.AppendFloat(nil, float64(s), 'g', -1, 64), nil
}

func (s sample) String() string {
	if value := float64(s); value == math.Trunc(value) && math.Abs(value) < 1e12 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(float64(s), 'g', 5, 64)
}

func newMetricRow(name string, values []float64) metricRow {
	r := metricRow{Name: name, Values: make([]sample, len(values))}
	for i, value := range values {
		r.Values[i] = sample(value)
	}
	return r
}

// gpuRows has a row for each GPU's load and one for its memory, unless it never told that.
func gpuRows(samples []gpudev.GPUSample) (rows []metricRow) {
	loads, memories := map[int][]float64{}, map[int][]float64{}
	for _, s := range samples {
		gib := math.NaN()
		if s.MemoryTotal > 0 {
			gib = math.Round(float64(s.MemoryUsed)/(1<<30)*100) / 100
		}
		loads[s.GPU], memories[s.GPU] = append(loads[s.GPU], s.Load), append(memories[s.GPU], gib)
	}
	for _, gpu := range slices.Sorted(maps.Keys(loads)) {
		rows = append(rows, newMetricRow(fmt.Sprintf("GPU %d load %%", gpu), loads[gpu]), newMetricRow(fmt.Sprintf("GPU %d memory GiB", gpu), memories[gpu]))
	}
	return slices.DeleteFunc(rows, func(r metricRow) bool { return len(finite(r.Values)) == 0 })
}

func (r metricRow) cells() []string {
	var least, most string
	if known := finite(r.Values); len(known) > 0 {
		least, most = slices.Min(known).String(), slices.Max(known).String()
	}
	n := len(r.Values)
	return []string{r.Name, strconv.Itoa(n), r.Values[0].String(), r.Values[n-1].String(), least, most, curve(r.Values)}
}

func finite(values []sample) []sample {
	return slices.DeleteFunc(slices.Clone(values), func(s sample) bool { return !s.finite() })
}

const curveWidth = 24

// curve draws the mean of each stretch of values, and a dot for one that has no number.
func curve(values []sample) string {
	means := make([]sample, min(len(values), curveWidth))
	for i := range means {
		stretch := finite(values[i*len(values)/len(means) : (i+1)*len(values)/len(means)])
		if len(stretch) == 0 {
			means[i] = sample(math.NaN())
		}
		for j, value := range stretch {
			means[i] += value/sample(j+1) - means[i]/sample(j+1) // exact for a constant, and cannot overflow
		}
	}
	bars, drawn, known := []rune("▁▂▃▄▅▆▇█"), make([]rune, len(means)), finite(means)
	for i, mean := range means {
		if drawn[i] = '·'; !mean.finite() {
			continue
		}
		low, high, height := slices.Min(known)/2, slices.Max(known)/2, 0.5
		if high > low {
			height = float64((mean/2 - low) / (high - low))
		}
		drawn[i] = bars[int(math.Round(height*float64(len(bars)-1)))]
	}
	return string(drawn)
}
