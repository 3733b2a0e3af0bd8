package sweep

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func TestTheLayoutAssumesNoMoreGPUsThanAnyEntryHas(t *testing.T) {
	for machine, slots := range map[journal.MachineSpec]int{
		{GPU: "local/H100:8"}: 8, {GPU: "A100:8,H100:4"}: 4, {GPU: "A100:8,H100"}: 1, {GPU: "a100,h100", GPUCount: 2}: 2, {GPU: "h100,local/cpu"}: 1,
	} {
		l, err := layoutOf(1, machine)
		require.NoError(t, err)
		assert.Equal(t, slots, l.slots(), machine.GPU)
		assert.True(t, l.narrows, machine.GPU)
	}
	_, err := layoutOf(8, journal.MachineSpec{GPU: "A100:8,H100:4"})
	assert.ErrorIs(t, err, errs.ErrInvalid)
}
