package hosts

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// stock is one host's GPUs of one type, or its CPU.
type stock struct {
	host         *host
	boot         string
	gpu          string
	memoryGB     int
	cards        []string // UUIDs
	free, queued int      // free is what those who wait leave over
}

// kind is the type's name in a claim.
func (s stock) kind() string { return plain(s.gpu, "") }

// stocks reads the answer to a survey.
func (a answer) stocks() (stocks []stock) {
	held, waiting := map[string]bool{}, map[string][]string{}
	for _, line := range a.all("claim", 1) {
		switch parts := strings.Split(line[0], "."); {
		case len(parts) == 4 && parts[2] == "hold":
			held[parts[3]] = true
		case len(parts) == 5 && parts[2] == "wait":
			waiting[parts[4]] = append(waiting[parts[4]], parts[3])
		}
	}
	for _, line := range a.all("gpu", 4) {
		uuid, gpu := line[0], catalog.NameOf(strings.Join(line[3:], " "))
		i := slices.IndexFunc(stocks, func(s stock) bool { return s.gpu == gpu })
		if i < 0 {
			mebibytes, _ := strconv.Atoi(line[2])
			i, stocks = len(stocks), append(stocks, stock{host: a.host, boot: a.boot, gpu: gpu, memoryGB: (mebibytes + 512) / 1024})
		}
		stocks[i].cards = append(stocks[i].cards, uuid)
		if line[1] == "idle" && !held[uuid] {
			stocks[i].free++
		}
	}
	for i := range stocks {
		s := &stocks[i]
		if gpu, known := catalog.Lookup(s.gpu); known {
			s.memoryGB = gpu.MemoryGB
		}
		for _, text := range waiting[s.kind()] {
			if count, _ := strconv.Atoi(text); count > 0 {
				s.free, s.queued = max(s.free-count, 0), s.queued+1
			}
		}
	}
	return stocks
}

// fitting returns what the host could give to want, now or later.
func (a answer) fitting(want provider.Want) []stock {
	if !catalog.IsCPU(want.GPU) {
		return slices.DeleteFunc(a.stocks(), func(s stock) bool { return want.GPU != "" && s.gpu != want.GPU || len(s.cards) < want.GPUCount })
	}
	arch := map[string]string{"cpu-x86": "x86_64", "cpu-arm": "aarch64"}[want.GPU]
	if arch != "" && !slices.ContainsFunc(a.all("arch", 1), func(line []string) bool { return line[0] == arch }) {
		return nil
	}
	return []stock{{host: a.host, boot: a.boot, gpu: want.GPU}}
}

// distinct leaves out a second way into the same host.
func distinct(answers []answer) (hosts []answer) {
	for _, a := range answers {
		if !slices.ContainsFunc(hosts, func(other answer) bool { return other.boot == a.boot }) {
			hosts = append(hosts, a)
		}
	}
	return hosts
}

// plan is an offer's key.
type plan struct {
	Targets []string // one, unless it waits
	Dir     string
	Boot    string   `json:",omitempty"`
	Cards   []string `json:",omitempty"`
	// AnyType lets a request that waits take any card with as much memory, at the same price.
	AnyType bool `json:",omitempty"`
}

func (d *driver) offer(s stock, count int, p plan) provider.Offer {
	p.Dir = s.host.dir
	key, _ := json.Marshal(p) // only strings
	offer := provider.Offer{
		Key: string(key), GPU: s.gpu, GPUCount: count, MemoryGB: s.memoryGB, Location: s.host.name, Rate: d.rate(s.gpu, count), Priced: true,
		Available: s.free, Largest: s.free, Total: len(s.cards), Queued: s.queued,
	}
	if count == 0 {
		offer.Available = 1
	}
	return offer
}

func (d *driver) Offers(ctx context.Context) (offers []provider.Offer, _ error) {
	answers, err := d.surveyAll(ctx)
	for _, a := range distinct(answers) {
		for _, s := range a.stocks() {
			offers = append(offers, d.offer(s, 1, plan{}))
		}
		offers = append(offers, d.offer(stock{host: a.host, gpu: catalog.CPU}, 0, plan{}))
	}
	return offers, err
}

func (d *driver) Identity(ctx context.Context) (string, error) {
	answers, err := d.surveyAll(ctx)
	return inventory(answers), err
}

func (d *driver) surveyAll(ctx context.Context) ([]answer, error) {
	if len(d.hosts) == 0 {
		return nil, errNoHosts()
	}
	return d.gather(ctx, d.hosts, calling(surveyTimeout, "survey", "gpus"), func([]answer) bool { return true })
}

