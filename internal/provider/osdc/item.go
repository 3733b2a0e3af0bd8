package osdc

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// neverMinutes is the server's estimate when nothing is free.
const neverMinutes = 999999

// endedStatuses includes two that the server honours but never writes.
var endedStatuses = map[string]provider.Status{
	"cancelled": provider.Cancelled, "canceled": provider.Cancelled,
	"expired": provider.Expired, "completed": provider.Expired,
	"failed": provider.Failed,
}

// item is a reservation as the server stores it.
type item struct {
	row
	region string
}

func (r *region) item(ctx context.Context, id string) (item, error) {
	found, err := r.read(ctx, reservationsTable, row{"reservation_id": str(id)})
	return item{found, r.name}, err
}

// items asks an index, which lags: it may lack an item or show an old state.
func (r *region) items(ctx context.Context, filters ...term) ([]item, error) {
	rows, err := r.query(ctx, reservationsTable, "UserIndex", is("user_id", r.who.user), filters...)
	items := make([]item, len(rows))
	for i, found := range rows {
		items[i] = item{found, r.name}
	}
	return items, err
}

// notEnded names what has ended rather than what lives, to keep unknown statuses.
func notEnded() []term {
	return []term{isNot("status", "cancelled"), isNot("status", "expired"), isNot("status", "failed")}
}

func (it item) exists() bool   { return it.row != nil }
func (it item) id() string     { return it.text("reservation_id") }
func (it item) name() string   { return givenName(it.text("name"), it.id()) }
func (it item) detail() string { return it.text("current_detailed_status") }
func (it item) launched() bool { return it.text("launched_at") != "" }
func (it item) live() bool     { return it.exists() && !it.status().Ended() }

// revived reports a cancel that the allocation overwrote.
func (it item) revived() bool { return it.live() && it.text("cancelled_at") != "" }

func (it item) status() provider.Status {
	return cmp.Or(endedStatuses[it.text("status")], provider.Status(it.text("status")), provider.Pending)
}

// ranOut includes a cancel at the deadline, which is how a guarded pod expires.
func (it item) ranOut() bool {
	return it.status() == provider.Expired ||
		it.status() == provider.Cancelled && it.launched() && it.text("expires_at") != "" && !it.endedAt().Before(it.time("expires_at"))
}

func (it item) reason() string {
	return cmp.Or(it.text("failure_reason"), it.detail(), "the server gave no reason")
}

func (it item) disk() string {
	if it.flag("no_persistent_disk") {
		return ""
	}
	return it.text("disk_name")
}

func (it item) hadVolume() bool { return it.text("ebs_volume_id") != "" }

func (it item) endedAt() time.Time {
	if it.live() {
		return time.Time{}
	}
	return cmp.Or(it.time("reservation_ended"), it.time("cancelled_at"), it.time("expired_at"), it.time("failed_at"), it.time("last_updated"))
}

// gpu is "" where activation has replaced a GPU's type by "Unknown".
func (it item) gpu() string {
	switch name := it.text("gpu_type"); {
	case name == "":
		return ""
	case !strings.EqualFold(name, "unknown"):
		return catalogueName(name)
	case it.count("gpu_count") == 0:
		return catalog.CPU
	}
	return ""
}

// spot is not stored, but follows from the region and the type.
func (it item) spot() bool {
	kind, _ := typeNamed(it.gpu())
	return kind.in(it.region) == spotOnly
}

func (it item) history() []provider.Step {
	var steps []provider.Step
	for _, element := range it.list("status_history") {
		line := element.nested("")
		steps = append(steps, provider.Step{Time: line.time("timestamp"), Message: line.text("message")})
	}
	slices.SortStableFunc(steps, func(a, b provider.Step) int { return a.Time.Compare(b.Time) })
	return slices.CompactFunc(steps, func(a, b provider.Step) bool { return a.Message == b.Message })
}

func (it item) machine() provider.Machine {
	m := provider.Machine{
		ID: it.id(), Status: it.status(), Detail: it.detail(), Cause: it.cause(),
		Name: it.name(), Disk: it.disk(), Image: it.text("dockerimage"), Location: it.region,
		GPU: it.gpu(), GPUCount: it.count("gpu_count"), Spot: it.spot(),
		CreatedAt: it.time("created_at"), StartedAt: it.time("launched_at"), EndedAt: it.endedAt(),
		SSHCommand: it.text("ssh_command"), Instance: it.text("pod_name"), Host: it.text("fqdn"), NodeIP: it.text("node_ip"),
		InstanceType: it.text("instance_type"), User: it.text("user_id"),
		Jupyter: it.flag("jupyter_enabled"), Multinode: it.flag("is_multinode"),
	}
	if it.launched() { // until then expires_at is provisional
		m.ExpiresAt = it.time("expires_at")
		m.Detail = "" // the last line of the boot stays for good
	}
	if it.ranOut() {
		m.Status = provider.Expired
	}
	if m.Jupyter { // a junk URL is stored otherwise
		m.JupyterURL = it.text("jupyter_url")
	}
	if m.Status == provider.Queued {
		m.QueuePosition = it.count("queue_position")
		if minutes := it.count("estimated_wait_minutes"); minutes < neverMinutes {
			m.EstimatedWait = time.Duration(minutes) * time.Minute
		}
	}
	return m
}

func (it item) cause() error {
	reason, explained := it.reason(), it.text("failure_reason") != ""
	if it.live() || it.status() != provider.Failed && !explained {
		return nil
	}
	kind, advice := errs.ErrFailed, ""
	switch {
	case it.status() == provider.Cancelled:
		kind = errs.ErrCancelled
	case strings.HasPrefix(reason, "Spot "), it.spot() && (it.status() == provider.Expired || strings.Contains(reason, "Evicted")):
		kind = errs.ErrPreempted
	case strings.Contains(reason, "still in use"):
		kind = errs.ErrDiskInUse
	case it.lacksKeys():
		kind, advice = errs.ErrAuth, ": add an ed25519 or RSA key to that GitHub account"
	case strings.Contains(reason, "currently unavailable"):
		kind = errs.ErrNoCapacity
	case strings.HasPrefix(reason, "Validation error:"):
		kind = errs.ErrInvalid
	}
	return errs.Errorf("%w: %s%s", kind, reason, advice)
}

func (it item) lacksKeys() bool {
	return strings.Contains(it.reason(), "Could not fetch GitHub public key")
}
