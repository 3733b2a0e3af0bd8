//go:build linux || darwin

package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local/box"
)

// Supported reports whether this system can have local sandboxes.
const Supported = true

const (
	loginName = "dev"
	// stopTime is how long a supervisor has to end its sandbox, before it is killed.
	stopTime = 5 * time.Second
)

type driver struct {
	config   Config
	dir      string
	fallback bool
	stock    stock
	disks
}

var _ interface {
	provider.Binder
	provider.BootLogger
	provider.Detacher
	provider.DiskKeeper
	provider.Extender
	provider.Watcher
} = (*driver)(nil)

// Open makes a driver.
func Open(config Config, env provider.Env) (provider.Driver, error) {
	d := &driver{config: config, dir: env.Dir, fallback: env.Fallback}
	d.stock = &hardware{hourly: config.Hourly, strict: env.Fallback}
	if config.Cloud != nil {
		d.dir, d.stock = config.Cloud.Dir, config.Cloud
	}
	d.disks = disks{root: d.dir}
	if config.Cloud != nil {
		return d, nil
	}
	return homeKeeper{d}, nil
}

func (d *driver) Traits() provider.Traits {
	return provider.Traits{
		Expiry:  provider.ExpiryByProvider,
		Local:   true,
		Verdict: time.Second,
		Poll: func(_ time.Duration, ready bool) time.Duration { // Watch brings the news sooner
			if ready {
				return 10 * time.Second
			}
			return time.Second
		},
	}
}

func (d *driver) Check(want provider.Want) error {
	if want.DiskLocation != "" {
		return errs.Invalid("{Spec.Disk}: local disks have no location such as %q", want.DiskLocation).Hint("write %q", want.Disk)
	}
	if extras := extras(want); d.fallback && len(extras) > 0 {
		fields := errs.Sprintf("%s", extras[0].field)
		for _, extra := range extras[1:] {
			fields = errs.Sprintf("%v or %s", fields, extra.field)
		}
		return errs.Unsupported("no provider is configured, and this machine cannot honour %v", fields).Hint(waysOut)
	}
	return nil
}

// extra is a part of a request that only a rehearsal can do without.
type extra struct {
	field errs.Name
	words string
}

func extras(want provider.Want) (found []extra) {
	if want.Image != "" {
		found = append(found, extra{"Spec.Image", "the image"})
	}
	if want.Ref != "" {
		found = append(found, extra{"Spec.Ref", "the PyTorch ref"})
	}
	if want.Jupyter {
		found = append(found, extra{"Spec.Jupyter", "Jupyter"})
	}
	return found
}

func (d *driver) Offers(ctx context.Context) ([]provider.Offer, error) { return d.stock.offers(ctx) }

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	return d.stock.quote(ctx, want)
}

func (d *driver) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	folder := sandboxIn(d.dir, ref.ID)
	r, err := folder.read()
	if errors.Is(err, fs.ErrNotExist) {
		switch {
		case folder.alive():
			return provider.Machine{ID: ref.ID, Status: provider.Pending}, nil
		case exists(string(folder)):
			return provider.Machine{ID: ref.ID, Status: provider.Cancelled}, nil // half cleared away
		}
		return provider.Machine{}, errs.Errorf("local sandbox %s: %w", ref.ID, errs.ErrNotFound)
	}
	if err != nil {
		return provider.Machine{}, err
	}
	if r.Status.Ended() && !r.Swept {
		// Whoever hears of the end may reserve the same disk next.
		ctx, cancel := context.WithTimeout(ctx, stopTime)
		defer cancel()
		_ = folder.follow(ctx, order{Do: doWatch}, func() {})
	}
	return r.machine(folder), nil
}

