package gpudev

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// Status is a sandbox's state. A provider may report others, which are live ones.
type Status string

// The usual statuses. The last three are final.
const (
	StatusPending   Status = "pending"
	StatusQueued    Status = "queued"
	StatusPreparing Status = "preparing"
	StatusActive    Status = "active"
	StatusCancelled Status = "cancelled"
	StatusExpired   Status = "expired"
	StatusFailed    Status = "failed"
)

// Info describes a sandbox. What a provider does not tell is left zero.
type Info struct {
	ID, Provider, Name string
	GPU                string // what the machine really has, by its name in Catalog
	GPUCount           int
	Disk, Image        string
	Location           string // a region, where the provider has several
	Spot               bool
	Detached           bool
	SSHCommand         string // opens a shell with the ssh program

	Status        Status
	Detail        string // the provider's latest word on its progress
	EndReason     string // the text of Sandbox.Err
	QueuePosition int
	EstimatedWait time.Duration

	CreatedAt time.Time
	StartedAt time.Time // when the bill and Spec.Duration began
	ExpiresAt time.Time
	EndedAt   time.Time

	HourlyPrice USD // the whole sandbox; 0: free or unknown
	MaxSpend    USD
	Spent       USD // worked out from the price and the time, not read from a bill

	Instance     string // the provider's own name for it, such as the pod's
	InstanceType string
	Host, NodeIP string
	User         string // whose it is, as the provider names them
	Jupyter      bool
	JupyterURL   string // holds Jupyter's token
	Multinode    bool   // one node of a group that OSDC's own CLI reserved
}

// Info returns what was last seen of the sandbox. See [Sandbox.Refresh].
func (s *Sandbox) Info() Info {
	s.mu.Lock()
	e, m := s.entry, s.machine
	s.mu.Unlock()
	info := Info{
		ID: e.ID, Provider: e.Provider, Name: e.Name, GPU: e.GPU, GPUCount: e.GPUCount, Disk: e.Disk, Image: e.Image,
		Location: m.Location, Spot: e.Spot, Detached: s.journaled && e.Owner == "", SSHCommand: m.SSHCommand,
		Status: Status(cmp.Or(m.Status, provider.Pending)), Detail: m.Detail,
		QueuePosition: m.QueuePosition, EstimatedWait: m.EstimatedWait,
		CreatedAt: e.CreatedAt, StartedAt: e.StartedAt, ExpiresAt: e.ExpiresAt, EndedAt: e.EndedAt,
		HourlyPrice: usd(e.Rate.Hourly), MaxSpend: usd(e.MaxSpend), Spent: usd(e.Spent(time.Now())),
		Instance: m.Instance, InstanceType: m.InstanceType, Host: m.Host, NodeIP: m.NodeIP, User: m.User,
		Jupyter: m.Jupyter, JupyterURL: m.JupyterURL, Multinode: m.Multinode,
	}
	if e.End != nil {
		info.EndReason = e.End.Message
		// A machine that may still be billing keeps its live status.
		if e.Released || m.Status.Ended() {
			info.Status = finalStatus(e.End.Failure)
		}
	}
	return info
}

func finalStatus(cause error) Status {
	switch {
	case errors.Is(cause, ErrExpired), errors.Is(cause, ErrSpendLimit):
		return StatusExpired
	case errors.Is(cause, ErrCancelled), errors.Is(cause, ErrTimeout):
		return StatusCancelled
	}
	return StatusFailed
}

func (s Status) ended() bool { return provider.Status(s).Ended() }

func describeGPUs(gpu string, count int) string {
	if gpu == "" {
		return "a machine"
	}
	if count == 0 || catalog.IsCPU(gpu) {
		return gpu
	}
	return fmt.Sprintf("%d× %s", count, catalog.Label(gpu))
}
