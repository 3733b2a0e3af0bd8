package filesync

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// countedRemote counts the writes to its SFTP sessions, each of which costs at least one SSH packet.
type countedRemote struct {
	Remote
	writes atomic.Int64
}

type countedStream struct {
	io.ReadWriteCloser
	writes *atomic.Int64
}

func (c *countedRemote) SFTP(ctx context.Context, bulk bool) (io.ReadWriteCloser, error) {
	stream, err := c.Remote.SFTP(ctx, bulk)
	return countedStream{stream, &c.writes}, err
}

func (c countedStream) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.ReadWriteCloser.Write(p)
}

func TestSFTPSendsManyFilesRequestsTogether(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["no tools"])
	counted := &countedRemote{Remote: r.config.Remote}
	r.config.Remote = counted
	// One folder has more names than the first reads bring, and there are more folders than one group.
	content := folders.Content{}
	for i := range 250 {
		content[fmt.Sprint("wide/f", i)] = fmt.Sprint(i)
		content[fmt.Sprintf("a%d/b/c%d/f", i%2, i%140)] = fmt.Sprint(i)
	}
	r.eachWay(t, content, func(t *testing.T, w way, sync func(Options) Result) {
		before := counted.writes.Load()
		require.Equal(t, len(content), sync(Options{}).Files)
		require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to))
		require.Equal(t, Result{Unchanged: len(content)}, sync(Options{}))
		require.Less(t, counted.writes.Load()-before, int64(len(content)))
	})
}

func TestTheShellAloneFindsAllLevelsButNoneThatIsPruned(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["no tools"])
	r.put(t, folders.Content{"src/a/.b/new\nline/..c/f": "", "src/a/*/.git/objects/f": "", "src/a/x y/f": "", "src/a/link": "-> .b"})
	require.NoError(t, r.newTransfer(Options{}).visit(t.Context(), "src", func(there place, _ *visit) error {
		l, err := there.at(there.path).list(t.Context(), query{folders: []string{"a"}, deep: true, prune: []string{"x y", ".g*"}})
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"a", "a/*", "a/.b", "a/.b/new\nline", "a/.b/new\nline/..c"}, slices.Collect(maps.Keys(l.folders)))
		return nil
	}))
}

func TestFilesAreComparedInFullThoughReadsAreShort(t *testing.T) {
	t.Parallel()
	for _, perRead := range []int{20_000, packetSize} {
		server := &fakeFiles{listed: infos{fakeInfo{name: "x", size: 100_000}}, data: folders.Noise(1, 100_000), perRead: perRead}
		dest := t.TempDir()
		download := func() Result {
			result, err := server.syncer().Download(t.Context(), "/src", dest, Options{})
			require.NoError(t, err)
			return result
		}
		download()
		require.Equal(t, Result{Unchanged: 1}, download())
		server.data = server.data[:30_000] + "changed" + server.data[30_007:]
		require.Equal(t, 1, download().Files)
	}
}

// fewHandles is a server that does not say how many files it can have open.
type fewHandles struct {
	*fakeFiles
	open atomic.Int64
}

func (f *fewHandles) Fileread(*sftp.Request) (io.ReaderAt, error) {
	if f.open.Add(1) > filesAtOnce {
		return nil, os.ErrInvalid
	}
	return f, nil
}

func (f *fewHandles) Close() error {
	f.open.Add(-1)
	return nil
}

func TestAServerThatStatesNoLimitGetsFewHandlesAndAllBack(t *testing.T) {
	t.Parallel()
	server := &fewHandles{fakeFiles: &fakeFiles{data: "data", perRead: 4}}
	for i := range 3 * filesAtOnce {
		server.listed = append(server.listed, fakeInfo{name: fmt.Sprint(i, "x"), size: 4})
	}
	s := server.syncer()
	s.config.Remote.(*directRemote).handlers.FileGet = server
	result, err := s.Download(t.Context(), "/src", t.TempDir(), Options{})
	require.NoError(t, err)
	require.Equal(t, len(server.listed), result.Files)
	require.Zero(t, server.open.Load())
}

