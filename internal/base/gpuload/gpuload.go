// Package gpuload reads the load and memory of a machine's GPUs, and tells when they are idle.
package gpuload

import (
	_ "embed"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

//go:embed probe.sh
var probeScript string

// Vendor says how GPUs are read. The zero value is for a machine that has none.
type Vendor string

// The vendors whose GPUs can be read.
const (
	NVIDIA Vendor = "nvidia"
	AMD    Vendor = "amd"
)

// Functions defines has_gpus and read_gpus, for a script that defines wanted: a reading is given up once that fails.
func Functions(vendor Vendor) string {
	return "vendor=" + shell.Quote(string(vendor)) + "\n" + shell.Compact(probeScript)
}

// Probe is a script that prints one line for Parse, which stands for span. It prints nothing if the machine has no way to tell.
func Probe(vendor Vendor, span time.Duration) string {
	return Functions(vendor) + "exec 2>/dev/null\nwanted() { :; }\nhas_gpus || exit 0\n" +
		`echo "$(date +%s) ` + strconv.Itoa(int(span.Seconds())) + `$(read_gpus)"`
}

// Reading is one look at a machine's GPUs. Its line, "SECONDS SPAN GPU:PERCENT:MIB:MIB ...", is part of the state format.
type Reading struct {
	Time time.Time     // by the machine's clock
	Span time.Duration // how long after the one before it was due
	GPUs []GPU
}

// GPU is one of them.
type GPU struct {
	Number                  int     // as a program there counts them
	Load                    float64 // percent; NaN: not known
	MemoryUsed, MemoryTotal int64   // bytes; both 0: not known
}

const (
	maxGPUs = 1 << 10
	maxSpan = 5 * 60
	maxTime = 1 << 33
	maxMiB  = 1 << 30
)

// Parse refuses a line that is torn, as by a full disk.
func Parse(line string) (_ Reading, valid bool) {
	fields := strings.Fields(line)
	if len(fields) < 3 || len(fields) > 2+maxGPUs || !strings.HasSuffix(line, "\n") {
		return Reading{}, false
	}
	seconds, span := whole(fields[0], maxTime), whole(fields[1], maxSpan)
	reading := Reading{Time: time.Unix(seconds, 0), Span: time.Duration(span) * time.Second, GPUs: make([]GPU, len(fields)-2)}
	last := -1
	for i, field := range fields[2:] {
		gpu, valid := parseGPU(field)
		if !valid || gpu.Number <= last {
			return Reading{}, false
		}
		reading.GPUs[i], last = gpu, gpu.Number
	}
	return reading, seconds >= 0 && span >= 0
}

func parseGPU(field string) (_ GPU, valid bool) {
	parts := strings.Split(field, ":")
	if len(parts) != 4 {
		return GPU{}, false
	}
	gpu := GPU{Number: int(whole(parts[0], maxGPUs)), Load: math.NaN()}
	if load := whole(parts[1], 100); load >= 0 {
		gpu.Load = float64(load)
	}
	if used, total := whole(parts[2], maxMiB), whole(parts[3], maxMiB); used >= 0 && total > 0 {
		gpu.MemoryUsed, gpu.MemoryTotal = used<<20, total<<20
	}
	return gpu, gpu.Number >= 0
}

// whole is -1 unless text is a number from 0 to most.
func whole(text string, most int64) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		return -1
	}
	return n
}
