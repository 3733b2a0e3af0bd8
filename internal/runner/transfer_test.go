//go:build unix

package runner

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// twoRequests is more than the script puts in one.
const twoRequests = 5 * store.PieceSize

func variedFiles() folders.Content {
	content := folders.Content{
		"weights": folders.Noise(1, store.PieceSize+5), "empty": "", "twin/a": "same", "twin/b": "same", "odd \xff\n'name": "odd", "bin/run": "#!/bin/sh",
	}
	for i := range 300 {
		content["many/"+strconv.Itoa(i)] = strconv.Itoa(i)
	}
	return content
}

func TestStoredFilesReachAMachineWithTheirModesAndTimesAndAreSentOnce(t *testing.T) {
	eachRoute(t, sshd.Config{Noisy: true}, func(t *testing.T, r *transferRig) {
		r.write(".", folders.Content{"json.py": "raise SystemExit('this is not the standard library')"})
		source := folders.New(t, variedFiles())
		folders.Write(t, source, folders.Content{"hollow/": ""})
		require.NoError(t, os.Chmod(filepath.Join(source, "bin/run"), 0o555))
		require.NoError(t, os.Chtimes(filepath.Join(source, "weights"), time.Time{}, time.Unix(1e9, 0)))
		contents := r.publish(source)

		require.NoError(t, r.send(t.Context(), contents, "~/in/deep", false))
		assert.Equal(t, describeFiles(t, source), describeFiles(t, r.path("in/deep")))
		assert.DirExists(t, r.path("in/deep/hollow"))
		assert.Contains(t, r.lastTransfer().Message.String(), "306 files")
		assert.Less(t, r.requests.Load(), int64(10), "small files share requests")

		r.write("in/deep", folders.Content{"twin/a": "sane", "extra": "stays"})
		require.NoError(t, r.send(t.Context(), contents, "in/deep", false))
		assert.Contains(t, r.lastTransfer().Message.String(), "1 file, 4 B, 305 unchanged")
		folders.Write(t, source, folders.Content{"extra": "stays"})
		assert.Equal(t, folders.Read(t, source), folders.Read(t, r.path("in/deep")))
	})
}

func TestAMirrorRemovesAllElseAndWritesThroughNoLink(t *testing.T) {
	eachRoute(t, sshd.Config{}, func(t *testing.T, r *transferRig) {
		wanted := folders.Content{"was-link/a": "a", "was-folder": "b", "was-file/c": "c", "kept/d": "d"}
		contents := r.publish(folders.New(t, wanted))
		r.write(".", folders.Content{
			"outside/a": "mine", "ckpt/was-link": "-> ../outside", "ckpt/was-folder/x/y": "y", "ckpt/was-file": "z", "ckpt/kept/old": "old",
			"ckpt/kept/d": "-> ../../outside/a", "ckpt/latest": "-> ../outside",
		})
		require.ErrorIs(t, r.send(t.Context(), contents, "ckpt", false), errs.ErrInvalid)
		require.ErrorIs(t, r.send(t.Context(), contents, ".", true), errs.ErrInvalid)

		require.NoError(t, r.send(t.Context(), contents, "ckpt", true))
		assert.Equal(t, wanted, folders.Read(t, r.path("ckpt")))
		require.NoError(t, r.send(t.Context(), artifact.Contents{}, "ckpt", true))
		assert.Empty(t, folders.Read(t, r.path("ckpt")))
		assert.Equal(t, folders.Content{"a": "mine"}, folders.Read(t, r.path("outside")))
	})
}

