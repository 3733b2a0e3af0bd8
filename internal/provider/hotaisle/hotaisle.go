package hotaisle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

// Name is the provider's name.
const Name = "hotaisle"

const gpuName = "MI300X"

// No limit is published.
var pace = cloud.Pace{Gap: 500 * time.Millisecond, Burst: 20}

var service = cloud.Service{
	Name: "Hot Aisle", Config: "HotAisleConfig", Origin: "https://admin.hotaisle.app", Prefix: "/api", URLVariable: "GPUDEV_HOTAISLE_URL",
	Keys: cloud.KeySources{
		Variables: []string{"HOTAISLE_API_TOKEN", "HOTAISLE_API_KEY"},
		Files:     func() []string { return []string{configPath()} },
		Extract: func(text string) (string, error) {
			file, err := parseConfig(text)
			return file.Token, err
		},
	},
}

// Config is gpudev.HotAisleConfig, and the waits that tests shorten.
type Config struct {
	cloud.Settings
	Team         string
	KeyOnMachine bool
	NoWatchdog   bool
}

type driver struct {
	cloud.Fleet
	config  Config
	dir     string
	session atomic.Pointer[session]
}

// session is what the first call learns.
type session struct {
	scheme string
	team   team
}

type team struct {
	Handle     string
	Invitation bool
	Roles      []string `json:"effective_roles"` // the key's
	UserRoles  []string `json:"roles"`
	MaxVMs     int      `json:"maximum_virtual_machines"`
}

// New returns the provider.
func New(config Config) provider.Handle {
	return provider.NewHandle(Name, func(env provider.Env) (provider.Driver, error) {
		client, err := cloud.NewClient(service, config.Settings, env.Logger)
		if err != nil {
			return nil, err
		}
		d := &driver{config: config, dir: env.Dir}
		d.Fleet = cloud.Fleet{Client: client, API: d}
		return d, nil
	})
}

func configPath() string {
	return cmp.Or(os.Getenv("HOTAISLE_CONFIG_FILE"), cloud.InHome(".hotaisle", "config.json"))
}

type configFile struct {
	Token string `json:"api_token"`
	Team  string `json:"default_team"`
}

func parseConfig(text string) (file configFile, err error) {
	if strings.TrimSpace(text) == "" {
		return file, nil
	}
	err = json.Unmarshal([]byte(text), &file)
	if syntax, is := errors.AsType[*json.SyntaxError](err); is {
		return file, errs.Errorf("line %d is not JSON", 1+strings.Count(text[:max(syntax.Offset-1, 0)], "\n"))
	}
	if err != nil {
		return file, errors.New("it must be an object in which api_token and default_team are text")
	}
	return file, nil
}

func (d *driver) Traits() provider.Traits {
	traits := provider.Traits{GPUs: []string{gpuName}, Expiry: provider.ExpiryByClient, BadHosts: true, Poll: d.Timing.Poll, Verdict: d.Timing.Pause(15 * time.Second)}
	traits.SelfEndField = "HotAisleConfig.KeyOnMachine"
	if d.config.KeyOnMachine {
		traits.Expiry = provider.ExpiryByWatchdog
	}
	return traits
}

func (d *driver) Check(want provider.Want) error {
	if err := d.Client.Check(want, cloud.Features{GPUs: []string{gpuName}}); err != nil {
		return err
	}
	if want.Image != "" && want.Image != provider.ImageROCmPyTorch {
		return errs.Unsupported("Hot Aisle rents whole machines and takes no image").
			Hint("use %s, or leave {Spec.Image} out and run Docker there", provider.ImageROCmPyTorch)
	}
	if want.Unattended {
		return errs.Unsupported("a Hot Aisle VM gets its watchdog at the first login, so {Spec.Detach} cannot go with {Spec.NoWait}").
			Hint("leave the second out")
	}
	if !slices.Contains([]int{0, 1, 2, 4}, want.GPUCount) {
		return errs.Unsupported("Hot Aisle's virtual machines have 1, 2 or 4 GPUs, not %d", want.GPUCount)
	}
	// Either way risks something, money or the team's machines, so neither is a default.
	if !d.config.KeyOnMachine && !d.config.NoWatchdog {
		return errs.Unsupported("a Hot Aisle VM can end itself only with a key that can create and delete all the team's machines, and without one it bills on while this computer is off").
			Hint("set {HotAisleConfig.KeyOnMachine} to give it such a key, or {HotAisleConfig.NoWatchdog} if this computer stays on")
	}
	return nil
}

