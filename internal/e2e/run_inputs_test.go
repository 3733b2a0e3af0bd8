package e2e

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

// withEitherStore runs a test with the state folder's store, and with a bucket.
func withEitherStore(t *testing.T, test func(*testing.T, *runBench)) {
	t.Run("folder", func(t *testing.T) { test(t, newSerialRunBench(t, 0)) })
	t.Run("bucket", func(t *testing.T) { test(t, newBucketRuns(t, s3server.Start(t))) })
}

// publishNet makes the next version of the model "net".
func (b *runBench) publishNet(content folders.Content) {
	b.t.Helper()
	_, err := b.PublishModel(b.t.Context(), gpudev.PublishSpec{Name: "net", Path: folderOf(b.t, content)})
	require.NoError(b.t, err)
}

func (b *runBench) deleteModel(ref string) {
	b.t.Helper()
	_, err := b.DeleteModel(b.t.Context(), ref)
	require.NoError(b.t, err)
}

func (b *runBench) putStorage(local, name string) {
	b.t.Helper()
	_, err := b.PutStorage(b.t.Context(), local, name, gpudev.PutOptions{Replace: true})
	require.NoError(b.t, err)
}

func (b *runBench) storeKeys(prefix string) (keys []string) {
	b.t.Helper()
	artifacts, err := artifact.Open(b.stateDir, os.Getenv("GPUDEV_STORE"))
	require.NoError(b.t, err)
	objects, err := artifacts.Blobs().List(b.t.Context(), prefix)
	require.NoError(b.t, err)
	for _, object := range objects {
		keys = append(keys, object.Key)
	}
	return keys
}

func fileOf(t *testing.T, name, text string) string {
	return filepath.Join(folderOf(t, folders.Content{name: text}), name)
}

// printed returns a run's stdout.
func printed(t *testing.T, run func(gpudev.RunSpec) (gpudev.RunResult, error), spec gpudev.RunSpec) (string, gpudev.RunResult) {
	t.Helper()
	var out transcript
	spec.Stdout = &out
	result, err := run(spec)
	require.NoError(t, err)
	return out.String(), result
}

func (b *runBench) printed(spec gpudev.RunSpec) (string, gpudev.RunResult) {
	b.t.Helper()
	return printed(b.t, func(spec gpudev.RunSpec) (gpudev.RunResult, error) { return b.Run(b.t.Context(), spec) }, spec)
}

var newestNet = map[string]string{"base": "model:net"}

func TestAModelArrivesAsAFolderAndAStoredFileAsAFile(t *testing.T) {
	withEitherStore(t, func(t *testing.T, b *runBench) {
		b.publishNet(folders.Content{"w": "1", "old": "o"})
		b.publishNet(folders.Content{"w": "2"})
		_, err := b.PublishModel(t.Context(), gpudev.PublishSpec{Name: "lone", Path: fileOf(t, "best.pt", "3")})
		require.NoError(t, err)
		b.putStorage(fileOf(t, "labels.csv", "4"), "labels")
		b.putStorage(folderOf(t, folders.Content{"train/rows": "5", "test/rows": "6", "train/empty/": ""}), "sets/cifar")

		out, _ := b.printed(gpudev.RunSpec{
			Dir: folderOf(t, folders.Content{"new/stale": "code"}),
			Inputs: map[string]string{
				"first": "model:net@1", "new": "model:net", "lone": "model:lone", "deep/y.csv": "storage:labels",
				"train": "storage:sets/cifar/train", "-rows": "storage:sets/cifar/test/rows", "all": "storage:sets/cifar/",
			},
			Command: "cat first/w new/* lone/best.pt deep/y.csv train/rows ./-rows all/test/rows && test -d train/empty",
		})
		assert.Equal(t, "1234566", out)
		assert.Contains(t, b.events.String(), "Input new is the model net@2")
		assert.Empty(t, b.storeKeys("pins/"))
	})
}

func TestAnInputThatIsNotStoredIsRefusedBeforeAnyRun(t *testing.T) {
	withEitherStore(t, func(t *testing.T, b *runBench) {
		b.publishNet(folders.Content{"w": "1"})
		b.putStorage(fileOf(t, "labels.csv", "4"), "labels")
		b.putStorage(folderOf(t, folders.Content{"rows": "5"}), "set")
		for source, want := range map[string]error{
			"model:other": gpudev.ErrNotFound, "model:net@2": gpudev.ErrNotFound, "storage:other": gpudev.ErrNotFound,
			"storage:set/none": gpudev.ErrNotFound, "storage:labels/labels.csv": gpudev.ErrNotFound, "storage:runs/run-9/x": gpudev.ErrNotFound,
			"model:": gpudev.ErrInvalid, "model:net@x": gpudev.ErrInvalid, "model:net/w": gpudev.ErrInvalid,
			"storage:": gpudev.ErrInvalid, "storage:set/../labels": gpudev.ErrInvalid, "./model:net": gpudev.ErrInvalid,
		} {
			result, err := b.Run(t.Context(), gpudev.RunSpec{Inputs: map[string]string{"a": "model:net@1", "base": source}, Command: "true"})
			assert.ErrorIs(t, err, want, source)
			assert.ErrorContains(t, err, "base of RunSpec.Inputs", source)
			assert.Empty(t, result.ID, source)
		}
		assert.Empty(t, b.storeKeys("pins/"))
	})
}

