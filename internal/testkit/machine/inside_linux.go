package machine

import (
	"encoding/json"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/provider/local/box"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

const (
	programsDir = "/.machine/bin"
	searchPath  = programsDir + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

func init() { box.Serve(role, run) }

func run(b *box.Box, p plan) error {
	orders, logins := b.Files[0], rpc.NewClient(b.Files[1])
	hostKey, err := ssh.ParsePublicKey(p.HostKey)
	if err != nil {
		return err
	}
	shell, err := exec.LookPath("/bin/bash")
	if err != nil {
		shell = "/bin/sh"
	}
	if err := enterRoot(p, shell); err != nil {
		return err
	}
	env := []string{"HOME=" + p.Home, "USER=" + p.User, "LOGNAME=" + p.User, "SHELL=" + shell, "PATH=" + searchPath}
	server, err := sshserver.Listen(sshserver.Config{
		HostKey: borrowedKey{hostKey, logins}, User: p.User, Home: p.Home, Shell: shell, Env: override(env, p.Env),
		Login: true, MaxSessions: 10, Spawn: b.Spawn,
		Authorize: func(key ssh.PublicKey) (admitted bool) {
			return logins.Call("Logins.Authorize", key.Marshal(), &admitted) == nil && admitted
		},
	})
	if err != nil {
		return err
	}
	defer server.Close()
	if p.Boot != "" {
		attr := &syscall.ProcAttr{Dir: "/", Env: override(env, p.BootEnv), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true}}
		if _, _, err := b.Spawn("/bin/sh", []string{"sh", "-c", p.Boot}, attr); err != nil {
			return err
		}
	}
	if err := json.NewEncoder(orders).Encode(server.Addr()); err != nil {
		return err
	}
	if err := b.Ready(); err != nil {
		return err
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for order := make([]byte, 1); ; {
			if _, err := orders.Read(order); err != nil || order[0] != orderDrop {
				return
			}
			server.DropConnections()
			_, _ = orders.Write(order)
		}
	}()
	select {
	case <-stopped:
	case <-b.Signals:
	}
	return nil
}

// override returns env with extra's variables in place of its own.
func override(env, extra []string) []string {
	env = slices.Clone(env)
	for _, entry := range extra {
		name, value, _ := strings.Cut(entry, "=")
		env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if name == "PATH" {
			value = programsDir + string(os.PathListSeparator) + value
		}
		env = append(env, name+"="+value)
	}
	return env
}

// borrowedKey is a host key whose private half stays in the test's process.
type borrowedKey struct {
	public ssh.PublicKey
	logins *rpc.Client
}

func (k borrowedKey) PublicKey() ssh.PublicKey { return k.public }

func (k borrowedKey) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(rand, data, "")
}

func (k borrowedKey) SignWithAlgorithm(_ io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signature := new(ssh.Signature)
	return signature, k.logins.Call("Logins.Sign", Signing{data, algorithm}, signature)
}
