package runscript

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

const (
	patience, tick = time.Minute, 50 * time.Millisecond
	// A test that sits out this grace hangs.
	longGrace = time.Hour
)

func TestMain(m *testing.M) {
	testkit.Parallel(8)
	os.Exit(m.Run())
}

// rig is one run folder and one working folder on a server.
type rig struct {
	*testing.T
	host         *remote.Host
	server       *sshd.Server
	runDir, work string
}

// onEachShell runs a test where commands run under bash, dash and busybox.
func onEachShell(t *testing.T, test func(*testing.T, *sshd.Server)) {
	t.Parallel()
	for name, config := range map[string]sshd.Config{
		"bash": {}, "dash": {Shell: "sh", Without: []string{"bash"}}, "busybox": {Busybox: true},
	} {
		t.Run(name, func(t *testing.T) {
			if t.Parallel(); name != "bash" {
				testkit.ReleaseOnly(t)
			}
			test(t, sshd.Start(t, config))
		})
	}
}

func newRig(t *testing.T, server *sshd.Server) rig {
	t.Helper()
	return rigIn(t, server, server.Home)
}

func rigIn(t *testing.T, server *sshd.Server, parent string) rig {
	t.Helper()
	name := filepath.Base(filepath.Dir(t.TempDir())) + filepath.Base(t.TempDir())
	r := rig{T: t, server: server, runDir: filepath.Join(parent, "it's "+name), work: filepath.Join(server.Home, name)}
	r.host = r.connect()
	r.sh("mkdir " + name)
	return r
}

func (r rig) connect() *remote.Host {
	access := r.server.Access(r.server.Addr)
	access.RunDir = r.runDir
	host := remote.New(remote.Config{Access: access, Keys: sshkeys.NewRing([]ssh.Signer{r.server.Key}, "")})
	r.Cleanup(func() { _ = host.Close() })
	return host
}

func (r rig) sh(script string) string {
	r.Helper()
	var out strings.Builder
	require.NoError(r, r.host.ControlTo(r.Context(), script, &out))
	return out.String()
}

func (r rig) spawn(script string, env ...string) {
	r.Helper()
	require.NoError(r, r.host.Spawn(r.Context(), JobID, remote.Request{Script: script, Dir: r.work, Env: env}))
}

func (r rig) start(config Config, env ...string) { r.spawn(Job(r.runDir, config), env...) }

func (r rig) write(name, text string) {
	require.NoError(r, os.WriteFile(filepath.Join(r.work, name), []byte(text), 0o755))
}

func (r rig) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.work, name))
	return string(text)
}

func (r rig) until(done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(tick) {
		require.True(r, time.Now().Before(deadline), "it never happened")
	}
}

func (r rig) await(name string) {
	r.Helper()
	r.until(func() bool { return r.read(name) != "" })
}

func (r rig) parse(script string) Status {
	r.Helper()
	status, err := ParseStatus(r.sh(script))
	require.NoError(r, err)
	return status
}

func (r rig) status() Status { return r.parse(PrintStatus(r.runDir)) }

func (r rig) follow() (stdout, stderr string, err error) {
	r.Helper()
	var out, errOut strings.Builder
	over, err := r.host.Follow(r.Context(), &remote.Follower{ID: JobID, Stdout: remote.Log{To: &out}, Stderr: remote.Log{To: &errOut}})
	require.True(r, over, err)
	return out.String(), errOut.String(), err
}

func (r rig) code() int {
	r.Helper()
	_, _, err := r.follow()
	if err == nil {
		return 0
	}
	var exit *remote.ExitError
	require.ErrorAs(r, err, &exit)
	return exit.Code
}

func (r rig) releaseAt() string {
	return strings.TrimSpace(r.sh(Read(r.runDir, "release-at", 0, NoLimit)))
}

// keepers lists the processes of this run folder's keeper.
func (r rig) keepers() []string {
	return strings.Fields(r.sh(`for p in $(grep -l 'gpudev-[k]eeper' /proc/[0-9]*/cmdline); do grep -l ` + filepath.Base(r.work) + ` "$p"; done 2>/dev/null; :`))
}
