package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

// newBucketRuns sets variables, so its tests take turns.
func newBucketRuns(t *testing.T, bucket *s3server.Server) *runBench {
	bucket.Setenv(t)
	t.Setenv("GPUDEV_STORE", bucket.Location)
	return newSerialRunBench(t, 36)
}

// inStore returns what a client gets under a name.
func inStore(t *testing.T, client *gpudev.Client, name string) folders.Content {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "got")
	require.NoError(t, client.GetStorage(t.Context(), name, dir, gpudev.GetOptions{}))
	return folders.Read(t, dir)
}

// refusingWrites fails the PUTs whose path has some text, while refuse holds.
func refusingWrites(t *testing.T, text string, refuse *atomic.Bool) *s3server.Server {
	return s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if refuse.Load() && r.Method == http.MethodPut && strings.Contains(r.URL.Path, text) {
			http.Error(w, "", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func TestOutputsStayInTheBucketAndAnEmptyStateFolderFindsThem(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: `mkdir model; printf w > model/weights; printf r > report; printf x > other; printf c > ckpt/last; echo '{"loss": 0.5}' > $GPUDEV_RESULT`,
		Outputs: []string{"model", "report"}, Checkpoint: "ckpt",
	})
	require.NoError(t, err)
	assert.Equal(t, "runs/"+result.ID, result.Stored)
	assert.Empty(t, result.OutputDir)
	assert.Equal(t, result.Stored, b.run(result.ID).Info().Stored)
	assert.NoDirExists(t, filepath.Join(b.stateDir, "runs", result.ID, "outputs"))

	pruned, err := b.PruneRuns(t.Context(), gpudev.PruneSpec{OlderThan: -1, Outputs: true})
	require.NoError(t, err)
	require.Equal(t, []string{result.ID}, pruned.Runs)

	teammate := newSerialRunBench(t, 0)
	assert.Equal(t, folders.Content{"model/weights": "w", "report": "r", "ckpt/last": "c"}, inStore(t, teammate.Client, result.Stored))
	model, err := teammate.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: result.ID, Path: "model"})
	require.NoError(t, err)
	assert.Equal(t, result.Spent, model.Origin.Spent)
	assert.Equal(t, map[string]float64{"loss": 0.5}, model.Origin.Metrics)
}

func TestABucketTakesPatternsAndHoldsWhatLinksLeadTo(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: `mkdir -p out/deep saves/step-9 eval/empty; printf a > out/1.pt; printf b > out/deep/2.pt; printf c > out/log; printf d > 'lr[0'
			printf w > saves/step-9/model; ln -s ../saves/step-9 eval/best; printf e > ckpt/last.bin; ln -s out/log linked
			printf s > eval/score; ln -s score eval/same; ln -s . eval/loop; ln -s gone eval/dangling; ln -s ../ckpt/last.bin eval/saved`,
		Outputs: []string{"out/*.pt", "**/2.*", "eval", "lr[0", "*/*.bin", "linked", "eval/score"}, Checkpoint: "ckpt", OutputDir: b.out,
	})
	require.NoError(t, err)
	want := folders.Content{
		"out/1.pt": "a", "out/deep/2.pt": "b", "lr[0": "d", "eval/best/model": "w", "ckpt/last.bin": "e",
		"linked": "c", "eval/score": "s", "eval/same": "s", "eval/saved": "e",
	}
	assert.Equal(t, want, filesOnly(inStore(t, b.Client, result.Stored)))
	assert.Equal(t, want, filesOnly(folders.Read(t, b.out)))
	assert.DirExists(t, filepath.Join(b.out, "eval", "empty"))
	assert.Contains(t, b.events.String(), `skipped "eval/loop": it links to a folder that holds it`)
	assert.Contains(t, b.events.String(), `skipped "eval/dangling"`)
}

func filesOnly(content folders.Content) folders.Content {
	for name := range content {
		if strings.HasSuffix(name, "/") {
			delete(content, name)
		}
	}
	return content
}

func TestABucketHoldsWhatALinkIntoTheCheckpointLeadsTo(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: `printf e > out/ckpt/last; ln -s ckpt/last out/best`, Outputs: []string{"out"}, Checkpoint: "out/ckpt",
	})
	require.NoError(t, err)
	assert.Equal(t, folders.Content{"out/ckpt/last": "e", "out/best": "e"}, inStore(t, b.Client, result.Stored))
}

