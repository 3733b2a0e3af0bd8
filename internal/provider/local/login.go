//go:build linux || darwin

package local

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider/local/box"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

// The files in a sandbox's folder that let the ssh program in.
const (
	sshConfigFile  = "ssh_config"
	sshKeyFile     = "ssh_key"
	knownHostsFile = "known_hosts"
	sshAlias       = "sandbox"
)

// login is the SSH side of a sandbox.
type login struct {
	folder      sandboxDir
	outside     sandboxDir // the same folder, as the caller sees it
	home, shell string
	path        string
	toolkit     []string // KEY=value
	hostKey     ssh.Signer
	python      python
}

func newLogin(folder, outside sandboxDir, home string, c caller, inside view) (*login, error) {
	l := &login{folder: folder, outside: outside, home: home, shell: "/bin/sh", toolkit: c.toolkit.variables(inside)}
	if bash, err := exec.LookPath("bash"); err == nil {
		l.shell = bash
	} else if exists("/bin/bash") {
		l.shell = "/bin/bash"
	}
	l.python = python{
		tools: folder.path("tools"), venv: filepath.Join(home, venvName),
		base: inside(c.python), callerHome: inside(c.home), callerDir: inside(c.dir), callerPath: inside.each(c.path),
	}
	path, err := l.python.install()
	if err != nil {
		return nil, err
	}
	l.path = strings.Join(append(path, l.python.callerPath...), ":")
	_, l.hostKey, err = sshserver.NewKey()
	return l, err
}

// serve starts the server, open to keys and to the key that it leaves for the ssh program.
func (l *login) serve(b *box.Box, keys [][]byte, visibleGPUs string) (*sshserver.Server, error) {
	name := loginName
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	env := []string{
		"HOME=" + l.home, "USER=" + name, "LOGNAME=" + name, "SHELL=" + l.shell, "PATH=" + l.path, "LANG=" + locale,
		"CUDA_VISIBLE_DEVICES=" + visibleGPUs, "CUDA_DEVICE_ORDER=PCI_BUS_ID", // numbered as by nvidia-smi
	}
	env = append(env, l.toolkit...)
	l.python.refresh(b, env)
	private, signer, err := sshserver.NewKey()
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return nil, err
	}
	if err := os.Chdir(l.home); err != nil {
		return nil, err
	}
	server, err := sshserver.Listen(sshserver.Config{
		HostKey: l.hostKey, User: loginName, Authorize: sshserver.OneOf(append(slices.Clip(keys), signer.PublicKey().Marshal())),
		Home: l.home, Shell: l.shell, Env: env, Spawn: b.Spawn,
	})
	if err != nil {
		return nil, err
	}
	return server, errors.Join(
		os.WriteFile(l.folder.path(sshKeyFile), pem.EncodeToMemory(block), 0o600),
		os.WriteFile(l.folder.path(knownHostsFile), append([]byte(sshAlias+" "), ssh.MarshalAuthorizedKey(l.hostKey.PublicKey())...), 0o600),
		os.WriteFile(l.folder.path(sshConfigFile), l.outside.sshConfig(server.Addr()), 0o600),
	)
}

func (s sandboxDir) sshConfig(addr string) []byte {
	host, port, _ := net.SplitHostPort(addr)
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace
	return fmt.Appendf(nil, `Host %[1]s
	HostName %[2]s
	Port %[3]s
	User %[4]s
	IdentityFile "%[5]s"
	IdentitiesOnly yes
	HostKeyAlias %[1]s
	UserKnownHostsFile "%[6]s"
	StrictHostKeyChecking yes
`, sshAlias, host, port, loginName, quote(s.path(sshKeyFile)), quote(s.path(knownHostsFile)))
}

func (s sandboxDir) sshCommand() string {
	config := s.path(sshConfigFile)
	if strings.ContainsFunc(config, needsQuotes) {
		config = shell.Quote(config)
	}
	return "ssh -F " + config + " " + sshAlias
}

func needsQuotes(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-", r)
}
