package model

import (
	"context"
	"errors"
	"math"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

const (
	// uncommitted stands for the number of a version that has none yet, and so comes after all others.
	uncommitted = math.MaxInt
	// confirmTimeout bounds the work after a commit, which an interruption must not cut short.
	confirmTimeout = time.Minute
)

// put is one call of Put.
type put struct {
	Library
	source  *source
	name    string
	replace bool
}

// Put replaces what a name holds.
func (l Library) Put(ctx context.Context, local, name string, replace bool) (File, error) {
	source, err := l.openSource(local)
	if err != nil {
		return File{}, err
	}
	if name == "" || strings.HasSuffix(name, "/") {
		name += filepath.Base(source.path)
	}
	p := put{l, source, name, replace}
	if err := p.check(ctx, uncommitted); err != nil {
		return File{}, err
	}
	version, err := l.addVersion(ctx, storageName(name), source.path, nil, func(upload *artifact.Upload) (artifact.Contents, error) {
		contents, err := source.addTo(ctx, upload, name)
		if err != nil {
			return contents, err
		}
		if contents.Single {
			contents = contents.As(path.Base(name))
		}
		return contents, p.check(ctx, uncommitted) // the upload may have taken hours
	})
	if err == nil {
		err = p.confirm(ctx, version)
	}
	if err != nil {
		return File{}, err
	}
	older, err := l.versionsBefore(ctx, version.Name, version.Number)
	if err == nil {
		err = l.delete(ctx, older...)
	}
	if err != nil {
		l.Runner.Warn(nil, "%s is stored, but what it had before takes up room until its next put: %v", name, err)
	}
	return fileOf(version), nil
}

// confirm takes a version back if it conflicts with another put. The store has no lock, but of two
// puts that each look after their own commit, at least one sees the other.
func (p put) confirm(ctx context.Context, version artifact.Version) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), confirmTimeout)
	defer cancel()
	err := p.check(ctx, version.Number)
	if errors.Is(err, errs.ErrInvalid) {
		return errors.Join(errs.About("another put came at the same moment", err), p.delete(ctx, version))
	}
	return errs.About(p.name+" is stored, but could not be checked against other puts", err)
}

// check says why the version of this number must not stand.
func (p put) check(ctx context.Context, number int) error {
	if err := p.checkFree(ctx); err != nil || p.replace {
		return err
	}
	older, err := p.versionsBefore(ctx, storageName(p.name), number)
	for i := 0; err == nil && i < len(older); i++ {
		err = p.checkDropsNothing(ctx, older[i].Number)
	}
	return err
}

func (p put) checkFree(ctx context.Context) error {
	if err := artifact.CheckName(storageName(p.name)); err != nil {
		return err
	}
	if within(runsName, p.name) {
		return errs.Invalid("%q is under %q, where runs keep their outputs", p.name, runsName).Hint("choose another name")
	}
	names, err := p.store().Names(ctx, artifact.Storage)
	for _, other := range names {
		switch {
		case other == p.name:
		case within(other, p.name):
			return errs.Invalid("%q would lie inside %q, which is stored as a whole", p.name, other).Hint("put all of that again, which sends only what is new")
		case within(p.name, other):
			return errs.Invalid("%q would lie above %q", p.name, other).Hint("choose another name, or delete that first")
		}
	}
	return err
}

// checkDropsNothing keeps one folder from silently taking the place of another with the same name, such as a teammate's.
func (p put) checkDropsNothing(ctx context.Context, number int) error {
	var had artifact.Contents
	version, err := p.store().Find(ctx, storageName(p.name), number)
	if err == nil {
		had, err = p.store().Read(ctx, version)
	}
	switch {
	case errors.Is(err, errs.ErrNotFound): // it has just been deleted
		return nil
	case errors.Is(err, store.ErrDamaged):
		return errs.Errorf("%w", err).Hint("{PutOptions.Replace} puts %s in its place", p.source.path)
	case err != nil, had.Single && !p.source.isDir:
		return err
	}
	var dropped []string
	for _, file := range filesOf(had, "") {
		if had.Single || !p.source.has(file.Name) {
			dropped = append(dropped, file.Name)
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	return errs.Invalid("%q would lose %s that %s lacks: %s", p.name, human.Count(len(dropped), "file"), p.source.path, snapshot.List(dropped)).
		Hint("choose another name, or set {PutOptions.Replace}")
}