func (d *driver) connect(ctx context.Context) (*session, error) {
	if s := d.session.Load(); s != nil {
		return s, nil
	}
	scheme, teams, err := d.authenticate(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{scheme: scheme}
	if s.team, err = d.chooseTeam(teams); err != nil {
		return nil, err
	}
	d.session.Store(s)
	return s, nil
}

// authenticate tries Token, the published scheme, and then Bearer, which Hot Aisle's own console has moved on to.
func (d *driver) authenticate(ctx context.Context) (scheme string, _ []team, _ error) {
	teams, err := d.teams(ctx, "Token")
	if !errors.Is(err, errs.ErrAuth) || cloud.Answer(err).Status == 0 {
		return "Token", teams, err
	}
	teams, err = d.teams(ctx, "Bearer")
	return "Bearer", teams, err
}

// CheckKey needs no team to be chosen.
func (d *driver) CheckKey(ctx context.Context) error {
	_, _, err := d.authenticate(ctx)
	return err
}

func (d *driver) teams(ctx context.Context, scheme string) ([]team, error) {
	teams, err := cloud.Fetch[[]team](ctx, d.Client, cloud.Call{Method: http.MethodGet, Path: "/teams/", Scheme: scheme, Pace: pace})
	return slices.DeleteFunc(teams, func(t team) bool { return t.Invitation }), d.explain(err)
}

func (d *driver) chooseTeam(teams []team) (team, error) {
	wanted := strings.TrimSpace(cmp.Or(d.config.Team, os.Getenv("HOTAISLE_TEAM_HANDLE")))
	if wanted == "" {
		text, unread := cloud.ReadConfig(configPath())
		file, unparsed := parseConfig(text)
		if err := cmp.Or(unread, unparsed); err != nil {
			return team{}, errs.Invalid("cannot read the team from %s: %w; mend the file, or set HOTAISLE_TEAM_HANDLE", configPath(), err)
		}
		wanted = strings.TrimSpace(file.Team)
	}
	var handles []string
	for _, t := range teams {
		if strings.EqualFold(t.Handle, wanted) || wanted == "" && len(teams) == 1 {
			return t, nil
		}
		handles = append(handles, t.Handle)
	}
	if len(teams) == 0 {
		return team{}, errs.Errorf("%w: the Hot Aisle key in %s has a role in no team: join or make one", errs.ErrAuth, d.KeySource())
	}
	return team{}, errs.Invalid("the Hot Aisle team is %q", d.Clean(wanted)).
		Hint("set HOTAISLE_TEAM_HANDLE or {HotAisleConfig.Team} to one of %s", strings.Join(handles, ", "))
}

func (d *driver) Account(ctx context.Context) (string, error) {
	s, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	return "team " + s.team.Handle, nil
}

func (d *driver) Identity(ctx context.Context) (string, error) {
	s, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	balance, err := fetch[struct {
		Cents float64 `json:"available_balance"`
	}](ctx, d, cloud.Call{Method: http.MethodGet, Path: teamMark + "/balance/"})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("team %s with $%.2f, from %s", s.team.Handle, balance.Cents/100, d.KeySource()), nil
}

// teamMark starts a path under the team, whose handle is known only after the first call.
const teamMark = "/teams/{team}"

func (s *session) complete(call cloud.Call) cloud.Call {
	call.Scheme, call.Pace = s.scheme, pace
	call.Path = strings.Replace(call.Path, "{team}", url.PathEscape(s.team.Handle), 1)
	return call
}

func (d *driver) call(ctx context.Context, call cloud.Call) (cloud.Reply, error) {
	s, err := d.connect(ctx)
	if err != nil {
		return cloud.Reply{}, err
	}
	reply, err := d.Do(ctx, s.complete(call))
	return reply, d.explain(err)
}

func fetch[T any](ctx context.Context, d *driver, call cloud.Call) (T, error) {
	reply, err := d.call(ctx, call)
	if err != nil {
		return *new(T), err
	}
	return cloud.Decode[T](reply)
}

func (d *driver) explain(err error) error {
	switch cloud.Answer(err).Status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return d.BadKey(err)
	case http.StatusPaymentRequired:
		return d.NoCredit(err)
	}
	return err
}

func missing(err error) bool { return cloud.Answer(err).Status == http.StatusNotFound }
