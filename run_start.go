package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// start makes sure that an attempt's command has been started.
func (d *runDriver) start(ctx context.Context) error {
	if d.state.Current() == nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if d.how.noReserve {
			return errLeft
		}
		if err := d.prepareSandbox(ctx); err != nil {
			return err
		}
	}
	attempt := d.state.Current()
	if attempt.Started {
		return nil
	}
	if d.sandbox.isOwned() && !d.how.owns {
		// Leaving now would leave a machine with no command, and so with nothing to end it early.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), linkPatience)
		defer cancel()
	}
	if err := persist(ctx, d.spawn); err != nil {
		return err
	}
	attempt.Started = true
	d.saveOrWarn()
	return nil
}

// prepareSandbox ends with a recorded attempt on a machine that has the code and the checkpoint.
func (d *runDriver) prepareSandbox(ctx context.Context) error {
	if dir := d.state.Plan.Dir; dir != "" {
		if _, err := os.Stat(dir); err != nil {
			return fmt.Errorf("%w: RunSpec.Dir is needed for each start: %w", ErrInvalid, err)
		}
	}
	// A disk is free, and a bill is known, only once the machines before are gone.
	if err := d.waitOut(ctx, ErrUnconfirmed, d.releaseAll); err != nil {
		return err
	}
	if err := d.cloneDisk(ctx); err != nil {
		return err
	}
	if err := d.awaitMachine(ctx); err != nil {
		return err
	}
	d.announceStart()
	if err := persist(ctx, d.upload); err != nil {
		return err
	}
	d.state.Attempts = append(d.state.Attempts, runstore.Attempt{
		Sandbox: d.sandbox.id, Stdout: logtail.Size(d.folder.Stdout()), Stderr: logtail.Size(d.folder.Stderr()),
	})
	return d.save()
}

// releaseAll confirms the end of every sandbox that the run has had.
func (d *runDriver) releaseAll() error {
	left, _ := d.unreleased() // finish reports those that are beyond this client
	problems := make([]error, len(left))
	for i, s := range left {
		problems[i] = s.Cancel()
	}
	return errors.Join(problems...)
}

// unreleased returns the run's sandboxes that may be billing. The error names those that it has no handle on.
func (d *runDriver) unreleased() (left []*Sandbox, problems error) {
	for _, id := range d.state.Sandboxes {
		s := d.sandbox
		if s == nil || s.id != id {
			entry, err := d.client.journal.Read(id)
			if errors.Is(err, fs.ErrNotExist) || err == nil && entry.Released {
				continue // a request that was refused has no entry
			}
			if s = nil; err == nil {
				s, err = d.client.handle(entry)
			}
			if s == nil {
				problems = errors.Join(problems, cmp.Or(err, lacksProvider(entry.Provider)))
				continue
			}
		}
		if !s.snapshot().Released {
			left = append(left, s)
		}
	}
	return left, problems
}

func (d *runDriver) noteSandbox(id string) error {
	d.state.Sandboxes = append(d.state.Sandboxes, id)
	return d.save()
}

// moneyLeft is what the run may still commit; 0 if it has no limit.
func (d *runDriver) moneyLeft() (money.Micros, error) {
	limit := d.state.Plan.Machine.MaxSpend
	if limit == 0 {
		return 0, nil
	}
	left := limit - d.usage(&d.state).committed
	if left <= 0 {
		return 0, d.outOfMoney()
	}
	return left, nil
}

func (d *runDriver) outOfMoney() error {
	return fmt.Errorf("%w: what is left of %v does not pay for another machine; raise MaxSpend", ErrSpendLimit, d.state.Plan.Machine.MaxSpend)
}

func (d *runDriver) reserve(ctx context.Context) error {
	spec := specOf(d.state.Plan.Machine)
	spec.Name, spec.OnEvent = cmp.Or(d.state.Name, d.ID()), d.onEvent
	left, err := d.moneyLeft()
	if err != nil {
		return err
	}
	spec.MaxSpend = usd(left)
	if len(d.state.Attempts) > 0 {
		if spec.Duration -= d.usage(&d.state).time; spec.Duration < leastLifetime {
			return fmt.Errorf("%w: none of Spec.Duration is left for another machine", ErrExpired)
		}
	}
	w, err := d.client.resolve(spec)
	if err != nil {
		return err
	}
	allowed := d.state.Plan.Providers
	w.backends = slices.DeleteFunc(w.backends, func(b *backend) bool { return !slices.Contains(allowed, b.name) })
	if len(w.backends) == 0 {
		return lacksProvider(strings.Join(allowed, " or "))
	}
	d.sandbox, err = d.client.reserve(ctx, w, d.noteSandbox)
	if errors.Is(err, ErrSpendLimit) && errors.Is(err, ErrInvalid) && left < d.state.Plan.Machine.MaxSpend {
		return d.outOfMoney()
	}
	return err
}

func lacksProvider(name string) error {
	return fmt.Errorf("%w: it runs on %s, which this client does not have; enable that provider", ErrInvalid, name)
}

func (d *runDriver) announceStart() {
	entry := d.sandbox.snapshot()
	gpu := describeGPUs(entry.GPU, entry.GPUCount)
	if entry.GPUCount == 1 {
		gpu = catalog.Label(entry.GPU)
	}
	parts := []string{d.title(), gpu}
	if entry.Rate.Hourly > 0 {
		parts = append(parts, entry.Rate.Hourly.String()+"/h")
	}
	if limit := d.state.Plan.Machine.MaxSpend; limit > 0 {
		parts = append(parts, fmt.Sprintf("max spend %v (about %s)", limit, human.Duration(entry.Duration)))
	}
	d.emit(EventRun, strings.Join(parts, "  "))
}

// workDir is new for each run, so that on a disk no earlier run's files are taken for this one's.
func (d *runDriver) workDir() string {
	if d.state.Plan.Dir == "" {
		return "."
	}
	return "gpudev-runs/" + d.ID()
}

func (d *runDriver) workPath(name string) string { return "./" + path.Join(d.workDir(), name) }

func (d *runDriver) upload(ctx context.Context) error {
	plan := d.state.Plan
	if plan.Dir != "" {
		var own []string
		for _, dir := range []string{plan.OutputRoot, d.client.stateDir} {
			if relative := holds(plan.Dir, dir); relative != "" && relative != "." {
				own = append(own, literalPattern(relative))
			}
		}
		if _, err := d.sandbox.upload(ctx, plan.Dir, d.workDir(), GitIgnore(), Exclude(own...)); err != nil {
			return err
		}
	}
	return d.restoreCheckpoint(ctx)
}

var patternEscapes = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")

// literalPattern is the .gitignore line for one path under the source.
func literalPattern(name string) string { return "/" + patternEscapes.Replace(name) }

func (d *runDriver) spawn(ctx context.Context) error {
	env, err := d.folder.Env()
	if err != nil {
		return err
	}
	runDir, err := d.runDir(ctx)
	if err != nil {
		return err
	}
	plan := d.state.Plan
	cmd := d.sandbox.Shell(ctx, runscript.Job(runDir, plan.Checkpoint, plan.Command, plan.Entry, plan.CollectWithin))
	cmd.Dir = d.workDir()
	cmd.Env = slices.Concat([]string{
		"PYTHONUNBUFFERED=1", "GPUDEV_RUN_ID=" + d.ID(), "GPUDEV_ATTEMPT=" + strconv.Itoa(len(d.state.Attempts)),
	}, env)
	_, err = cmd.spawnAs(runscript.JobID)
	return err
}
