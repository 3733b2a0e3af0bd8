package checkpoint

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASaveInPlaceThatPausesBetweenItsFilesIsNeverCopiedMixed(t *testing.T) {
	for _, names := range [][2]string{{"model", "optimizer"}, {"last/model", "last/optimizer"}, {"model_#.pt", "optimizer"}, {"optimizer", "model_#.pt"}} {
		onBench(t, func(b *bench) {
			save := func(name string, step int) {
				b.write(strings.ReplaceAll(name, "#", fmt.Sprint(step)), fmt.Sprint(step))
			}
			for step := range 4 {
				before := b.after(0)
				save(names[0], step)
				if paused := b.after(3); step > 0 {
					assert.Equal(t, before, paused, "%v at step %d", names, step)
				}
				save(names[1], step)
				assert.Equal(t, b.content(), b.after(2), "%v at step %d", names, step)
				b.after(8)
			}
		})
	}
}

func TestACommandThatDiesInThePauseOfASaveLeavesTheLastWholeOne(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("model", "1", "optimizer", "1")
		good := b.after(10)
		b.write("model", "2")
		b.after(3)
		view, unverified := b.finish(Ending{KilledAt: now()})
		assert.Equal(t, good, view)
		assert.Equal(t, b.content(), unverified)
	})
}

func TestAFileThatIsNotPartOfEachSaveHoldsUpOneAtMost(t *testing.T) {
	for name, heldUp := range map[string]int{"best.pt": 0, "notes.json": 1} {
		onBench(t, func(b *bench) {
			b.write("config", "c")
			b.after(0.1)
			b.write("model", "0", name, "0")
			b.after(3)
			for step := 1; step < 4; step++ {
				b.write("model", fmt.Sprint(step))
				assert.Equal(t, step > heldUp, b.after(3)["model"] == fmt.Sprint(step), "%s at step %d", name, step)
			}
		})
	}
}

// As when a large model is saved for a preemption, right after its regular save.
func TestASlowSaveThatFollowsAnotherAtOnceIsWhole(t *testing.T) {
	onBench(t, func(b *bench) {
		for _, step := range []string{"1", "2", "3"} {
			b.begin("model", step)
			b.after(1)
			b.write("model", step)
			b.begin("optimizer", step)
			b.after(8)
			b.write("optimizer", step)
			assert.Equal(t, content{"model": step, "optimizer": step}, b.after(2))
		}
	})
}

func TestAFileFromTheStartOfARestartHoldsUpNoSave(t *testing.T) {
	onBench(t, func(b *bench) {
		b.write("model", "1")
		b.after(2)
		b.replaceMachine(0)
		b.after(1)
		b.write("args.json", "{}")
		b.after(20)
		b.write("model", "2")
		assert.Equal(t, b.content(), b.after(2))
	})
}
