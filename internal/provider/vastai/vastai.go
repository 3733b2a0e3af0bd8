package vastai

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

// Name is the provider's name.
const Name = "vastai"

// Vast.ai wants a gap between two calls of one endpoint. These leave room for jitter.
var (
	createPace  = cloud.Pace{Kind: "create", Gap: 4700 * time.Millisecond}
	destroyPace = cloud.Pace{Kind: "destroy", Gap: 3200 * time.Millisecond}
	readPace    = cloud.Pace{Kind: "read", Gap: 2200 * time.Millisecond}
	listPace    = cloud.Pace{Kind: "list", Gap: 1200 * time.Millisecond}
	searchPace  = cloud.Pace{Kind: "search", Gap: 1200 * time.Millisecond}
	otherPace   = cloud.Pace{Kind: "other", Gap: 1200 * time.Millisecond}
)

var service = cloud.Service{
	Name: "Vast.ai", Config: "VastAIConfig", Origin: "https://console.vast.ai", Prefix: "/api", URLVariable: "GPUDEV_VASTAI_URL",
	Keys: cloud.KeySources{Variables: []string{"VAST_API_KEY"}, Files: keyFiles},
}

func keyFiles() []string {
	current := cloud.InHome(".config", "vastai", "vast_api_key")
	if base := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(base) {
		current = filepath.Join(base, "vastai", "vast_api_key")
	}
	return []string{current, cloud.InHome(".vast_api_key")}
}

// Config is gpudev.VastAIConfig, and the waits that tests shorten.
type Config struct {
	cloud.Settings
	ContainerGB int
}

type driver struct {
	cloud.Fleet
	containerGB int
	// asking holds, by offer, when a Create was done with it, or the zero time
	// until then. Reservations made together get the same quote.
	asking  sync.Map
	charges charges
	// exitedOn holds, by image, the first host on which it exited as it started.
	exitedOn sync.Map
	proxies  proxies
}

// New returns the provider.
func New(config Config) provider.Handle {
	return provider.NewHandle(Name, func(env provider.Env) (provider.Driver, error) {
		client, badURL := cloud.NewClient(service, config.Settings, env.Logger)
		containerGB, badSize := cloud.Size("VastAIConfig.ContainerGB", config.ContainerGB, 50, 8, 100_000)
		if err := errors.Join(badURL, badSize); err != nil {
			return nil, err
		}
		d := &driver{containerGB: containerGB, charges: charges{turn: semaphore.NewWeighted(1)}, proxies: proxies{known: map[string]proxy{}}}
		d.Fleet = cloud.Fleet{Client: client, API: d}
		return d, nil
	})
}

func (d *driver) Traits() provider.Traits {
	return provider.Traits{GPUs: gpuNames(), BadHosts: true, Poll: d.Timing.Poll, Verdict: d.Timing.Pause(time.Minute)}
}

func (d *driver) Check(want provider.Want) error {
	if want.Image == provider.ImageROCmPyTorch {
		return errs.Unsupported("gpudev rents only NVIDIA cards from Vast.ai: for %s use hotaisle/MI300X", want.Image)
	}
	return d.Client.Check(want, cloud.Features{GPUs: gpuNames(), Spot: true})
}

// Account tells keys apart, since a scoped key may not ask whose it is.
func (d *driver) Account(context.Context) (string, error) { return d.KeyPrint() }

func (d *driver) Identity(ctx context.Context) (string, error) {
	user, err := fetch[struct{ Email string }](ctx, d, cloud.Call{Method: http.MethodGet, Path: "/v0/users/current/", Pace: otherPace})
	if errors.Is(err, errs.ErrAuth) {
		if _, err = d.Search(ctx, "", nil); err == nil {
			user.Email, err = d.Account(ctx)
		}
	}
	if err != nil {
		return "", err
	}
	return d.Clean(user.Email) + " from " + d.KeySource().String(), nil
}

// outcome is what any reply may carry.
type outcome struct {
	Success     *bool
	NewContract int64 `json:"new_contract"`
}

// judge turns a reply into an error, since a failure may come as a 200 and a bad key as a 404.
func (d *driver) judge(reply cloud.Reply, err error) error {
	if said, _ := cloud.Decode[outcome](reply); err == nil && said.Success != nil && !*said.Success {
		err = d.Failure(reply)
	}
	switch answer := cloud.Answer(err); {
	case answer.Says("insufficient_credit"):
		return d.NoCredit(err)
	case answer.Status == http.StatusUnauthorized && answer.Says("two factor", "two-factor", "2fa"):
		return errs.Errorf("%w: %w", errs.ErrAuth, err).Hint("use a key made after a two-factor login")
	case answer.Status == http.StatusUnauthorized, answer.Status == http.StatusForbidden && answer.JSON, answer.Says("auth_error"):
		return d.BadKey(err)
	}
	return err
}

func fetch[T any](ctx context.Context, d *driver, call cloud.Call) (T, error) {
	reply, err := d.Do(ctx, call)
	if err := d.judge(reply, err); err != nil {
		return *new(T), err
	}
	return cloud.Decode[T](reply)
}
