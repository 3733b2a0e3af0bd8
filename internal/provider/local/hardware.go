//go:build linux || darwin

package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

const (
	waysOut = "name a provider in GPUDEV_PROVIDER or {Config.Providers}, or set GPUDEV_PROVIDER=local to rehearse on what this machine has"
	// surveyTime is long, since a driver that is not loaded yet wakes each GPU in turn.
	surveyTime = time.Minute
)

// stock is where a driver's GPUs come from.
type stock interface {
	offers(ctx context.Context) ([]provider.Offer, error)
	quote(ctx context.Context, want provider.Want) ([]provider.Offer, error)
	claim(ctx context.Context, offer provider.Offer) (pool, claim, error)
}

type device struct {
	UUID  string `json:"uuid"`
	Index string `json:"index"` // its name in CUDA_VISIBLE_DEVICES
}

// hardware is this machine's own GPUs.
type hardware struct {
	hourly money.Micros
	strict bool // refuse what the machine lacks, rather than rehearse it

	mu    sync.Mutex
	known *survey
}

// survey holds a claim for all the GPUs of each type, the most numerous first.
type survey struct {
	kinds  []claim
	smiErr error // why nvidia-smi, though installed, listed none
}

func (h *hardware) survey(ctx context.Context) (survey, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.known != nil {
		return *h.known, nil
	}
	listing, err := runSMI(ctx)
	if ctx.Err() != nil {
		return survey{}, context.Cause(ctx)
	}
	h.known = &survey{kinds: parseGPUs(listing), smiErr: err}
	return *h.known, nil
}

func runSMI(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader")
	cmd.WaitDelay = time.Second
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrNotFound) {
		return stdout.String(), nil
	}
	said, _, _ := strings.Cut(strings.TrimSpace(stdout.String()+stderr.String()), "\n")
	return stdout.String(), errs.Errorf("nvidia-smi failed (%w): %s", err, said)
}

type card struct {
	device
	kind string
}

func parseGPUs(listing string) (kinds []claim) {
	var cards []card
	for line := range strings.Lines(listing) {
		fields := strings.SplitN(line, ",", 3)
		if len(fields) < 3 || !strings.HasPrefix(strings.TrimSpace(fields[1]), "GPU-") {
			continue // a warning
		}
		cards = append(cards, card{device{Index: strings.TrimSpace(fields[0]), UUID: strings.TrimSpace(fields[1])}, catalog.NameOf(fields[2])})
	}
	if names, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && len(cards) > 0 {
		cards = visibleCards(cards, names)
	}
	for _, c := range cards {
		i := slices.IndexFunc(kinds, func(k claim) bool { return k.Kind == c.kind })
		if i < 0 {
			i, kinds = len(kinds), append(kinds, claim{Kind: c.kind})
		}
		kinds[i].Devices = append(kinds[i].Devices, c.device)
		kinds[i].Count++
	}
	slices.SortStableFunc(kinds, func(a, b claim) int { return b.Count - a.Count })
	return kinds
}

// visibleCards reads CUDA_VISIBLE_DEVICES as CUDA does: numbers or the starts
// of UUIDs, up to the first that names nothing.
func visibleCards(cards []card, names string) (visible []card) {
	for name := range strings.SplitSeq(names, ",") {
		name = strings.TrimSpace(name)
		i := slices.IndexFunc(cards, func(c card) bool {
			return c.Index == name || len(name) > len("GPU-") && strings.HasPrefix(c.UUID, name)
		})
		found := card{device{UUID: name, Index: name}, "MIG"}
		if i >= 0 {
			found = cards[i]
		} else if !strings.HasPrefix(name, "MIG-") {
			break
		}
		if !slices.Contains(visible, found) {
			visible = append(visible, found)
		}
	}
	return visible
}

// foreignCPU reports whether name is a CPU type of another architecture than this machine's.
func foreignCPU(name string) bool {
	return name == "cpu-arm" && runtime.GOARCH != "arm64" || name == "cpu-x86" && runtime.GOARCH != "amd64"
}

func (h *hardware) cpu() provider.Offer {
	return provider.Offer{GPU: catalog.CPU, Key: catalog.CPU, Rate: money.Rate{Hourly: h.hourly, Lag: lag}, Priced: true, Available: 1}
}

