package hosts_test

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

const (
	h100     = "NVIDIA H100 80GB HBM3"
	patience = 3 * time.Minute
)

//go:embed testdata/nvidia-smi.sh
var nvidiaSMI []byte

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.Hosts(gpudev.HostsConfig{Timeout: 5 * time.Second}) })
	os.Exit(testkit.Isolated(m.Run))
}

// host is a real sshd with namespaces of its own, and an alias in the tests' ssh_config.
type host struct {
	*sshd.Server
	t     *testing.T
	alias string
	gpus  []string
}

func startHost(t *testing.T, gpus int, config sshd.Config) *host {
	t.Helper()
	config.HostName = "gpu-" + strings.ToLower(rand.Text()[:8])
	h := &host{Server: sshd.Start(t, config), t: t}
	h.alias = h.addAlias(h.Addr, h.User)
	var cards []string
	for i := range gpus {
		h.gpus = append(h.gpus, fmt.Sprintf("GPU-%s-%d", config.HostName[4:], i))
		cards = append(cards, "1|81559|Disabled|"+h100)
	}
	if gpus > 0 {
		require.NoError(t, os.WriteFile(filepath.Join(h.Programs, "nvidia-smi"), nvidiaSMI, 0o755))
		h.setCards(cards...)
	}
	return h
}

// setCards takes each GPU's line for the stand-in, without its UUID.
func (h *host) setCards(cards ...string) {
	text := ""
	for i, card := range cards {
		text += h.gpus[i] + "|" + card + "\n"
	}
	h.tellSMI("cards", text)
}

func (h *host) tellSMI(file, text string) { replaceFile(h.t, filepath.Join(h.Programs, file), text) }

func replaceFile(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	temporary := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	require.NoError(t, os.WriteFile(temporary, []byte(text), 0o644))
	require.NoError(t, os.Rename(temporary, path))
}

func (h *host) addAlias(addr, user string) string {
	alias, ssh := "lab-"+strings.ToLower(rand.Text()[:8]), filepath.Join(os.Getenv("HOME"), ".ssh")
	_, port, _ := net.SplitHostPort(addr)
	known := filepath.Join(ssh, alias+".known")
	replaceFile(h.t, known, h.KnownHostsLine(addr))
	replaceFile(h.t, filepath.Join(ssh, alias+".conf"), fmt.Sprintf(
		"Host %s\nHostName 127.0.0.1\nPort %s\nUser %s\nIdentityFile %s\nUserKnownHostsFile %s\nStrictHostKeyChecking yes\n", alias, port, user, h.KeyFile, known))
	writeConfig.Do(func() { replaceFile(h.t, filepath.Join(ssh, "config"), "Include lab-*.conf\n") })
	return alias
}

var writeConfig sync.Once

// behindRelay returns an alias whose link can fail.
func (h *host) behindRelay() (string, *relay.Relay) {
	link := relay.Start(h.t, h.Addr, relay.Config{})
	return h.addAlias(link.Addr, h.User), link
}

// run is the user's own work on the host, outside any sandbox.
func (h *host) run(script string) string {
	h.t.Helper()
	client, err := gpudev.New(gpudev.Config{StateDir: h.t.TempDir(), NoAttendant: true})
	require.NoError(h.t, err)
	defer func() { require.NoError(h.t, client.Close()) }()
	machine, err := client.Connect(context.Background(), h.alias)
	require.NoError(h.t, err)
	return output(h.t, machine, script)
}

func (h *host) running(pattern string) string {
	return h.run(`for p in /proc/[0-9]*; do tr '\000\n' '  ' <$p/cmdline; echo; done 2>/dev/null | grep -E '` + pattern + `' | sort`)
}

// left lists the host's sandboxes and claims.
func (h *host) left() []string {
	sandboxes, _ := filepath.Glob(filepath.Join(h.Home, ".gpudev-hosts/sandboxes/*"))
	claims, _ := filepath.Glob(filepath.Join(h.Tmp, "gpudev-claim.*"))
	return append(sandboxes, claims...)
}

// newClient has a state folder of its own, as on another computer.
func newClient(t *testing.T, targets ...string) *gpudev.Client {
	return clientWith(t, gpudev.HostsConfig{Targets: targets})
}

func clientWith(t *testing.T, config gpudev.HostsConfig, others ...gpudev.Provider) *gpudev.Client {
	return clientIn(t, t.TempDir(), config, others...)
}

func clientIn(t *testing.T, stateDir string, config gpudev.HostsConfig, others ...gpudev.Provider) *gpudev.Client {
	t.Helper()
	client, err := gpudev.New(gpudev.Config{Providers: append(others, gpudev.Hosts(config)), StateDir: stateDir, NoAttendant: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func reserve(t *testing.T, client *gpudev.Client, spec gpudev.Spec) *gpudev.Sandbox {
	t.Helper()
	spec.ReadyTimeout = cmp.Or(spec.ReadyTimeout, patience)
	sb, err := client.Reserve(t.Context(), spec)
	require.NoError(t, err)
	return sb
}

// queue returns a request that has its place in line.
func queue(t *testing.T, client *gpudev.Client, spec gpudev.Spec) *gpudev.Sandbox {
	t.Helper()
	spec.NoWait = true
	sb := reserve(t, client, spec)
	require.Equal(t, gpudev.StatusQueued, sb.Info().Status)
	return sb
}

func status(t *testing.T, sb *gpudev.Sandbox) gpudev.Status {
	t.Helper()
	info, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	return info.Status
}

func output(t *testing.T, sb *gpudev.Sandbox, script string) string {
	t.Helper()
	result, err := sb.Exec(context.Background(), script)
	require.NoError(t, err)
	return strings.TrimSpace(result.Stdout)
}

func gpusOf(t *testing.T, sb *gpudev.Sandbox) string {
	t.Helper()
	return output(t, sb, `echo "$CUDA_VISIBLE_DEVICES"`)
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(200 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "waiting until %s", what)
	}
}

func awaitEnd(t *testing.T, sb *gpudev.Sandbox) error {
	t.Helper()
	select {
	case <-sb.Done():
	case <-time.After(patience):
		t.Fatal("the sandbox has not ended")
	}
	return sb.Err()
}