func TestADamagedObjectLeavesNoWrongFileOnTheMachine(t *testing.T) {
	eachRoute(t, sshd.Config{}, func(t *testing.T, r *transferRig) {
		contents := r.publish(folders.New(t, folders.Content{"weights": folders.Noise(1, store.PieceSize+5)}))
		last, blobs := contents.Tree[0].Pieces[1], r.artifacts.Blobs()
		for name, damage := range map[string]func() error{
			"other bytes": func() error { return blobs.Put(t.Context(), last.Object, []byte("wrong")) },
			"cut short":   func() error { return blobs.Put(t.Context(), last.Object, []byte("w")) },
			"missing":     func() error { return blobs.Delete(t.Context(), last.Object) },
		} {
			require.NoError(t, damage())
			err := r.send(t.Context(), contents, "in", false)
			require.ErrorIs(t, err, store.ErrDamaged, name)
			assert.ErrorContains(t, err, "weights")
			assert.NoFileExists(t, r.path("in/weights"), name)
		}
	})
}

func TestAFullDiskOnTheMachineIsNamed(t *testing.T) {
	eachRoute(t, sshd.Config{SmallDisk: 1 << 20}, func(t *testing.T, r *transferRig) {
		err := r.send(t.Context(), r.publish(folders.New(t, folders.Content{"weights": folders.Noise(1, 6<<20)})), "small", false)
		require.ErrorIs(t, err, syscall.ENOSPC)
		assert.ErrorContains(t, err, "disk is full")
		assert.NoError(t, r.send(t.Context(), r.publish(folders.New(t, folders.Content{"fits": folders.Noise(2, 800<<10)})), "small", false))
	})
}

func TestAMachinesFilesAreStoredAndThenOnlyTheirNewPieces(t *testing.T) {
	eachRoute(t, sshd.Config{}, func(t *testing.T, r *transferRig) {
		r.write("out", variedFiles())
		require.NoError(t, os.Chmod(r.path("out/bin/run"), 0o700))
		assert.Equal(t, describeFiles(t, r.path("out")), describeFiles(t, r.collect("out")))

		r.putBytes.Store(0)
		r.write("out", folders.Content{"weights": folders.Noise(1, store.PieceSize) + "new end"})
		assert.Equal(t, describeFiles(t, r.path("out")), describeFiles(t, r.collect("out")))
		assert.LessOrEqual(t, r.putBytes.Load(), int64(len("new end")))
		left, _ := filepath.Glob(filepath.Join(r.stateDir, "uploads", "scratch", "*"))
		assert.Empty(t, left)
	})
}

func TestFilesThatChangedSinceTheListingAreLeftOutButALogIsCut(t *testing.T) {
	eachRoute(t, sshd.Config{}, func(t *testing.T, r *transferRig) {
		r.write("out", folders.Content{"steady": "1", "sub/gone": "2", "rewritten": "3", "log": "4"})
		files := r.list("out")
		files[0].Log = true
		require.NoError(t, os.Remove(r.path("out/sub/gone")))
		r.write("out", folders.Content{"rewritten": "33", "log": "44"})

		upload := r.begin()
		tree, changed, err := r.receive(t.Context(), upload, "out", files)
		require.NoError(t, err)
		assert.Equal(t, []string{"rewritten", "sub/gone"}, changed)
		assert.Equal(t, folders.Content{"steady": "1", "log": "4"}, folders.Read(t, r.commit(upload, tree)))
	})
}

func TestAFileDeletedOnItsWayToTheBucketArrivesAndOneRewrittenDoesNot(t *testing.T) {
	r := withBucket(t, sshd.Config{})
	r.write("out", folders.Content{"deleted": "1", "a-rewritten": "same", "b-twin": "same", "disguised": "3"})
	files := r.list("out")
	var first sync.Once
	r.onData(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		first.Do(func() {
			assert.NoError(t, os.Remove(r.path("out/deleted")))
			assert.NoError(t, os.WriteFile(r.path("out/a-rewritten"), []byte("other"), 0o644))
			assert.NoError(t, os.WriteFile(r.path("out/disguised"), []byte("4"), 0o644))
			assert.NoError(t, os.Chtimes(r.path("out/disguised"), time.Time{}, time.Unix(0, files[3].Modified)))
			panic(http.ErrAbortHandler)
		})
		next.ServeHTTP(w, request)
	})
	upload := r.begin()
	tree, changed, err := r.receive(t.Context(), upload, "out", files)
	require.NoError(t, err)
	assert.Equal(t, []string{"a-rewritten", "disguised"}, changed)
	assert.Equal(t, folders.Content{"deleted": "1", "b-twin": "same"}, folders.Read(t, r.commit(upload, tree)))
}

