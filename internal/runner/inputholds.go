package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// HoldSweepInputs keeps a sweep's stored inputs readable, even if they are deleted, until ReleaseSweepInputs.
// It takes over the holds of an earlier call that did not get to its end.
func (r *Runner) HoldSweepInputs(ctx context.Context, plan *runstore.Plan, onEvent event.Listener) error {
	return r.holdInputs(ctx, plan, true, onEvent)
}

// ReleaseSweepInputs ends HoldSweepInputs.
func (r *Runner) ReleaseSweepInputs(ctx context.Context, plan runstore.Plan) {
	r.releaseInputs(ctx, plan, true)
}

// holdRunInputs is HoldSweepInputs for a run of its own.
func (r *Runner) holdRunInputs(ctx context.Context, plan *runstore.Plan, onEvent event.Listener) error {
	return r.holdInputs(ctx, plan, false, onEvent)
}

// releaseRunInputs leaves a trial's to its sweep.
func (r *Runner) releaseRunInputs(ctx context.Context, plan runstore.Plan) {
	r.releaseInputs(ctx, plan, false)
}

func (r *Runner) holdInputs(ctx context.Context, plan *runstore.Plan, bySweep bool, onEvent event.Listener) error {
	fresh := runstore.Plan{Inputs: map[string]runstore.Input{}} // what a failure gives back
	for _, name := range slices.Sorted(maps.Keys(plan.Inputs)) {
		input := plan.Inputs[name]
		if input.Stored == nil {
			continue
		}
		if !bySweep || !input.Stored.HeldBySweep {
			// Not the run's id, which is unique only in one state folder.
			input.Stored = new(*input.Stored)
			input.Stored.Holder, input.Stored.HeldBySweep = rand.Text(), bySweep
			plan.Inputs[name], fresh.Inputs[name] = input, input
		}
		if err := r.holdOrWarn(ctx, input, onEvent); err != nil {
			r.releaseInputs(ctx, fresh, bySweep)
			return errs.Errorf("%s of {RunSpec.Inputs}: %w", name, err)
		}
	}
	return nil
}

// holdOrWarn lets a client that may only read the store go on without a hold.
func (r *Runner) holdOrWarn(ctx context.Context, input runstore.Input, onEvent event.Listener) error {
	artifacts, err := r.artifactsAt(input.Stored.Location)
	if err != nil {
		return err
	}
	unheld := holdInput(ctx, artifacts, input.Stored)
	if err = unheld; err == nil {
		return nil
	}
	if !errors.Is(err, errs.ErrNotFound) {
		_, err = inputContents(ctx, artifacts, input)
	}
	switch {
	case err == nil:
		r.Warn(onEvent, "%s cannot be held, so deleting it meanwhile would fail the work that needs it: %v", input.Source, unheld)
	case errors.Is(err, errs.ErrNotFound) && input.Stored.HeldBySweep:
		return errs.Errorf("%w", inputGone(input, err)).Hint("a new {SweepSpec.Name} takes what is stored now")
	case errors.Is(err, errs.ErrNotFound):
		return errs.Errorf("%w", inputGone(input, err)).Hint("to take what is stored now, give {RunSpec.Inputs} again")
	}
	return err
}

func holdInput(ctx context.Context, artifacts *artifact.Store, stored *runstore.StoredInput) error {
	for _, version := range stored.Versions {
		if err := artifacts.Hold(ctx, versionOf(version), holderOf(stored, version)); err != nil {
			return err
		}
	}
	return nil
}

func holderOf(stored *runstore.StoredInput, version runstore.InputVersion) string {
	return stored.Holder + "@" + strconv.Itoa(version.Number)
}

// releaseInputs reports no failure, since a hold expires by itself.
func (r *Runner) releaseInputs(ctx context.Context, plan runstore.Plan, bySweep bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
	defer cancel()
	for _, input := range plan.Inputs {
		if input.Stored == nil || input.Stored.HeldBySweep != bySweep {
			continue
		}
		if artifacts, err := r.artifactsAt(input.Stored.Location); err == nil {
			for _, version := range input.Stored.Versions {
				_ = artifacts.Release(ctx, versionOf(version).Name, holderOf(input.Stored, version))
			}
		}
	}
}
