package gpuload

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

const (
	// IdleAfter is how long a GPU must have had no load to be reported.
	IdleAfter = 10 * time.Minute
	// together lets GPUs that stopped at about the same time share a report.
	together = time.Minute
)

// LongestStep is how far from the next reading this one may be, with a slow tool. After a longer gap, nobody knows what the GPUs did.
func (r Reading) LongestStep() time.Duration { return 2*r.Span + time.Minute }

// Stretch is a time for which one GPU has had no load, up to the last reading.
type Stretch struct {
	GPU    int
	Since  time.Time     // the first reading without load after the last with some, by the machine's clock
	Length time.Duration // since then, or since the last gap in the readings
}

// Idleness follows the readings of one machine. Its zero value has seen none.
type Idleness struct {
	Last      Reading
	Stretches []Stretch // by GPU

	quiet map[int]time.Time // Stretch.Since, which outlasts a gap so that no report is repeated
}

// Add takes in the next reading.
func (i *Idleness) Add(reading Reading) {
	before, step := i.Stretches, reading.Time.Sub(i.Last.Time)
	if step > reading.LongestStep() {
		before = nil
	} else if step < 0 { // the clock was set back
		step = reading.Span
	}
	i.Last, i.Stretches = reading, nil
	if i.quiet == nil {
		i.quiet = map[int]time.Time{}
	}
	for _, gpu := range reading.GPUs {
		if gpu.Load > 0 {
			delete(i.quiet, gpu.Number)
		}
		if gpu.Load != 0 {
			continue
		}
		i.quiet[gpu.Number] = cmp.Or(i.quiet[gpu.Number], reading.Time)
		stretch := Stretch{GPU: gpu.Number, Since: i.quiet[gpu.Number]}
		for _, old := range before {
			if old.GPU == gpu.Number {
				stretch.Length = old.Length + step
			}
		}
		i.Stretches = append(i.Stretches, stretch)
	}
}

// Longest is 0 if no GPU is idle.
func (i *Idleness) Longest() time.Duration { return longest(i.Stretches) }

func longest(stretches []Stretch) (length time.Duration) {
	for _, stretch := range stretches {
		length = max(length, stretch.Length)
	}
	return length
}

// Reported holds, by GPU, the start in Unix seconds of the last stretch that was reported. Its JSON is part of the state format.
type Reported map[int]int64

// Report says which GPUs have newly been idle for IdleAfter, and notes them. It is "" if none has.
// The machine has count GPUs, and costs hourly.
func (i *Idleness) Report(reported Reported, hourly money.Micros, count int) string {
	var fresh []Stretch
	for _, stretch := range i.Stretches {
		if stretch.Length >= IdleAfter-together && reported[stretch.GPU] != stretch.Since.Unix() {
			fresh = append(fresh, stretch)
		}
	}
	if hourly <= 0 || longest(fresh) < IdleAfter {
		return ""
	}
	// Some cards show as two GPUs.
	each := float64(hourly) / float64(max(count, len(i.Last.GPUs)))
	numbers, hours := make([]string, len(fresh)), 0.0
	for n, stretch := range fresh {
		reported[stretch.GPU] = stretch.Since.Unix()
		numbers[n], hours = strconv.Itoa(stretch.GPU), hours+stretch.Length.Hours()
	}
	return fmt.Sprintf("%s been idle for %d minutes. That costs %v an hour, and has cost %v", subject(numbers, len(i.Last.GPUs)),
		int(longest(fresh).Minutes()), money.Micros(math.Round(each*float64(len(fresh)))), money.Micros(math.Round(each*hours)))
}

func subject(numbers []string, of int) string {
	switch last := len(numbers) - 1; {
	case of == 1:
		return "its GPU has"
	case len(numbers) == of:
		return fmt.Sprintf("its %d GPUs have", of)
	case last == 0:
		return "its GPU " + numbers[0] + " has"
	default:
		return "its GPUs " + strings.Join(numbers[:last], ", ") + " and " + numbers[last] + " have"
	}
}
