package hosts

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// endWait is for how long a host must be down before an end is left to its return.
const endWait = 10 * time.Second

// located is a sandbox whose host is known.
type located struct {
	*host
	id, boot string
	deadline int64 // 0: it has not been seen to start
}

func (l located) folder() string { return l.id + "." + l.boot }

// overdue reports whether its keeper must have ended it, if its host lives.
func (l located) overdue() bool {
	return l.deadline > 0 && time.Since(time.Unix(l.deadline, 0)) > l.driver.timeout
}

func (l located) endedAs(reason string) report {
	return report{host: l.host, id: l.id, boot: l.boot, state: ended, details: []string{reason}}
}

// locate goes by the notes, so a sandbox is found even if its host is no longer listed.
func (d *driver) locate(ref provider.Ref) (_ located, known bool) {
	notes, _ := d.request(ref.ID).standing()
	if notes == nil {
		notes = ref.Notes
	}
	if notes[targetNote] == "" {
		return located{}, false
	}
	return located{d.host(address{notes[targetNote], notes[dirNote]}), ref.ID, notes[bootNote], number(ref.Notes[deadlineNote])}, true
}

func (l located) read(ctx context.Context) (report, error) {
	if l.driver.abandoned.has(l.folder()) {
		return l.endedAs("abandoned"), nil
	}
	start := time.Now()
	found, err := l.call(ctx, callTimeout, "show", l.id, l.boot)
	switch reports := found.reports(); {
	case len(reports) > 0:
		return reports[0], nil
	case err == nil && found.boot != l.boot:
		return l.endedAs("restarted"), nil
	case err == nil:
		return report{}, errs.Errorf("%w: %s has no sandbox %s", errs.ErrNotFound, l.target, l.id)
	case sshconn.Transient(err) && l.overdue():
		return l.endedAs("expired"), nil
	case l.downFor(ctx, start, err) >= l.driver.timeout:
		return l.endedAs("abandoned"), l.abandon(l.folder())
	}
	return report{}, err
}

// find reads a sandbox, and looks on every host for one that may still be in line.
func (d *driver) find(ctx context.Context, ref provider.Ref) (report, error) {
	if l, known := d.locate(ref); known {
		return l.read(ctx)
	}
	if len(d.hosts) == 0 {
		return report{}, errs.Errorf("%w: %w", provider.ErrElsewhere, errNoHosts())
	}
	answers, err := d.gatherCall(ctx, d.hosts, "show", ref.ID, "")
	switch reports := merge(answers); {
	case len(reports) > 0:
		return reports[0], nil
	case err != nil:
		return report{}, err
	}
	return report{}, errs.Errorf("%w: no host has sandbox %s", errs.ErrNotFound, ref.ID)
}

// merge has one report for each sandbox, from the host on which it has got furthest.
func merge(answers []answer) (merged []report) {
	progress := func(r report) int { return slices.Index([]string{waiting, offered, ended, active}, r.state) }
	for _, a := range answers {
		for _, r := range a.reports() {
			switch i := slices.IndexFunc(merged, func(other report) bool { return other.id == r.id }); {
			case r.endedAs(withdrawn):
			case i < 0:
				merged = append(merged, r)
			case progress(r) > progress(merged[i]):
				merged[i] = r
			}
		}
	}
	return merged
}

func (d *driver) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	r := d.request(ref.ID)
	notes, inLine := r.standing()
	if inLine && notes == nil {
		return r.queued(), nil
	}
	found, err := d.find(ctx, ref)
	switch {
	case inLine && errors.Is(err, errs.ErrNotFound): // it has lapsed, and is being made again
		return r.queued(), nil
	case err != nil:
		return provider.Machine{}, err
	}
	return found.machine(), nil
}

func (d *driver) List(ctx context.Context, _ provider.Filter) (machines []provider.Machine, _ error) {
	answers, err := d.gatherCall(ctx, d.hosts, "list")
	for _, r := range merge(answers) {
		machines = append(machines, r.machine())
	}
	return machines, err
}

