package filesync

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestMain(m *testing.M) {
	testkit.Parallel(16)
	// An upload reads git's settings, which must not be the user's.
	for name, value := range map[string]string{"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.DevNull, "XDG_CONFIG_HOME": os.DevNull} {
		_ = os.Setenv(name, value)
	}
	os.Exit(m.Run())
}

// rig is a sandbox whose home folder the test can see.
type rig struct {
	*Syncer
	home   string
	server *sshd.Server // nil without SSH
	link   *relay.Relay
}

// servers differ in the path that the probe chooses.
var servers = map[string]sshd.Config{
	"gnu":      {Noisy: true},
	"slim":     {Without: []string{"zstd", "perl"}},
	"busybox":  {Busybox: true},
	"no tools": {NoTools: true},
}

// eachPath runs a test against OpenSSH on every path, and without SSH on this machine's own.
func eachPath(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for name, config := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, overSSH(t, config))
		})
	}
	eachDirect(t, test)
}

func eachDirect(t *testing.T, test func(*testing.T, *rig)) {
	for name, sftpOnly := range map[string]bool{"direct": false, "direct sftp": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, direct(t, sftpOnly))
		})
	}
}

func overSSH(t *testing.T, config sshd.Config) *rig {
	server := sshd.Start(t, config)
	r := &rig{home: server.Home, server: server, link: relay.Start(t, server.Addr, relay.Config{})}
	r.Syncer = r.connect(t, t.TempDir())
	return r
}

// connect stands for a new process: it shares nothing with the others but the ledger's folder.
func (r *rig) connect(t *testing.T, ledgerDir string) *Syncer {
	keys := sshkeys.NewRing([]ssh.Signer{r.server.Key}, "")
	host := remote.New(remote.Config{Access: r.server.Access(r.link.Addr), Keys: keys, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { require.NoError(t, host.Close()) })
	syncer := New(Config{Remote: OverSSH(host), LedgerDir: ledgerDir})
	syncer.writerWait = 0
	return syncer
}

// noticeSilenceAfter must be called before the first transfer.
func (r *rig) noticeSilenceAfter(t *testing.T, silence time.Duration) {
	t.Cleanup(sshconn.Shorten(r.link.Addr, silence))
}

// put writes into the home folder, as the user.
func (r *rig) put(t testing.TB, content folders.Content) {
	folders.Write(t, r.home, content)
	if r.server != nil {
		require.NoError(t, r.server.Own())
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.home, name) }

func direct(t *testing.T, sftpOnly bool) *rig {
	if runtime.GOOS == "windows" {
		t.Skip("a sandbox is never Windows")
	}
	home := folders.New(t, nil)
	syncer := New(Config{Remote: &directRemote{home: home}, LedgerDir: t.TempDir()})
	syncer.writerWait = 0
	found, err := syncer.probe(t.Context())
	require.NoError(t, err)
	found.gnu = found.gnu && !sftpOnly
	return &rig{Syncer: syncer, home: home}
}

// directRemote runs this machine's sh, and an SFTP server in this process.
type directRemote struct {
	home    string
	scripts atomic.Int64
	// answer, if set, may replace a script's output.
	answer func(script string) (output []byte, replaced bool)
	// handlers, if set, replace the file system behind SFTP.
	handlers *sftp.Handlers
}

func (r *rig) direct() *directRemote { return r.config.Remote.(*directRemote) }

func (d *directRemote) Home(context.Context) (string, error) { return d.home, nil }

func (d *directRemote) Open(ctx context.Context, _ bool, script string) (Stream, error) {
	d.scripts.Add(1)
	if d.answer != nil {
		if output, replaced := d.answer(script); replaced {
			return cannedStream{bytes.NewReader(output), io.Discard}, nil
		}
	}
	s := &processStream{cmd: exec.CommandContext(ctx, "sh", "-c", script)}
	s.cmd.Dir, s.cmd.Stderr, s.cmd.WaitDelay = d.home, &s.stderr, time.Second
	s.cmd.Env = []string{"HOME=" + d.home, "PATH=" + os.Getenv("PATH")}
	s.WriteCloser, _ = s.cmd.StdinPipe()
	s.ReadCloser, _ = s.cmd.StdoutPipe()
	s.wait = sync.OnceValue(s.cmd.Wait)
	return s, s.cmd.Start()
}

func (d *directRemote) SFTP(context.Context, bool) (io.ReadWriteCloser, error) {
	near, far := net.Pipe()
	var server interface{ Serve() error }
	if d.handlers != nil {
		server = sftp.NewRequestServer(far, *d.handlers)
	} else {
		server, _ = sftp.NewServer(far)
	}
	go func() { _ = server.Serve() }()
	return near, nil
}

type processStream struct {
	io.WriteCloser
	io.ReadCloser
	cmd    *exec.Cmd
	stderr bytes.Buffer
	wait   func() error
}

func (s *processStream) CloseWrite() error { return s.WriteCloser.Close() }

func (s *processStream) Wait() error {
	err := s.wait()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		return &remote.ExitError{Code: exit.ExitCode(), Stderr: s.stderr.String()}
	}
	return err
}

func (s *processStream) Close() error {
	closeQuietly(s.WriteCloser)
	closeQuietly(s.ReadCloser)
	return s.wait()
}

type cannedStream struct {
	io.Reader
	io.Writer
}

func (cannedStream) Close() error      { return nil }
func (cannedStream) CloseWrite() error { return nil }
func (cannedStream) Wait() error       { return nil }

// way copies in one direction, between folders that the test can see.
type way struct {
	name     string
	from, to string
	copy     func(ctx context.Context, s *Syncer, options Options) (Result, error)
}

// ways returns an upload and a download of the same content, into folders that do not exist yet.
func (r *rig) ways(t *testing.T, content folders.Content) []way {
	source, copied := folders.New(t, content), filepath.Join(folders.New(t, nil), "copy")
	folders.Write(t, r.path("source"), content)
	r.put(t, folders.Content{"source/": ""})
	return []way{
		{"upload", source, r.path("copy"), func(ctx context.Context, s *Syncer, o Options) (Result, error) {
			return s.Upload(ctx, source, "copy", o)
		}},
		{"download", r.path("source"), copied, func(ctx context.Context, s *Syncer, o Options) (Result, error) {
			return s.Download(ctx, "source", copied, o)
		}},
	}
}

// eachWay runs a test as an upload and as a download.
func (r *rig) eachWay(t *testing.T, content folders.Content, test func(t *testing.T, w way, sync func(Options) Result)) {
	for _, w := range r.ways(t, content) {
		t.Run(w.name, func(t *testing.T) {
			test(t, w, func(options Options) Result {
				t.Helper()
				r.put(t, nil)
				result, err := w.copy(t.Context(), r.Syncer, options)
				require.NoError(t, err)
				return result
			})
		})
	}
}
