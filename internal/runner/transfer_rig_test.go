//go:build unix

package runner

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

var transferred = artifact.Name{Kind: artifact.Storage, Name: "data"}

// transferRig is a transfer between a real sshd and a store.
type transferRig struct {
	transfer
	t        *testing.T
	server   *sshd.Server
	link     *relay.Relay
	stateDir string

	// These are about the machine's own requests.
	intercept atomic.Pointer[s3server.Interceptor]
	requests  atomic.Int64
	putBytes  atomic.Int64

	mu      sync.Mutex
	notices []string
	events  []event.Event
}

func withFolderStore(t *testing.T, config sshd.Config) *transferRig {
	r := &transferRig{t: t, server: sshd.Start(t, config), stateDir: t.TempDir()}
	r.link = relay.Start(t, r.server.Addr, relay.Config{})
	t.Setenv("HOME", folders.New(t, folders.Content{".ssh/known_hosts": r.server.KnownHostsLine(r.link.Addr)}))
	t.Setenv("SSH_AUTH_SOCK", "")
	group := lifecycle.New(func(news event.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, news)
	})
	unused := provider.NewHandle(sandbox.LocalName, func(env provider.Env) (provider.Driver, error) { return local.Open(local.Config{}, env) })
	manager, err := sandbox.NewManager(sandbox.Config{Providers: []provider.Handle{unused}, StateDir: r.stateDir, Signers: []ssh.Signer{r.server.Key}}, group)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(manager.ReleaseAll, manager.Close)) })
	connected, err := manager.Connect(t.Context(), "ssh://"+r.server.User+"@"+r.link.Addr)
	require.NoError(t, err)
	r.transfer = transfer{machine: MachineOf(connected), artifacts: artifact.OpenFolder(r.stateDir), notice: func(text errs.Text) {
		r.notices = append(r.notices, text.String())
	}}
	return r
}

func withBucket(t *testing.T, config sshd.Config) *transferRig {
	testkit.Program(t, "/usr/bin/python3")
	bucket := s3server.Start(t)
	r := withFolderStore(t, config)
	bucket.Through(t, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if !request.URL.Query().Has("X-Amz-Signature") {
			next.ServeHTTP(w, request)
			return
		}
		r.requests.Add(1)
		if !isProbe(request) {
			r.putBytes.Add(request.ContentLength)
		}
		if intercept := r.intercept.Load(); intercept != nil {
			(*intercept)(w, request, next)
		} else {
			next.ServeHTTP(w, request)
		}
	}).Setenv(t)
	var err error
	r.artifacts, err = artifact.Open(r.stateDir, bucket.Location)
	require.NoError(t, err)
	return r
}

func isProbe(request *http.Request) bool {
	return filepath.Base(request.URL.Path) == "probe" || request.Header.Get("Range") == "bytes=0-0"
}

// eachRoute runs a test through the client and directly.
func eachRoute(t *testing.T, config sshd.Config, test func(*testing.T, *transferRig)) {
	t.Run("folder", func(t *testing.T) { test(t, withFolderStore(t, config)) })
	t.Run("bucket", func(t *testing.T) {
		r := withBucket(t, config)
		test(t, r)
		require.Empty(t, r.notices)
		require.NotZero(t, r.requests.Load())
	})
}

// onData intercepts the machine's requests other than its probes.
func (r *transferRig) onData(intercept s3server.Interceptor) {
	r.onAll(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if isProbe(request) {
			next.ServeHTTP(w, request)
		} else {
			intercept(w, request, next)
		}
	})
}

func (r *transferRig) onAll(intercept s3server.Interceptor) { r.intercept.Store(&intercept) }

func (r *transferRig) path(name string) string { return filepath.Join(r.server.Home, name) }

func (r *transferRig) write(dir string, content folders.Content) {
	folders.Write(r.t, r.path(dir), content)
	require.NoError(r.t, r.server.Own())
}

func (r *transferRig) list(dir string) []filesync.File {
	listing, err := r.machine.ListFiles(r.t.Context(), dir, filesync.Options{})
	require.NoError(r.t, err)
	return listing.Files
}

func (r *transferRig) begin() *artifact.Upload {
	upload, err := r.artifacts.Begin(r.t.Context(), transferred, "again")
	require.NoError(r.t, err)
	r.t.Cleanup(upload.Close)
	return upload
}

// publish stores a local folder.
func (r *transferRig) publish(dir string) artifact.Contents {
	upload := r.begin()
	defer upload.Close()
	contents, err := upload.AddLocal(r.t.Context(), dir, nil)
	require.NoError(r.t, err)
	_, err = upload.Commit(r.t.Context(), contents, nil)
	require.NoError(r.t, err)
	return contents
}

// commit returns a local copy of the new version.
func (r *transferRig) commit(upload *artifact.Upload, tree store.Tree) string {
	defer upload.Close()
	version, err := upload.Commit(r.t.Context(), artifact.Contents{Tree: tree}, nil)
	require.NoError(r.t, err)
	contents, err := r.artifacts.Read(r.t.Context(), version)
	require.NoError(r.t, err)
	dir := folders.New(r.t, nil)
	require.NoError(r.t, r.artifacts.Download(r.t.Context(), contents, dir, artifact.DownloadOptions{}))
	return dir
}

// collect stores a folder of the machine, and returns a local copy.
func (r *transferRig) collect(dir string) string {
	upload := r.begin()
	tree, changed, err := r.receive(r.t.Context(), upload, dir, r.list(dir))
	require.NoError(r.t, err)
	require.Empty(r.t, changed)
	return r.commit(upload, tree)
}

func (r *transferRig) lastTransfer() event.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	transfers := slices.DeleteFunc(slices.Clone(r.events), func(news event.Event) bool { return news.Kind != event.Transfer })
	require.NotEmpty(r.t, transfers)
	return transfers[len(transfers)-1]
}

// describeFiles leaves out folders, whose times are not stored.
func describeFiles(t *testing.T, dir string) map[string]string {
	described := folders.Describe(t, dir)
	for name := range described {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.IsDir() {
			delete(described, name)
		}
	}
	return described
}
