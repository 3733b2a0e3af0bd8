package memory

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Setup implements runner.Machine.
func (m *Machine) Setup(ctx context.Context, _, dir string, env []string, stdout, stderr io.Writer) error {
	if err := m.usable(ctx); err != nil || m.cloud.Setup == nil {
		return err
	}
	j, command := job{m, rand.Text()}, runner.Command{Dir: dir, Env: env}
	command.StopIn = money.Forever
	defer j.begin(command, m.cloud.Setup).term()
	_, err := j.Follow(ctx, &remote.Follower{Stdout: remote.Log{To: stdout}, Stderr: remote.Log{To: stderr}})
	return err
}

// Tenant implements runner.Shared.
func (m *Machine) Tenant(name string) runner.Job { return job{m, name} }

// Clear implements runner.Shared.
func (m *Machine) Clear(ctx context.Context, name, dir string) error {
	if err := m.changeable(ctx); err != nil {
		return err
	}
	m.locked(func() {
		if p := m.processes[name]; p != nil {
			p.keeper.Stop()
			p.term()
		}
		delete(m.processes, name)
		delete(m.sparing, name)
	})
	if dir == "" {
		return nil
	}
	return m.remove(ctx, dir)
}

// Place implements runner.Shared.
func (m *Machine) Place(ctx context.Context, from, to string) error {
	if err := m.usable(ctx); err != nil {
		return err
	}
	for name, f := range m.under(from) {
		if from != "." || !strings.HasPrefix(name, "gpudev-runs/") {
			m.write(path.Join(to, name), f.text)
		}
	}
	return m.usable(ctx)
}

// Freeze implements runner.Shared.
func (m *Machine) Freeze(ctx context.Context, base, template string, _ []string) error {
	m.write(path.Join(template, "frozen"), "")
	if base == "" {
		return m.usable(ctx)
	}
	return m.Place(ctx, base, path.Join(template, "files"))
}

// Make implements runner.Shared.
func (m *Machine) Make(ctx context.Context, template, dir string) error {
	if len(m.under(dir)) > 0 {
		return m.usable(ctx)
	}
	return m.Place(ctx, path.Join(template, "files"), dir)
}

func (m *Machine) remove(ctx context.Context, dir string) error {
	for name := range m.under(dir) {
		m.locked(func() { delete(m.files, path.Join(dir, name)) })
	}
	return m.usable(ctx)
}

// Prolong implements runner.Shared.
func (m *Machine) Prolong(ctx context.Context, by time.Duration) (err error) {
	m.locked(func() {
		if m.cloud.faults.NoExtension {
			err = errors.ErrUnsupported
		}
	})
	if err = cmp.Or(m.changeable(ctx), err); err != nil {
		return err
	}
	m.Extend(by)
	m.locked(func() {
		if m.entry.MaxDuration > 0 {
			m.entry.MaxDuration = max(m.entry.MaxDuration, m.entry.Unheld().Duration)
		}
	})
	return nil
}

// Adopt implements runner.Shared.
func (m *Machine) Adopt(ctx context.Context, _ sandbox.Spec) error {
	err := m.changeable(ctx)
	if err == nil {
		m.locked(func() { m.entry.Owner = liveOwner })
	}
	return err
}

// CancelIfUnused implements runner.Shared.
func (m *Machine) CancelIfUnused() error {
	var used bool
	m.locked(func() { used = m.entry.Owner == liveOwner || len(m.sparing) > 0 })
	if used {
		return nil
	}
	return m.Cancel()
}
