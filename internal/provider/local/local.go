// Package local makes sandboxes on this machine. Each is a supervisor process
// that serves SSH, holds its GPUs and its disk, and ends by itself.
//
// The driver's folder holds:
//
//	sandboxes/<id>/   one sandbox, until End: its record, lock, control socket, run folder and, without a disk, its home
//	disks/<name>/     one disk: its home folder and its locks
//	homes/<name>/     a home folder that outlives its sandbox, until DropHome
//	staging/          disks that are being made or removed
//
// Whatever is held is held by a flock, so the death of a process frees it.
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
