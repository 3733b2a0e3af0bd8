package filesync

import (
	"archive/tar"
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func record(letter, path, link string) string {
	return fmt.Sprintf("%s 755 4 1.5 1.5 7 %s\x00%s\x00", letter, path, link)
}

func listingOf(records ...string) string {
	return "1700000000.5\x00" + record("d", "/src", "") + "/src\x00" + strings.Join(records, "")
}

func archiveOf(headers ...tar.Header) string {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, header := range headers {
		_ = archive.WriteHeader(&header)
		_, _ = archive.Write([]byte("evil")[:header.Size])
	}
	_ = archive.Close()
	return data.String()
}

// sentinel is a destination inside a folder that must stay as it is.
func sentinel(t *testing.T) (dest string, check func()) {
	around := folders.New(t, folders.Content{"dest/": "", "outside/x": "mine"})
	before := folders.Describe(t, around)
	return filepath.Join(around, "dest"), func() {
		for name, now := range folders.Describe(t, around) {
			if text, isLink := strings.CutPrefix(now, "-> "); isLink {
				require.True(t, staysInside(strings.TrimPrefix(name, "dest/"), text), "%s %s", name, now)
			}
			if name != "dest" && !strings.HasPrefix(name, "dest/") {
				require.Equal(t, before[name], now, name)
			}
		}
		require.FileExists(t, filepath.Join(around, "outside/x"))
	}
}

// answering is a sandbox that gives the same answers whatever it is asked.
func answering(listing, archive, realPath string) *Syncer {
	s := New(Config{Remote: &directRemote{home: "/home/u", answer: func(script string) ([]byte, bool) {
		switch {
		case strings.HasSuffix(script, "packed list"):
			return []byte(listing), true
		case strings.Contains(script, "packed send_files"):
			return []byte(archive), true
		case strings.Contains(script, "realpath -mz"):
			return []byte(realPath + "\x00"), true
		}
		return []byte(record("d", "./l", "")), true
	}}})
	s.tools = &tools{gnu: true}
	return s
}

var (
	fileX     = listingOf(record("f", "./x", ""))
	evilFile  = func(name string) tar.Header { return tar.Header{Name: name, Size: 4} }
	linkOut   = tar.Header{Name: "./x", Typeflag: tar.TypeSymlink, Linkname: "../outside"}
	hostility = map[string]struct{ listing, archive, realPath string }{
		"a parent in the listing":      {listing: listingOf(record("f", "./../outside/x", ""))},
		"an absolute path":             {listing: listingOf(record("f", "/outside/x", ""))},
		"a parent as a folder":         {listing: listingOf(record("D", "./..", ""), record("f", "./../x", ""))},
		"a link, then a path under it": {listing: listingOf(record("l", "./l", "../outside"), record("f", "./l/x", "")), realPath: "/src"},
		"a link and a folder of one name": {
			listing: listingOf(record("l", "./l", "../outside"), record("D", "./l", ""), record("f", "./l/x", "")), realPath: "/src",
		},
		"a link that climbs after a name": {listing: listingOf(record("l", "./l", "a/../../outside")), realPath: "/src/../outside"},
		"a parent in the archive":         {listing: fileX, archive: archiveOf(evilFile("../outside/x"))},
		"a link in the archive":           {listing: fileX, archive: archiveOf(linkOut, evilFile("./x/x"))},
		"a hard link in the archive":      {listing: fileX, archive: archiveOf(tar.Header{Name: "./x", Typeflag: tar.TypeLink, Linkname: "../outside/x"})},
	}
)

func TestHostileAnswersWriteNothingOutside(t *testing.T) {
	t.Parallel()
	for name, c := range hostility {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dest, check := sentinel(t)
			result, _ := answering(c.listing, c.archive, c.realPath).Download(t.Context(), "/src", dest, Options{Mirror: true})
			require.Zero(t, result.Files)
			check()
		})
	}
}

func TestListingsPastTheLimitsAreRefused(t *testing.T) {
	t.Parallel()
	for _, path := range []string{strings.Repeat("a/", maxDepth) + "a", strings.Repeat("a", maxPath+1)} {
		_, err := answering(listingOf(record("f", path, "")), "", "").Download(t.Context(), "/src", t.TempDir(), Options{})
		require.ErrorIs(t, err, errs.ErrInvalid)
	}
	full := &listing{count: maxEntries}
	require.ErrorIs(t, full.add(&entry{path: "one more"}), errs.ErrInvalid)
}

func TestDownloadDoesNotWriteThroughALinkInTheDestination(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.put(t, folders.Content{"src/sub/x": "evil", "src/file": "evil"})
		dest, check := sentinel(t)
		folders.Write(t, dest, folders.Content{"sub": "-> ../outside", "file": "-> ../outside/x", "extra": "-> ../outside"})
		_, err := r.Download(t.Context(), "src", dest, Options{Mirror: true})
		require.NoError(t, err)
		require.Equal(t, folders.Content{"sub/x": "evil", "file": "evil"}, folders.Read(t, dest))
		check()
	})
}

// fakeFiles is an SFTP server whose folder /src lists whatever it is told to.
type fakeFiles struct {
	listed  []fs.FileInfo
	data    string
	perRead int
}

type fakeInfo struct {
	name string
	mode fs.FileMode
	size int64
}

