package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestTheOnlySaveIsNeverDroppedForASmallFile(t *testing.T) {
	for _, small := range []string{"latest", "eval/results.json"} {
		onBench(t, func(b *bench) {
			b.write("step-1/model", strings.Repeat("1", 100))
			b.after(0.1)
			b.write(small, "step-1")
			first := b.after(3)
			b.move("step-1", "")
			assert.Equal(t, first, b.after(3))
			b.begin("step-2/model", "")
			view, _ := b.finish(Ending{KilledAt: now()})
			assert.Equal(t, first, view)
		})
	}
}

func TestAFolderThatIsBeingDeletedDoesNotReplaceItsCopy(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("step-1/model", "1")
		b.begin("step-1/state", "")
		b.after(2)
		b.write("step-1/state", "1")
		whole := b.after(2)
		b.move("step-1/model", "")
		assert.Equal(t, whole, b.after(3))
	})
}

func TestFilesThatOthersPutInTheViewAreNeverDeleted(t *testing.T) {
	onDisk(t, func(b *bench) {
		b.write("step-1/model", "1", "config", "mine")
		b.after(2)
		require.NoError(t, os.Remove(filepath.Join(b.generations.View(), "config")))
		others := content{"step-1/converted": "the user's", "config": "another run's"}
		folders.Write(t, b.generations.View(), others)
		b.write("step-2/model", "2")
		assert.Contains(t, b.after(2), "step-1/converted")
		b.move("step-1", "")
		assert.Equal(t, content{"step-2/model": "2", "config": "mine"}, b.after(2))
		assert.Equal(t, others, b.beside(".before-run-test"))
	})
}

func TestAFileThatIsNeverAtRestDoesNotKeepTheModelFromBeingCopied(t *testing.T) {
	for name, touch := range map[string]func(b *bench, second int){
		"a status file": func(b *bench, second int) { b.write("status.json", fmt.Sprint(second%10)) },
		"a database":    func(b *bench, second int) { b.begin("study.db", fmt.Sprint(second%10)) },
		"a plain log":   func(b *bench, second int) { b.begin("progress.txt", strings.Repeat("x", second)) },
		"a folder that a setting names": func(b *bench, second int) {
			if b.begin("wandb/cache", fmt.Sprint(second%10)); second == 0 {
				b.write("args.json", `{"logger": "wandb"}`)
			}
		},
	} {
		onBench(t, func(b *bench) {
			for attempt := range 2 {
				for second := range 400 {
					if touch(b, second); second%25 == 0 {
						b.write("model", fmt.Sprintf("%d %03d", attempt, second))
					}
					b.after(0.1)
				}
				assert.Equal(t, fmt.Sprintf("%d 375", attempt), b.replaceMachine(0)["model"], name)
			}
		})
	}
}

func TestASaverThatRestsForJustUnderAPeriodIsCopied(t *testing.T) {
	onBench(t, func(b *bench) {
		for step := range 10 {
			for _, name := range []string{"model", "state"} {
				b.begin(name, "")
				b.after(0.25)
				b.write(name, fmt.Sprint(step))
			}
			b.after(0.9)
		}
		assert.Equal(t, content{"model": "9", "state": "9"}, b.after(0))
	})
}

func TestAnEndCostsOnlyTheLastOfSeveralStepFiles(t *testing.T) {
	for _, name := range []string{"model_%d.pt", "gpt2_step_%d.pt", "epoch=0-step=%d.ckpt"} {
		onBench(t, func(b *bench) {
			b.stopCopying()
			b.write("config.json", "c")
			for step := range 3 {
				b.after(60)
				b.write(fmt.Sprintf(name, step*50), "w")
			}
			view, unverified := b.finish(Ending{KilledAt: now()})
			assert.Equal(t, content{"config.json": "c", fmt.Sprintf(name, 0): "w", fmt.Sprintf(name, 50): "w"}, view)
			assert.Equal(t, b.content(), unverified)
		})
	}
}

func TestEarlierStepFilesAreNotMixedWithTheLastStepsOtherFiles(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("optimizer.pt", "100", "model_100.pt", "w")
		good := b.after(6)
		b.stopCopying()
		b.write("optimizer.pt", "200")
		b.after(2)
		b.write("model_200.pt", "w")
		view, _ := b.finish(Ending{KilledAt: now()})
		assert.Equal(t, good, view)
	})
}

func TestAFailureLeavesNoPartOfAStepAmongTheWholeOnes(t *testing.T) {
	for _, root := range []string{"", "exp/"} {
		onBench(t, func(b *bench) {
			b.write(root+"step-10/model", "1", root+"step-10/state", "1")
			whole := b.after(2)
			b.write(root+"step-20/model", "2", root+"step-20/state.tmp", "2")
			view, _ := b.finish(Ending{FailedAt: now()})
			assert.Equal(t, whole, view)
		})
	}
}

func TestLogsAloneAreNoCheckpoint(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("runs/train.log", "x")
		b.after(1)
		b.stopCopying()
		next := newMachine()
		next.write("seed/model", "came with the code")
		restored, err := b.copierFor(next).Restore(b.t.Context(), true)
		require.NoError(t, err)
		assert.False(t, restored)
		assert.Len(t, next.content(), 2)
	})
}

func TestAFileMayBecomeAFolder(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("model", "file", "config", "c")
		b.after(2)
		b.move("model", "")
		b.write("model/weights", "w")
		assert.Equal(t, content{"config": "c", "model/weights": "w"}, b.after(2))
	})
}

func TestTheNewestStepGoesAheadOfALargeBacklog(t *testing.T) {
	whole := saves{}
	for step := range int64(3) {
		name := fmt.Sprint("step-", step)
		whole[name] = save{name: name, pattern: "step-#", modified: step, size: largestBacklog}
	}
	assert.Equal(t, saves{"step-2": whole["step-2"]}, newestFirst(whole))
}

func TestAStopBetweenTwoFilesOfTheSecondSaveKeepsTheFirst(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("model", "1", "state", "1")
		first := b.after(2)
		b.write("model", "2")
		view, _ := b.finish(Ending{StoppedAt: now() + 1e9})
		assert.Equal(t, first, view)
	})
}