func TestARestartGetsItsModelThoughThatIsDeletedAndAnotherIsNewer(t *testing.T) {
	withEitherStore(t, func(t *testing.T, b *runBench) {
		b.publishNet(folders.Content{"w": "one"})
		var out transcript
		result := b.inBackground(t.Context(), gpudev.RunSpec{
			Spec: gpudev.Spec{Spot: true}, Inputs: newestNet, Stdout: &out, Command: `cat base/w; echo; [ "$GPUDEV_ATTEMPT" = 2 ] || sleep 600`,
		})
		b.until("the command", out.has("one\n"))
		b.publishNet(folders.Content{"w": "two"})
		b.deleteModel("net@1")
		b.preempt()
		require.NoError(t, result().Err)
		assert.Equal(t, "one\none\n", out.String())

		b.deleteModel("net@2")
		assert.Empty(t, b.storeKeys("objects/model/"))
	})
}

func TestARerunAndAKeyGetTheSameVersionOrSayThatItIsGone(t *testing.T) {
	withEitherStore(t, func(t *testing.T, b *runBench) {
		b.publishNet(folders.Content{"w": "1"})
		b.putStorage(fileOf(t, "f", "a"), "labels")
		spec := gpudev.RunSpec{Key: "k", Inputs: map[string]string{"base": "model:net", "labels": "storage:labels"}, Command: "cat base/w labels"}
		_, first := b.printed(spec)
		b.publishNet(folders.Content{"w": "2"})
		_, keyed := b.printed(spec)
		assert.Equal(t, first.ID, keyed.ID)
		out, _ := b.printed(gpudev.RunSpec{Rerun: first.ID})
		assert.Equal(t, "1a", out)

		b.putStorage(fileOf(t, "f", "b"), "labels")
		_, err := b.Run(t.Context(), gpudev.RunSpec{Rerun: first.ID})
		assert.ErrorContains(t, err, "storage:labels has been deleted or replaced")
		b.deleteModel("net@1")
		refused, err := b.Run(t.Context(), gpudev.RunSpec{Rerun: first.ID})
		assert.ErrorIs(t, err, gpudev.ErrNotFound)
		assert.ErrorContains(t, err, "model net@1 has been deleted")
		assert.ErrorContains(t, err, "give RunSpec.Inputs again")
		assert.Empty(t, refused.ID)

		out, _ = b.printed(gpudev.RunSpec{Rerun: first.ID, Inputs: spec.Inputs})
		assert.Equal(t, "2b", out)
		assert.Empty(t, b.storeKeys("pins/"))
	})
}

func TestEveryTrialOfASweepGetsTheVersionThatItBeganWith(t *testing.T) {
	withEitherStore(t, func(t *testing.T, b *runBench) {
		b.publishNet(folders.Content{"w": "1"})
		spec := gpudev.SweepSpec{
			Name: "s", Parallel: 1, Trials: []gpudev.Trial{{Name: "a"}},
			Run: gpudev.RunSpec{Inputs: newestNet, Command: `cat base/w >"$GPUDEV_RESULT"`},
		}
		_, err := b.Sweep(t.Context(), spec)
		require.NoError(t, err)
		assert.Empty(t, b.storeKeys("pins/"))

		b.publishNet(folders.Content{"w": "2"})
		spec.Trials = append(spec.Trials, gpudev.Trial{Name: "b"}, gpudev.Trial{Name: "c"})
		spec.OnTrial = func(info gpudev.RunInfo) {
			if info.Name == "b" && info.Status == gpudev.RunSucceeded {
				_, _ = b.DeleteModel(t.Context(), "net@1") // it may be told twice
			}
		}
		results, err := b.Sweep(t.Context(), spec)
		require.NoError(t, err)
		require.Len(t, results, 3)
		for _, result := range results {
			assert.JSONEq(t, "1", string(result.Value), result.Name)
		}
		assert.Empty(t, b.storeKeys("pins/"))

		spec.Trials = append(spec.Trials, gpudev.Trial{Name: "d"})
		_, err = b.Sweep(t.Context(), spec)
		assert.ErrorContains(t, err, "model net@1 has been deleted")

		spec.Name, spec.Reuse, spec.OnTrial = "", true, nil
		results, err = b.Sweep(t.Context(), spec)
		require.NoError(t, err)
		assert.JSONEq(t, "2", string(results[3].Value))
		assert.Empty(t, b.storeKeys("pins/"))
	})
}

