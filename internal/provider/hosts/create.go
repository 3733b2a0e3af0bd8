package hosts

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// How a keeper is to treat a request.
const (
	modeNow   = "now"   // start, or else give up
	modeWait  = "wait"  // stand in line, and offer the GPUs
	modeStart = "start" // stand in line, and start
	modeAlone = "alone" // the same, even if the client is not heard again
)

func (d *driver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	var p plan
	if err := json.Unmarshal([]byte(req.Offer.Key), &p); err != nil {
		return provider.Machine{}, provider.Refused(errs.Errorf("read the offer: %w", err))
	}
	var hosts []*host
	for _, target := range p.Targets {
		hosts = append(hosts, d.host(address{target, p.Dir}))
	}
	r := &request{Request: req, driver: d, created: time.Now(), anyType: p.AnyType, places: map[string]*place{}}
	d.mu.Lock()
	d.requests[req.ID] = r
	d.mu.Unlock()
	machine, err := r.create(ctx, hosts, p)
	if provider.IsRefused(err) {
		d.forget(req.ID)
	}
	return machine, err
}

func (r *request) create(ctx context.Context, hosts []*host, p plan) (provider.Machine, error) {
	switch {
	case !r.Offer.Waits:
		return r.start(ctx, stock{host: hosts[0], boot: p.Boot, gpu: r.Offer.GPU, cards: p.Cards}, modeNow)
	case !r.Unattended:
		return r.joinLines(ctx, hosts)
	}
	s, err := r.survey(ctx, hosts[0])
	if err != nil {
		return provider.Machine{}, provider.Refused(outage(err))
	}
	return r.start(ctx, s, modeAlone)
}

// start makes the request on one host.
func (r *request) start(ctx context.Context, s stock, mode string) (provider.Machine, error) {
	if err := r.settleOn(s.host, s.boot); err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	found, err := r.ask(ctx, s, s.boot, mode)
	switch {
	case sshconn.Transient(err) && ctx.Err() == nil:
		if unsaved := s.host.abandon(r.ID + "." + s.boot); unsaved != nil {
			return provider.Machine{}, errors.Join(err, unsaved)
		}
		return provider.Machine{}, provider.Refused(outage(err))
	case err != nil:
		return provider.Machine{}, err
	case found.state == "":
		return provider.Machine{}, provider.Refused(errs.Errorf("%w: %s has just restarted", errs.ErrNoCapacity, s.host.target))
	}
	machine := found.machine()
	if found.state == ended && machine.Cause != nil {
		return provider.Machine{}, provider.Refused(machine.Cause)
	}
	return machine, nil
}

// settleOn records the host before that may start the sandbox.
func (r *request) settleOn(h *host, boot string) error {
	if err := r.rememberHome(h); err != nil {
		return err
	}
	return r.Save(h.notes(boot))
}

// survey finds the host's GPUs that the request could wait for.
func (r *request) survey(ctx context.Context, h *host) (stock, error) {
	found, err := h.call(ctx, surveyTimeout, "survey", "gpus")
	if err != nil {
		return stock{}, err
	}
	stocks := found.fitting(provider.Want{GPUCount: r.Offer.GPUCount})
	i := slices.IndexFunc(stocks, func(s stock) bool { return s.gpu == r.Offer.GPU })
	if i < 0 && r.anyType {
		i = slices.IndexFunc(stocks, func(s stock) bool {
			return s.memoryGB >= r.Offer.MemoryGB && r.driver.rate(s.gpu, r.Offer.GPUCount) == r.Offer.Rate
		})
	}
	if i < 0 {
		return stock{}, errs.Errorf("%w: %s", errs.ErrNoCapacity, inventory([]answer{found}))
	}
	return stocks[i], nil
}

// ask makes the request, or renews it. The report is zero if boot is given and is over.
func (r *request) ask(ctx context.Context, s stock, boot, mode string) (report, error) {
	count, guard := r.Offer.GPUCount, r.Guard
	guard.Dir, guard.EndLine = "run", endLine
	about := facts{Name: r.Name, GPU: s.gpu, Count: count, Disk: r.Disk, Home: r.KeepHome, Hourly: r.Offer.Rate.Hourly, Created: r.created}
	decimal := func(n int64) string { return strconv.FormatInt(n, 10) }
	found, err := s.host.call(ctx, surveyTimeout, "ask", boot, r.ID, mode, decimal(time.Now().UnixMilli()),
		decimal(int64(r.driver.timeout/time.Second)), about.word(), decimal(max(r.Duration.Milliseconds(), 1)),
		strconv.Itoa(count), s.kind(), strings.Join(s.cards, " "), r.Disk, r.KeepHome, strconv.FormatBool(r.RequireDisk || r.ReopenHome), watchdog.Boot(guard))
	reports := found.reports()
	if len(reports) == 0 {
		return report{}, err
	}
	reports[0].facts = about // an end has none
	return reports[0], nil
}
