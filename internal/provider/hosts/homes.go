package hosts

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// A request that fails is made again, perhaps on another host, so several may
// have a kept home of one name. Their reminders are NAME.0, NAME.1 and so on.

func homeReminder(name string, number int) string { return name + "." + strconv.Itoa(number) }

// hostsWithHome ends with the host that was asked last, which has the work.
func (d *driver) hostsWithHome(name string) (hosts []*host) {
	for all := d.keptHomes.list(); ; {
		at, found := all[homeReminder(name, len(hosts))]
		if !found {
			return hosts
		}
		hosts = append(hosts, d.host(at))
	}
}

// rememberHome comes before the host may make the folder, so that none is left unknown.
func (r *request) rememberHome(h *host) error {
	if r.KeepHome == "" || r.ReopenHome {
		return nil
	}
	return r.driver.keptHomes.add(homeReminder(r.KeepHome, len(r.driver.hostsWithHome(r.KeepHome))), h.address)
}

// quoteReopening finds the home's host even if that is no longer listed.
func (d *driver) quoteReopening(ctx context.Context, name string) ([]provider.Offer, error) {
	hosts := d.hostsWithHome(name)
	if len(hosts) == 0 {
		return nil, errs.Errorf("%w: no host has the home folder %s", errs.ErrNotFound, name)
	}
	h := hosts[len(hosts)-1]
	found, err := h.call(ctx, callTimeout, "ping")
	if err != nil {
		return nil, outage(err)
	}
	offer := d.offer(stock{host: h, gpu: catalog.CPU}, 0, plan{Targets: []string{h.target}, Boot: found.boot})
	offer.Rate = money.Rate{}
	return []provider.Offer{offer}, nil
}

// DropHome leaves the folder on a host that is down to its return, and says so in the error.
func (d *driver) DropHome(name string) (problems error) {
	hosts := d.hostsWithHome(name)
	// Backwards, so that a crash leaves no gap in the numbers.
	for i, h := range slices.Backward(hosts) {
		reminder := homeReminder(name, i)
		if err := d.droppedHomes.add(reminder, h.address); err != nil {
			return err
		}
		d.keptHomes.remove(addresses{reminder: h.address})
	}
	for _, h := range hosts {
		problems = errors.Join(problems, h.tellOfDroppedHomes())
	}
	return problems
}

func (h *host) tellOfDroppedHomes() error {
	d := h.driver
	if knownDown := len(d.abandoned.list().on(h)) > 0; !knownDown {
		if _, err := h.call(d.life, callTimeout, "ping"); err == nil {
			return nil
		}
	}
	h.chase()
	return errs.Errorf("%s does not answer, and removes it when it is next reached", h.target)
}
