package filesync

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func directGNU(t *testing.T) *rig {
	r := direct(t, false)
	if !r.tools.gnu {
		testkit.Skip(t, "needs GNU find, tar and coreutils")
	}
	return r
}

// manyBatches is more than are ever copied at once, in folders that several of them write to.
func manyBatches() folders.Content {
	content := folders.Content{"a/link": "-> f00", "empty/": ""}
	for i := range 2 * (mostBatches + 1) {
		content[fmt.Sprintf("%c/f%02d", 'a'+i/6, i)] = strings.Repeat(string(rune('a'+i)), batchBytes/2-i)
	}
	return content
}

func TestALargeTreeTravelsInAFewStreams(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	r.streamTime = time.Hour
	r.eachWay(t, manyBatches(), func(t *testing.T, w way, sync func(Options) Result) {
		require.NoError(t, os.Chmod(w.from+"/b", 0o555))
		time.Sleep(2 * clockTick) // a fresh file would be read twice
		before := r.direct().scripts.Load()
		require.Equal(t, 14, sync(Options{}).Files)
		require.LessOrEqual(t, r.direct().scripts.Load()-before, int64(streamsAtOnce+3))
		require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to))
	})
}

func TestOnASlowLinkFilesGetTheirNamesAsTheyGo(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	r.streamTime = 0
	w := r.ways(t, manyBatches())[0]
	result, err := w.copy(t.Context(), r.Syncer, Options{})
	require.NoError(t, err)
	require.Greater(t, r.direct().scripts.Load(), int64(result.Files))
	require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to))
}

// streamMeddler calls a function before a stream is read.
type streamMeddler struct {
	meddler
}

func (m streamMeddler) readStream(ctx context.Context, batches [][]*entry, got func([]content) error) error {
	m.meddle()
	return m.tree.(streamReader).readStream(ctx, batches, got)
}

func TestFilesThatChangeOrVanishInAStreamAreNoticed(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	for _, w := range r.ways(t, manyBatches()) {
		meddle := sync.OnceFunc(func() {
			overwrite(t, w.from+"/a/f01", 'X', 10)
			require.NoError(t, os.Remove(w.from+"/b/f08"))
		})
		_, err := r.copyThrough(t, w, Options{}, func(source tree) tree {
			if w.name == "upload" {
				return meddler{source, meddle}
			}
			return streamMeddler{meddler{source, meddle}}
		})
		require.NoError(t, err, w.name)
		require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to), w.name)
	}
}

func TestAnUnreadableFileInAStreamIsNamed(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["gnu"])
	w := r.ways(t, manyBatches())[1]
	require.NoError(t, os.Chmod(w.from+"/b/f08", 0))
	_, err := w.copy(t.Context(), r.Syncer, Options{})
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, err, "b/f08")
	require.NoFileExists(t, w.to+"/b/f08")
}

// unreadable fails at one file.
type unreadable struct {
	tree
	path string
}

func (u unreadable) readFiles(ctx context.Context, files []*entry) ([]content, error) {
	for _, e := range files {
		if e.path == u.path {
			return nil, fs.ErrPermission
		}
	}
	return u.tree.readFiles(ctx, files)
}

func TestAnUploadThatFailsInMidStreamLeavesNothingPartial(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	r.streamTime = time.Hour
	content := folders.Content{"a": folders.Noise(1, 3*pieceBytes), "b": folders.Noise(2, pieceBytes)}
	w := r.ways(t, content)[0]
	_, err := r.copyThrough(t, w, Options{}, func(source tree) tree { return unreadable{source, "b"} })
	require.ErrorIs(t, err, fs.ErrPermission)
	require.Empty(t, folders.Read(t, w.to))
}

func TestAFileThatAppearsAfterTheListingIsReplacedAndNotWrittenThrough(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	for _, w := range r.ways(t, folders.Content{"f": "source"}) {
		folders.Write(t, w.to, folders.Content{"other": "kept"})
		_, err := r.copyMeddled(t, w, Options{}, sync.OnceFunc(func() { folders.Write(t, w.to, folders.Content{"f": "-> other"}) }))
		require.NoError(t, err)
		require.Equal(t, folders.Content{"f": "source", "other": "kept"}, folders.Read(t, w.to), w.name)
	}
}

func TestABatchWithoutItsEndMarkIsNotTrusted(t *testing.T) {
	t.Parallel()
	read := func(text string) error {
		_, err := readBatch(bufio.NewReader(strings.NewReader(text)), []*entry{{path: "x", stamp: stamp{size: 4}}}, new(arena))
		return err
	}
	sent, end := archiveOf(evilFile("./x"))+record("f", "./x", ""), record("E", ".", "")
	require.NoError(t, read(sent+end))
	require.ErrorIs(t, read(sent), errProtocol)
	require.ErrorIs(t, read(sent+record("f", "./y", "")+end), errProtocol)
}

func TestATreeListedInHalvesIsSeenWhole(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	content := folders.Content{}
	for i := range manyFolders {
		content[fmt.Sprintf("top%d/sub%d/f", i%4, i)] = "x"
	}
	r.eachWay(t, content, func(t *testing.T, w way, sync func(Options) Result) {
		sync(Options{})
		require.Equal(t, Result{Unchanged: manyFolders}, sync(Options{}))
		require.Equal(t, w.name == "download", len(r.lastFolders.Load().half) > 0)

		folders.Write(t, w.from, folders.Content{"top0/sub0/f": "changed", "top0/new/f": "new", "top3/sub3/f": "changed"})
		folders.Write(t, w.to, folders.Content{"top1/sub1/extra": "", "top2/sub2/extra": ""})
		require.Equal(t, 3, sync(Options{Mirror: true}).Files)
		require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to))

		require.NoError(t, os.Rename(w.from+"/top1", w.from+"/moved"))
		folders.Write(t, w.from, folders.Content{"top1": "-> moved"})
		sync(Options{Mirror: true})
		require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to))
	})
}

func TestAFailureInEitherHalfFailsTheListing(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	require.NoError(t, r.newTransfer(Options{}).visit(t.Context(), ".", func(_ place, v *visit) error {
		run := func(one, other string) error {
			return v.run(t.Context(), call{library: gnuLibrary(""), lines: sideBySide(one+"\n", other+"\n")})
		}
		require.NoError(t, run("true", "true"))
		require.Error(t, run("exit 1", "true"))
		require.Error(t, run("true", "exit 1"))
		return nil
	}))
}

func TestArchivesAreReadAsTheyWereWritten(t *testing.T) {
	t.Parallel()
	var members []payload
	for i := range 1100 { // every length at which a record gains a digit, or a block fills
		e := &entry{kind: regular, perm: fs.FileMode(i) & 0o777, stamp: stamp{mtime: int64(i-500) * 1_234_567_891_011}}
		members = append(members, payload{entry: e, temp: strings.Repeat("\xff", i) + "\n", data: bytes.Repeat([]byte{1}, i)})
	}
	var data bytes.Buffer
	archive := &archiveWriter{to: &data}
	require.NoError(t, archive.add(members))
	require.NoError(t, archive.end())
	r := tar.NewReader(&data)
	for _, m := range members {
		header, err := r.Next()
		require.NoError(t, err)
		content, err := io.ReadAll(r)
		require.NoError(t, err)
		require.Equal(t, m.data, content)
		require.Equal(t, dotted(m.temp), header.Name)
		require.Equal(t, m.mtime, header.ModTime.UnixNano())
		require.EqualValues(t, m.perm, header.Mode)
	}
	_, err := r.Next()
	require.ErrorIs(t, err, io.EOF)
}
