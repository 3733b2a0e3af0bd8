package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Setup is the work that a plan needs done once on each machine.
type Setup struct {
	Plan           runstore.Plan
	Env            []string // KEY=value, without the secrets
	Stdout, Stderr io.Writer
	// Private lists the files that every run gets a copy of, however large.
	Private []string
}

// MakeTemplate sets a machine up, unless that has been done, and returns the template of its runs' folders.
func (r *Runner) MakeTemplate(ctx context.Context, machine Machine, setup Setup) (template string, _ error) {
	plan := setup.Plan
	secrets, err := r.readSecrets(plan.Secrets)
	if err != nil {
		return "", err
	}
	// A disk outlives what a set-up has installed elsewhere, so the machine is part of the key.
	key := slices.Concat([]string{machine.Entry().ID, plan.Code.Snapshot, plan.Setup, string(plan.LentBy)}, slices.Sorted(slices.Values(append(Pairs(secrets), setup.Env...))))
	for _, name := range slices.Sorted(maps.Keys(plan.Inputs)) {
		key = append(key, name, plan.Inputs[name].Digest)
	}
	inHome, folder := plan.Dir == "" && plan.LentBy == runstore.ByCaller && len(plan.Inputs) > 0, runsFolder
	if inHome {
		folder = homeTemplates
	}
	template, made, err := findTemplate(ctx, machine, folder, key)
	if err == nil && !made && inHome {
		err = persist(ctx, func(ctx context.Context) error { return machine.Clear(ctx, path.Base(folder), folder) })
	}
	if made || err != nil {
		return template, err
	}

	// A new name each time, so that a set-up that failed leaves nothing to the next.
	base := path.Join(runsFolder, "base-"+strings.ToLower(rand.Text()[:8]))
	if plan.Dir == "" {
		base = "."
	}
	code, err := r.storedCode(ctx, &plan)
	if err == nil {
		err = persist(ctx, func(ctx context.Context) error { return r.send(ctx, machine, plan, code, base, false) })
	}
	if err == nil {
		err = r.runSetup(ctx, machine, setup, base)
	}
	if err != nil {
		return "", err
	}
	if base == "." && plan.LentBy == runstore.ByCaller {
		base = "" // it works in the home folder itself
	}
	err = persist(ctx, func(ctx context.Context) error { return machine.Freeze(ctx, base, template, setup.Private) })
	return template, errs.About("record the folder that trials start from", err)
}

// homeTemplates holds only the latest of the templates whose inputs lie in the home folder itself, since it may have replaced the others'.
const homeTemplates = runsFolder + "/home-inputs"

// spoiltMark follows the name of a template whose shared files have been written into. That stays, for the runs that still have it.
const spoiltMark = ".spoilt"

// findTemplate names the first of a key's templates that is not spoilt.
func findTemplate(ctx context.Context, machine Machine, folder string, key []string) (template string, made bool, err error) {
	exists := func(name string) (found bool) {
		err = persist(ctx, func(ctx context.Context) (err error) {
			found, err = machine.Exists(ctx, "./"+name)
			return err
		})
		return found && err == nil
	}
	for ; ; key = append(key, spoiltMark) {
		template = path.Join(folder, "template-"+runstore.Key(key...))
		if made = exists(template); !made || !exists(template+spoiltMark) {
			return template, made, err
		}
	}
}

// send puts the code and the inputs in dir.
func (r *Runner) send(ctx context.Context, machine Machine, plan runstore.Plan, code []filesync.Stored, dir string, restarting bool) error {
	if plan.Dir != "" {
		if err := machine.UploadStored(ctx, plan.Dir, dir, code); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(plan.Inputs)) {
		input, to := plan.Inputs[name], path.Join(dir, name)
		// The caller's next run may have other code, and the same input.
		cached := plan.LentBy == runstore.ByCaller && plan.Dir != ""
		if cached {
			to = path.Join(runsFolder, "input-"+runstore.Key(input.Digest))
		}
		var err error
		switch {
		case input.Stored == nil:
			err = r.sendLocalInput(ctx, machine, input, to, cached)
		case cached:
			err = r.sendStoredInput(ctx, machine, input, to, intoCache)
		case plan.Dir != "":
			err = r.sendStoredInput(ctx, machine, input, to, intoOwnFolder)
		case restarting:
			err = r.sendStoredInput(ctx, machine, input, to, intoHomeAgain)
		default:
			err = r.sendStoredInput(ctx, machine, input, to, intoHome)
		}
		if err == nil && cached {
			err = machine.Place(ctx, to, path.Join(dir, name))
		}
		if err != nil {
			return errs.Errorf("send %s of {RunSpec.Inputs}: %w", name, err)
		}
	}
	return nil
}

// runSetup keeps the secrets out of the line's output, and of its error.
func (r *Runner) runSetup(ctx context.Context, machine Machine, setup Setup, dir string) error {
	if setup.Plan.Setup == "" {
		return nil
	}
	secrets, err := r.readSecrets(setup.Plan.Secrets)
	if err != nil {
		return err
	}
	env := slices.Concat([]string{"PYTHONUNBUFFERED=1"}, setup.Env, Pairs(secrets))
	patterns, last := mask.ForText(slices.Collect(maps.Values(secrets))), &remote.Tail{}
	stdout := &mask.Writer{Patterns: patterns, To: io.MultiWriter(last, lossyWriter{setup.Stdout})}
	stderr := &mask.Writer{Patterns: patterns, To: io.MultiWriter(last, lossyWriter{setup.Stderr})}
	err = machine.Setup(ctx, setup.Plan.Setup, dir, env, stdout, stderr)
	exit, exited := errors.AsType[*sandbox.ExitError](err)
	if err == nil || exited {
		_, _ = stdout.Flush(), stderr.Flush() // their writers never fail
	}
	if !exited {
		return errs.About("the set-up", err)
	}
	masked := &sandbox.ExitError{Code: exit.Code, Signal: exit.Signal, Stderr: last.String()}
	return errs.Errorf("{RunSpec.Setup} failed: %w", masked)
}

// lossyWriter drops what cannot be shown, rather than fail the work. Its writer may be nil.
type lossyWriter struct{ to io.Writer }

func (w lossyWriter) Write(data []byte) (int, error) {
	if w.to != nil {
		_, _ = w.to.Write(data)
	}
	return len(data), nil
}
