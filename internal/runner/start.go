package runner

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// prepare ends with a recorded attempt on a machine that has the code and the checkpoint.
func (d *driver) prepare(ctx context.Context) error {
	if d.record.Plan.LentBy != "" {
		return d.prepareTenancy(ctx)
	}
	// A disk is free, and a bill is known, only once the machines before are gone.
	if err := d.waitOut(ctx, errs.ErrUnconfirmed, d.cancelAll); err != nil {
		return err
	}
	d.saveOrWarn()
	d.dropHomes(len(d.record.Attempts))
	code, err := d.code(ctx)
	if err != nil {
		return err
	}
	if _, err := d.runner.readSecrets(d.record.Plan.Secrets); err != nil {
		return err
	}
	if err := d.inheritCheckpoint(ctx); err != nil {
		return err
	}
	if err := (diskClone{d}).make(ctx); err != nil {
		return err
	}
	if err := d.awaitMachine(ctx); err != nil {
		return err
	}
	d.announceStart()
	if finished, err := d.takeUpDisk(ctx); finished || err != nil {
		return err
	}
	if err := d.furnish(ctx, code); err != nil {
		return err
	}
	return d.addAttempt(runstore.Attempt{Kept: keeping(d.machine.Entry())})
}

// prepareTenancy is prepare on a machine that is lent.
func (d *driver) prepareTenancy(ctx context.Context) error {
	if err := d.inheritCheckpoint(ctx); err != nil {
		return err
	}
	tenancy, err := d.borrow(ctx)
	if err != nil {
		return err
	}
	d.announceStart()
	plan, dir := d.record.Plan, workDir(&d.record)
	err = persist(ctx, func(ctx context.Context) error {
		switch {
		case tenancy.Template == "" && plan.Dir != "":
			code, err := d.code(ctx)
			if err == nil {
				err = d.runner.send(ctx, d.machine, plan, code, dir, false)
			}
			if err != nil {
				return err
			}
		case tenancy.Template != "" && plan.Checkpoint != "":
			if !d.mayHaveCheckpoint(ctx) {
				return nil // starting it makes the folder, which saves a round trip
			}
			if err := d.machine.Make(ctx, tenancy.Template, dir); err != nil {
				return err
			}
		}
		return d.restoreCheckpoint(ctx, false)
	})
	if err != nil {
		return err
	}
	return d.addAttempt(runstore.Attempt{Tenancy: tenancy})
}

func (d *driver) addAttempt(attempt runstore.Attempt) error {
	files, entry := d.folder.Files(), d.machine.Entry()
	attempt.Sandbox, attempt.Provider, attempt.ReadyAt = entry.ID, entry.Provider, time.Now()
	attempt.Margin = startingMargin(attempt.Tenancy, entry, d.record.Plan.FetchMargin)
	attempt.Stdout, attempt.Stderr = logtail.Size(files.Stdout()), logtail.Size(files.Stderr())
	attempt.Staging = stagingOf(&d.record)
	d.record.Attempts = append(d.record.Attempts, attempt)
	return d.save()
}

func (d *driver) announceStart() {
	entry := d.machine.Entry()
	gpu := catalog.Describe(entry.GPU, entry.GPUCount)
	if entry.GPUCount == 1 {
		gpu = catalog.Label(entry.GPU)
	}
	parts := []string{d.title(), gpu}
	if entry.Rate.Hourly > 0 {
		parts = append(parts, entry.Rate.Hourly.String()+"/h")
	}
	if limit := d.record.Plan.Machine.MaxSpend; limit > 0 && d.record.Plan.LentBy == "" {
		parts = append(parts, fmt.Sprintf("max spend %v (about %s)", limit, human.Duration(entry.Duration)))
	}
	d.emit(event.Run, "%s", strings.Join(parts, "  "))
}

// furnish fills the working folder on a machine of the run's own.
func (d *driver) furnish(ctx context.Context, code []filesync.Stored) error {
	plan, dir, doubted := d.record.Plan, workDir(&d.record), false
	env, err := d.folder.Env()
	if err != nil {
		return err
	}
	err = persist(ctx, func(ctx context.Context) (err error) {
		if doubted, err = d.salvageCheckpoint(ctx); err != nil {
			return err
		}
		return d.runner.send(ctx, d.machine, plan, code, dir, len(d.record.Attempts) > 0)
	})
	if err == nil {
		err = d.runner.runSetup(ctx, d.machine, d.setup(plan, env), dir)
	}
	if err != nil {
		return err
	}
	return persist(ctx, func(ctx context.Context) error { return d.restoreCheckpoint(ctx, doubted) })
}

// start makes sure that the attempt's command has been started.
func (d *driver) start(ctx context.Context) error {
	if d.machine.Owned() && !d.how.Owns {
		// Leaving now would leave a machine with no command, and so with nothing to end it early.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), linkTimeout)
		defer cancel()
	}
	env, err := d.folder.Env()
	if err != nil {
		return err
	}
	secrets, err := d.secretEnv()
	if err != nil {
		return err
	}
	tenancy := d.record.Current().Tenancy
	if slot := tenancy.Slot; slot.Fraction > 0 {
		env = append(slices.Clone(env), "GPUDEV_TRIAL_GPUS="+strconv.FormatFloat(float64(max(slot.Count, 1))*slot.Fraction, 'g', 4, 64))
	}
	command := Command{Config: d.jobConfig(d.stagingProgram(ctx)), Dir: workDir(&d.record), Template: tenancy.Template, Env: slices.Concat([]string{
		"PYTHONUNBUFFERED=1", "GPUDEV_RUN_ID=" + d.id, "GPUDEV_ATTEMPT=" + strconv.Itoa(len(d.record.Attempts)),
	}, env, secrets)}
	if err := persist(ctx, func(ctx context.Context) error { return d.machine.Job().Start(ctx, command) }); err != nil {
		return err
	}
	d.record.Current().Started = true
	d.saveOrWarn()
	return nil
}

func (d *driver) jobConfig(staging string) runscript.Config {
	plan, attempt := d.record.Plan, d.record.Current()
	config := runscript.Config{
		Checkpoint: plan.Checkpoint, Command: plan.Command, Entry: plan.Entry, CollectWithin: plan.CollectWithin,
		Args: plan.Args, Variables: d.record.Params, FirstGPU: attempt.Tenancy.Slot.First, GPUs: attempt.Tenancy.Slot.Count,
		StopIn: max(untilLimit(&d.record, d.machine.Entry()), time.Millisecond), Grace: grace(plan, attempt.Margin), Staging: staging,
		Vendor: sandbox.GPUVendor(d.machine.Entry()), SampleAll: plan.LentBy != runstore.ByCaller && attempt.Tenancy.Slot.Count == 0,
	}
	if rate := d.machine.Entry().Rate; rate.BillsTraffic() {
		config.Margin, config.Paid = attempt.Margin, d.ownPaidTime(rate)
	}
	if attempt.Kept != "" {
		config.Keep, config.CollectWithin = d.keep(len(d.record.Attempts)), keptWait(&d.record)
		d.stageOnDisk(&config)
	}
	return config
}
