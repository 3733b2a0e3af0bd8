package osdc

import (
	"context"
	_ "embed"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

// The server expires a pod two minutes late. With a disk it then leaves the pod
// running until the snapshot is complete, and drops cancels meanwhile. So a pod
// uses those two minutes to stop its work and cancel itself.

var (
	//go:embed pod.py
	podProgram string
	//go:embed expiry.sh
	expiryScript string
)

// podPath is the same for a trial of pod.py as for its use, whatever the login files do.
const podPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/conda/bin"

// flushLine has the name by which pod.py knows what not to stop.
const flushLine = "sh -c 'sync || exit' gpudev-watch-flush"

// podLine is the shell that runs a command of pod.py.
func (d *driver) podLine(command string, r *region, it item, notes provider.Notes) string {
	disk := ""
	if it.hadVolume() {
		disk = "disk"
	}
	var paidUntil int64
	if limit := spendLimit(notes); limit > 0 {
		// From the first launch, since a reserve that is delivered twice moves launched_at.
		paidUntil = d.describeOurs(r, it, notes).StartedAt.Add(limit).Unix()
	}
	return `env -i HOME="$HOME" PATH=` + podPath + " python3 -I -c " + shell.Join(podProgram, command,
		it.id(), r.who.user, r.name, watchdog.Dir(it.id()), disk, strconv.FormatInt(paidUntil, 10), seconds(d.pace.PodPoll))
}

func seconds(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }

// startGuard has a pod cancel itself at its deadline, or at its spend limit if the server grants more.
func (d *driver) startGuard(ctx context.Context, r *region, it item, notes provider.Notes, sh provider.Shell) error {
	return sh.Run(ctx, shell.Call(expiryScript, watchdog.Dir(it.id()), d.podLine("round", r, it, notes)), nil, nil)
}

// checkGuard returns why a pod cannot end itself, or "".
func (d *driver) checkGuard(ctx context.Context, r *region, it item, notes provider.Notes, sh provider.Shell) (string, error) {
	var said strings.Builder
	err := sh.Run(ctx, `why=$(`+d.podLine("check", r, it, notes)+` 2>&1) || printf '%s' "${why:-python3 failed}"`, nil, &said)
	why := strings.TrimSpace(said.String())
	return why[strings.LastIndexByte(why, '\n')+1:], err
}

// endsItself reports whether a pod is stopping its work now. A cancel would start the snapshot too soon.
func (d *driver) endsItself(r *region, it item, notes provider.Notes) bool {
	late := r.now().Sub(d.describeOurs(r, it, notes).ExpiresAt)
	return notes[noteGuarded] == yes && it.status() == provider.Active && it.hadVolume() && late >= 0 && late < d.pace.Handover
}
