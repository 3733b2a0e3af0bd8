package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestWhatATrialChangesInItsEnvironmentIsNotSeenByTheNext(t *testing.T) {
	python := testkit.Program(t, "/usr/bin/python3")
	const probe = `import importlib.util, os, sys, sysconfig, mine
site = sysconfig.get_path("purelib")
print(mine.state, importlib.util.find_spec("extra") is None, os.path.samefile(sys.prefix, ".venv"))
open(site + "/extra.py", "w").close()
open(mine.__file__, "w").write("state = 'spoilt'")
`
	b := newRunBench(t, 0)
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{Trials: numberedTrials(3), Parallel: 1, Reuse: true, Run: gpudev.RunSpec{
		Dir: folderOf(t, folders.Content{"probe.py": probe, "src/mine.py": "state = 'fresh'"}),
		// The .pth file is what an editable install leaves.
		Setup:   python + ` -m venv --without-pip .venv && echo "$PWD/src" >"$(echo .venv/lib/*/site-packages)/mine.pth"`,
		Command: `. .venv/bin/activate && python probe.py >"$GPUDEV_RESULT"`,
	}})
	require.NoError(t, err)
	assert.Equal(t, slices.Repeat([]string{"fresh True True"}, 3), valuesOf(t, results))
	_, machines := b.bill()
	assert.Equal(t, 1, machines)
}
