package hosts

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// The notes say where a sandbox is, once that is settled.
const targetNote, dirNote, bootNote = "target", "dir", "boot"

// deadlineNote is the last that was seen, in epoch seconds.
const deadlineNote = "deadline"

// The states and the reasons for an end that the client tells apart. sandbox.sh and keeper.sh write them.
const (
	waiting, offered, active, ended = "waiting", "offered", "active", "ended"
	taken, withdrawn, failed        = "taken", "withdrawn", "failed"
)

// facts is what a host keeps for the clients whose journals lack a sandbox.
type facts struct {
	Name    string       `json:"name,omitempty"`
	GPU     string       `json:"gpu"`
	Count   int          `json:"count,omitzero"`
	Disk    string       `json:"disk,omitempty"`
	Home    string       `json:"home,omitempty"` // a kept one
	Hourly  money.Micros `json:"hourly,omitzero"`
	Created time.Time    `json:"created"`
}

func (f facts) word() string {
	text, _ := json.Marshal(f) // no field can fail
	return base64.RawURLEncoding.EncodeToString(text)
}

// report is a host's line on a sandbox.
type report struct {
	facts
	host           *host
	root, id, boot string
	lifetime       time.Duration
	state          string
	details        []string // never empty
}

var sandboxName = regexp.MustCompile(`^[0-9a-f-]{36}\.[0-9a-f]+$`)

func (a answer) reports() (reports []report) {
	for _, line := range a.all("sandbox", 4) {
		if !sandboxName.MatchString(line[0]) {
			continue
		}
		r := report{host: a.host, root: a.root, lifetime: time.Duration(number(line[2])) * time.Millisecond, state: line[3], details: line[4:]}
		r.id, r.boot, _ = strings.Cut(line[0], ".")
		if len(r.details) == 0 {
			r.details = []string{""}
		}
		if text, err := base64.RawURLEncoding.DecodeString(line[1]); err == nil {
			_ = json.Unmarshal(text, &r.facts) // it is listed without them
		}
		reports = append(reports, r)
	}
	return reports
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func (r report) endedAs(reason string) bool { return r.state == ended && r.details[0] == reason }

func (h *host) notes(boot string) provider.Notes {
	return provider.Notes{targetNote: h.target, dirNote: h.dir, bootNote: boot}
}

func (r report) machine() provider.Machine {
	m := provider.Machine{ID: r.id, Name: r.Name, Disk: r.Disk, GPU: r.GPU, GPUCount: r.Count, Hourly: r.Hourly, CreatedAt: r.Created}
	switch r.state {
	case active:
		m.Status, m.Notes = provider.Active, r.host.notes(r.boot)
		m.StartedAt = time.UnixMilli(number(r.details[0]))
		m.ExpiresAt = m.StartedAt.Add(r.lifetime)
		m.Notes[deadlineNote] = strconv.FormatInt(m.ExpiresAt.Unix(), 10)
		m.Location, m.Host = r.host.name, r.host.target
	case ended:
		m.Status, m.Cause = r.outcome()
	default:
		m.Status, m.QueuePosition = provider.Queued, int(number(r.details[0]))
		if slices.Contains(r.details, "chosen") {
			m.Notes = r.host.notes(r.boot)
		}
	}
	return m
}

func (r report) outcome() (provider.Status, error) {
	target, rest := r.host.target, strings.Join(r.details[1:], " ")
	disk := r.Disk
	if disk == "" {
		disk = "the disk"
	}
	switch r.details[0] {
	case "expired":
		return provider.Expired, nil
	case "unused":
		return provider.Cancelled, errs.Errorf("%w: it ended itself, since its owner had gone or its run was over", errs.ErrCancelled)
	case "restarted":
		return provider.Failed, errs.Errorf("%w: %s has restarted", errs.ErrPreempted, target)
	case "killed":
		return provider.Failed, errs.Errorf("%w: its keeper on %s was killed", errs.ErrPreempted, target)
	case "abandoned":
		return provider.Failed, errs.Errorf("%w: %s did not answer, and was given up", errs.ErrPreempted, target)
	case "disk-lost":
		return provider.Failed, errs.Errorf("%w: %s stalled, and its disk was given to another", errs.ErrPreempted, target)
	case "disk-held":
		return provider.Failed, diskInUse(disk, rest)
	case "disk-missing":
		return provider.Failed, errs.Errorf("%w: %s is gone from %s", errs.ErrNotFound, disk, target)
	case "home-missing":
		return provider.Failed, errs.Errorf("%w: the home folder is gone from %s", errs.ErrNotFound, target)
	case taken:
		return provider.Failed, errs.OfKind(provider.ErrSpokenFor, "%w: another request was first on %s", errs.ErrNoCapacity, target)
	case failed:
		// Another host may do better.
		return provider.Failed, errs.Errorf("%w: %s: %s", errs.ErrNoCapacity, target, rest)
	}
	return provider.Cancelled, nil
}
