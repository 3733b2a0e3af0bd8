package provider

import (
	"sync"
	"time"
)

// BootID tells this computer, since its last start, from any other. It is "" where uptime is not the same in every process.
var BootID = sync.OnceValue(readBootID)

// Meter is a clock for bills and deadlines. It follows the wall clock forwards, and
// goes on at its own pace when that is set back. The zero value is ready for one goroutine.
type Meter struct {
	origin time.Time // its reading when uptime was 0
}

// MeterFrom goes on from the Origin of a Meter in another process, since this machine's last start. Only on Linux and macOS.
func MeterFrom(origin time.Time) Meter { return Meter{origin} }

// Origin is for MeterFrom.
func (m *Meter) Origin() time.Time { return m.origin }

// Read moves the meter on to the latest of these times, if it is behind it, and returns its reading.
func (m *Meter) Read(reached ...time.Time) time.Time {
	up := Uptime()
	for _, at := range reached {
		if origin := at.Round(0).Add(-up); origin.After(m.origin) {
			m.origin = origin
		}
	}
	return m.origin.Add(up)
}