func TestAFileThatCannotBePlacedIsNamedAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["no tools"])
	r.put(t, folders.Content{"dst/b/inside": "old"})
	var files []payload
	for _, name := range []string{"a", "b", "c"} {
		e := &entry{path: name, kind: regular, perm: 0o644, stamp: stamp{size: 3, mtime: time.Now().UnixNano()}}
		files = append(files, payload{entry: e, temp: tempFor(name, e.stamp, newToken()).beside(name), data: []byte("new")})
	}
	err := r.newTransfer(Options{}).visit(t.Context(), "dst", func(there place, _ *visit) error {
		_, err := there.at(there.path).put(t.Context(), files, nil)
		return err
	})
	var failure *fs.PathError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, r.path("dst/b"), failure.Path)
	require.Equal(t, folders.Content{"a": "new", "b/inside": "old", "c": "new"}, folders.Read(t, r.path("dst")))
}

func sftpText(text string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(text)))) + text
}

func TestMalformedSFTPAnswersAreRefused(t *testing.T) {
	t.Parallel()
	const zero, one, most = "\x00\x00\x00\x00", "\x00\x00\x00\x01", "\xff\xff\xff\xff"
	for name, c := range map[string]struct {
		expects, kind byte
		body          string
	}{
		"success in place of data": {fxpData, fxpStatus, zero},
		"a status with no code":    {0, fxpStatus, ""},
		"another kind":             {fxpHandle, fxpData, sftpText("x")},
		"more data than asked for": {fxpData, fxpData, sftpText("12345")},
		"no data":                  {fxpData, fxpData, zero},
		"a length past the end":    {fxpData, fxpData, most},
		"a long handle":            {fxpHandle, fxpHandle, sftpText(strings.Repeat("h", maxHandle+1))},
		"more names than it holds": {fxpName, fxpName, most},
		"a name with a slash":      {fxpName, fxpName, one + sftpText("../x") + zero + zero},
		"endless attributes":       {fxpAttrs, fxpAttrs, "\x80\x00\x00\x00" + most},
	} {
		r := &request{expects: c.expects, unread: 4} // it has no functions, so nothing may be passed on
		require.ErrorIs(t, r.take(c.kind, &fields{rest: []byte(c.body)}), errProtocol, name)
	}
}

func TestAnSFTPPacketOfAnImpossibleLengthFailsAllThatWait(t *testing.T) {
	t.Parallel()
	for _, length := range []string{"\x00\x00\x00\x01", "\xff\xff\xff\xff"} {
		s := newSharedStream(cannedStream{strings.NewReader(length + "e0000"), io.Discard})
		r := &request{unanswered: new(sync.WaitGroup)}
		r.unanswered.Add(1)
		s.expect(r)
		_, err := s.Read(make([]byte, 1))
		require.ErrorIs(t, err, errProtocol)
		require.ErrorIs(t, r.err, errProtocol)
	}
}

func TestAMalformedSFTPPacketFreesABlockedWriter(t *testing.T) {
	t.Parallel()
	near, far := net.Pipe()
	defer closeQuietly(far)
	s := newSharedStream(near)
	go func() { _, _ = io.WriteString(far, "no packet") }()
	_, err := s.Read(make([]byte, 1))
	require.ErrorIs(t, err, errProtocol)
	// Nothing reads the far end, so on an open stream the write would last until its deadline.
	_ = near.SetWriteDeadline(time.Now())
	_, err = near.Write([]byte("request"))
	require.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestAFolderThatCannotBeEnteredDoesNotPassForEmpty(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["no tools"])
	content := folders.Content{"sub/result": "precious"}
	w := r.ways(t, content)[1]
	folders.Write(t, w.to, content)
	require.NoError(t, os.Chmod(w.from+"/sub", 0o644))
	defer func() { require.NoError(t, os.Chmod(w.from+"/sub", 0o755)) }()
	_, err := w.copy(t.Context(), r.Syncer, Options{Mirror: true})
	require.Equal(t, content, folders.Read(t, w.to))
	require.ErrorIs(t, err, fs.ErrPermission)
}

func TestNewFoldersArePrivateUntilTheyGetTheirModes(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["no tools"])
	require.NoError(t, r.newTransfer(Options{}).visit(t.Context(), ".", func(there place, _ *visit) error {
		return there.at(there.path).apply(t.Context(), []step{{action: makeFolder, path: "keys"}})
	}))
	info, err := os.Stat(r.path("keys"))
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}