func TestAFailedRunKeepsItsOutputsInTheBucketUntilTheyAreDeleted(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `printf l > log; exit 3`, Outputs: []string{"log"}})
	require.ErrorAs(t, err, new(*gpudev.ExitError))
	assert.Equal(t, folders.Content{"log": "l"}, inStore(t, b.Client, result.Stored))

	again, err := b.Run(t.Context(), gpudev.RunSpec{Rerun: result.ID, Command: `printf m > log`})
	require.NoError(t, err)
	require.NoError(t, b.DeleteStorage(t.Context(), result.Stored))
	assert.ErrorIs(t, b.GetStorage(t.Context(), result.Stored, b.out, gpudev.GetOptions{}), gpudev.ErrNotFound)
	assert.Empty(t, b.run(result.ID).Info().Stored)
	assert.Equal(t, folders.Content{"log": "m"}, inStore(t, b.Client, again.Stored))
}

func TestTheFilesOfARunThatIsGoingCannotBeDeleted(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	run, err := b.StartRun(t.Context(), gpudev.RunSpec{Command: `sleep 600`, Checkpoint: "ckpt"})
	require.NoError(t, err)
	assert.ErrorContains(t, b.DeleteStorage(t.Context(), "runs/"+run.ID()), "has not ended")
	result, err := run.Stop(t.Context())
	require.NoError(t, err)
	assert.Empty(t, result.Stored)
}

func TestWhatARunWroteIsRescuedIntoTheBucket(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Dir: folders.New(t, folders.Content{"train.py": ""}), Command: `printf a > a.pt; printf l > log`, Outputs: []string{"*.pth", "model", "log"},
	})
	rescued := "rescued-" + result.ID
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, `left no "*.pth" or "model"`)
	require.ErrorContains(t, err, result.Stored+"/"+rescued)
	assert.Equal(t, folders.Content{"log": "l", rescued + "/a.pt": "a"}, inStore(t, b.Client, result.Stored))
}

func TestAnOutputDirGetsTheFilesOfTheBucketAndKeepsOtherSavesApart(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	b.out = folders.New(t, folders.Content{"model": "old", "ckpt/step-9": "another run's"})
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: `printf new > model; printf c > ckpt/step-1`, Outputs: []string{"model"}, Checkpoint: "ckpt", OutputDir: b.out,
	})
	require.NoError(t, err)
	assert.Equal(t, b.out, result.OutputDir)
	assert.Equal(t, folders.Content{"model": "new", "ckpt/step-1": "c", "ckpt.before-" + result.ID + "/step-9": "another run's"}, folders.Read(t, b.out))
	assert.Equal(t, folders.Content{"model": "new", "ckpt/step-1": "c"}, inStore(t, b.Client, result.Stored))
}

func TestARunThatItsCallerStopsStillFillsItsOutputDirFromTheBucket(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	ctx, stop := context.WithCancel(t.Context())
	var printed transcript
	result := b.inBackground(ctx, gpudev.RunSpec{Command: `printf w > model; echo ready; sleep 600`, Outputs: []string{"model"}, OutputDir: b.out, Stdout: &printed})
	b.until("the command", printed.has("ready"))
	stop()
	require.ErrorIs(t, result().Err, gpudev.ErrCancelled)
	assert.Equal(t, "w", b.output("model"))
}

func TestAProcessThatStillWritesAnOutputIsEndedBeforeThatGoesToTheBucket(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `exec 7> model; printf w >&7; sleep 600 > /dev/null 2>&1 &`, Outputs: []string{"model"}})
	require.NoError(t, err)
	assert.Contains(t, b.events.String(), "still writing its outputs")
	assert.Equal(t, folders.Content{"model": "w"}, inStore(t, b.Client, result.Stored))
}

func TestADownloadThatFailsSaysWhereTheOutputsAreAndKeepsNoMachine(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	require.NoError(t, os.MkdirAll(filepath.Join(b.out, "model"), 0o777))
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `printf w > model`, Outputs: []string{"model"}, OutputDir: b.out})
	require.ErrorContains(t, err, "gpudev storage get "+result.Stored)
	assert.Empty(t, b.live())
	assert.Equal(t, folders.Content{"model": "w"}, inStore(t, b.Client, result.Stored))
}