func TestAMachineThatCannotUseTheBucketGoesThroughTheClientWithOneNotice(t *testing.T) {
	forbid := func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, request.Body)
		http.Error(w, "<Error><Code>AccessDenied</Code>"+request.URL.String()+"</Error>", http.StatusForbidden)
	}
	for name, test := range map[string]struct {
		config  sshd.Config
		prepare func(*transferRig)
		reason  string
	}{
		"no python": {sshd.Config{Busybox: true}, func(*transferRig) {}, "has no python3"},
		"no route": {sshd.Config{}, func(r *transferRig) {
			r.onAll(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
		}, "cannot use s3://"},
		"forbidden":       {sshd.Config{}, func(r *transferRig) { r.onAll(forbid) }, "HTTP 403 AccessDenied"},
		"forbidden later": {sshd.Config{}, func(r *transferRig) { r.onData(forbid) }, "HTTP 403 AccessDenied"},
		"a proxy that answers for the bucket": {sshd.Config{}, func(r *transferRig) {
			r.onAll(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				_, _ = io.WriteString(w, "please log in")
			})
		}, "does not match its hash"},
	} {
		t.Run(name, func(t *testing.T) {
			r, content := withBucket(t, test.config), folders.Content{"a": "one", "b/c": "two"}
			test.prepare(r)
			require.NoError(t, r.send(t.Context(), r.publish(folders.New(t, content)), "work", false))
			asked := r.requests.Load()
			assert.Equal(t, content, folders.Read(t, r.collect("work")))
			assert.Equal(t, asked, r.requests.Load(), "the machine is not asked again")
			require.Len(t, r.notices, 1)
			assert.Contains(t, r.notices[0], test.reason)
			assert.NotContains(t, r.notices[0], "X-Amz")
		})
	}
}

func TestDirectTransfersOutlastExpiredURLsBusyServersAndLostLinks(t *testing.T) {
	r, content := withBucket(t, sshd.Config{}), folders.Content{"weights": folders.Noise(1, 100<<10)}
	var seen atomic.Int64
	r.onData(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		switch seen.Add(1) {
		case 1:
			_, _ = io.Copy(io.Discard, request.Body)
			http.Error(w, "<Code>ExpiredToken</Code>", http.StatusBadRequest)
		case 2:
			http.Error(w, "<Code>SlowDown</Code>", http.StatusServiceUnavailable)
		case 3:
			w.Header().Set("Content-Length", strconv.Itoa(100<<10))
			w.WriteHeader(map[string]int{http.MethodGet: http.StatusPartialContent, http.MethodPut: http.StatusBadGateway}[request.Method])
			_, _ = io.WriteString(w, "cut off")
		case 4:
			_, _ = io.Copy(io.Discard, request.Body)
			r.link.Cut()
			<-request.Context().Done() // the script ends with its link
		default:
			next.ServeHTTP(w, request)
		}
	})
	r.write("out", content)
	copied := r.collect("out")
	assert.Equal(t, folders.Read(t, r.path("out")), folders.Read(t, copied))

	seen.Store(0)
	require.NoError(t, r.send(t.Context(), r.publish(copied), "in", false))
	assert.Equal(t, folders.Read(t, copied), folders.Read(t, r.path("in")))
	assert.Empty(t, r.notices)
}

// holdBack keeps the machine's requests that match waiting, and returns a channel that is closed once one has ended.
func (r *transferRig) holdBack(match func(*http.Request) bool) (held, ended <-chan struct{}) {
	holding, ending := make(chan struct{}), make(chan struct{})
	hold, end := sync.OnceFunc(func() { close(holding) }), sync.OnceFunc(func() { close(ending) })
	r.onData(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if !match(request) {
			next.ServeHTTP(w, request)
			return
		}
		_, _ = io.Copy(io.Discard, request.Body)
		hold()
		<-request.Context().Done()
		end()
	})
	return holding, ending
}

