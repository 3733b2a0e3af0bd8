// Package usage tells where the money has gone. It copies the figures of ended
// machines and runs to files that outlast them:
//
//	usage/machines.jsonl  a line for each machine whose end is confirmed
//	usage/runs.jsonl      a line for each run that has ended
//	usage/lock            held while either is written
package usage

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// History is the spend of one state folder. Its methods are safe to call from many goroutines, and read only what has changed.
type History struct {
	journal *journal.Journal
	store   runstore.Store

	mu       sync.Mutex
	machines *log[machine]
	runs     *log[run]
}

// Open returns the history of a store's state folder, and reads nothing yet. It parses no record that the store remembers.
func Open(store runstore.Store) *History {
	stateDir := store.Root()
	return &History{
		journal: journal.Open(stateDir), store: store,
		machines: newLog[machine](filepath.Join(stateDir, "usage", "machines.jsonl")),
		runs:     newLog[run](filepath.Join(stateDir, "usage", "runs.jsonl")),
	}
}

// Report adds up a period. With an error for a file that cannot be read, it still has all else.
func (h *History) Report(ctx context.Context, query Query) (Report, error) {
	if err := query.check(); err != nil {
		return Report{}, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	// The live ones come first, so that a machine that ends meanwhile is found among the ended.
	entries, liveErr := h.journal.Live()
	damaged, machinesErr := h.findMachines(ctx)
	stored, runsErr := h.findRuns(ctx)
	if ctx.Err() != nil {
		return Report{}, context.Cause(ctx)
	}
	// A full or read-only disk only makes the next report slower.
	if len(h.machines.unsaved) > 0 {
		_ = h.machines.save(ctx)
	}
	if len(h.runs.unsaved) > 0 {
		_ = h.runs.save(ctx)
	}

	now, live := time.Now(), map[string]journal.Entry{}
	machines, runs := maps.Clone(h.machines.facts), slices.Collect(maps.Values(h.runs.facts))
	for _, entry := range entries {
		if _, ended := machines[entry.ID]; !ended {
			live[entry.ID], machines[entry.ID] = entry, machineOf(entry, now)
		}
	}
	for _, record := range stored.underWay {
		if r := runOf(record, live, machines, now); h.runs.facts[r.key()].ID == "" {
			runs = append(runs, r)
		}
	}
	query.By, query.Location = cmp.Or(query.By, Day), cmp.Or(query.Location, time.Local)
	report := newBooks(machines, runs, stored.ids, now).report(query)
	return report, errors.Join(liveErr, damaged, machinesErr, runsErr, h.machines.damage, h.runs.damage)
}

// KeepMachines returns nil once the journal's released entries can be deleted with no loss to a report.
func (h *History) KeepMachines(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := h.findMachines(ctx) // a damaged entry has nothing to keep
	return notKept(errors.Join(err, h.machines.save(ctx)))
}

// KeepRuns is KeepMachines for the runs that have ended.
func (h *History) KeepRuns(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := h.findRuns(ctx)
	return notKept(errors.Join(err, h.runs.save(ctx)))
}

func notKept(err error) error {
	if err == nil {
		return nil
	}
	return errs.Errorf("keep the history of spend: %w", err)
}

// findMachines adds the released entries that the history lacks. They never change.
func (h *History) findMachines(ctx context.Context) (damaged, problems error) {
	ids, err := h.journal.EndedIDs()
	if err := errors.Join(err, h.machines.read()); err != nil {
		return nil, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return h.machines.facts[id].ID != "" })
	found, err := wait.Read(ids, func(id string) (machine, bool, error) {
		if ctx.Err() != nil {
			return machine{}, false, nil
		}
		entry, err := h.journal.Read(id)
		if err != nil || !entry.Released {
			return machine{}, false, unlessPruned(err)
		}
		return machineOf(entry, entry.End.Time), true, nil
	})
	for _, m := range found {
		h.machines.add(m)
	}
	if !errors.As(err, new(*fs.PathError)) {
		damaged, err = err, nil
	}
	return damaged, errors.Join(err, context.Cause(ctx), h.machines.read())
}

// unlessPruned drops the error for what has gone since it was listed. Whoever pruned it has put it in the history, which is read again.
func unlessPruned(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// storedRuns is the runs that have not been pruned.
type storedRuns struct {
	ids      map[string]bool
	underWay []*runstore.Record
}

// version is one state of a run's record.
type version struct {
	id    string
	stamp runstore.Stamp
}

// findRuns adds the ended runs that the history lacks. An id alone does not tell, since it may have been given out again.
func (h *History) findRuns(ctx context.Context) (storedRuns, error) {
	ids, err := h.store.IDs(false)
	stored := storedRuns{ids: make(map[string]bool, len(ids))}
	if err := errors.Join(err, h.runs.read()); err != nil {
		return stored, err
	}
	for _, id := range ids {
		stored.ids[id] = true
	}
	known := make(map[version]bool, len(h.runs.facts))
	for _, r := range h.runs.facts {
		known[version{r.ID, r.Record}] = true
	}
	type stamped struct {
		*runstore.Record
		stamp runstore.Stamp
	}
	found, err := wait.Read(ids, func(id string) (record stamped, _ bool, _ error) {
		folder, _ := h.store.Folder(id)
		info, err := os.Stat(folder.Path("run.json"))
		if err != nil {
			return record, false, unlessPruned(err)
		}
		record.stamp = runstore.Stamp{Size: info.Size(), ModTime: info.ModTime().UnixNano()}
		if known[version{id, record.stamp}] || ctx.Err() != nil {
			return record, false, nil
		}
		record.Record, err = folder.Recall()
		return record, err == nil, unlessPruned(err)
	})
	for _, record := range found {
		if !record.Ended() {
			stored.underWay = append(stored.underWay, record.Record)
			continue
		}
		r := runOf(record.Record, nil, nil, record.EndedAt)
		r.Record = record.stamp
		h.runs.add(r)
	}
	return stored, errors.Join(err, context.Cause(ctx), h.runs.read())
}
