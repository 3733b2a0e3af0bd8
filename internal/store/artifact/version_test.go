package artifact_test

import (
	"bytes"
	"io/fs"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

func TestSixteenPublishersAtOnceGetSixteenVersions(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		var group errgroup.Group
		versions, start := make([]artifact.Version, 16), make(chan struct{})
		for i := range versions {
			client, err := artifact.Open(p.stateDir, p.location)
			require.NoError(t, err)
			dir := folderOf(t, files{"mine": strconv.Itoa(i), "same": "weights"})
			group.Go(func() (err error) {
				<-start
				versions[i], err = publish(t.Context(), client, dir)
				return err
			})
		}
		close(start)
		require.NoError(t, group.Wait())
		listed, err := p.Versions(t.Context(), net)
		require.NoError(t, err)
		require.Len(t, listed, 16)
		for i, version := range versions {
			p.requireHolds(t, listed[version.Number-1], files{"mine": strconv.Itoa(i), "same": "weights"})
		}
	})
}

func TestANumberIsNeverGivenAgain(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		first, second := p.publish(t, files{"w": "1"}), p.publish(t, files{"w": "2"})
		require.NoError(t, p.Delete(t.Context(), second))
		newest, err := p.FindModel(t.Context(), "Net.v1")
		require.NoError(t, err)
		assert.Equal(t, first.Tree, newest.Tree)
		_, err = p.FindModel(t.Context(), "Net.v1@2")
		require.ErrorIs(t, err, errs.ErrNotFound)
		assert.ErrorContains(t, err, "model Net.v1@2 has been deleted")

		require.NoError(t, p.Delete(t.Context(), first))
		names, err := p.Names(t.Context(), artifact.Model)
		require.NoError(t, err)
		assert.Empty(t, names)
		assert.Equal(t, "Net.v1@3", p.publish(t, files{"w": "3"}).String())
	})
}

func TestACheckpointDoesNotPileUpTombstones(t *testing.T) {
	p := inFolder(t)
	var last artifact.Version
	for i := range 120 {
		upload, err := p.Begin(t.Context(), artifact.Name{Kind: artifact.Checkpoint, Name: "run"}, "")
		require.NoError(t, err)
		last, err = upload.Commit(t.Context(), artifact.Contents{}, nil)
		require.NoError(t, err)
		require.Equal(t, i+1, last.Number)
		require.NoError(t, p.Delete(t.Context(), last))
	}
	records, err := p.Blobs().List(t.Context(), "versions/")
	require.NoError(t, err)
	assert.Len(t, records, 101)
}

func TestNamesThatAreNotValidAreRefused(t *testing.T) {
	p := inFolder(t)
	for _, ref := range []string{"", "a b", "../x", "a/b", "-x", ".x", "m@", "m@0", "m@-1", "m@+1", "m@latest", "m@1@2", "m@99999999999", strings.Repeat("x", 81)} {
		_, err := p.FindModel(t.Context(), ref)
		assert.ErrorIs(t, err, errs.ErrInvalid, ref)
	}
	for _, ref := range []string{"", "/a", "a//b", "a/../b", ".", "a\nb", `a\b`, "\xff"} {
		_, _, err := p.FindStored(t.Context(), ref)
		assert.ErrorIs(t, err, errs.ErrInvalid, ref)
	}
}

func TestAStoredNameKeepsItsText(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		names := []string{"Data", "data", "my sets/été 100%+?.csv", strings.Repeat("X", 80), "~64ata"}
		for _, name := range names {
			upload, err := p.Begin(t.Context(), artifact.Name{Kind: artifact.Storage, Name: name}, "")
			require.NoError(t, err)
			_, err = upload.Commit(t.Context(), artifact.Contents{Note: []byte(name)}, nil)
			require.NoError(t, err)
		}
		listed, err := p.Names(t.Context(), artifact.Storage)
		require.NoError(t, err)
		assert.ElementsMatch(t, names, listed)
		for _, name := range names {
			version, sub, err := p.FindStored(t.Context(), name+"/in/side")
			require.NoError(t, err)
			assert.Equal(t, "in/side", sub)
			contents, err := p.Read(t.Context(), version)
			require.NoError(t, err)
			assert.Equal(t, name, string(contents.Note))
		}
	})
}

func TestADamagedRecordIsReportedFreesNothingAndCanBeDeleted(t *testing.T) {
	p := inFolder(t)
	p.publish(t, files{"w": "1"})
	second, third := p.publish(t, files{"w": "2"}), p.publish(t, files{"w": "3"})
	records, err := p.Blobs().List(t.Context(), "versions/")
	require.NoError(t, err)
	text, err := blob.ReadAll(t.Context(), p.Blobs(), records[0].Key, 1<<20)
	require.NoError(t, err)
	require.NoError(t, p.Blobs().Put(t.Context(), records[0].Key, bytes.Replace(text, []byte(`"files":1`), []byte(`"files":2`), 1)))

	listed, err := p.Versions(t.Context(), net)
	require.ErrorIs(t, err, store.ErrDamaged)
	assert.Equal(t, []artifact.Version{second, third}, listed)
	before := p.storedBytes(t)
	require.ErrorIs(t, p.Delete(t.Context(), second), artifact.ErrNotFreed)
	assert.Equal(t, before, p.storedBytes(t))

	damaged, err := p.Find(t.Context(), net, 1)
	require.ErrorIs(t, err, store.ErrDamaged)
	require.NoError(t, p.Delete(t.Context(), damaged))
	assert.Equal(t, third.Tree.Size+1, p.storedBytes(t))
}

func TestATreeThatLeavesItsFolderOrItsNameIsNotCommitted(t *testing.T) {
	p := inFolder(t)
	foreign := []store.Piece{{Object: "objects/model/other/x/y", Size: 1}}
	for _, entry := range []store.Entry{
		{Path: "../up", Content: store.FileHash(nil)}, {Path: "/abs", Mode: fs.ModeDir}, {Path: "link", Mode: fs.ModeSymlink, Link: "/etc"},
		{Path: "short", Size: 5, Content: store.FileHash(nil)}, {Path: "foreign", Size: 1, Pieces: foreign},
	} {
		upload, err := p.Begin(t.Context(), net, "")
		require.NoError(t, err)
		_, err = upload.Commit(t.Context(), artifact.Contents{Tree: store.Tree{entry}}, nil)
		assert.ErrorIs(t, err, errs.ErrInvalid, entry.Path)
	}
}
