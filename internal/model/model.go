// Package model publishes, evaluates and ranks models, and keeps users' other files, in the client's artifact store.
package model

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/sweep"
)

// Library is the engine of a gpudev.Client's calls for models and storage, whose comments are the contract of its methods.
type Library struct {
	Runner   *runner.Runner
	Sweeps   sweep.Sweeps
	Events   *lifecycle.Group
	StateDir string
}

func (l Library) store() *artifact.Store { return l.Runner.Artifacts }

func (l Library) notice(format string, args ...any) { l.Runner.Notice(nil, format, args...) }

// List returns the versions of a model, or with "" of all. It may return some beside an error.
func (l Library) List(ctx context.Context, name string) ([]artifact.Version, error) {
	versionsOf := func(name string) ([]artifact.Version, error) {
		return l.store().Versions(ctx, artifact.Name{Kind: artifact.Model, Name: name})
	}
	if bare, _, numbered := strings.Cut(name, "@"); numbered {
		return nil, errs.Invalid("%.100q is a version, and a list takes a name", name).Hint("write %.100q, or use {Client.Model}", bare)
	}
	if name != "" {
		versions, err := versionsOf(name)
		if len(versions) == 0 && err == nil {
			err = l.errNoModel(name)
		}
		return versions, err
	}
	names, err := l.store().Names(ctx, artifact.Model)
	if err != nil {
		return nil, err
	}
	return gather(names, versionsOf)
}

// Numbers returns those of a model's versions, damaged ones included.
func (l Library) Numbers(ctx context.Context, name string) ([]int, error) {
	numbers, err := l.store().Numbers(ctx, artifact.Name{Kind: artifact.Model, Name: name})
	if len(numbers) == 0 && err == nil {
		err = l.errNoModel(name)
	}
	return numbers, err
}

func (l Library) errNoModel(name string) error {
	return errs.OfKind(errs.ErrNotFound, "there is no model %q in %v", name, l.store().Blobs()).Hint("{Client.Models} lists them")
}

// Details is all that is known of a version.
type Details struct {
	artifact.Version
	Files  []File
	Scores []Scored // oldest first
}

// Describe may return a version beside the error for a damaged score.
func (l Library) Describe(ctx context.Context, ref string) (Details, error) {
	version, contents, err := l.read(ctx, ref)
	if err != nil {
		return Details{}, err
	}
	details := Details{Version: version, Files: filesOf(contents, "")}
	kept, err := l.store().Notes(ctx, version)
	if err != nil {
		return Details{}, err
	}
	var notes []artifact.Note
	for _, key := range slices.Sorted(maps.Keys(kept)) {
		notes = append(notes, artifact.Note{Name: version.Name, Number: version.Number, Data: kept[key]})
	}
	details.Scores, err = decodeScores(notes)
	return details, err
}

// Scores returns those of all versions of a model, or with "" of all models, oldest first. It may return some beside an error.
func (l Library) Scores(ctx context.Context, name string) ([]Scored, error) {
	notes, err := l.store().FindNotes(ctx, artifact.Model, func(of, _ string) bool { return name == "" || of == name })
	scores, damaged := decodeScores(notes)
	return scores, errors.Join(err, damaged)
}

func (l Library) read(ctx context.Context, ref string) (artifact.Version, artifact.Contents, error) {
	version, err := l.store().FindModel(ctx, ref)
	if err != nil {
		return artifact.Version{}, artifact.Contents{}, err
	}
	contents, err := l.store().Read(ctx, version)
	return version, contents, err
}

// Get copies a version into a local folder.
func (l Library) Get(ctx context.Context, ref, dir string, overwrite bool) (artifact.Version, error) {
	dir, err := runner.LocalPath(dir)
	if err != nil {
		return artifact.Version{}, err
	}
	version, contents, err := l.read(ctx, ref)
	if err == nil {
		err = l.fetchModel(ctx, download{l.store(), version.String(), contents, dir, overwrite})
	}
	if err != nil {
		return artifact.Version{}, err
	}
	return version, nil
}

// Delete removes a version, even one whose record is damaged.
func (l Library) Delete(ctx context.Context, ref string) (artifact.Version, error) {
	version, err := l.store().FindModel(ctx, ref)
	if err == nil || errors.Is(err, store.ErrDamaged) {
		err = l.delete(ctx, version)
	}
	if err != nil {
		return artifact.Version{}, err
	}
	l.tidy(ctx, artifact.Model)
	return version, nil
}

func (l Library) delete(ctx context.Context, versions ...artifact.Version) error {
	err := l.store().Delete(ctx, versions...)
	if errors.Is(err, artifact.ErrNotFreed) {
		l.Runner.Warn(nil, "%v", err)
		return nil
	}
	return err
}

// tidy frees what uploads that were never resumed have left.
func (l Library) tidy(ctx context.Context, kind artifact.Kind) {
	_ = l.store().SweepAbandoned(ctx, kind) // the next call tries again
}

// gather asks about a few items at once, and keeps their order. A failure spoils only its own item.
func gather[Result any](items []string, ask func(string) ([]Result, error)) ([]Result, error) {
	const atOnce = 8
	results, problems := make([][]Result, len(items)), make([]error, len(items))
	var asking errgroup.Group
	asking.SetLimit(atOnce)
	for i, item := range items {
		asking.Go(func() error {
			results[i], problems[i] = ask(item)
			return nil
		})
	}
	_ = asking.Wait()
	return slices.Concat(results...), errors.Join(problems...)
}
