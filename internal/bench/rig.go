package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// rig is the server, the links to it, and the files of one run.
type rig struct {
	ctx     context.Context
	repeats int
	shrink  int // divides the sizes of the store's rows
	report  report

	dir        string // the client's files, which the server's user may read
	server     *sshd.Server
	links      links
	knownHosts string
	sandboxes  map[link]*gpudev.Sandbox
	names      int
	cleanups   []func()
}

func (r *rig) start(server sshd.Config) (err error) {
	for _, program := range []string{"ssh", "rsync", "cp", "sync"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w; install it", err)
		}
	}
	if r.server, err = sshd.Launch(server); err != nil {
		return err
	}
	r.later(r.server.Stop)
	if r.dir, err = os.MkdirTemp("", "gpudev-bench-"); err != nil {
		return err
	}
	r.later(func() { removeAll(r.dir); removeAll(r.server.Home) })
	var dismiss func()
	if r.links, dismiss, err = ask[links](context.WithoutCancel(r.ctx), linksRole, r.server.Addr); err != nil {
		return err
	}
	r.later(dismiss)

	var trusted strings.Builder
	for _, addr := range r.links.Addrs {
		trusted.WriteString(r.server.KnownHostsLine(addr))
	}
	r.knownHosts = filepath.Join(os.Getenv("HOME"), ".ssh", "known_hosts")
	r.sandboxes = map[link]*gpudev.Sandbox{}
	others, _ := os.ReadFile(r.knownHosts) // another rig's, if there is one
	return errors.Join(os.Chmod(r.dir, 0o755), os.MkdirAll(filepath.Dir(r.knownHosts), 0o700),
		os.WriteFile(r.knownHosts, append(others, trusted.String()...), 0o600))
}

func (r *rig) later(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *rig) close() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
}

// newPath returns an unused name in a folder.
func (r *rig) newPath(dir string) string {
	r.names++
	return filepath.Join(dir, strconv.Itoa(r.names))
}

func newClient(key ssh.Signer, stateDir string, from gpudev.Provider) (*gpudev.Client, error) {
	return gpudev.New(gpudev.Config{Providers: []gpudev.Provider{from}, Signers: []ssh.Signer{key}, StateDir: stateDir})
}

// client is closed at the end of the run.
func (r *rig) client(stateDir string, from gpudev.Provider) (*gpudev.Client, error) {
	client, err := newClient(r.server.Key, stateDir, from)
	if err == nil {
		r.later(func() { _ = client.Close() })
	}
	return client, err
}

func localProvider() gpudev.Provider { return gpudev.Local(gpudev.LocalConfig{}) }

func (r *rig) target(over link) string { return r.server.User + "@" + r.links.Addrs[over] }

// warm connects over links, and uses each for commands and for a transfer.
func (r *rig) warm(ways ...link) error {
	for _, over := range ways {
		if r.sandboxes[over] != nil {
			continue
		}
		sb, err := r.connect(over)
		if err != nil {
			return err
		}
		r.sandboxes[over] = sb
		if err := warmUp(r.ctx, sb); err != nil {
			return err
		}
	}
	return nil
}

func warmUp(ctx context.Context, sb *gpudev.Sandbox) error {
	for range 3 {
		if _, err := sb.Exec(ctx, "true"); err != nil {
			return err
		}
	}
	return sb.WriteFile(ctx, "warm-up", make([]byte, 5<<20), 0)
}

func (r *rig) connect(over link) (*gpudev.Sandbox, error) {
	from := localProvider()
	if over == tunnelled {
		var err error
		if from, err = r.tunnelProvider(); err != nil {
			return nil, err
		}
	}
	client, err := r.client(r.newPath(r.dir), from)
	if err != nil {
		return nil, err
	}
	if over == tunnelled {
		return client.Reserve(r.ctx, gpudev.Spec{GPU: "cpu"})
	}
	return client.Connect(r.ctx, r.target(over))
}

// sshLine is ssh with its defaults, short of the host, which is sshHost.
func (r *rig) sshLine(over link, options ...string) []string {
	_, port, _ := net.SplitHostPort(r.links.Addrs[over])
	return append([]string{
		"ssh", "-F", "none", "-p", port, "-l", r.server.User, "-i", r.server.KeyFile,
		"-oIdentitiesOnly=yes", "-oBatchMode=yes", "-oUserKnownHostsFile=" + r.knownHosts,
	}, options...)
}

const sshHost = "127.0.0.1"

// master starts a ControlMaster, and returns the ssh line that uses it.
func (r *rig) master(over link) (line []string, stop func(), err error) {
	line = slices.Clip(r.sshLine(over, "-S", r.newPath(r.dir)))
	// It has no pipes of ours, which it would hold open in the background.
	start := exec.CommandContext(r.ctx, line[0], append(line[1:], "-M", "-N", "-f", sshHost)...)
	if err := start.Run(); err != nil {
		return nil, nil, fmt.Errorf("start ssh's ControlMaster: %w", err)
	}
	return line, func() { _, _ = r.output(append(line, "-O", "exit", sshHost)...) }, nil
}

// output runs a program, and returns its stdout.
func (r *rig) output(line ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(r.ctx, line[0], line[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", line[0], err, strings.TrimSpace(stderr.String()))
	}
	return string(out), err
}

func (r *rig) program(line ...string) error {
	_, err := r.output(line...)
	return err
}
