package provider

import (
	"context"
	"net"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

// Status is a machine's state. A driver may report others, which count as live.
type Status string

// The statuses that the client knows.
const (
	Pending   Status = "pending"
	Queued    Status = "queued"
	Preparing Status = "preparing"
	Active    Status = "active"
	Cancelled Status = "cancelled"
	Expired   Status = "expired"
	Failed    Status = "failed"
)

// Ended reports whether the machine is of no more use. It may still need End.
func (s Status) Ended() bool { return s == Cancelled || s == Expired || s == Failed }

// Machine is what a provider knows of one reservation. For a zero field the
// client keeps what it knew before, except for Detail and the queue's figures.
type Machine struct {
	ID     string // Request.ID
	Notes  Notes
	Status Status
	Detail string // progress in the provider's words; each change is an event
	// Cause says why it ended, where the status alone does not. It wraps
	// ErrPreempted, ErrFailed, ErrDiskInUse and the like. ErrNoCapacity (a
	// broken host, say) lets Reserve go on to the next offer.
	Cause error

	Name, Disk, Image, Location string
	GPU                         string // what it really has; a CPU type also sets GPUCount to 0
	GPUCount                    int
	Spot                        bool
	Hourly                      money.Micros // for a machine that the journal lacks

	CreatedAt time.Time
	StartedAt time.Time // when the bill and Duration began; zero while they have not
	ExpiresAt time.Time // zero while it is not settled
	EndedAt   time.Time
	MeteredTo time.Time // StartedAt plus its run time so far, where the provider meters that

	QueuePosition int
	EstimatedWait time.Duration

	SSHCommand   string
	Instance     string // the provider's own name or id for it, such as the pod's
	Host, NodeIP string
	InstanceType string
	User         string // whose it is, as the provider names them
	Jupyter      bool
	JupyterURL   string
	Multinode    bool
}

// Access is the way into a machine.
type Access struct {
	// Dial opens a byte stream to sshd. It looks the address up again if that
	// can change. The stream outlives ctx; closing it must free blocked calls.
	Dial func(ctx context.Context) (net.Conn, error)
	Addr string // host:port, as given to HostKey
	User string

	// HostKey checks the server. Nil pins the first key that is seen.
	HostKey           ssh.HostKeyCallback
	HostKeyAlgorithms []string
	// Verify is a shell script that must succeed on each new connection.
	Verify string
	// UserKeys says that the machine admits the user's own keys rather than Request.Keys.
	UserKeys   bool
	Identities sshkeys.Identities

	// Home replaces the login's home folder, as $HOME too.
	Home string
	// RunDir holds jobs and the watchdog's files, and is not on the disk.
	// "": watchdog.Dir(id). A relative one starts at the home folder.
	RunDir string
	// Prelude is shell that runs before each user's command, after the login files.
	Prelude string
	// Flush is the shell line that writes the disk out. "": none is needed.
	// It gets more time for as long as it prints: see FlushBy.
	Flush string
	// EndLine is the shell by which the machine ends itself; the watchdog
	// repeats it until the machine is gone. "": there is no watchdog.
	EndLine string
}
