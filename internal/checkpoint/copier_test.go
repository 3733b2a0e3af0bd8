package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

type content = folders.Content

// patient is the patience, in periods.
const patient = 30

func TestASaveThatIsBeingWrittenHoldsUpNoOther(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("step-1/model", "1", "step-1/state", "1", "step-2/model", "2", "config", "c")
		b.begin("step-2/state", "")
		assert.Equal(t, content{"step-1/model": "1", "step-1/state": "1", "config": "c"}, b.after(5))
	})
}

func TestAPauseInASaveIsWaitedOutButANewShapeIsNotForGood(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("step-1/model", "1", "step-1/state", "1")
		first := b.after(2)
		b.write("step-2/model", "2")
		assert.Equal(t, first, b.after(patient-1))
		assert.Contains(t, b.after(3), "step-2/model")
	})
}

func TestAFileThatStaysOpenNeverReplacesAGoodCopyUnlessItIsNeverClosed(t *testing.T) {
	onBench(t, func(b *bench) {
		b.begin("study.db", "rows")
		b.write("model", "good")
		good := content{"study.db": "rows", "model": "good"}
		assert.Equal(t, good, b.after(patient+2))
		b.begin("model", "ha")
		assert.Equal(t, good, b.after(3*patient))
	})
}

func TestAFileThatIsDeletedGoesWithTheNextSave(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("model", "1", "warmup", "1")
		first := b.after(2)
		b.move("warmup", "")
		assert.Equal(t, first, b.after(5))
		b.write("model", "2")
		assert.Equal(t, content{"model": "2"}, b.after(2))
	})
}

func TestAGrowingLogHoldsUpNothing(t *testing.T) {
	for name, periods := range map[string]int{"train.log": 2, "events.out.tfevents.1": 2, "progress.txt": 2, "progress": patient + 2} {
		onBench(t, func(b *bench) {
			b.write("model", "1")
			for i := range 10 * periods {
				b.begin(name, strings.Repeat("x", i+1))
				b.after(0.1)
			}
			assert.Equal(t, "1", b.after(0)["model"], name)
			assert.NotEmpty(t, b.after(0)[name], name)
		})
	}
}

func TestADeletedSaveGoesOnlyOnceThereIsANewerOne(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("config", "c")
		b.after(1)
		b.write("step-1/model", "1")
		b.after(2)
		b.move("step-1", "")
		assert.Contains(t, b.after(5), "step-1/model")
		b.write("step-2/model", "2")
		assert.Equal(t, content{"config": "c", "step-2/model": "2"}, b.after(2))
		assert.Equal(t, content{"config": "c", "step-2/model": "2"}, b.replaceMachine(0))
	})
}

func TestAFileThatIsReplacedAllTheTimeIsCopiedWithinOnePeriod(t *testing.T) {
	for _, name := range []string{"state", "step-#.pt", "step-#/model"} {
		onBench(t, func(b *bench) {
			b.after(1.01)
			for i := range int(period / (300 * time.Millisecond)) {
				b.write("next", "whole")
				b.move("next", strings.ReplaceAll(name, "#", fmt.Sprint(i)))
				b.after(0.03)
			}
			assert.NotEmpty(t, b.after(0), name)
		})
	}
}

func TestShardsAreNotTakenForSteps(t *testing.T) {
	for _, name := range []string{"w%d.bin", "model-%d-of-8.bin", "step-10/w%d.bin"} {
		onBench(t, func(b *bench) {
			for i := range 8 {
				b.write(fmt.Sprintf(name, i), "x")
				require.Empty(t, b.after(0.3), name)
			}
			assert.Len(t, b.after(2), 8)
		})
	}
}

func TestAPointerWaitsForItsFolder(t *testing.T) {
	for _, text := range []string{"-> iter_%03d", "iter_%03d\n", "%d", `{"path": "/work/ckpt/iter_%03d"}`} {
		onBench(t, func(b *bench) {
			b.write("iter_001/model", "1", "latest", fmt.Sprintf(text, 1))
			first := b.after(2)
			b.write("latest", fmt.Sprintf(text, 2))
			b.begin("iter_002/model", "")
			assert.Equal(t, first, b.after(5), text)
			b.write("iter_002/model", "2")
			assert.Equal(t, fmt.Sprintf(text, 2), b.after(2)["latest"])
		})
	}
}

func TestOnlyChangedFilesMoveAndOldGenerationsArePruned(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("last/base", "frozen", "last/adapter", "1")
		b.after(2)
		b.replaceMachine(0)
		b.after(1)
		b.write("last/adapter", "2")
		b.after(patient + 2) // the base came with the last adapter, so it is waited for once
		b.move("last", "best")
		assert.Equal(t, content{"best/base": "frozen", "best/adapter": "2"}, b.after(3))
		assert.Equal(t, []string{"last/adapter"}, b.fetched)
		if b.versions != nil {
			kept, err := b.versions.Artifacts.Versions(b.t.Context(), b.versions.name())
			require.NoError(t, err)
			assert.Len(t, kept, 1)
			return
		}
		kept, err := os.ReadDir(b.generations.path(""))
		require.NoError(t, err)
		assert.Len(t, kept, 2, "one generation and its manifest")
	})
}

