package sweep

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// boot stores a new machine, and then gets it ready.
func (f *fleet) boot(held money.Micros) error {
	m := &machine{fleet: f, stored: runstore.Machine{ID: "machine-" + strings.ToLower(rand.Text()[:6]), Kind: f.kind()}}
	if f.plan.CloneOf != "" {
		m.stored.Clone, m.stored.CloneOn = runner.CloneName(f.plan.CloneOf, "sweep"), f.plan.CloneOn
	}
	if price := f.settings.ClonePrice; price > 0 {
		m.stored.Storage = runstore.Storage{Hourly: price, Source: f.plan.CloneOf, Since: time.Now()}
	}
	if err := cmp.Or(f.memory.SetActive(true), m.book(held)); err != nil {
		return errs.About("store the sweep's machine", err)
	}
	ctx, cancel := context.WithCancel(f.ctx)
	m.account, m.cancel, m.last = f.ledger.openAccount(held, m), cancel, f.launched[len(f.launched)-1]
	f.machines = append(f.machines, m)
	spec, private := f.machineSpec(m.stored.Clone), slices.Clone(f.private)
	f.inBackground(func() func() {
		defer cancel()
		template, err := m.acquire(ctx, spec, private)
		return func() {
			if err != nil {
				if !m.retired && f.ctx.Err() == nil {
					f.noteFailure(err)
				}
				f.release(m)
				return
			}
			m.phase, m.stored.Template, m.stored.KeepClone = ready, template, f.settings.KeepDisks
			f.warnUnstored(m.book(m.account.held))
			f.everReady, f.failures, f.setUpTook = true, 0, m.handle.Entry().Elapsed(time.Now())
		}
	})
	return nil
}

func (f *fleet) machineSpec(clone string) sandbox.Spec {
	spec := sandbox.Spec{MachineSpec: f.plan.Machine, Name: cmp.Or(f.settings.Name, "sweep"), OnEvent: f.spec.Run.Machine.OnEvent}
	spec.Duration, spec.SpendCeiling = f.lifetime(), f.ledger.limit
	spec.Sweep, spec.Patient, spec.WaitForMoney = cmp.Or(f.settings.Name, f.id), true, true
	if spec.HoldFor = runner.HoldFor(f.plan.Plan); !f.owns {
		spec.Peers = f.peers()
	}
	if clone != "" {
		spec.Disk, spec.RequireDisk = clone, true
	}
	return spec
}

// lifetime is how long a machine is asked for: as long as its trials may take, within a day.
func (f *fleet) lifetime() time.Duration {
	const day = 24 * time.Hour
	each := f.plan.Machine.Duration
	if each >= day {
		return each
	}
	rounds := time.Duration(f.toCome()/f.settings.Parallel + 2)
	return min(each*rounds+sandbox.DefaultReadyTimeout, day)
}

// acquire runs without the lock.
func (m *machine) acquire(ctx context.Context, spec sandbox.Spec, private []string) (template string, err error) {
	f, source := m.fleet, m.fleet.runner.Source()
	if spec.Disk != "" {
		_, err := source.CloneDisk(ctx, sandbox.Clone{
			Provider: f.plan.CloneOn, Source: f.plan.CloneOf, Target: path.Base(spec.Disk),
			Bill: sandbox.Bill{Left: m.moneyLeft, Announce: m.announce, Sweep: spec.Sweep, WaitForMoney: true},
		})
		if err != nil {
			return "", err
		}
	}
	handle, err := m.reserve(ctx, spec)
	if err != nil {
		return "", err
	}
	if f.plan.DefaultDuration {
		f.runner.WarnOfSleep(handle, spec)
	}
	f.locked(func() {
		m.use(handle)
		err = m.book(m.account.held)
	})
	if err != nil {
		return "", errs.About("store the sweep's machine", err)
	}
	label := "setup " + human.ShortID(handle.Entry().ID)
	setup := runner.Setup{
		Plan: f.plan.Plan, Env: runner.Pairs(f.spec.Run.Env), Private: private,
		Stdout: f.prefixed(f.spec.Run.Stdout, label), Stderr: f.prefixed(f.spec.Run.Stderr, label),
	}
	// No trial's own limit counts this time, so a line that hangs needs one.
	timeout := max(f.plan.Machine.Duration, cmp.Or(spec.ReadyTimeout, sandbox.DefaultReadyTimeout))
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if template, err = f.runner.MakeTemplate(timed, handle, setup); err != nil && timed.Err() != nil {
		err = errs.OfKind(errs.ErrExpired, "{RunSpec.Setup} and the uploads took over %s", human.Duration(timeout)).Hint("start a server with &, or raise {Spec.ReadyTimeout}")
	}
	_ = logtail.Flush(setup.Stdout, setup.Stderr)
	if err != nil && ctx.Err() == nil {
		err = cmp.Or(runner.EndOf(ctx, handle), err) // a machine that goes down fails in many ways
	}
	return template, err
}

func (m *machine) use(handle runner.Machine) {
	others := runstore.Machine{Sandboxes: slices.DeleteFunc(slices.Clone(m.stored.Sandboxes), func(id string) bool { return id == handle.Entry().ID })}
	m.handle, m.stored.Ready = handle, handle.Entry().ID
	others.Storage = m.stored.Storage
	m.before = sandboxBill(m.fleet.runner, others)
}

// reserve waits for capacity, for up to Spec.ReadyTimeout.
func (m *machine) reserve(ctx context.Context, spec sandbox.Spec) (handle runner.Machine, err error) {
	f, source := m.fleet, m.fleet.runner.Source()
	for start := time.Now(); ; {
		if spec.MaxSpend, err = m.moneyLeft(); err != nil {
			return nil, err
		}
		asked := time.Now()
		handle, err = source.Reserve(ctx, f.plan.Providers, spec, m.announce)
		start = start.Add(runner.Queued(asked))
		if errors.Is(err, errs.ErrInvalid) && !errors.Is(err, errs.ErrSpendLimit) && spec.Duration > f.plan.Machine.Duration {
			spec.Duration = f.plan.Machine.Duration // which the provider has accepted
			continue
		}
		scarce := errors.Is(err, errs.ErrNoCapacity) && time.Since(start) <= cmp.Or(spec.ReadyTimeout, sandbox.DefaultReadyTimeout)
		if !scarce || !wait.Sleep(ctx, time.Second+wait.Backoff(start, 30*time.Second), nil) {
			return handle, err
		}
	}
}

// announce stores each sandbox before it is asked for, in place of those that were refused.
func (m *machine) announce(entry journal.Entry) error {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	m.stored.Sandboxes = append(slices.DeleteFunc(m.stored.Sandboxes, func(id string) bool {
		_, err := m.fleet.runner.Source().Entry(id)
		return errors.Is(err, fs.ErrNotExist)
	}), entry.ID)
	return m.book(m.account.held)
}

// moneyLeft is what the machine's next sandbox may cost; 0 if there is no limit.
func (m *machine) moneyLeft() (money.Micros, error) {
	f := m.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ledger.limit == 0 {
		return 0, nil
	}
	if _, committed := billOf(f.runner, m.stored); committed < m.account.held {
		return m.account.held - committed, nil
	}
	return 0, f.outOfMoney()
}