func (d *driver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	r, err := d.find(ctx, ref)
	if err != nil {
		return provider.Access{}, err
	}
	if r.state != active {
		return provider.Access{}, errs.Errorf("the sandbox is %s on %s", r.state, r.host.target)
	}
	access, err := r.host.resolve()
	name := r.id + "." + r.boot
	folder := path.Join(r.root, "sandboxes", name)
	access.Home, access.RunDir, access.EndLine = path.Join(folder, "home"), path.Join(folder, "run"), endLine
	if r.Disk != "" {
		access.Home = path.Join(r.root, "disks", r.Disk, "home")
	} else if r.Home != "" {
		access.Home = path.Join(r.root, "homes", r.Home, "home")
	}
	access.Verify = shell.Call(placeScript+verifyScript, r.root, name)
	access.Prelude = "gpudev_folder=" + shell.Quote(folder) + " gpudev_gpus=" + shell.Quote(strings.Join(r.details[1:], ",")) + "\n" + shell.Compact(preludeScript)
	return access, err
}

func (d *driver) End(ctx context.Context, ref provider.Ref) error {
	r := d.request(ref.ID)
	inLineOn := r.callOff()
	var err error
	if l, known := d.locate(ref); known {
		err = l.end(ctx, r)
		inLineOn = slices.DeleteFunc(inLineOn, func(h *host) bool { return h == l.host })
	} else if r == nil {
		inLineOn = d.hosts
	}
	// A place in line lapses by itself, so a host that is down holds nothing up.
	answers, _ := d.gatherCall(ctx, inLineOn, "end", ref.ID, "", "cancelled")
	for _, a := range answers {
		if !a.says("gone") {
			err = errors.Join(err, stillRunning(a.host))
		}
	}
	if err = errors.Join(err, context.Cause(ctx)); err == nil {
		d.forget(ref.ID)
	}
	return err
}

// end leaves a sandbox on a host that is down to its return, which is safe since its keeper holds
// its GPUs until then. Without r the user cannot be told, so that waits for the whole timeout.
func (l located) end(ctx context.Context, r *request) error {
	if l.driver.abandoned.has(l.folder()) {
		return nil
	}
	start := time.Now()
	found, err := l.call(ctx, callTimeout, "end", l.id, l.boot, "cancelled")
	if err == nil && !found.says("gone") {
		return stillRunning(l.host)
	}
	if err == nil {
		return nil
	}
	if sshconn.Transient(err) && l.overdue() {
		return nil
	}
	down, patience := l.downFor(ctx, start, err), l.driver.timeout
	if r != nil {
		patience = min(endWait, patience)
	}
	if down == 0 || max(down, time.Since(start)) < patience {
		return err
	}
	l.driver.logger.Warn("a sandbox's host is down, so its end is left to its return", "sandbox", l.id, "error", err)
	if r != nil {
		r.Notify(l.target + " is down. Whatever still runs there ends when it is next reached, or at the deadline")
	}
	return l.abandon(l.folder())
}

func stillRunning(h *host) error {
	return errs.Errorf("%w: some of its processes on %s are still running", errs.ErrUnconfirmed, h.target)
}

func (d *driver) Extend(ctx context.Context, ref provider.Ref, by time.Duration) (provider.Machine, error) {
	found, err := d.change(ctx, ref, "extend", "extended", rand.Text(), strconv.FormatInt(by.Milliseconds(), 10))
	if err != nil {
		return provider.Machine{}, err
	}
	return found.machine(), nil
}

// Detach leaves a request that waits in its best line alone, since nobody will be there to choose.
func (d *driver) Detach(ctx context.Context, ref provider.Ref) error {
	r := d.request(ref.ID)
	if _, inLine := r.standing(); inLine {
		best := r.bestPlace()
		if best == nil {
			return errs.Errorf("%w: no host has the request yet", errs.ErrConnectionLost)
		}
		if err := r.choose(best); err != nil {
			return err
		}
	} else if _, known := d.locate(ref); !known {
		return errs.Unsupported("only the program that made a request can detach it while it waits")
	}
	_, err := d.change(ctx, ref, "detach", "detached", watchdog.Disarm("run"))
	return err
}

// change makes a call that prints done, unless the sandbox has ended.
func (d *driver) change(ctx context.Context, ref provider.Ref, call, done string, args ...string) (report, error) {
	l, known := d.locate(ref)
	if !known {
		return report{}, provider.Refused(errors.New("it has no host yet"))
	}
	found, err := l.call(ctx, callTimeout, append([]string{call, l.folder()}, args...)...)
	if err != nil {
		return report{}, err
	}
	if reports := found.reports(); found.says(done) && len(reports) > 0 {
		return reports[0], nil
	}
	return report{}, provider.Refused(errs.Errorf("it has ended on %s", l.target))
}
