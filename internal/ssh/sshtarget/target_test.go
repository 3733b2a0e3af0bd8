//go:build unix

package sshtarget

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestMain(m *testing.M) {
	systemConfig = "/nonexistent/ssh_config"
	goleak.VerifyTestMain(m)
}

// newHome makes a home folder with these files in ~/.ssh, and returns that folder.
func newHome(t *testing.T, files map[string]string) string {
	dir := filepath.Join(t.TempDir(), ".ssh")
	t.Setenv("HOME", filepath.Dir(dir))
	t.Setenv("SSH_AUTH_SOCK", "")
	t.Setenv("SHELL", "/bin/sh")
	for name, text := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return dir
}

func hostBlock(alias string, server *sshd.Server, more ...string) string {
	host, port, _ := net.SplitHostPort(server.Addr)
	return fmt.Sprintf("Host %s\nHostName %s\nPort %s\nUser %s\nIdentityFile %s\n%s\n", alias, host, port, server.User, server.KeyFile, strings.Join(more, "\n"))
}

func reach(t *testing.T, target string) error {
	keys := sshkeys.NewRing(nil, "")
	access, err := Resolve(target, keys)
	require.NoError(t, err)
	host := remote.New(remote.Config{Access: access, Keys: keys})
	defer func() { assert.NoError(t, host.Close()) }()
	return host.Ready(t.Context())
}

func TestConfigIsReadAsSSHReadsIt(t *testing.T) {
	dir := newHome(t, map[string]string{
		"config": "\ufeff" + strings.ReplaceAll(`Include conf.d/*
# it's a comment
Match host other exec "exit 0"
  User wrong
Match !localnetwork 127.0.0.0/8
  User wrong
Host broken
  User "unclosed
Host gpu? !gpu9
  HostName=%h.Example.test # a comment
  IdentityFile "~/my keys/%r"
Match host gpu2.example.test !exec "exit 1"
  Port 2202
host *
  user = everyone
  Port 2200
`, "\n", "\r\n"),
		"conf.d/lab": "Host lab\n  HostName ::1\n  User lab-user\n",
	})
	for target, want := range map[string]string{
		"gpu1":              "everyone gpu1.example.test:2200",
		"gpu2":              "everyone gpu2.example.test:2202",
		"gpu9":              "everyone gpu9:2200",
		"lab":               "lab-user [::1]:2200",
		"ssh://a@b@gpu1:23": "a@b gpu1.example.test:23",
		"me@[::1]:24":       "me [::1]:24",
		"me@::1":            "me [::1]:2200",
	} {
		access, err := Resolve(target, nil)
		require.NoError(t, err, target)
		assert.Equal(t, want, access.User+" "+access.Addr)
	}
	access, err := Resolve("me@gpu1", nil)
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(dir, "..", "my keys", "me")}, access.Identities.Files)
}

func TestBadTargetsAndConfigsAreInvalid(t *testing.T) {
	newHome(t, map[string]string{
		"config": "Host loop\nInclude again\nHost circle\nProxyJump circle\nHost broken\nUser \"unclosed\n",
		"again":  "Include again\n",
	})
	for target, want := range map[string]string{
		"": "user@host", "@host": "user@host", "me@": "user@host", "ssh me@host -p 22": "user@host", "-oProxyCommand=x": "user@host",
		"me@$(touch x)": "user@host", "me:password@host": "user@host", "host:": "user@host", "host:0": "port", "host:99999": "port",
		"loop": "include itself", "circle": "through itself", "broken": "config line 6",
	} {
		_, err := Resolve(target, nil)
		assert.ErrorIs(t, err, errs.ErrInvalid, target)
		assert.ErrorContains(t, err, want, target)
	}
}

func TestHostKeysAreCheckedAgainstKnownHosts(t *testing.T) {
	server, other := sshd.Start(t, sshd.Config{}), sshd.Start(t, sshd.Config{})
	dir := newHome(t, map[string]string{
		"config": hostBlock("strict", server) + hostBlock("new", server, "StrictHostKeyChecking accept-new") +
			hostBlock("changed", server, "StrictHostKeyChecking no", "UserKnownHostsFile ~/.ssh/old"),
		"known_hosts": "\ufeffrubbish\r\n[broken " + string(ssh.MarshalAuthorizedKey(other.HostKey)) + "|1|x|y ssh-ed25519 AAAA",
		"old":         "# one\n" + other.KnownHostsLine(server.Addr),
	})
	err := reach(t, "strict")
	assert.ErrorIs(t, err, sshconn.ErrHostKey)
	assert.Contains(t, errs.TextOf(err).Hint().String(), "accept-new")

	assert.NoError(t, reach(t, "new"))
	assert.NoError(t, reach(t, "strict"))

	err = reach(t, "changed")
	assert.ErrorIs(t, err, sshconn.ErrHostKey)
	assert.ErrorContains(t, err, filepath.Join(dir, "old")+" line 2")
}

func TestNoHostKeyIsAddedToAFileInUTF16(t *testing.T) {
	const saved = "\xff\xfe#\x00\n\x00"
	server := sshd.Start(t, sshd.Config{})
	dir := newHome(t, map[string]string{"config": hostBlock("new", server, "StrictHostKeyChecking accept-new"), "known_hosts": saved})
	_, err := Resolve("new", sshkeys.NewRing(nil, filepath.Join(dir, "own")))
	if err == nil {
		err = reach(t, "new")
	}
	assert.ErrorContains(t, err, "save it as UTF-8")
	text, _ := os.ReadFile(filepath.Join(dir, "known_hosts"))
	assert.Equal(t, saved, string(text))
}

func TestTheKindOfKeyOnFileIsTheOneAskedFor(t *testing.T) {
	private, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	public, err := ssh.NewPublicKey(&private.PublicKey)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "host_key")
	require.NoError(t, os.WriteFile(file, pem.EncodeToMemory(block), 0o600))
	server := sshd.Start(t, sshd.Config{Options: []string{"HostKey " + file}})
	for _, key := range []ssh.PublicKey{public, server.HostKey} {
		hashed := knownhosts.HashHostname(knownhosts.Normalize(server.Addr))
		newHome(t, map[string]string{"config": hostBlock("gpu", server), "known_hosts": hashed + " " + string(ssh.MarshalAuthorizedKey(key))})
		assert.NoError(t, reach(t, "gpu"), key.Type())
	}
}

func TestProxiesLeadToTheHost(t *testing.T) {
	busybox := testkit.Program(t, "busybox")
	server, first, second := sshd.Start(t, sshd.Config{}), sshd.Start(t, sshd.Config{}), sshd.Start(t, sshd.Config{})
	newHome(t, map[string]string{
		"config": hostBlock("first", first) + hostBlock("second", second) + hostBlock("jumped", server, "ProxyJump first,second") +
			hostBlock("piped", server, "ProxyCommand "+busybox+" nc %h %p") +
			hostBlock("failing", server, `ProxyCommand sh -c 'echo "no tunnel" >&2; exit 1'`),
		"known_hosts": server.KnownHostsLine(server.Addr) + first.KnownHostsLine(first.Addr) + second.KnownHostsLine(second.Addr),
	})
	assert.NoError(t, reach(t, "jumped"))
	assert.Contains(t, first.Log(), "Accepted publickey")
	assert.Contains(t, second.Log(), "Accepted publickey")
	assert.NoError(t, reach(t, "piped"))
	assert.ErrorContains(t, reach(t, "failing"), "no tunnel")
}
