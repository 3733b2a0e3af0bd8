package checkpoint

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func (b *bench) newest() Stored {
	newest, err := b.versions.Newest(b.t.Context())
	require.NoError(b.t, err)
	return newest
}

func TestUsersOfABucketSeeWhatALinkLeadsToAndAMachineGetsTheLink(t *testing.T) {
	inBucket(t, func(b *bench) {
		b.write("step-1/model", "1", "last", "-> step-1", "best", "-> last/model", "loop", "-> loop", "dangling", "-> nowhere")
		b.after(2)
		seen := content{}
		for _, entry := range b.newest().contents.Tree {
			seen[entry.Path] = b.text(entry)
		}
		assert.Equal(t, content{"ckpt/step-1/model": "1", "ckpt/last/model": "1", "ckpt/best": "1"}, seen)
		assert.Equal(t, b.content(), b.replaceMachine(0))
	})
}

func TestAGenerationThatTheBucketRefusesDoesNotCountUntilItIsTaken(t *testing.T) {
	for _, refused := range []string{"pins/", "objects/", "versions/"} {
		inBucket(t, func(b *bench) {
			b.write("model", "1")
			first := b.after(2)
			b.blobs().edit(func() { b.blobs().refuses = refused })
			b.write("model", "2")
			assert.Equal(t, first, b.after(4), refused)
			b.blobs().edit(func() { b.blobs().refuses = "" })
			assert.Equal(t, content{"model": "2"}, b.after(2), refused)
		})
	}
}

func TestADamagedSaveInABucketIsLeftOutOfARestore(t *testing.T) {
	for name, damage := range map[string]func(objects map[string][]byte, key string){
		"removed": func(objects map[string][]byte, key string) { delete(objects, key) },
		"cut":     func(objects map[string][]byte, key string) { objects[key] = objects[key][:1] },
		"changed": func(objects map[string][]byte, key string) { objects[key] = []byte("owt") },
	} {
		inBucket(t, func(b *bench) {
			b.write("step-1/model", "one")
			first := b.after(2)
			b.write("step-2/model", "two")
			b.after(2)
			b.stopCopying()
			damage(b.blobs().objects, b.newest().copies["step-2/model"].Pieces[0].Object)
			assert.Equal(t, first, b.replaceMachine(0), name)
			assert.Contains(t, b.said(), "not restored", name)
		})
	}
}

func TestWhatABucketLosesWhileTheCommandRunsIsCopiedAgain(t *testing.T) {
	for name, object := range map[string]func(Stored) string{
		"a file":   func(s Stored) string { return s.copies["model"].Pieces[0].Object },
		"the list": func(s Stored) string { return s.version.Tree.Object },
	} {
		inBucket(t, func(b *bench) {
			b.write("model", "1")
			first := b.after(2)
			require.NoError(t, b.blobs().Delete(b.t.Context(), object(b.newest())))
			assert.Equal(t, first, b.after(9), name)
			assert.Equal(t, first, b.replaceMachine(0), name)
		})
	}
}

func TestABucketKeepsOnlyTheObjectsOfTheNewestGeneration(t *testing.T) {
	inBucket(t, func(b *bench) {
		for _, text := range []string{"1", "2", "3"} {
			b.write("model", text)
			b.after(2)
		}
		objects, err := b.blobs().List(b.t.Context(), "objects/")
		require.NoError(t, err)
		assert.Len(t, objects, 2, "the file and the list")
		b.stopCopying()
		require.NoError(t, b.versions.Remove(b.t.Context()))
		assert.False(t, b.newest().Exists())
	})
}

func TestTheEndingRuleHoldsForAFolderThatAMachineHasLeftInTheBucket(t *testing.T) {
	inBucket(t, func(b *bench) {
		b.write("step-1/model", "one", "step-1/state", "1")
		b.after(2)
		b.stopCopying()
		b.write("step-2/model", "two", "step-2/state", "2", "latest", "-> step-2")
		time.Sleep(2 * period)
		b.write("step-3/model", "t")
		listing, _ := b.List(b.t.Context())
		upload, err := b.versions.Artifacts.Begin(b.t.Context(), artifact.Name{Kind: artifact.Outputs, Name: "staged"}, "")
		require.NoError(t, err)
		var files []filesync.File
		for _, file := range listing.Files {
			if !isLink(file) {
				files = append(files, file)
			}
		}
		tree, _, err := bucketMachine{b.machine, b}.Receive(b.t.Context(), upload, files)
		require.NoError(t, err)

		var numbers []int
		for range 2 {
			left, err := b.versions.Finish(b.t.Context(), listing, tree, Ending{KilledAt: now()}, period)
			require.NoError(t, err)
			assert.True(t, left.Doubted)
			numbers = append(numbers, b.newest().version.Number)
		}
		assert.Equal(t, numbers[0], numbers[1], "a repeat adds nothing")
		require.NoError(t, upload.Abort(b.t.Context()))
		whole := b.content()
		maps.DeleteFunc(whole, func(name, _ string) bool { return strings.HasPrefix(name, "step-3") })
		assert.Equal(t, whole, b.replaceMachine(0))
		assert.Equal(t, content{"step-3/model": "t"}, b.beside(".unverified-run-test"))
	})
}

func TestACheckpointIsHandedOnBetweenDisksAndBuckets(t *testing.T) {
	inBucket(t, func(b *bench) {
		b.write("step-1/model", "1", "latest", "-> step-1")
		saved := b.after(2)
		b.stopCopying()
		ctx, scratch := b.t.Context(), b.generations.Scratch()
		moveTo := func(artifacts *artifact.Store, name string) (from Stored) {
			from = b.newest()
			b.stopCopying()
			b.versions = &Versions{Artifacts: artifacts, Name: name, Checkpoint: "saves/" + name, RunID: name}
			return from
		}

		first := *b.versions
		from := moveTo(first.Artifacts, "same-bucket")
		require.NoError(t, b.versions.AdoptStored(ctx, from, scratch))
		assert.NoDirExists(t, filepath.Dir(scratch), "the server makes the copies")
		require.NoError(t, first.Remove(ctx))
		assert.Equal(t, saved, b.replaceMachine(0))

		from = moveTo(newBucket(t, "s3://two"), "another-bucket")
		require.NoError(t, b.versions.AdoptStored(ctx, from, scratch))
		assert.Equal(t, saved, b.replaceMachine(0))

		from = moveTo(first.Artifacts, "from-a-disk")
		require.NoError(t, b.generations.AdoptStored(ctx, from))
		view := b.generations.View()
		assert.Equal(t, saved, folders.Read(t, view))

		require.NoError(t, b.versions.Adopt(ctx, map[string]string{"step-1/model": filepath.Join(view, "step-1/model"), "latest": filepath.Join(view, "latest")}, scratch))
		assert.Equal(t, saved, b.replaceMachine(0))
		assert.NoDirExists(t, scratch)
	})
}