// cancelWhen ends a context once a request is held and ready says so.
func cancelWhen(t *testing.T, held <-chan struct{}, ready func() bool) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		select {
		case <-held:
		case <-ctx.Done():
		}
		for ctx.Err() == nil && !ready() {
			time.Sleep(20 * time.Millisecond)
		}
	}()
	return ctx
}

func TestACancelledUploadEndsItsScriptAndIsResumed(t *testing.T) {
	r := withBucket(t, sshd.Config{})
	r.write("out", folders.Content{"weights": folders.Noise(1, twoRequests)})
	held, ended := r.holdBack(func(request *http.Request) bool { return request.ContentLength == store.PieceSize })
	upload := r.begin()
	prefix := upload.Prefix()
	_, _, err := r.receive(cancelWhen(t, held, func() bool {
		objects, _ := r.artifacts.Blobs().List(t.Context(), prefix)
		return slices.ContainsFunc(objects, func(object blob.Info) bool { return strings.HasPrefix(object.Key, prefix+"sent-") })
	}), upload, "out", r.list("out"))
	require.ErrorIs(t, err, context.Canceled)
	<-ended
	upload.Close()

	r.intercept.Store(nil)
	r.putBytes.Store(0)
	assert.Equal(t, folders.Read(t, r.path("out")), folders.Read(t, r.collect("out")))
	assert.EqualValues(t, store.PieceSize, r.putBytes.Load())
}

func TestACancelledDownloadEndsItsScriptAndIsResumed(t *testing.T) {
	r := withBucket(t, sshd.Config{})
	source := folders.New(t, folders.Content{"weights": folders.Noise(1, store.PieceSize+5)})
	contents := r.publish(source)
	isLast := func(request *http.Request) bool { return request.Header.Get("Range") == "bytes=0-4" }
	held, ended := r.holdBack(isLast)
	err := r.send(cancelWhen(t, held, func() bool {
		names, _ := fs.Glob(os.DirFS(r.path("in")), "*")
		return slices.ContainsFunc(names, func(name string) bool {
			info, err := os.Stat(r.path("in/" + name))
			return err == nil && info.Size() == store.PieceSize
		})
	}), contents, "in", false)
	require.ErrorIs(t, err, context.Canceled)
	<-ended
	assert.NoFileExists(t, r.path("in/weights"))

	r.onData(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		assert.True(t, isLast(request), "the first piece is fetched again")
		next.ServeHTTP(w, request)
	})
	require.NoError(t, r.send(t.Context(), contents, "in", false))
	assert.Equal(t, folders.Read(t, source), folders.Read(t, r.path("in")))
}

func TestAnUploadThatAProxySwallowsGoesThroughTheClient(t *testing.T) {
	r, content := withBucket(t, sshd.Config{}), folders.Content{"a": "one"}
	r.onAll(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		w.Header().Set("ETag", `"as a bucket would"`)
		_, _ = io.Copy(io.Discard, request.Body)
	})
	r.write("out", content)
	assert.Equal(t, content, folders.Read(t, r.collect("out")))
	require.Len(t, r.notices, 1)
	assert.Contains(t, r.notices[0], "does not arrive")
}

func TestABodyThatIsDamagedOnItsWayToTheBucketIsSentAgain(t *testing.T) {
	r, content := withBucket(t, sshd.Config{}), folders.Content{"a": "one", "weights": folders.Noise(1, store.PieceSize+5)}
	var first sync.Once
	r.onData(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		first.Do(func() {
			body, err := io.ReadAll(request.Body)
			assert.NoError(t, err)
			body[0]++
			request.Body = io.NopCloser(bytes.NewReader(body))
		})
		next.ServeHTTP(w, request)
	})
	r.write("out", content)
	assert.Equal(t, folders.Read(t, r.path("out")), folders.Read(t, r.collect("out")))
	assert.Empty(t, r.notices)
}
