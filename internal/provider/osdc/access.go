package osdc

import (
	"context"
	_ "embed"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/tunnel"
)

//go:embed verify.sh
var verifyScript string

// greetingLimit is the wait for sshd's first line. A node that has gone sends no refusal.
const greetingLimit = 5 * time.Second

func (d *driver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	r, it, err := d.findActive(ctx, ref)
	if err != nil {
		return provider.Access{}, err
	}
	if it.text("ssh_command") == "" {
		return provider.Access{}, errs.Unsupported("the pod runs its image's own entrypoint, without SSH")
	}
	way := &route{driver: d, region: r, ref: ref, item: it, answered: ref.Notes[notePrepared] != ""}
	return provider.Access{
		Dial: way.dial, Addr: net.JoinHostPort(it.text("pod_name"), "22"), User: "dev", UserKeys: true,
		// Pods share host keys and may change them on a restart. TLS to the tunnel is the trust.
		HostKey: ssh.InsecureIgnoreHostKey(),
		Verify:  shell.Call(verifyScript, it.text("pod_name"), ref.ID),
		Flush:   provider.FlushBy(flushLine),
		EndLine: d.podLine("end", r, it, ref.Notes),
	}, nil
}

// route dials one pod, and notices when a spot pod has gone.
type route struct {
	*driver
	region *region
	ref    provider.Ref

	mu       sync.Mutex
	item     item
	stale    bool      // the last dial failed, and the pod's name may have changed
	answered bool      // the pod has been up
	silent   time.Time // since when each dial has found the tunnel working and the pod not
}

func (w *route) dial(ctx context.Context) (net.Conn, error) {
	w.mu.Lock()
	it, stale := w.item, w.stale
	w.mu.Unlock()
	if stale {
		if fresh, err := w.region.item(ctx, w.ref.ID); err == nil && fresh.launched() {
			it = fresh
		}
	}
	start := time.Now()
	conn, err := w.open(ctx, it)
	if w.lost(it, start, err) {
		// The server backs a disk up only for a cancel that comes before it sees the pod gone.
		if err := w.ref.Save(provider.Notes{noteLost: yes}); err != nil {
			w.logger.Warn("could not note a lost pod", "id", w.ref.ID, "error", err)
		}
		w.cancelAgain(ctx, w.region, it)
	}
	return conn, err
}

func (w *route) lost(it item, dialled time.Time, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.item, w.stale, w.answered = it, err != nil, w.answered || err == nil
	switch {
	case !errors.Is(err, tunnel.ErrNoAnswer):
		w.silent = time.Time{}
	case w.silent.IsZero():
		w.silent = dialled
	default:
		return w.answered && it.spot() && it.status() == provider.Active && time.Since(w.silent) >= w.pace.Silence
	}
	return false
}

func (w *route) open(ctx context.Context, it item) (net.Conn, error) {
	if !it.live() { // its name may lead to another pod by now
		return nil, hasEnded(it)
	}
	fqdn := it.text("fqdn")
	if fqdn == "" {
		// Without TLS nothing would verify the machine at the node's port.
		return nil, errors.New("OSDC made no host name for the pod, so the tunnel cannot reach it: reserve again")
	}
	return tunnel.Dialer{Greeting: greetingLimit}.Dial(ctx, tunnelURL(w.tunnelURL, fqdn))
}

// tunnelURL uses the tunnel of the pod's own domain, unless base names another.
func tunnelURL(base, fqdn string) string {
	if _, domain, _ := strings.Cut(fqdn, "."); base == "" {
		base = "wss://ssh." + domain
	}
	return base + "/tunnel/" + url.PathEscape(fqdn)
}