func TestEachTrialHasItsOwnOutputsInTheBucket(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	for _, outputDir := range []string{"", b.out} {
		spec := gpudev.SweepSpec{
			Name:   fmt.Sprint("sweep-", len(outputDir)),
			Trials: []gpudev.Trial{{Name: "a", Env: map[string]string{"X": "a"}}, {Name: "b", Env: map[string]string{"X": "b"}}},
			Run:    gpudev.RunSpec{Command: `printf $X > model`, Outputs: []string{"model"}, OutputDir: outputDir}, Reuse: outputDir == "",
		}
		results, err := b.Sweep(t.Context(), spec)
		require.NoError(t, err)
		resumed, err := b.Sweep(t.Context(), spec)
		require.NoError(t, err)
		require.Len(t, resumed, 2)
		for i, result := range resumed {
			assert.Equal(t, results[i].Stored, result.Stored)
			assert.Equal(t, outputDir == "", result.OutputDir == "")
			assert.Equal(t, folders.Content{"model": result.Name}, inStore(t, b.Client, result.Stored))
		}
	}
	assert.Equal(t, folders.Content{"a/model": "a", "b/model": "b"}, folders.Read(t, b.out))
}

func TestABucketThatCannotBeWrittenIsRefusedBeforeAMachineIsReserved(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t).ReadOnly())
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `printf w > model`, Outputs: []string{"model"}})
	require.ErrorContains(t, err, "Config.Store cannot take the outputs")
	assert.Empty(t, result.ID)

	_, err = b.Run(t.Context(), gpudev.RunSpec{Command: `true`})
	assert.NoError(t, err)
}

func TestOutputsThatTheBucketRefusesAreFetchedInstead(t *testing.T) {
	var refuse atomic.Bool
	refuse.Store(true)
	b := newBucketRuns(t, refusingWrites(t, "/objects/outputs/", &refuse))
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `printf w > model`, Outputs: []string{"model"}})
	require.NoError(t, err)
	assert.Empty(t, result.Stored)
	assert.Equal(t, folders.Content{"model": "w"}, folders.Read(t, result.OutputDir))
	assert.Contains(t, b.events.String(), "fetches them to "+result.OutputDir)
	assert.NotContains(t, b.events.String(), "X-Amz-Signature")
	_, err = b.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: result.ID, Path: "model"})
	assert.NoError(t, err)
}

func TestAMachineIsKeptWhileTheBucketRefusesItsCheckpoint(t *testing.T) {
	var refuse atomic.Bool
	refuse.Store(true)
	b := newBucketRuns(t, refusingWrites(t, "/objects/checkpoint/", &refuse))
	run, err := b.StartRun(t.Context(), gpudev.RunSpec{Command: `printf w > model; printf c > ckpt/last`, Outputs: []string{"model"}, Checkpoint: "ckpt"})
	require.NoError(t, err)
	ctx, giveUp := context.WithCancel(t.Context())
	waited := inBackground(func() error { _, err := run.Wait(ctx); return err })
	b.until("a warning", b.events.has("will keep trying"))
	giveUp()
	require.Error(t, waited())
	require.Len(t, b.live(), 1)

	refuse.Store(false)
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, folders.Content{"model": "w", "ckpt/last": "c"}, inStore(t, b.Client, result.Stored))
}

func TestAnInterruptedCollectionSendsOnlyWhatTheBucketLacks(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var sent atomic.Int64
	b := newBucketRuns(t, s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/tree-") && ctx.Err() == nil {
			interrupt()
			panic(http.ErrAbortHandler)
		} else if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/objects/") {
			sent.Add(r.ContentLength)
		}
		next.ServeHTTP(w, r)
	}))
	const size = 1 << 20
	run, err := b.StartRun(t.Context(), gpudev.RunSpec{Command: fmt.Sprintf(`head -c %d /dev/urandom > model`, size), Outputs: []string{"model"}})
	require.NoError(t, err)
	_, err = run.Wait(ctx)
	require.ErrorIs(t, err, context.Canceled)

	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Contains(t, inStore(t, b.Client, result.Stored)["model"], fmt.Sprint(size, " bytes"))
	assert.Less(t, sent.Load(), int64(2*size))
}

func TestRunsOfOneIDFromTwoStateFoldersAreKeptApart(t *testing.T) {
	first := newBucketRuns(t, s3server.Start(t))
	var name string
	benches := map[string]*runBench{"first": first, "second": newSerialRunBench(t, 0)}
	for text, b := range benches {
		result, err := b.Run(t.Context(), gpudev.RunSpec{Key: "nightly", Command: "printf " + text + " > model", Outputs: []string{"model"}})
		require.NoError(t, err)
		name = result.Stored
	}
	for text, b := range benches {
		assert.Equal(t, folders.Content{"model": text}, inStore(t, b.Client, name))
	}
	err := newSerialRunBench(t, 0).GetStorage(t.Context(), name, first.out, gpudev.GetOptions{})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, "2 runs")
}