// offer is for count of the GPUs in kind.
func (h *hardware) offer(ctx context.Context, kind claim, count int) (provider.Offer, error) {
	offer := h.cpu()
	offer.GPU, offer.Key, offer.GPUCount, offer.Total = kind.Kind, kind.Kind, count, kind.Count
	shared, err := userPool()
	if err != nil {
		return offer, err
	}
	err = shared.with(ctx, func(claims []numbered) error {
		s := shared.standing(kind, claims, math.MaxInt)
		offer.Available, offer.Largest, offer.Queued = s.free, s.free, s.waiting
		offer.Waits = s.waits(count)
		return nil
	})
	return offer, err
}

func (h *hardware) offers(ctx context.Context) ([]provider.Offer, error) {
	found, err := h.survey(ctx)
	if err != nil {
		return nil, err
	}
	offers, err := h.offersOf(ctx, found.kinds, 1)
	return append(offers, h.cpu()), err
}

func (h *hardware) offersOf(ctx context.Context, kinds []claim, count int) (offers []provider.Offer, err error) {
	for _, kind := range kinds {
		offer, err := h.offer(ctx, kind, min(count, kind.Count))
		if err != nil {
			return nil, err
		}
		offers = append(offers, offer)
	}
	return offers, nil
}

func (h *hardware) quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	offers, err := h.choose(ctx, want)
	for i := range offers {
		offers[i].Spot = want.Spot
	}
	return offers, err
}

func (h *hardware) choose(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if h.strict && foreignCPU(want.GPU) {
		return nil, errs.Errorf("%w: no provider is configured, and this machine's CPU is %s, not %s",
			errs.ErrNoCapacity, runtime.GOARCH, want.GPU).Hint(waysOut)
	}
	if catalog.IsCPU(want.GPU) {
		return []provider.Offer{h.cpu()}, nil
	}
	found, err := h.survey(ctx)
	if err != nil {
		return nil, err
	}
	count := max(want.GPUCount, 1)
	named := slices.DeleteFunc(slices.Clone(found.kinds), func(k claim) bool { return want.GPU != "" && k.Kind != want.GPU })
	fits := slices.DeleteFunc(slices.Clone(named), func(k claim) bool { return k.Count < count })
	switch wantsGPU := want.GPU != "" || want.AnyGPU || count > 1; {
	case len(fits) > 0:
	case h.strict && wantsGPU:
		return nil, errs.Errorf("%w: no provider is configured, and this machine has %s, not %s",
			errs.ErrNoCapacity, found, describe(cmp.Or(want.GPU, "GPU"), count)).Hint(waysOut)
	case len(named) > 0:
		fits = named[:1]
	case len(found.kinds) > 0:
		fits = found.kinds[:1]
	default:
		return []provider.Offer{h.cpu()}, nil
	}
	offers, err := h.offersOf(ctx, fits, count)
	if err != nil || want.AnyGPU {
		return offers, err
	}
	free := slices.IndexFunc(offers, func(o provider.Offer) bool { return !o.Waits })
	return []provider.Offer{offers[max(free, 0)]}, nil
}

func (s survey) String() string {
	var kinds []string
	for _, kind := range s.kinds {
		kinds = append(kinds, describe(kind.Kind, kind.Count))
	}
	text := cmp.Or(strings.Join(kinds, " and "), "no NVIDIA GPU")
	if names, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		text += fmt.Sprintf(" within CUDA_VISIBLE_DEVICES=%q", names)
	}
	if s.smiErr != nil {
		text += fmt.Sprintf(" (%v)", s.smiErr)
	}
	return text
}

func (h *hardware) claim(ctx context.Context, offer provider.Offer) (pool, claim, error) {
	if offer.GPUCount == 0 {
		return "", claim{}, nil
	}
	found, err := h.survey(ctx)
	if err != nil {
		return "", claim{}, err
	}
	for _, kind := range found.kinds {
		if kind.Kind == offer.Key && kind.Count >= offer.GPUCount {
			kind.Count = offer.GPUCount
			shared, err := userPool()
			return shared, kind, err
		}
	}
	return "", claim{}, errs.Errorf("%w: this machine has %s", errs.ErrNoCapacity, found)
}
