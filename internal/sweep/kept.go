package sweep

import (
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// keptClones is the storage of the clones that have outlived their machines. It is the sweep's cost until the sweep ends.
type keptClones struct {
	all    map[string]runstore.Storage // by name
	hourly money.Micros                // of those that are still charged
}

func (k *keptClones) add(name string, storage runstore.Storage) {
	if k.all == nil {
		k.all = map[string]runstore.Storage{}
	}
	k.all[name] = storage
	if storage.Until.IsZero() {
		k.hourly += storage.Hourly
	}
}

func (k *keptClones) cost() money.Micros { return storageCost(k.all) }

func storageCost(clones map[string]runstore.Storage) (sum money.Micros) {
	now := time.Now()
	for _, storage := range clones {
		sum += storage.Cost(now, 0)
	}
	return sum
}

// keepClone charges a trial for a clone from when its run or its machine stopped paying, as before says.
func (s *sweep) keepClone(t *trial, name string, before runstore.Storage) {
	if _, known := s.ledger.kept.all[name]; known || t == nil || name == "" || before.Until.IsZero() || !s.settings.EndedAt.IsZero() {
		return
	}
	if t.stored.Kept == nil {
		t.stored.Kept = map[string]runstore.Storage{}
	}
	t.stored.Kept[name], t.unstored = runstore.Storage{Hourly: before.Hourly, Since: before.Until}, true
	s.ledger.kept.add(name, t.stored.Kept[name])
}

// keepCloneOf is keepClone for a run with its own.
func (s *sweep) keepCloneOf(t *trial, record *runstore.Record) {
	if record.Cloned {
		s.keepClone(t, record.Plan.Machine.Disk, record.Storage)
	}
}

// handOverClones ends the sweep's charge for the clones that it leaves, and says what they cost from now on.
func (s *sweep) handOverClones() {
	hourly, count, now := s.ledger.kept.hourly, 0, time.Now()
	if hourly == 0 {
		return
	}
	s.ledger.kept = keptClones{}
	for _, t := range slices.Concat(s.unshown, s.trials) {
		before := count
		for name, storage := range t.stored.Kept {
			if storage.Until.IsZero() {
				storage.End(now)
				t.stored.Kept[name] = storage
				count++
			}
			s.ledger.kept.add(name, storage)
		}
		if count > before {
			s.storeOrWarn(t)
		}
	}
	s.runner.Warn(s.spec.Run.Machine.OnEvent, "The sweep leaves %d of its clones%s. No limit counts that, and {Client.DeleteDisk} ends it",
		count, runner.GoesOnCosting(hourly))
}
