package osdc

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// The keys of a reservation's notes.
const (
	noteRegion  = "region"
	noteAccount = "account"
	noteUser    = "user"
	// What was asked for, where the server does not store it or may lose it.
	noteType    = "type"
	noteImage   = "image"
	noteRef     = "ref"
	noteJupyter = "jupyter"
	noteLimit   = "limit"

	noteLaunched = "launched" // the first launched_at that was seen
	notePrepared = "prepared" // it has been ready once
	noteGuarded  = "guarded"  // its pod can end itself
	noteForeign  = "foreign"  // when it was asked for, its disk's own backup was long over
	noteLost     = "lost"     // this client found its spot pod gone
	noteResting  = "resting"  // its state when it was last cancelled, if nothing was at work on it

	yes = "yes"
)

type driver struct {
	settings
	pace     Pace
	dir      string
	logger   *slog.Logger
	givenAWS *aws.Config

	account lazy[*account]
	opened  atomic.Pointer[account]
	// claimDenied is set once the user has been told that claims are refused.
	claimDenied atomic.Bool

	mu      sync.Mutex
	byName  map[string]*region
	cancels map[string]sentCancel
}

// Handle returns the provider.
func Handle(config Config) provider.Handle {
	return provider.NewHandle("osdc", func(env provider.Env) (provider.Driver, error) {
		resolved, err := config.resolve()
		if err != nil {
			return nil, err
		}
		return &driver{
			settings: resolved, pace: *cmp.Or(config.Pace, &LivePace), givenAWS: config.AWS,
			dir: env.Dir, logger: cmp.Or(env.Logger, slog.New(slog.DiscardHandler)),
			byName: map[string]*region{}, cancels: map[string]sentCancel{},
		}, nil
	})
}

func (d *driver) Close() error {
	if a := d.opened.Load(); a != nil {
		a.http.CloseIdleConnections()
	}
	return nil
}

func (d *driver) Traits() provider.Traits {
	traits := provider.Traits{
		GPUs:       []string{"cpu"},
		PriceField: "OSDCConfig.Prices",
		Expiry:     provider.ExpiryByProvider,
		SlowExtend: true,
		Verdict:    d.pace.Silence + 2*greetingLimit,
		Poll: func(age time.Duration, ready bool) time.Duration {
			if ready {
				return d.pace.ReadyPoll
			}
			return waitPoll(age)
		},
	}
	for _, kind := range gpuTypes {
		if slices.ContainsFunc(d.regions(), func(region string) bool { return kind.in(region) != absent }) {
			traits.GPUs = append(traits.GPUs, kind.catalogue)
		}
	}
	return traits
}

func (d *driver) Identity(ctx context.Context) (string, error) {
	r, err := d.region(ctx, d.home)
	if err != nil {
		return "", err
	}
	if err := d.requireGitHubUser(); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s in AWS account %s, %s; keys of GitHub user %s", r.who.user, r.who.account, r.name, d.githubUser), nil
}

func (d *driver) requireGitHubUser() error {
	if d.githubUser != "" {
		return nil
	}
	return errs.Errorf("%w: OSDC admits the keys of a GitHub user, and none is set", errs.ErrAuth).
		Hint("run `gpu-dev config set github_user NAME`, or set GPU_DEV_GITHUB_USER or {OSDCConfig.GitHubUser}")
}

func (r *region) notes() provider.Notes {
	return provider.Notes{noteRegion: r.name, noteAccount: r.address(), noteUser: r.who.user}
}

// find reads a reservation's item, which may not exist.
func (d *driver) find(ctx context.Context, ref provider.Ref) (*region, item, error) {
	names := d.regions()
	if noted := ref.Notes[noteRegion]; noted != "" {
		names = []string{noted}
	}
	var r *region
	var it item
	var err error
	for i := 0; i < len(names) && !it.exists(); i++ {
		if r, err = d.region(ctx, names[i]); err != nil {
			return nil, it, err
		}
		if account := cmp.Or(ref.Notes[noteAccount], r.address()); account != r.address() {
			return nil, it, errs.Errorf("%w: in AWS account %s, and this is %s", provider.ErrElsewhere, account, r.address())
		}
		if it, err = r.item(ctx, ref.ID); err != nil && (i == 0 || !undeployed(err)) {
			return nil, it, err
		}
	}
	// The server drops, without a word, what anyone else sends about it.
	if owner := cmp.Or(it.text("user_id"), ref.Notes[noteUser], r.who.user); owner != r.who.user {
		return nil, it, errs.Errorf("%w: it belongs to %s, and you are %s", provider.ErrElsewhere, owner, r.who.user)
	}
	return r, it, nil
}

// mayArrive reports whether a reserve without an item may still be on its way.
// The notes are saved before it is sent.
func (d *driver) mayArrive(ref provider.Ref) bool {
	return ref.Notes[noteRegion] != "" && time.Since(ref.Created) < d.pace.Delivery
}

