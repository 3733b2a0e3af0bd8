package sweep

import (
	"math"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// layout is how trials divide a machine. It goes by the GPUs that were asked
// for, so that a rehearsal on a smaller machine packs them alike. Where
// Spec.GPU lists several counts it goes by the least, which every machine has.
//
// A machine has groups, each of one or more GPUs, and a group has cells. A
// trial takes one cell, or more of the same group after it has run out of memory.
type layout struct {
	groups, gpus, cells int // gpus and cells are of one group
	narrows             bool
}

func layoutOf(trialGPUs float64, machine journal.MachineSpec) (layout, error) {
	asked := human.FewestGPUs(machine.GPU, machine.GPUCount)
	list, _ := human.ParseGPUs(machine.GPU)
	narrows := slices.ContainsFunc(list.Entries, func(e human.GPUEntry) bool { return !catalog.IsCPU(e.Name) })
	switch {
	case trialGPUs == 0:
		return layout{groups: 1, gpus: asked, cells: 1}, nil
	case trialGPUs > float64(asked):
		return layout{groups: 1, cells: 1}, errs.Invalid("{SweepSpec.TrialGPUs} is %g, and a machine has %d", trialGPUs, asked).Hint("raise {Spec.GPUCount}, or the count in {Spec.GPU}")
	}
	groups, cells := human.SplitGPUs(asked, trialGPUs)
	return layout{groups: groups, gpus: max(int(trialGPUs), 1), cells: cells, narrows: narrows}, nil
}

// slots is how many trials a machine takes.
func (l layout) slots() int { return l.groups * l.cells }

// place returns the emptiest group with room for so many cells, given those that each has taken.
func (l layout) place(taken []int, cells int) (group int, found bool) {
	for i := range taken {
		if taken[i] < taken[group] {
			group = i
		}
	}
	return group, taken[group]+cells <= l.cells
}

func (l layout) slot(group, cells int) runstore.Slot {
	if !l.narrows {
		return runstore.Slot{}
	}
	return runstore.Slot{First: group * l.gpus, Count: l.gpus, Fraction: float64(cells) / float64(l.cells)}
}

// seatOf is the reverse of slot. It is false for one of another layout.
func (l layout) seatOf(slot runstore.Slot) (group, cells int, fits bool) {
	group, cells = slot.First/l.gpus, max(int(math.Round(slot.Fraction*float64(l.cells))), 1)
	if group >= l.groups || l.slot(group, cells) != slot {
		return 0, 1, false
	}
	return group, cells, true
}
