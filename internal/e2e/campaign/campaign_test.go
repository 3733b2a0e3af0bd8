//go:build linux || darwin

package campaign

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

var (
	preemptions = flag.Int("preemptions", 12, "how many, over all ways of saving")
	seed        = flag.Uint64("seed", 1, "of the moments and the trainers' paces")
	period      = flag.Duration("period", time.Second, "RunSpec.CheckpointEvery")
	checkAge    = flag.Bool("age", false, "also fail on a restore that is too old, which needs a machine with CPU to spare")
)

var styles = []string{"step folders", "pointer file", "latest link", "renamed folder", "renamed files", "in place"}

func TestMain(m *testing.M) {
	testkit.Parallel(len(styles))
	os.Exit(testkit.Isolated(m.Run))
}

// report is a line that the trainer writes.
type report struct {
	Attempt, Began, Saved int
	At                    int64
	Restored              map[string]string
}

func readReports(t *testing.T, file string) (reports []report) {
	text, _ := os.ReadFile(file)
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var r report
		require.NoError(t, json.Unmarshal(line, &r))
		reports = append(reports, r)
	}
	return reports
}

func TestNoRestoreIsMixedOrPartial(t *testing.T) {
	testkit.ReleaseOnly(t)
	testkit.Program(t, "python3")
	for i, style := range styles {
		t.Run(style, func(t *testing.T) {
			t.Parallel()
			count := (*preemptions + len(styles) - 1) / len(styles)
			reports, preemptedAt := preemptAgainAndAgain(t, style, count, rand.New(rand.NewPCG(*seed, uint64(i))))
			due, restores, empty, old := 0, 0, 0, 0
			for j, r := range reports {
				switch {
				case r.Saved > 0 && restedUntil(reports[j+1:], r.Attempt, preemptedAt[r.Attempt])-r.At >= int64(2**period):
					due = r.Saved
				case r.Restored != nil && r.Attempt > 1:
					step := newestStep(t, r.Restored)
					if restores++; step == 0 {
						empty++
					}
					if step < due {
						old++
						t.Logf("attempt %d got step %d, though %d had been at rest", r.Attempt, step, due)
					}
				}
			}
			t.Logf("%d restores, %d with nothing saved yet, %d too old", restores, empty, old)
			assert.Equal(t, count, restores)
			assert.False(t, *checkAge && old > 0)
		})
	}
}

// restedUntil is when the trainer began its next save, or was preempted.
func restedUntil(later []report, attempt int, preemptedAt int64) int64 {
	if len(later) > 0 && later[0].Attempt == attempt {
		return min(later[0].At, preemptedAt)
	}
	return preemptedAt
}

func preemptAgainAndAgain(t *testing.T, style string, count int, rng *rand.Rand) (_ []report, preemptedAt map[int]int64) {
	stateDir, file := t.TempDir(), filepath.Join(t.TempDir(), "reports")
	client, err := gpudev.New(gpudev.Config{StateDir: stateDir, Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}, NoAttendant: true})
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Close()) }()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		_, err := client.Run(ctx, gpudev.RunSpec{
			Spec: gpudev.Spec{GPU: "cpu", Spot: true}, Dir: "testdata", Command: "python3 train.py",
			Checkpoint: "ckpt", CheckpointEvery: *period, Restarts: count,
			Env: map[string]string{
				"STYLE": style, "REPORTS": file, "SEED": strconv.FormatUint(*seed, 10), "PERIOD": strconv.FormatFloat(period.Seconds(), 'f', -1, 64),
			},
		})
		ended <- err
	}()

	preemptedAt = map[int]int64{}
	for attempt := 1; ; attempt++ {
		for !slices.ContainsFunc(readReports(t, file), func(r report) bool { return r.Attempt == attempt }) {
			select {
			case err := <-ended:
				require.FailNow(t, "the run has ended", "%v", err)
			case <-time.After(100 * time.Millisecond):
			}
		}
		if attempt > count {
			stop()
			require.ErrorIs(t, <-ended, gpudev.ErrCancelled)
			return readReports(t, file), preemptedAt
		}
		time.Sleep(time.Duration((0.5 + 5*rng.Float64()) * float64(*period)))
		live, err := client.List(ctx)
		require.NoError(t, err)
		preemptedAt[attempt] = time.Now().UnixNano()
		require.NoError(t, local.Preempt(stateDir, live[0].ID()))
	}
}

// newestStep fails unless every save is whole, and a pointer leads to one.
func newestStep(t *testing.T, files map[string]string) (newest int) {
	saves := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch name {
		case "train.log":
		case "latest":
			assert.Contains(t, files, files[name]+"/model", "a dangling pointer")
		default:
			saves[path.Dir(name)] = append(saves[path.Dir(name)], files[name])
		}
	}
	for _, texts := range saves {
		assert.Len(t, texts, 3, "a partial save: %v", files)
		assert.Len(t, slices.Compact(texts), 1, "a mixed save: %v", files)
		step, err := strconv.Atoi(strings.TrimSuffix(texts[0], " complete"))
		assert.NoError(t, err, "a cut file: %v", files)
		newest = max(newest, step)
	}
	return newest
}
