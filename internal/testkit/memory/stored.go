package memory

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

// UploadStored implements runner.Machine. A file from a store keeps its time.
func (m *Machine) UploadStored(ctx context.Context, _, remote string, files []filesync.Stored) error {
	for _, stored := range files {
		if !stored.Mode.IsRegular() {
			continue
		}
		text, err := readStored(ctx, stored)
		if err != nil {
			return err
		}
		name := path.Join(remote, stored.Path)
		m.write(name, string(text))
		if stored.Open != nil {
			m.locked(func() { m.files[name] = file{string(text), time.Unix(0, stored.ModTime), m.files[name].inode} })
		}
	}
	return m.usable(ctx)
}

func readStored(ctx context.Context, stored filesync.Stored) ([]byte, error) {
	if stored.Open == nil {
		return os.ReadFile(stored.Copy)
	}
	content := stored.Open(ctx)
	text, err := io.ReadAll(io.NewSectionReader(content, 0, stored.Size))
	return text, errors.Join(err, content.Close())
}

// MirrorStored implements runner.Machine.
func (m *Machine) MirrorStored(ctx context.Context, name, remote string, files []filesync.Stored) error {
	extras := m.under(remote)
	if err := m.UploadStored(ctx, name, remote, files); err != nil {
		return err
	}
	for _, stored := range files {
		delete(extras, stored.Path)
	}
	for extra := range extras {
		m.locked(func() { delete(m.files, path.Join(remote, extra)) })
	}
	return nil
}

// Direct implements runner.Machine, for a machine without Python.
func (m *Machine) Direct() (link *direct.Link) {
	m.locked(func() {
		if m.link == nil {
			m.link = direct.NewLink(bareShell{m})
		}
		link = m.link
	})
	return link
}

// Track implements runner.Machine.
func (*Machine) Track(_, _ string, work sandbox.Copy) (filesync.Result, error) { return work(nil) }

type bareShell struct{ machine *Machine }

func (s bareShell) Locate(ctx context.Context, path string) (string, error) {
	return path, s.machine.usable(ctx)
}

func (s bareShell) Pipe(ctx context.Context, _ []string, _ io.Reader, _ io.Writer) error {
	return cmp.Or(s.machine.usable(ctx), direct.ErrExited)
}
