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
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/usage"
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
	runs     *runner.Runner
	folders  runstore.Store
	failures error

	keepSpend func() error
	notKept   error // by the last keepSpend
}

// Run prunes one state folder.
func Run(ctx context.Context, runs *runner.Runner, folders runstore.Store, spec Spec) (Result, error) {
	history := usage.Open(folders)
	p := &pruner{Spec: spec, runs: runs, folders: folders, keepSpend: func() error { return history.KeepRuns(ctx) }}
	freed, err := store.Open(folders.Root()).Prune(ctx, p.removeOld, spec.DryRun)
	p.Bytes += freed
	return p.Result, errors.Join(p.failures, err)
}

// removeOld returns the trees of the runs that stay.
func (p *pruner) removeOld() (trees []store.Hash, _ error) {
	runs, err := p.runs.Stored(false)
	if err != nil {
		return nil, errs.Errorf("what a run needs is not known, so nothing is deleted: %w", err).Hint("mend or delete that run's folder")
	}
	records := make([]runstore.Record, len(runs))
	for i, run := range runs {
		records[i] = run.Record()
	}
	old, sweeps := p.chooseOld(slices.Clone(records)), map[string][]string{}
	if len(old) > 0 && !p.DryRun {
		p.notKept = p.keepSpend()
	}
	if p.notKept != nil && !isFull(p.notKept) {
		return nil, errs.Errorf("nothing is deleted: %w", p.notKept)
	}
	for _, record := range old {
		if record.Sweep != "" {
			sweeps[record.Sweep] = append(sweeps[record.Sweep], record.ID)
		} else {
			p.remove(record.ID)
		}
	}
	for name, ids := range sweeps {
		p.failures = errors.Join(p.failures, p.removeSweep(name, ids))
	}
	if p.notKept != nil {
		p.failures = errors.Join(p.failures, errs.Errorf("the runs' files are deleted, but their records stay: %w", p.notKept).Hint("free some space, and prune again"))
	}
	slices.Sort(p.Runs)
	for _, record := range records {
		if _, gone := slices.BinarySearch(p.Runs, record.ID); !gone && record.Plan.Code.Snapshot != "" {
			trees = append(trees, record.Plan.Code.Tree)
		}
	}
	// A detached sweep may have no run yet.
	keys, err := p.folders.SweepKeys(true)
	for _, key := range keys {
		if settings, err := p.folders.SweepAt(key).Settings(); err == nil && settings.Plan.Code.Snapshot != "" {
			trees = append(trees, settings.Plan.Code.Tree)
		}
	}
	return trees, err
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
func (p *pruner) removeSweep(name string, ids []string) error {
	sweep := p.folders.Sweep(name)
	unlock, err := sweep.TryLock()
	if unlock == nil {
		return err
	}
	defer unlock()
	trials, err := sweep.Trials()
	machines, machinesErr := sweep.Machines()
	busy := sweep.Detached() || slices.ContainsFunc(machines, func(machine runstore.Machine) bool { return !machine.Closed })
	if err != nil || machinesErr != nil || busy {
		return errors.Join(err, machinesErr)
	}
	slices.Sort(ids)
	for _, trial := range trials {
		for _, id := range trial.Runs {
			if _, chosen := slices.BinarySearch(ids, id); !chosen {
				if _, err := p.runs.Open(id, nil); !errors.Is(err, fs.ErrNotExist) {
					return nil // it has been resumed meanwhile
				}
			}
		}
	}
	if !p.DryRun {
		if err := sweep.Forget(); err != nil {
			return err
		}
	}
	for _, id := range ids {
		p.remove(id)
	}
	return nil
}

func (p *pruner) remove(id string) {
	folder, _ := p.folders.Folder(id)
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
		if !p.makeRoom(folder) {
			return
		}
		if err := folder.Remove(); err != nil {
			p.failures = errors.Join(p.failures, errs.Errorf("delete %s: %w", id, err))
			return
		}
	}
	p.Runs, p.Bytes = append(p.Runs, id), p.Bytes+size
}

// makeRoom reports whether the history has the run's spend. On a full disk it first deletes all but the record, which has that.
func (p *pruner) makeRoom(folder runstore.Folder) bool {
	if p.notKept == nil {
		return true
	}
	files, _ := os.ReadDir(folder.Path(""))
	for _, file := range files {
		if file.Name() != "run.json" {
			_ = tree.Remove(folder.Path(file.Name())) // Remove reports what stays
		}
	}
	p.notKept = p.keepSpend()
	return p.notKept == nil
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
