//go:build linux || darwin

package local

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

const sandboxesDir = "sandboxes"

// The names in a sandbox's folder.
const (
	recordFile  = "record.json"
	aliveFile   = "alive"
	logFile     = "boot.log"
	controlFile = "control"
	runDir      = "run"
	homeDir     = "home"
)

// sandboxDir is the folder of one sandbox.
type sandboxDir string

func sandboxIn(dir, id string) sandboxDir {
	return sandboxDir(filepath.Join(dir, sandboxesDir, filepath.Base(id)))
}

func (s sandboxDir) path(name string) string { return filepath.Join(string(s), name) }

func (s sandboxDir) alive() bool { return state.Held(s.path(aliveFile)) }

// record is what a supervisor tells everybody about its sandbox. It is part of the state format.
type record struct {
	ID       string       `json:"id"`
	Name     string       `json:"name,omitzero"`
	Disk     string       `json:"disk,omitzero"`
	Image    string       `json:"image,omitzero"`
	GPU      string       `json:"gpu"`
	GPUCount int          `json:"gpuCount,omitzero"`
	Spot     bool         `json:"spot,omitzero"`
	Hourly   money.Micros `json:"hourly,omitzero"`

	Status    provider.Status `json:"status"`
	Position  int             `json:"position,omitzero"` // in the queue
	Reason    string          `json:"reason,omitzero"`   // why it ended
	Preempted bool            `json:"preempted,omitzero"`
	Swept     bool            `json:"swept,omitzero"` // its processes are gone and its locks free

	CreatedAt time.Time `json:"createdAt"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
	// MeterOrigin lets others read the supervisor's meter while it lives.
	MeterOrigin time.Time `json:"meterOrigin,omitzero"`

	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Addr    string `json:"addr,omitzero"`
	HostKey []byte `json:"hostKey"`
	RunDir  string `json:"runDir"` // as commands see it
	Path    string `json:"path"`   // the commands' PATH
	Notice  string `json:"notice,omitzero"`
}

// write replaces the record without a flush: a crash of the machine ends the sandbox anyway.
func (s sandboxDir) write(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	next := s.path(recordFile + ".new")
	if err := os.WriteFile(next, data, 0o600); err != nil {
		return err
	}
	return os.Rename(next, s.path(recordFile))
}

// read returns the record, ended if its supervisor has died without saying so.
func (s sandboxDir) read() (record, error) {
	alive := s.alive() // first, so that a dead supervisor's record is its last
	r, err := state.ReadJSON[record](s.path(recordFile))
	switch {
	case err != nil && (alive || errors.Is(err, fs.ErrNotExist)):
		return record{}, err
	case err != nil:
		r = record{ID: filepath.Base(string(s))}
	case alive || r.Status.Ended():
		return r, nil
	}
	r.killed("its supervisor was killed, or the machine restarted")
	if !r.ExpiresAt.IsZero() && time.Now().After(r.ExpiresAt) {
		r.EndedAt = r.ExpiresAt
	}
	return r, nil
}

// killed is how a cloud's machine would end, had the same befallen it.
func (r *record) killed(reason string) {
	r.Status, r.Reason, r.Preempted = provider.Failed, reason, r.Spot
}

// elsewhere reports whether another machine, which shares the state folder, made the sandbox.
func (r record) elsewhere() bool { return r.Host != "" && r.Host != hostName() }

func (r record) elsewhereError() error {
	return errs.Errorf("local sandbox %s runs on %s, so use it from there: %w", r.ID, r.Host, provider.ErrElsewhere)
}

func (r record) machine(folder sandboxDir) provider.Machine {
	m := provider.Machine{
		ID: r.ID, Status: r.Status,
		Name: r.Name, Disk: r.Disk, Image: r.Image, GPU: r.GPU, GPUCount: r.GPUCount, Spot: r.Spot, Hourly: r.Hourly,
		CreatedAt: r.CreatedAt, StartedAt: r.StartedAt, ExpiresAt: r.ExpiresAt, EndedAt: r.EndedAt,
		Instance: strconv.Itoa(r.PID), User: loginName,
	}
	switch {
	case r.Status == provider.Queued:
		m.QueuePosition, m.Detail = r.Position, "waiting for GPUs that other sandboxes hold"
	case r.Status == provider.Active:
		m.Host, m.SSHCommand = "127.0.0.1", folder.sshCommand()
		if meter := provider.MeterFrom(r.MeterOrigin); !r.MeterOrigin.IsZero() && !r.elsewhere() {
			m.MeteredTo = meter.Read()
		}
	case r.Preempted:
		m.Cause = errs.Errorf("%w: %s", errs.ErrPreempted, r.Reason)
	case r.Status == provider.Failed:
		m.Cause = errs.Errorf("%w: %s", errs.ErrFailed, r.Reason)
	case r.Status == provider.Cancelled && r.Reason != "":
		m.Cause = errs.Errorf("%w: %s", errs.ErrCancelled, r.Reason)
	}
	return m
}