func (d *driver) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	r, it, err := d.find(ctx, ref)
	switch {
	case err != nil:
		return provider.Machine{}, err
	case !it.exists() && d.mayArrive(ref):
		return provider.Machine{ID: ref.ID, Status: provider.Pending}, nil
	case !it.exists():
		return provider.Machine{}, errs.Errorf("%w: OSDC has no reservation %s", errs.ErrNotFound, ref.ID)
	}
	m := d.describeOurs(r, it, ref.Notes)
	switch {
	case ref.Notes[noteLost] != "" && m.Cause == nil:
		m.Status = cmp.Or(endedStatuses[it.text("status")], provider.Cancelled)
		m.Cause = errs.Errorf("%w: its spot pod stopped answering, so it was cancelled to save any disk", errs.ErrPreempted)
	case it.revived():
		d.cancelAgain(ctx, r, it)
		m.Status = provider.Cancelled
	case it.live():
		d.holdToLimit(ctx, r, it, ref.Notes)
		if m.Cause = unfit(it, ref.Notes); m.Cause != nil {
			m.Status = provider.Failed
		}
	}
	return m, nil
}

func (d *driver) describe(r *region, it item) provider.Machine {
	m := it.machine()
	m.Notes = r.notes()
	if kind, found := typeNamed(m.GPU); found {
		m.Hourly = d.prices[kind.name] * money.Micros(max(m.GPUCount, 1))
	}
	return m
}

// describeOurs adds what the notes know better than the item.
func (d *driver) describeOurs(r *region, it item, notes provider.Notes) provider.Machine {
	m := d.describe(r, it)
	if asked := notes[noteType]; asked != "" { // activation blurs the type
		m.GPU = catalogueName(asked)
	}
	if notes[noteForeign] != "" && m.Status == provider.Queued && waitsForBackup(m.Detail) {
		m.Detail += "; the disk's own backup is long over, so this may be a scanner's copy, which can take hours and which an operator can delete"
	}
	keepFirstLaunch(&m, it, notes)
	if left, _ := room(it, notes); left < 0 {
		m.ExpiresAt = m.ExpiresAt.Add(left)
	}
	return m
}

// keepFirstLaunch undoes the restart of the clock by a reserve that the queue
// delivered twice, which would let a reservation pass its spend limit.
func keepFirstLaunch(m *provider.Machine, it item, notes provider.Notes) {
	if !it.launched() {
		return
	}
	m.Notes[noteLaunched] = cmp.Or(notes[noteLaunched], it.text("launched_at"))
	if first := firstLaunch(m.Notes); !first.IsZero() && first.Before(m.StartedAt) {
		m.StartedAt, m.ExpiresAt = first, m.ExpiresAt.Add(first.Sub(m.StartedAt))
	}
}

// unfit says why a live reservation of ours will not be what was asked for.
func unfit(it item, notes provider.Notes) error {
	waitedForBackup := func(step provider.Step) bool { return waitsForBackup(step.Message) }
	switch {
	case notes[noteType] == "" || notes[notePrepared] != "":
		return nil
	case it.status() == provider.Queued && it.lacksKeys(): // the server would try again for 48 hours
		return errs.Errorf("%w: %s", errs.ErrAuth, it.detail()).Hint("add an ed25519 or RSA key to that GitHub account")
	case notes[noteImage] != "" && it.text("dockerimage") == "" && slices.ContainsFunc(it.history(), waitedForBackup):
		return errs.Errorf("%w: disk %s is still being backed up, and OSDC forgets {Spec.Image} while it waits for that", errs.ErrFailed, it.disk()).
			Hint("reserve again in a few minutes")
	case it.status() == provider.Active && it.disk() != "" && !it.hadVolume():
		return errs.Errorf("%w: OSDC started it without disk %s", errs.ErrFailed, it.disk()).Hint("reserve again")
	}
	return nil
}

func waitsForBackup(detail string) bool {
	return strings.HasPrefix(detail, "Waiting for") && strings.Contains(detail, "disk snapshot")
}

func (d *driver) List(ctx context.Context, filter provider.Filter) ([]provider.Machine, error) {
	var filters []term
	if filter.Prefix != "" {
		filters = append(filters, beginsWith("reservation_id", filter.Prefix))
	}
	if !filter.Ended {
		filters = append(filters, notEnded()...)
	}
	return everywhere(ctx, d, func(r *region) ([]provider.Machine, error) {
		items, err := r.items(ctx, filters...)
		if err == nil && len(items) == 0 && len(filter.Prefix) == idLength { // the index may not have it yet
			var it item
			if it, err = r.item(ctx, filter.Prefix); it.text("user_id") == r.who.user {
				items = append(items, it)
			}
		}
		machines := make([]provider.Machine, len(items))
		for i, it := range items {
			if machines[i] = d.describe(r, it); it.revived() {
				d.cancelAgain(ctx, r, it)
			}
		}
		return machines, err
	})
}

// idLength is that of a UUID.
const idLength = 36

func (d *driver) History(ctx context.Context, ref provider.Ref) ([]provider.Step, error) {
	_, it, err := d.find(ctx, ref)
	steps := it.history()
	// The server's own history has no line for the start or the launch, and a warm pod has none at all.
	if at := it.time("created_at"); !at.IsZero() {
		steps = append(steps, provider.Step{Time: at, Message: "Accepted by OSDC"})
	}
	if it.launched() {
		steps = append(steps, provider.Step{Time: it.time("launched_at"), Message: "Active on pod " + it.text("pod_name")})
	}
	slices.SortStableFunc(steps, func(a, b provider.Step) int { return a.Time.Compare(b.Time) })
	return steps, err
}

func (d *driver) BootLog(ctx context.Context, ref provider.Ref) (string, error) {
	_, it, err := d.find(ctx, ref)
	return it.text("pod_logs"), err
}