func inventory(answers []answer) string {
	var hosts []string
	for _, a := range answers {
		var types []string
		for _, s := range a.stocks() {
			types = append(types, catalog.Describe(s.gpu, len(s.cards)))
		}
		if split := len(a.all("mig", 1)); split > 0 {
			types = append(types, fmt.Sprintf("%d in MIG mode, which gpudev cannot use", split))
		}
		hosts = append(hosts, fmt.Sprintf("%s has %s", a.host.target, cmp.Or(strings.Join(types, " and "), "no GPU")))
	}
	return strings.Join(hosts, ", ")
}

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if want.ReopenHome {
		return d.quoteReopening(ctx, want.KeepHome)
	}
	hosts, err := d.at(want.DiskLocation)
	if err != nil {
		return nil, err
	}
	scope := "gpus"
	if catalog.IsCPU(want.GPU) {
		scope = "no-gpus"
	}
	answers, missing := d.gather(ctx, hosts, calling(surveyTimeout, "survey", scope), func(answers []answer) bool {
		return slices.ContainsFunc(answers, func(a answer) bool { return len(a.fitting(want)) > 0 && (want.Disk == "" || a.disk(want.Disk) != nil) })
	})
	if len(answers) == 0 {
		return nil, outage(missing)
	}
	if want.Disk != "" {
		if answers, err = hostsForDisk(answers, missing, want); err != nil {
			return nil, err
		}
		hosts = hostsOf(answers)
	}
	hasGPUs := slices.ContainsFunc(answers, func(a answer) bool { return a.says("gpu") || a.says("mig") })
	if want.GPU == "" && !want.AnyGPU && want.GPUCount == 1 && !hasGPUs && missing == nil {
		want.GPU, want.GPUCount = catalog.CPU, 0
	}
	var stocks []stock
	for _, a := range distinct(answers) {
		stocks = append(stocks, a.fitting(want)...)
	}
	if len(stocks) == 0 {
		return nil, errors.Join(errs.Errorf("%w: %s; none has %s", errs.ErrNoCapacity, inventory(answers), catalog.Describe(cmp.Or(want.GPU, "GPU"), want.GPUCount)), missing)
	}
	if missing != nil {
		d.logger.Warn("choosing without some hosts", "error", missing)
	}
	return append(d.freeOffers(stocks, want), d.waitingOffers(stocks, want, hosts)...), nil
}

// outage is ErrNoCapacity, which runs and sweeps wait out, if a host may yet come back.
func outage(err error) error {
	if errors.Is(err, errs.ErrConnectionLost) {
		return errs.Errorf("%w: %w", errs.ErrNoCapacity, err)
	}
	return err
}

func hostsOf(answers []answer) (hosts []*host) {
	for _, a := range answers {
		hosts = append(hosts, a.host)
	}
	return hosts
}

// freeOffers keeps the order of the targets, and so leaves the last hosts whole for large requests.
func (d *driver) freeOffers(stocks []stock, want provider.Want) (offers []provider.Offer) {
	for _, s := range stocks {
		if s.free >= want.GPUCount {
			offers = append(offers, d.offer(s, want.GPUCount, plan{Targets: []string{s.host.target}, Boot: s.boot, Cards: s.cards}))
		}
	}
	return offers
}

// waitingOffers has one for each type, which waits on all hosts, also those that are down now.
func (d *driver) waitingOffers(stocks []stock, want provider.Want, hosts []*host) (offers []provider.Offer) {
	if want.GPUCount == 0 {
		return nil
	}
	p := plan{AnyType: want.GPU == "" && !want.AnyGPU}
	// The first has the shortest line, for a request that can stand in only one.
	slices.SortStableFunc(stocks, func(x, y stock) int {
		return cmp.Or(cmp.Compare(x.memoryGB, y.memoryGB), cmp.Compare(x.queued, y.queued))
	})
	for _, s := range stocks {
		if slices.ContainsFunc(offers, func(o provider.Offer) bool { return o.GPU == s.gpu }) {
			continue
		}
		p.Targets = []string{s.host.target}
		for _, h := range hosts {
			if h != s.host {
				p.Targets = append(p.Targets, h.target)
			}
		}
		offer := d.offer(s, want.GPUCount, p)
		offer.Waits = true
		if len(hosts) > 1 {
			offer.Location = ""
		}
		offers = append(offers, offer)
	}
	return offers
}
