//go:build linux || darwin

package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

const ticketSuffix = ".ticket"

// pool is a folder in which supervisors share GPUs out among themselves. Each
// keeps a locked ticket there, first to queue and then to hold; tickets are
// numbered in order of arrival.
type pool string

// claim is a request for GPUs, or once granted the title to them.
type claim struct {
	Kind  string `json:"kind"`
	Count int    `json:"count"`
	// Devices are the real GPUs that would do, and once granted those that are
	// held. Without any, the pool's capacity of Kind is all that counts.
	Devices []device `json:"devices,omitzero"`
	Granted bool     `json:"granted,omitzero"`
}

func (c claim) has(d device) bool {
	return slices.ContainsFunc(c.Devices, func(own device) bool { return own.UUID == d.UUID })
}

func (c claim) competes(other claim) bool {
	if len(c.Devices) == 0 {
		return c.Kind == other.Kind
	}
	return slices.ContainsFunc(c.Devices, other.has)
}

// userPool is the pool of this machine's real GPUs. It is one for all of a
// user's state folders, so its path depends on no variable.
func userPool() (pool, error) {
	dir := fmt.Sprint("/tmp/gpudev-gpus-", os.Geteuid())
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", errs.Errorf("%s, where GPUs are shared out, is not a folder of yours: have it removed", dir)
	}
	return pool(dir), nil
}

func (p pool) path(name string) string { return filepath.Join(string(p), name) }

// numbered is a claim and its place in the order.
type numbered struct {
	claim
	number int
}

// with calls use with the live claims, in order, while nobody else can change them.
func (p pool) with(ctx context.Context, use func([]numbered) error) error {
	unlock, err := state.Lock(ctx, p.path("lock"))
	if err != nil {
		return err
	}
	defer unlock()
	entries, err := os.ReadDir(string(p))
	if err != nil {
		return err
	}
	var claims []numbered
	for _, entry := range entries {
		digits, isTicket := strings.CutSuffix(entry.Name(), ticketSuffix)
		number, err := strconv.Atoi(digits)
		if !isTicket || err != nil {
			continue
		}
		path := p.path(entry.Name())
		if !state.Held(path) {
			_ = os.Remove(path)
			continue
		}
		c, err := state.ReadJSON[claim](path)
		if err != nil {
			return err
		}
		claims = append(claims, numbered{c, number})
	}
	slices.SortFunc(claims, func(a, b numbered) int { return a.number - b.number })
	return use(claims)
}

// capacity is how many of a pretend kind there are.
func (p pool) capacity(kind string) (n int, limited bool) {
	n, err := state.ReadJSON[int](p.capacityFile(kind))
	return n, err == nil
}

func (p pool) capacityFile(kind string) string { return p.path(kind + ".capacity") }

// standing is how a request compares with the claims before it.
type standing struct {
	free    int
	devices []device // the free ones
	waiting int
}

// waits reports whether a new request for so many would join the queue.
func (s standing) waits(count int) bool { return s.waiting > 0 || s.free < count }

// plenty is what a pretend kind has free when no capacity is set.
const plenty = 1024

func (p pool) standing(request claim, claims []numbered, before int) standing {
	s := standing{devices: slices.Clone(request.Devices)}
	held := 0
	for _, other := range claims {
		switch {
		case !request.competes(other.claim):
		case other.Granted:
			held += other.Count
			s.devices = slices.DeleteFunc(s.devices, other.has)
		case other.number < before:
			s.waiting++
		}
	}
	if len(request.Devices) > 0 {
		s.free = len(s.devices)
	} else if capacity, limited := p.capacity(request.Kind); limited {
		s.free = max(capacity-held, 0)
	} else {
		s.free = max(plenty, request.Count)
	}
	return s
}

// ticket is one supervisor's claim. A nil ticket claims nothing.
type ticket struct {
	numbered
	pool pool
	file *os.File
}

// join puts a claim at the end of the queue.
func (p pool) join(ctx context.Context, request claim) (t *ticket, err error) {
	if request.Count == 0 {
		return nil, nil
	}
	err = p.with(ctx, func(claims []numbered) (err error) {
		t = &ticket{pool: p, numbered: numbered{claim: request}}
		if len(claims) > 0 {
			t.number = claims[len(claims)-1].number + 1
		}
		if t.file, err = lockNew(p.path(fmt.Sprint(t.number, ticketSuffix))); err != nil {
			return err
		}
		return t.save()
	})
	return t, err
}

// save rewrites the ticket in place, since its lock goes with the file. One
// that could not be written is given up, so that nobody else reads it.
func (t *ticket) save() error {
	data, err := json.Marshal(t.claim)
	if err == nil {
		_, err = t.file.WriteAt(data, 0)
	}
	if err = errors.Join(err, t.file.Truncate(int64(len(data)))); err != nil {
		t.leave()
	}
	return err
}

// try takes the GPUs if they are free and nobody has waited longer for them.
// It returns 0 then, and otherwise the place in the queue.
func (t *ticket) try(ctx context.Context) (position int, err error) {
	if t == nil {
		return 0, nil
	}
	err = t.pool.with(ctx, func(claims []numbered) error {
		s := t.pool.standing(t.claim, claims, t.number)
		if s.waiting > 0 || s.free < t.Count {
			position = s.waiting + 1
			return nil
		}
		t.Granted, t.Devices = true, s.devices[:min(t.Count, len(s.devices))]
		return t.save()
	})
	return position, err
}

// visible is the value of CUDA_VISIBLE_DEVICES.
func (t *ticket) visible() string {
	if t == nil {
		return ""
	}
	var names []string
	for _, d := range t.Devices {
		names = append(names, d.Index)
	}
	return strings.Join(names, ",")
}

// leave frees the GPUs. The next to look clears the ticket away.
func (t *ticket) leave() {
	if t != nil && t.file != nil {
		unlock(t.file)
		t.file = nil
	}
}
