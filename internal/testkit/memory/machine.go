package memory

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/project/ignore"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

// Machine is a runner.Machine. Its cloud's lock guards it.
type Machine struct {
	cloud *Cloud
	life  context.Context
	stop  context.CancelCauseFunc

	entry              journal.Entry
	files              map[string]file     // by clean path
	processes          map[string]*Process // by their jobs' names
	sparing            map[string]bool     // the jobs that spare it
	expiry             *time.Timer
	release            *time.Timer // set by the command's end, and by Hold
	watched, cancelled bool
	inodes             uint64
	traffic            money.Micros // as the cloud has billed it
	link               *direct.Link
}

type file struct {
	text     string
	modified time.Time
	inode    uint64
}

func (m *Machine) locked(work func()) {
	m.cloud.mu.Lock()
	defer m.cloud.mu.Unlock()
	work()
}

// end takes the machine away, with its files.
func (m *Machine) end(cause error) {
	m.locked(func() {
		if !m.entry.Released {
			m.entry.Released, m.entry.EndedAt = true, time.Now()
		}
	})
	m.stop(cause)
}

// Preempt takes the machine away.
func (m *Machine) Preempt() { m.end(errs.ErrPreempted) }

// Lost reports whether it has ended without a client's asking.
func (m *Machine) Lost() (lost bool) {
	m.locked(func() { lost = m.entry.Released && !m.cancelled })
	return lost
}

// releaseIn is the watchdog's part: the machine ends after d, unless that is negative.
func (m *Machine) releaseIn(d time.Duration) {
	m.locked(func() {
		if m.release != nil {
			m.release.Stop()
		}
		if d >= 0 {
			m.release = time.AfterFunc(d, func() { m.end(errs.ErrCancelled) })
		}
	})
}

// Entry implements runner.Machine.
func (m *Machine) Entry() (entry journal.Entry) {
	m.locked(func() { entry = m.entry })
	return entry
}

// Err implements runner.Machine.
func (m *Machine) Err() error { return context.Cause(m.life) }

// Refresh implements runner.Machine.
func (*Machine) Refresh(context.Context) error { return nil }

// Owned implements runner.Machine.
func (m *Machine) Owned() bool { return m.Entry().Owner == liveOwner }

// LeaveToJob implements runner.Machine.
func (m *Machine) LeaveToJob() {
	if m.cloud.client.act() == nil {
		m.locked(func() { m.entry.Owner = "" })
	}
}

// Cancel implements runner.Machine.
func (m *Machine) Cancel() error {
	if err := m.cloud.client.act(); err != nil {
		return err
	}
	var unconfirmed bool
	m.locked(func() {
		unconfirmed, m.cancelled = m.cloud.faults.Unconfirmed && !m.entry.Released, m.cancelled || !m.entry.Released
	})
	if unconfirmed {
		m.stop(errs.ErrCancelled)
		return errs.ErrUnconfirmed
	}
	m.end(errs.ErrCancelled)
	return nil
}

// Extend moves the deadline later.
func (m *Machine) Extend(by time.Duration) {
	m.locked(func() {
		if m.entry.Hold.Wanted > 0 {
			m.entry.Hold.Wanted += by
			m.renewHold()
			return
		}
		m.entry.Duration, m.entry.ExpiresAt = m.entry.Duration+by, m.entry.ExpiresAt.Add(by)
		m.meter()
		m.cloud.noteExposure()
	})
}

func (m *Machine) write(name, text string) {
	m.locked(func() {
		m.inodes++
		m.files[name] = file{text, time.Now(), m.inodes}
	})
}

// Job implements runner.Machine.
func (m *Machine) Job() runner.Job { return job{m, runscript.JobID} }

// usable is why a call on the machine fails, or nil.
func (m *Machine) usable(ctx context.Context) error {
	return cmp.Or(m.cloud.client.err(), context.Cause(ctx), m.Err())
}