func (d *driver) List(_ context.Context, filter provider.Filter) (machines []provider.Machine, failed error) {
	entries, err := os.ReadDir(filepath.Join(d.dir, sandboxesDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), filter.Prefix) {
			continue
		}
		folder := sandboxIn(d.dir, entry.Name())
		switch r, err := folder.read(); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			failed = errors.Join(failed, err)
		case filter.Ended || !r.Status.Ended():
			machines = append(machines, r.machine(folder))
		}
	}
	return machines, failed
}

func (d *driver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	folder := sandboxIn(d.dir, ref.ID)
	r, err := folder.read()
	if err != nil {
		return provider.Access{}, err
	}
	if r.Status != provider.Active {
		return provider.Access{}, errs.Errorf("local sandbox %s is %s", ref.ID, r.Status)
	}
	if r.elsewhere() { // unless this machine has only been renamed
		if err := folder.ask(ctx, order{Do: doWatch}); err != nil {
			return provider.Access{}, err
		}
	}
	hostKey, err := ssh.ParsePublicKey(r.HostKey)
	if err != nil {
		return provider.Access{}, err
	}
	return provider.Access{
		Addr: r.Addr, User: loginName, RunDir: r.RunDir,
		HostKey: ssh.FixedHostKey(hostKey), HostKeyAlgorithms: []string{hostKey.Type()},
		// /etc/profile replaces PATH on Debian, and reorders it on macOS.
		Prelude: fmt.Sprintf(`case ":$PATH:" in *:%[1]s:*) ;; *) PATH=%[1]s:$PATH ;; esac`, shell.Quote(r.Path)),
		Dial: func(ctx context.Context) (net.Conn, error) {
			if !folder.alive() { // the port may be another program's by now
				return nil, errs.Errorf("local sandbox %s has ended", ref.ID)
			}
			return new(net.Dialer).DialContext(ctx, "tcp", r.Addr)
		},
	}, nil
}

func (d *driver) End(ctx context.Context, ref provider.Ref) error {
	folder := sandboxIn(d.dir, ref.ID)
	if !exists(string(folder)) {
		return nil
	}
	stopping, cancel := context.WithTimeout(ctx, stopTime)
	defer cancel()
	unheard := folder.follow(stopping, order{Do: doEnd}, func() {})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	r, _ := folder.read()
	if unheard != nil && r.elsewhere() && folder.alive() {
		return r.elsewhereError()
	}
	if !r.Swept && (!box.Kill(ref.ID) || folder.alive()) {
		return errs.Errorf("%w: processes of local sandbox %s are still running", errs.ErrUnconfirmed, ref.ID)
	}
	box.Collect(r.PID)
	return tree.Remove(string(folder))
}

func (d *driver) Watch(ctx context.Context, ref provider.Ref, changed func()) {
	_ = sandboxIn(d.dir, ref.ID).follow(ctx, order{Do: doWatch}, changed)
	if ctx.Err() == nil {
		changed()
	}
}

func (d *driver) Detach(ctx context.Context, ref provider.Ref) error {
	return sandboxIn(d.dir, ref.ID).ask(ctx, order{Do: doDetach})
}

func (d *driver) Extend(ctx context.Context, ref provider.Ref, by time.Duration) (provider.Machine, error) {
	if err := sandboxIn(d.dir, ref.ID).ask(ctx, order{Do: doExtend, By: by}); err != nil {
		return provider.Machine{}, err
	}
	return d.Get(ctx, ref)
}

func (d *driver) BootLog(_ context.Context, ref provider.Ref) (string, error) {
	text, err := os.ReadFile(sandboxIn(d.dir, ref.ID).path(logFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = errs.Errorf("the boot log of local sandbox %s was removed with it: %w", ref.ID, errs.ErrNotFound)
	}
	return string(text), err
}

// Bind lets a pretend cloud change which context owns a sandbox.
func (d *driver) Bind(owner context.Context) context.Context {
	if cloud := d.config.Cloud; cloud != nil && cloud.Outlive != nil && owner.Done() == cloud.Outlive {
		return context.WithoutCancel(owner)
	}
	return owner
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
