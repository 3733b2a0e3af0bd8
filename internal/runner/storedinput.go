package runner

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// The beginnings of an input's source that refer to the store.
const (
	modelSource   = "model:"
	storageSource = "storage:"
	runSource     = storageSource + "runs/"
)

func isStoredSource(source string) bool {
	return strings.HasPrefix(source, modelSource) || strings.HasPrefix(source, storageSource)
}

// planStoredInput finds what a source means now, unless an earlier plan has settled that.
func (r *Runner) planStoredInput(ctx context.Context, source string, known runstore.Input) (runstore.Input, error) {
	if known.Stored != nil && known.Source == source {
		return known, nil
	}
	artifacts, versions, sub, err := r.findInput(ctx, source)
	if err != nil {
		return runstore.Input{}, err
	}
	input := runstore.Input{Source: source, Stored: &runstore.StoredInput{Location: artifacts.Location(), Path: sub}}
	for _, v := range versions {
		input.Stored.Versions = append(input.Stored.Versions,
			runstore.InputVersion{Kind: string(v.Name.Kind), Name: v.Name.Name, Number: v.Number, Tree: v.Tree, Single: v.Single})
	}
	contents, err := inputContents(ctx, artifacts, input)
	if contents.Single {
		contents = contents.As("file") // it takes the input's name
	}
	input.Digest = runstore.Key(contents.Tree.ID().String(), strconv.FormatBool(contents.Single))
	return input, err
}

func (r *Runner) findInput(ctx context.Context, source string) (_ *artifact.Store, _ []artifact.Version, sub string, _ error) {
	if ref, isModel := strings.CutPrefix(source, modelSource); isModel {
		version, err := r.Artifacts.FindModel(ctx, ref)
		return r.Artifacts, []artifact.Version{version}, "", err
	}
	if ref, ofRun := strings.CutPrefix(source, runSource); ofRun && ref != "" {
		ref, sub, _ = strings.Cut(ref, "/")
		run, err := r.StoredRun(ctx, ref)
		return run.Store, run.Versions, sub, err
	}
	version, sub, err := r.Artifacts.FindStored(ctx, strings.TrimPrefix(source, storageSource))
	return r.Artifacts, []artifact.Version{version}, sub, err
}

func versionOf(v runstore.InputVersion) artifact.Version {
	return artifact.Version{Name: artifact.Name{Kind: artifact.Kind(v.Kind), Name: v.Name}, Number: v.Number, Tree: v.Tree, Single: v.Single}
}

// inputContents lists a stored input's files. A model is always a folder.
func inputContents(ctx context.Context, artifacts *artifact.Store, input runstore.Input) (whole artifact.Contents, _ error) {
	for i, version := range input.Stored.Versions {
		contents, err := artifacts.Read(ctx, versionOf(version))
		if err != nil {
			return artifact.Contents{}, err
		}
		if i > 0 {
			contents = artifact.Merge(whole, contents)
		}
		whole = contents
	}
	whole.Single = whole.Single && !strings.HasPrefix(input.Source, modelSource)
	part, found := whole.Sub(input.Stored.Path)
	if !found || whole.Single && input.Stored.Path != "" {
		return artifact.Contents{}, errs.OfKind(errs.ErrNotFound, "%.200q names no file or folder", input.Source).Hint("{Client.ListStorage} lists what is stored")
	}
	return part, nil
}

// placing says what may lie in an input's place.
type placing int

const (
	intoOwnFolder placing = iota // the run's own files
	intoCache                    // nothing of worth
	intoHome                     // other versions, or the user's files
	intoHomeAgain                // also what an earlier attempt of the run has written
)

func (r *Runner) sendStoredInput(ctx context.Context, machine Machine, input runstore.Input, to string, how placing) error {
	artifacts, err := r.artifactsAt(input.Stored.Location)
	if err != nil {
		return err
	}
	_ = holdInput(ctx, artifacts, input.Stored) // renewed for a long run; if a version is gone, reading it says so
	contents, err := inputContents(ctx, artifacts, input)
	if errors.Is(err, errs.ErrNotFound) {
		err = inputGone(input, err)
	}
	if err != nil {
		return err
	}
	dir, single, mirror := to, contents.Single, how == intoCache
	if single {
		contents, dir = contents.As(path.Base(to)), path.Dir(to)
	}
	if how == intoHome || how == intoHomeAgain {
		foreign, err := homeInput{machine, to}.claim(ctx, dir, contents.Tree)
		if err != nil {
			return err
		}
		if mirror = foreign == ""; !mirror && how == intoHome {
			return errInTheWay(foreign)
		}
	}
	notice := func(text errs.Text) { r.Notice(nil, "%v", text) }
	return transfer{machine: machine, artifacts: artifacts, notice: notice}.send(ctx, contents, "./"+dir, mirror && !single)
}

// inputGone keeps the words of a model's error, which has its version. Users know no other by number.
func inputGone(input runstore.Input, cause error) error {
	if strings.HasPrefix(input.Source, modelSource) {
		return cause
	}
	return errs.OfKind(errs.ErrNotFound, "%s has been deleted or replaced", input.Source)
}
