package checkpoint

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

var rounds = flag.Int("rounds", 18, "of four preemptions, for each way of saving")

var parts = []string{"model", "optimizer", "state"}

// trainer saves three files, each of which says its step and that it is complete.
type trainer struct {
	*machine
	ctx  context.Context
	rng  *rand.Rand
	slow time.Duration // the longest that one file takes, and the longest pause after it
}

func (tr trainer) pause() bool {
	return wait.Sleep(tr.ctx, time.Duration(tr.rng.Int64N(int64(tr.slow))), nil)
}

func (tr trainer) files(step int, name func(part string) string, rename bool) bool {
	for _, part := range parts {
		path := name(part)
		if rename {
			path += ".tmp"
		}
		if tr.begin(path, fmt.Sprint(step)); !tr.pause() {
			return false
		}
		if tr.write(path, fmt.Sprintf("%06d complete", step)); rename {
			tr.move(path, name(part))
		}
		if part != parts[len(parts)-1] && !tr.pause() {
			return false
		}
	}
	return true
}

func in(folder string) func(string) string { return func(part string) string { return folder + part } }

func stepFolder(step int) string { return "step-" + strconv.Itoa(step) }

// styles are the ways of saving. Each reports whether it got through.
var styles = map[string]func(tr trainer, step int) bool{
	"a folder for each step": func(tr trainer, step int) bool {
		done := tr.files(step, in(stepFolder(step)+"/"), false)
		if done {
			tr.move(stepFolder(step-2), "")
		}
		return done
	},
	"step folders further down": func(tr trainer, step int) bool {
		done := tr.files(step, in("exp1/"+stepFolder(step)+"/"), false)
		if done {
			tr.move("exp1/"+stepFolder(step-2), "")
		}
		return done
	},
	"a pointer file": func(tr trainer, step int) bool {
		done := tr.files(step, in(stepFolder(step)+"/"), false) && tr.pause()
		if done {
			tr.write("latest", stepFolder(step))
			tr.move(stepFolder(step-1), "")
		}
		return done
	},
	"a latest link": func(tr trainer, step int) bool {
		done := tr.files(step, in(stepFolder(step)+"/"), true)
		if done {
			tr.write("latest", "-> "+stepFolder(step))
			tr.move(stepFolder(step-2), "")
		}
		return done
	},
	"a folder that is renamed": func(tr trainer, step int) bool {
		done := tr.files(step, in("tmp/"), false)
		if done {
			tr.move("last", "")
			tr.move("tmp", "last")
		}
		return done
	},
	"files that are renamed": func(tr trainer, step int) bool { return tr.files(step, in(""), true) },
	"a rewrite in place":     func(tr trainer, step int) bool { return tr.files(step, in(""), false) },
}

// newestStep fails unless every save is whole, and each pointer leads to one.
func newestStep(t *testing.T, content folders.Content) (newest int) {
	byFolder := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(content)) {
		switch name {
		case "train.log":
		case "latest":
			require.Contains(t, content, strings.TrimPrefix(content[name], "-> ")+"/model", "a dangling pointer")
		default:
			byFolder[saveOf(name)] = append(byFolder[saveOf(name)], content[name])
		}
	}
	for _, texts := range byFolder {
		require.Len(t, texts, len(parts), "a partial save: %v", content)
		require.Len(t, slices.Compact(texts), 1, "a mixed save: %v", content)
		step, err := strconv.Atoi(strings.TrimSuffix(texts[0], " complete"))
		require.NoError(t, err)
		newest = max(newest, step)
	}
	return newest
}

func TestNoRestoreIsMixedPartialOrOld(t *testing.T) {
	for name, save := range styles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(uint64(len(name)), 12))
			for round := range testkit.Samples(*rounds) {
				run := onDisk
				if round%4 == 1 {
					run = inBucket
				}
				run(t, func(b *bench) {
					step := 0
					for range 4 {
						step = preemptOnce(b, rng, save, step)
					}
				})
			}
		})
	}
}

// preemptOnce trains on from a step, at a pace from 30 saves a period to one in four, and returns the step that is restored.
func preemptOnce(b *bench, rng *rand.Rand, save func(trainer, int) bool, step int) int {
	interval := time.Duration(float64(period) / 30 * math.Pow(120, rng.Float64()))
	lifetime := time.Duration(rng.Float64() * float64(8*period))
	ctx, cancel := context.WithTimeout(b.t.Context(), lifetime)
	defer cancel()
	tr, least := trainer{b.machine, ctx, rng, interval / time.Duration(8+rng.IntN(40))}, step
	for log := b.content()["train.log"]; ctx.Err() == nil; {
		step++
		log += "step\n"
		if tr.begin("train.log", log); !save(tr, step) {
			break
		}
		savedAt := time.Now()
		if wait.Sleep(ctx, interval, nil); time.Since(savedAt) >= 2*period {
			least = step
		}
	}
	restored := newestStep(b.t, b.replaceMachine(time.Duration(rng.Float64()*float64(period/10))))
	require.GreaterOrEqual(b.t, restored, least, "with a save each %v for %v", interval, lifetime)
	require.Equal(b.t, restored, newestStep(b.t, b.beside("")), "the view")
	return restored
}