func (i fakeInfo) Name() string       { return i.name }
func (i fakeInfo) Size() int64        { return i.size }
func (i fakeInfo) Mode() fs.FileMode  { return i.mode | 0o755 }
func (i fakeInfo) ModTime() time.Time { return time.Unix(1e9, 0) }
func (i fakeInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fakeInfo) Sys() any           { return nil }

type infos []fs.FileInfo

func (all infos) ListAt(into []fs.FileInfo, offset int64) (int, error) {
	return copy(into, all[min(int(offset), len(all)):]), io.EOF
}

func (f *fakeFiles) Filelist(r *sftp.Request) (sftp.ListerAt, error) {
	switch {
	case r.Method == "List" && r.Filepath == "/src":
		return infos(f.listed), nil
	case r.Method == "List":
		return infos{fakeInfo{name: "x", size: 4}}, nil
	case r.Method == "Readlink" && r.Filepath == "/src/l":
		return infos{fakeInfo{name: "../outside"}}, nil
	case r.Method == "Readlink":
		return nil, os.ErrInvalid
	case strings.HasSuffix(r.Filepath, "x"):
		return infos{fakeInfo{name: "x", size: f.listed[len(f.listed)-1].Size()}}, nil
	}
	return infos{fakeInfo{name: "src", mode: fs.ModeDir}}, nil
}

func (f *fakeFiles) Fileread(*sftp.Request) (io.ReaderAt, error) { return f, nil }

func (f *fakeFiles) ReadAt(p []byte, offset int64) (int, error) {
	return strings.NewReader(f.data).ReadAt(p[:min(len(p), f.perRead)], offset)
}

func (f *fakeFiles) syncer() *Syncer {
	s := New(Config{Remote: &directRemote{home: "/home/u", handlers: &sftp.Handlers{FileGet: f, FileList: f}}})
	s.tools = new(tools)
	return s
}

func TestHostileSFTPListingsWriteNothingOutside(t *testing.T) {
	t.Parallel()
	for _, listed := range []infos{
		{fakeInfo{name: "../outside/x", size: 4}},
		{fakeInfo{name: "/outside/x", size: 4}},
		{fakeInfo{name: "a/..", mode: fs.ModeDir}},
		{fakeInfo{name: "/", mode: fs.ModeDir}},
		{fakeInfo{name: "l", mode: fs.ModeSymlink}, fakeInfo{name: "l/x", size: 4}},
		{fakeInfo{name: "l", mode: fs.ModeSymlink}, fakeInfo{name: "l", mode: fs.ModeDir, size: 4}},
	} {
		dest, check := sentinel(t)
		server := &fakeFiles{listed: listed, data: "evil", perRead: 4}
		if _, err := server.syncer().Download(t.Context(), "/src", dest, Options{}); err != nil {
			require.ErrorIs(t, err, errProtocol)
		}
		check()
	}
}

func TestShortReadsGiveTheWholeFileOrAnError(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1000, 100_000, smallFile + 1} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			server := &fakeFiles{listed: infos{fakeInfo{name: "x", size: int64(size)}}, data: folders.Noise(1, size), perRead: 20_000}
			dest := t.TempDir()
			_, err := server.syncer().Download(t.Context(), "/src", dest, Options{})
			require.NoError(t, err)
			require.Equal(t, folders.Content{"x": folders.Digest(server.data)}, folders.Read(t, dest))
			data, err := server.syncer().ReadFile(t.Context(), "/src/x")
			require.NoError(t, err)
			require.Equal(t, folders.Digest(server.data), folders.Digest(string(data)))

			early := &fakeFiles{listed: server.listed, data: server.data[:size/2], perRead: packetSize}
			dest = t.TempDir()
			_, err = early.syncer().Download(t.Context(), "/src", dest, Options{})
			require.Error(t, err)
			require.Empty(t, folders.Read(t, dest))
			_, err = early.syncer().ReadFile(t.Context(), "/src/x")
			require.Error(t, err)
		})
	}
}

func FuzzReadListing(f *testing.F) {
	for _, c := range hostility {
		f.Add(c.listing)
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := readListing(bufio.NewReader(strings.NewReader(text)), query{folders: []string{"."}})
		if err != nil {
			return
		}
		for dir, children := range l.folders {
			for _, e := range children {
				require.True(t, fs.ValidPath(strings.ToValidUTF8(e.path, "?")) && e.path != ".", "%q", e.path)
				require.Equal(t, dir, parent(e.path))
				require.GreaterOrEqual(t, e.size, int64(0))
				require.Equal(t, e.perm.Perm(), e.perm)
			}
		}
	})
}

func FuzzReadArchive(f *testing.F) {
	for _, c := range hostility {
		f.Add(c.archive)
	}
	f.Add(archiveOf(evilFile("./x")) + record("f", "./x", ""))
	f.Fuzz(func(t *testing.T, text string) {
		asked := []*entry{{path: "x", stamp: stamp{size: 4}}, {path: "a/b", stamp: stamp{size: 1}}}
		contents, err := readArchive(bufio.NewReader(strings.NewReader(text)), asked)
		require.Equal(t, err == nil, len(contents) == len(asked))
		for i, c := range contents {
			require.Equal(t, c.whole, int64(len(c.data)) == asked[i].size)
		}
	})
}
