package runpod

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

// Name is the provider's name.
const Name = "runpod"

const maxPages = 1000

// The example quota is 3,000 calls an hour. Changes have a queue of their own,
// so that a delete never waits behind polls.
var (
	readPace  = cloud.Pace{Kind: "read", Gap: 1500 * time.Millisecond, Burst: 20}
	writePace = cloud.Pace{Kind: "write", Gap: time.Second, Burst: 10}
)

var service = cloud.Service{
	Name: "RunPod", Config: "RunPodConfig", Origin: "https://api.runpod.io", Prefix: "/v2", URLVariable: "GPUDEV_RUNPOD_URL",
	Keys: cloud.KeySources{
		Variables: []string{"RUNPOD_API_KEY"},
		Files:     func() []string { return []string{cloud.InHome(".runpod", "config.toml")} },
		Extract:   keyInConfig,
	},
}

// Config is gpudev.RunPodConfig, and the waits that tests shorten.
type Config struct {
	cloud.Settings
	ContainerGB, DiskGB int
}

type driver struct {
	cloud.Fleet
	env                 provider.Env
	containerGB, diskGB int
}

// New returns the provider.
func New(config Config) provider.Handle {
	return provider.NewHandle(Name, func(env provider.Env) (provider.Driver, error) {
		client, badURL := cloud.NewClient(service, config.Settings, env.Logger)
		containerGB, badContainer := cloud.Size("RunPodConfig.ContainerGB", config.ContainerGB, 50, 1, 4096)
		diskGB, badDisk := cloud.Size("RunPodConfig.DiskGB", config.DiskGB, 100, 10, 4096)
		if err := errors.Join(badURL, badContainer, badDisk); err != nil {
			return nil, err
		}
		d := &driver{env: env, containerGB: containerGB, diskGB: diskGB}
		d.Fleet = cloud.Fleet{Client: client, API: d}
		return d, nil
	})
}

// keyInConfig reads runpodctl's apiKey, or the api_key that RunPod's Python library keeps under [default].
func keyInConfig(text string) (string, error) {
	type keys struct {
		CLI     string `toml:"apikey"`
		Library string `toml:"api_key"`
	}
	var file struct {
		keys
		Default keys
	}
	if _, err := toml.Decode(text, &file); err != nil {
		if syntax, is := errors.AsType[toml.ParseError](err); is {
			return "", errs.Errorf("line %d is not TOML", syntax.Position.Line)
		}
		return "", errors.New("apiKey must be text in quotes")
	}
	return cmp.Or(file.CLI, file.Library, file.Default.CLI, file.Default.Library), nil
}

func (d *driver) Traits() provider.Traits {
	return provider.Traits{GPUs: gpuNames(), BadHosts: true, Poll: d.Timing.Poll, Verdict: d.Timing.Pause(10 * time.Second)}
}

func (d *driver) Check(want provider.Want) error {
	return d.Client.Check(want, cloud.Features{GPUs: gpuNames(), Disks: true})
}

// Account can only tell keys apart, since the API has no call that names an account.
func (d *driver) Account(context.Context) (string, error) { return d.KeyPrint() }

func (d *driver) Identity(ctx context.Context) (string, error) {
	if _, err := d.Search(ctx, "", nil); err != nil {
		return "", err
	}
	account, err := d.Account(ctx)
	return account + " from " + d.KeySource().String(), err
}

// explain names the refusals that mean the same on every call.
func (d *driver) explain(err error) error {
	switch answer := cloud.Answer(err); {
	case answer.Status == http.StatusPaymentRequired:
		return d.NoCredit(err)
	// The CDN in front of the API has a 403 of its own, which is not JSON.
	case answer.Status != http.StatusUnauthorized && (answer.Status != http.StatusForbidden || !answer.JSON):
		return err
	case os.Getenv("RUNPOD_POD_ID") != "" && d.KeySource().String() == "RUNPOD_API_KEY":
		return errs.Errorf("%w (inside a pod it holds that pod's own key, not the account's)", d.BadKey(err))
	}
	return d.BadKey(err)
}

func (d *driver) change(ctx context.Context, call cloud.Call) error {
	call.Pace = writePace
	_, err := d.Do(ctx, call)
	return d.explain(err)
}

func read[T any](ctx context.Context, d *driver, path string, query url.Values) (T, error) {
	value, err := cloud.Fetch[T](ctx, d.Client, cloud.Call{Method: http.MethodGet, Path: path, Query: query, Pace: readPace})
	return value, d.explain(err)
}

// page is a reply to any listing.
type page struct {
	Pods           []pod
	NetworkVolumes []volume
	GPUs           []gpuType
	DataCenters    []dataCenter
	Pagination     struct {
		NextCursor  string
		HasNextPage bool
	}
}

func list[T any](ctx context.Context, d *driver, path string, query url.Values, items func(page) []T) ([]T, error) {
	var all []T
	for range maxPages {
		page, err := read[page](ctx, d, path, query)
		if err != nil {
			return all, err
		}
		if items(page) == nil {
			return all, d.Lacks(path[strings.LastIndex(path, "/")+1:])
		}
		all = append(all, items(page)...)
		next := page.Pagination.NextCursor
		if next == "" && !page.Pagination.HasNextPage {
			return all, nil
		}
		if next == "" || next == query.Get("cursor") {
			break
		}
		if query == nil {
			query = url.Values{}
		}
		query.Set("cursor", next)
	}
	return all, d.Lacks("a cursor that leads to the last page")
}

// missing reports whether err is the API's own 404.
func missing(err error) bool {
	answer := cloud.Answer(err)
	return answer.Status == http.StatusNotFound && answer.JSON
}
