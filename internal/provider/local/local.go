package local

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// lag is how long a supervisor may take to notice its deadline.
const lag = 250 * time.Millisecond

// Config is the provider's settings.
type Config struct {
	Hourly money.Micros // per sandbox
	// Cloud, if set, takes the place of this machine's GPUs and of Hourly.
	Cloud *Cloud
}

// Cloud pretends to have every GPU of the catalogue.
type Cloud struct {
	// Dir holds its sandboxes, disks and queue, whatever a client's state folder is.
	Dir string
	// Rate prices one GPU of a type, or one machine of a CPU type.
	Rate func(gpu string) money.Rate
	// Outlive is the Done channel of a context whose end releases nothing: a
	// test's own, which would otherwise hide a forgotten Cancel.
	Outlive <-chan struct{}
}