func TestAGenerationCountsOnlyOnceAllOfItHasArrived(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("model", "1", "state", "1")
		first := b.after(2)
		b.change("model", func(*node) { b.fault = errFault })
		b.write("model", "2", "state", "2")
		assert.Equal(t, first, b.after(3))
		assert.Equal(t, first, b.replaceMachine(0))
	})
}

func TestWhatLayInTheViewIsKeptApartAndNotRestored(t *testing.T) {
	onDisk(t, func(b *bench) {
		earlier := content{"step-99/model": "another run's", "model": "its too"}
		folders.Write(t, b.generations.View(), earlier)
		assert.Equal(t, earlier, b.after(2), "while this run has saved nothing")
		b.write("model", "1")
		assert.Equal(t, content{"model": "1"}, b.after(2))
		assert.Equal(t, earlier, b.beside(".before-run-test"))
		assert.Contains(t, b.said(), "ckpt.before-run-test")
	})
}

func TestARestoreNeedsNoViewAndLeavesOutACopyThatWasCut(t *testing.T) {
	onDisk(t, func(b *bench) {
		b.write("a/model", "1", "a/state", "1", "b/caf\xe9", "2")
		b.after(2)
		require.NoError(t, os.Truncate(filepath.Join(b.generations.View(), "a/model"), 0))
		require.NoError(t, os.RemoveAll(b.generations.View()))
		assert.Equal(t, content{"b/caf\xe9": "2"}, b.replaceMachine(0))
		assert.Contains(t, b.said(), "not restored")
	})
}

func TestASaveThatNeverComesToRestIsWarnedOf(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("model", "whole")
		b.after(2)
		for i := range 3 * patient {
			b.begin("model", fmt.Sprint(i%10))
			b.after(1)
		}
		assert.Equal(t, 1, strings.Count(b.said(), "no whole save"))
	})
}

func TestTheLastCopyTrustsWhatTheEndCannotHaveCut(t *testing.T) {
	whole, half := []string{"model", "new", "state", "new"}, []string{"model", "new"}
	for name, c := range map[string]struct {
		writes  []string
		ending  func(writtenAt int64) Ending
		trusted bool
	}{
		"a success":                                {half, func(int64) Ending { return Ending{ExitedZero: true} }, true},
		"a failure after a whole save":             {whole, func(at int64) Ending { return Ending{FailedAt: at} }, true},
		"a failure between two files":              {half, func(at int64) Ending { return Ending{FailedAt: at} }, false},
		"a failure within a file":                  {[]string{"model", "new", "state", "n"}, func(at int64) Ending { return Ending{FailedAt: at} }, false},
		"a kill":                                   {whole, func(at int64) Ending { return Ending{KilledAt: at + 1e9} }, false},
		"a kill long after":                        {whole, func(at int64) Ending { return Ending{KilledAt: at + 3e9} }, true},
		"a stop after a whole save":                {whole, func(at int64) Ending { return Ending{StoppedAt: at + 1e9} }, true},
		"a stop between two files":                 {half, func(at int64) Ending { return Ending{StoppedAt: at + 1e9} }, false},
		"a kill while the second file is prepared": {half, func(at int64) Ending { return Ending{KilledAt: at + 3e9} }, false},
		"a TERM that a launcher passes on":         {half, func(at int64) Ending { return Ending{StoppedAt: at - 5e7} }, false},
		"a smaller save that takes its time":       {half, func(at int64) Ending { return Ending{StoppedAt: at - 3e9} }, true},
		"a smaller save on TERM":                   {half, func(at int64) Ending { return Ending{StoppedAt: at, ExitedZero: true} }, true},
		"a save on TERM":                           {whole, func(at int64) Ending { return Ending{StoppedAt: at} }, true},
		"a save that outlasts a grace":             {whole, func(at int64) Ending { return Ending{StoppedAt: at - 30e9, KilledAt: at} }, false},
	} {
		onBench(t, func(b *bench) {
			for _, text := range []string{"1st", "2nd"} {
				b.write("model", text, "state", text)
				b.after(2)
			}
			good := b.after(0)
			b.write(c.writes...)
			view, unverified := b.finish(c.ending(now()))
			if c.trusted {
				assert.Equal(t, []content{b.content(), nil}, []content{view, unverified}, name)
			} else {
				assert.Equal(t, []content{good, b.content()}, []content{view, unverified}, name)
			}
		})
	}
}
