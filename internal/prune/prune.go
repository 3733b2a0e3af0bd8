// Package prune deletes old runs, and the stored files that no run names.
package prune

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
)

const defaultAge = 30 * 24 * time.Hour

// Spec is a gpudev.PruneSpec, which documents the fields.
type Spec struct {
	OlderThan       time.Duration
	Outputs, DryRun bool
}

// Result is a gpudev.Pruned, which documents the fields.
type Result struct {
	Runs, WithOutputs []string
	Bytes             int64
}

type pruner struct {
	Spec
	Result
	runs    *runner.Runner
	folders runstore.Store
}

// Run prunes one state folder.
func Run(ctx context.Context, runs *runner.Runner, folders runstore.Store, spec Spec) (Result, error) {
	p := &pruner{Spec: spec, runs: runs, folders: folders}
	records, err := p.records()
	if err != nil {
		return Result{}, err
	}
	sweeps := map[string][]runstore.Record{}
	old := p.chooseOld(records)
	for _, record := range old {
		if record.Sweep != "" {
			sweeps[record.Sweep] = append(sweeps[record.Sweep], record)
		} else {
			err = errors.Join(err, p.remove(record))
		}
	}
	for name, trials := range sweeps {
		err = errors.Join(err, p.removeSweep(name, trials))
	}
	slices.Sort(p.Runs)
	freed, storeErr := store.Open(folders.Root()).Prune(ctx, p.namedTrees, spec.DryRun)
	p.Bytes += freed
	return p.Result, errors.Join(err, storeErr)
}

func (p *pruner) records() ([]runstore.Record, error) {
	runs, err := p.runs.Stored(false)
	if err != nil {
		return nil, errs.Errorf("what a run needs is not known, so no stored file is deleted: %w", err).Hint("mend or delete that run's folder")
	}
	records := make([]runstore.Record, len(runs))
	for i, run := range runs {
		records[i] = run.Record()
	}
	return records, nil
}

// chooseOld spares what a run that stays may need: the runs that it goes on from, and the rest of its sweep.
func (p *pruner) chooseOld(records []runstore.Record) []runstore.Record {
	stays, sweepStays := map[string]bool{}, map[string]bool{}
	for _, record := range slices.Backward(records) {
		if stays[record.ID] || !p.isOld(record) {
			stays[record.ID], sweepStays[record.Sweep] = true, record.Sweep != ""
			if len(record.Saved) == 0 {
				for _, id := range record.Continues {
					stays[id] = true
				}
			}
		}
	}
	return slices.DeleteFunc(records, func(record runstore.Record) bool { return stays[record.ID] || sweepStays[record.Sweep] })
}

func (p *pruner) isOld(record runstore.Record) bool {
	folder, _ := p.folders.Folder(record.ID)
	young := p.OlderThan >= 0 && time.Since(record.EndedAt) < cmp.Or(p.OlderThan, defaultAge)
	if !record.Ended() || young || record.Unconfirmed != nil || folder.Driven() {
		return false
	}
	if outputs, err := os.ReadDir(folder.Files().Outputs()); !p.Outputs && (len(outputs) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist)) {
		p.WithOutputs = append(p.WithOutputs, record.ID)
		return false
	}
	return true
}

// removeSweep forgets the sweep first: with only some of its runs, a resume would repeat trials and miss their cost.
func (p *pruner) removeSweep(name string, trials []runstore.Record) error {
	sweep := p.folders.Sweep(name)
	unlock, err := sweep.TryLock()
	if unlock == nil {
		return err
	}
	defer unlock()
	if !p.DryRun {
		if err := sweep.Forget(); err != nil {
			return err
		}
	}
	for _, record := range trials {
		err = errors.Join(err, p.remove(record))
	}
	return err
}

func (p *pruner) remove(record runstore.Record) error {
	folder, _ := p.folders.Folder(record.ID)
	var size int64
	_ = filepath.WalkDir(folder.Path(""), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil // the size is only for the report
	})
	if !p.DryRun {
		if err := folder.Remove(); err != nil {
			return errs.Errorf("delete %s: %w", record.ID, err)
		}
	}
	p.Runs, p.Bytes = append(p.Runs, record.ID), p.Bytes+size
	return nil
}

// namedTrees reads the records again, since runs may have been made meanwhile.
func (p *pruner) namedTrees() (trees []store.Hash, _ error) {
	records, err := p.records()
	for _, record := range records {
		if _, pruned := slices.BinarySearch(p.Runs, record.ID); (!pruned || !p.DryRun) && record.Plan.Code.Snapshot != "" {
			trees = append(trees, record.Plan.Code.Tree)
		}
	}
	return trees, err
}