func TestRunsOnOneSandboxEachGetTheirOwnVersion(t *testing.T) {
	withEitherStore(t, func(t *testing.T, b *runBench) {
		b.publishNet(folders.Content{"w": "1", "extra": "x"})
		b.publishNet(folders.Content{"w": "2"})
		b.putStorage(fileOf(t, "f", "a"), "labels")
		sb, err := b.Reserve(t.Context(), gpudev.Spec{})
		require.NoError(t, err)
		defer func() { require.NoError(t, sb.Cancel()) }()
		on := func(dir, version, command string) string {
			out, _ := printed(t, func(spec gpudev.RunSpec) (gpudev.RunResult, error) { return sb.Run(t.Context(), spec) }, gpudev.RunSpec{
				Dir: dir, Inputs: map[string]string{"base": "model:net@" + version, "labels": "storage:labels"}, Command: cmp.Or(command, "cat base/w labels"),
			})
			return out
		}
		for _, dir := range []string{folderOf(t, folders.Content{"code": ""}), ""} {
			assert.Equal(t, "extra\nw\n w\n", on(dir, "1", "ls base; mkdir -p base/__pycache__; touch base/__pycache__/w.pyc")+" "+on(dir, "2", "ls base"), "in %q", dir)
			assert.Equal(t, "1a 2a 1a", strings.Join([]string{on(dir, "1", ""), on(dir, "2", ""), on(dir, "1", "")}, " "), "in %q", dir)
		}
	})
}

func TestAStoredInputOnADiskIsExactAndNeverTakesTheUsersFiles(t *testing.T) {
	withEitherStore(t, func(t *testing.T, b *runBench) {
		b.publishNet(folders.Content{"w": "1", "old/shard": "x"})
		b.publishNet(folders.Content{"w": "2"})
		b.putStorage(fileOf(t, "f", "a"), "labels")
		onDisk(t, b.Client, "work", "mkdir beside over; echo mine | tee beside/notes over/w labels")
		spec := func(path, source, command string) gpudev.RunSpec {
			return gpudev.RunSpec{Spec: gpudev.Spec{Disk: "work"}, Inputs: map[string]string{path: source}, Command: command}
		}
		b.printed(spec("deep/base", "model:net@1", "true"))
		out, _ := b.printed(spec("deep/base", "model:net@2", "ls deep/base; cat deep/base/w; echo tuned >deep/base/w"))
		assert.Equal(t, "w\n2", out)

		for path, source := range map[string]string{"beside": "model:net", "over": "model:net", "deep/base": "model:net", "labels": "storage:labels"} {
			_, err := b.Run(t.Context(), spec(path, source, "true"))
			assert.ErrorIs(t, err, gpudev.ErrInvalid, path)
			assert.ErrorContains(t, err, "is in the home folder already", path)
		}
		assert.Equal(t, "mine\nmine\nmine\ntuned\n", onDisk(t, b.Client, "work", "cat beside/* over/w labels deep/base/w"))
	})
}

func TestARestartOnADiskKeepsWhatItsCommandWroteIntoAnInput(t *testing.T) {
	b := newRunBench(t, 0)
	b.publishNet(folders.Content{"w": "1"})
	var out transcript
	result := b.inBackground(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{Disk: "work", Spot: true}, Inputs: newestNet, Stdout: &out,
		Command: `[ "$GPUDEV_ATTEMPT" = 1 ] || exec ls base; touch base/cache; echo up; sleep 600`,
	})
	b.until("the command", out.has("up\n"))
	b.preempt()
	require.NoError(t, result().Err)
	assert.Equal(t, "up\ncache\nw\n", out.String())
}

func TestTheOutputsOfARunInABucketAreAnotherRunsInput(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	_, first := b.printed(gpudev.RunSpec{Command: "mkdir out; printf w >out/w; printf c >ckpt/last", Outputs: []string{"out"}, Checkpoint: "ckpt"})
	stranger := newSerialRunBench(t, 0)
	out, _ := stranger.printed(gpudev.RunSpec{
		Inputs:  map[string]string{"base": "storage:" + first.Stored + "/out", "last": "storage:" + first.Stored + "/ckpt/last", "all": "storage:" + first.Stored},
		Command: "cat base/w last all/out/w all/ckpt/last",
	})
	assert.Equal(t, "wcwc", out)
}

func TestAClientWithAnotherStoreStartsARunOnItsOwnModel(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t))
	b.publishNet(folders.Content{"w": "1"})
	run, err := b.Submit(t.Context(), gpudev.RunSpec{Inputs: newestNet, Command: `cat base/w >"$GPUDEV_RESULT"`})
	require.NoError(t, err)

	t.Setenv("GPUDEV_STORE", "")
	other := &runBench{t: t, Client: b.anotherClient()}
	other.publishNet(folders.Content{"w": "2"})
	result, err := other.run(run.ID()).Wait(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, "1", string(result.Value))
}

func TestAModelThatCannotBeHeldIsUsedWithAWarning(t *testing.T) {
	b := newBucketRuns(t, s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/hold-") {
			http.Error(w, "", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}))
	b.publishNet(folders.Content{"w": "1"})
	out, _ := b.printed(gpudev.RunSpec{Inputs: newestNet, Command: "cat base/w"})
	assert.Equal(t, "1", out)
	assert.Contains(t, b.events.String(), "model:net cannot be held")
}