// changeable is usable for a call that changes the machine.
func (m *Machine) changeable(ctx context.Context) error {
	return cmp.Or(m.cloud.client.act(), m.usable(ctx))
}

// under returns the files at or below a path, by their paths from it.
func (m *Machine) under(root string) map[string]file {
	found := map[string]file{}
	m.locked(func() {
		for name, f := range m.files {
			if relative, err := filepath.Rel(root, name); err == nil && filepath.IsLocal(relative) {
				found[filepath.ToSlash(relative)] = f
			}
		}
	})
	return found
}

// Exists implements runner.Machine.
func (m *Machine) Exists(ctx context.Context, name string) (bool, error) {
	return len(m.under(name)) > 0, m.usable(ctx)
}

// Upload implements runner.Machine, for a folder.
func (m *Machine) Upload(ctx context.Context, local, remote string, options sandbox.TransferOptions) (filesync.Result, error) {
	if options.Mirror {
		for name := range m.under(remote) {
			m.locked(func() { delete(m.files, path.Join(remote, name)) })
		}
	}
	err := fs.WalkDir(os.DirFS(local), ".", func(name string, entry fs.DirEntry, err error) error {
		if err = cmp.Or(err, m.usable(ctx)); err != nil || entry.IsDir() || excluded(options, name) {
			return err
		}
		text, err := os.ReadFile(filepath.Join(local, name))
		m.write(path.Join(remote, name), string(text))
		return err
	})
	return filesync.Result{}, err
}

// Download implements runner.Machine.
func (m *Machine) Download(ctx context.Context, remote, local string, options sandbox.TransferOptions) (result filesync.Result, err error) {
	m.transfer(m.cloud.OutputGB, m.cloud.Rate.Out)
	m.locked(func() { err = m.cloud.faults.Download })
	if err = cmp.Or(m.usable(ctx), err); err != nil {
		return result, err
	}
	files := m.under(remote)
	if len(files) == 0 {
		return result, fs.ErrNotExist
	}
	for name, f := range files {
		if !excluded(options, name) && (options.Select == "" || filesync.Selects(options.Select, name)) {
			result.Matched++
			err = errors.Join(err, f.save(filepath.Join(local, name)))
		}
	}
	return result, err
}

// ListFiles implements runner.Machine.
func (m *Machine) ListFiles(ctx context.Context, remote string, options filesync.Options) (filesync.Listing, error) {
	listing, files := filesync.Listing{Now: time.Now().UnixNano()}, m.under(remote)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if f := files[name]; !excluded(sandbox.TransferOptions{Options: options}, name) {
			at := f.modified.UnixNano()
			listing.Files = append(listing.Files, filesync.File{Path: name, Size: int64(len(f.text)), Modified: at, Changed: at, Inode: f.inode, Mode: 0o644})
		}
	}
	return listing, m.usable(ctx)
}

// Fetch implements runner.Machine.
func (m *Machine) Fetch(ctx context.Context, remote, local string, wanted []filesync.File) (changed []string, err error) {
	m.locked(func() { err = m.cloud.faults.Download })
	if err = cmp.Or(m.usable(ctx), err); err != nil {
		return nil, err
	}
	files := m.under(remote)
	for _, version := range wanted {
		if f := files[version.Path]; f.inode == version.Inode {
			err = errors.Join(err, f.save(filepath.Join(local, version.Path)))
		} else {
			changed = append(changed, version.Path)
		}
	}
	return changed, err
}

func (f file) save(to string) error {
	_ = os.Remove(to) // a hard link to it must keep the old text
	return errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.WriteFile(to, []byte(f.text), 0o644), os.Chtimes(to, f.modified, f.modified))
}

func excluded(options sandbox.TransferOptions, name string) bool {
	rules := ignore.Lines(options.Exclude)
	for folder := false; name != "."; name, folder = path.Dir(name), true {
		if ignored, _ := rules.Match(name, folder); ignored {
			return true
		}
	}
	return false
}
