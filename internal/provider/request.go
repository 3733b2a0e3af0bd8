package provider

import (
	"regexp"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

// Image names that stand for each provider's own PyTorch image.
const (
	ImageCUDAPyTorch = "cuda-pytorch"
	ImageROCmPyTorch = "rocm-pytorch"
)

// Want is a validated gpudev.Spec.
type Want struct {
	GPU          string // a catalogue name; "": the provider's default
	AnyGPU       bool   // the client will choose the type; GPU is ""
	GPUCount     int    // 0 for a CPU type, else at least 1
	Duration     time.Duration
	Disk         string
	DiskLocation string // a Disk.Location, if the user gave one
	RequireDisk  bool
	Spot         bool
	Name         string
	Image        string
	Ref          string
	Jupyter      bool
	Limited      bool   // a spend or price limit applies, so the price matters
	Unattended   bool   // the client may be gone for good before sshd is up
	KeepHome     string // for a HomeKeeper; it matches DiskName
	ReopenHome   bool
	OneOfTwo     bool // for a copy that needs two such machines at once
}

// Offer is something that can be rented.
type Offer struct {
	Key       string // the driver's own, to find the offer again in Create
	GPU       string // a catalogue name where there is one
	GPUCount  int    // how many Rate pays for; 0 for a CPU type
	MemoryGB  int    // of one GPU, for a card that the catalogue lacks; 0: unknown
	Location  string
	Host      string // the narrowest place that the offer names, by which a bad host is remembered; "": none
	Spot      bool
	Rate      money.Rate
	Priced    bool // Rate is known, even if it is free
	Available int  // GPUs, or machines of a CPU type; a hint
	Total     int  // 0: unknown
	Largest   int  // the most that one sandbox can have now; 0: unknown
	Queued    int  // requests that wait
	Waits     bool // a request for it would join a queue, so offers that can be had now go first
	Wait      time.Duration
}

// Request is one attempt to create a machine.
type Request struct {
	// Want.Duration counts from Machine.StartedAt, and already fits the spend limit.
	Want
	ID    string // a lower-case UUID, already in the journal; label the machine with it
	Offer Offer  // one that Quote returned; never pay more than its Rate

	// MaxDuration is the most that Extend may make of Duration. 0: no cap.
	MaxDuration time.Duration
	// Ceiling is how far the client may raise MaxDuration later. A driver may hold to MaxDuration instead.
	Ceiling time.Duration
	// Keys are to be admitted. The client logs in with the first; the rest
	// are the user's own, and may be left out where room is short.
	Keys []ssh.PublicKey
	// Guard is for a driver that can start the watchdog at boot, once it has
	// set EndLine and a deadline. Otherwise the client starts it over SSH.
	Guard watchdog.Config
	// OwnerLock is a file on which the owner holds an exclusive flock while it
	// lives, for drivers on the same machine. "": the owner's death ends nothing.
	OwnerLock string
	// Save is as Ref.Save. Call it before the create call with whatever End
	// will need if the reply never comes.
	Save func(Notes) error
	// Notify tells the user something.
	Notify func(message string)
}

// Ref finds a machine again, from any process.
type Ref struct {
	ID      string
	Created time.Time // when Create was called, or else Machine.CreatedAt
	Notes   Notes     // all that was saved, and all that a Machine carried
	// Save adds notes to the journal, and returns once they are on disk.
	// For a machine that the journal lacks, they are kept in memory.
	Save func(Notes) error
}

// Notes are a driver's private facts about one machine, such as its region or
// the provider's own id. They are part of the state format, and hold no keys.
type Notes map[string]string

// DiskName matches the names that gpudev gives to disks. Other programs may give others.
var DiskName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// LongestDuration is MaxDuration once the client has raised that as far as it may. 0: no cap.
func (r Request) LongestDuration() time.Duration {
	if r.MaxDuration == 0 {
		return 0
	}
	return max(r.MaxDuration, r.Ceiling)
}
