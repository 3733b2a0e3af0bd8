//go:build unix

package sshtarget

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// newAgent serves one new key, at a path with a space as 1Password's has.
func newAgent(t *testing.T) (socket string, key ssh.Signer) {
	dir, err := os.MkdirTemp("", "an agent") // short enough for a socket's path
	require.NoError(t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "sock"))
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = listener.Close(), os.RemoveAll(dir) })
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	held := agent.NewKeyring()
	require.NoError(t, held.Add(agent.AddedKey{PrivateKey: private}))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = agent.ServeAgent(held, conn), conn.Close() }()
		}
	}()
	key, err = ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	return listener.Addr().String(), key
}

func keylessBlock(alias string, server *sshd.Server, more ...string) string {
	return strings.Replace(hostBlock(alias, server, more...), server.KeyFile, "none", 1)
}

func TestIdentityAgentNamesTheAgent(t *testing.T) {
	socket, key := newAgent(t)
	server := sshd.Start(t, sshd.Config{AuthorizedKeys: []ssh.PublicKey{key.PublicKey()}})
	t.Setenv("VAULT_SOCK", socket)
	dir := newHome(t, map[string]string{
		"config": keylessBlock("path", server, `IdentityAgent "`+socket+`"`) + keylessBlock("variable", server, "IdentityAgent $VAULT_SOCK") +
			keylessBlock("stopped", server, "IdentityAgent ~/.ssh/gone.sock"),
		"known_hosts": server.KnownHostsLine(server.Addr),
	})
	assert.NoError(t, reach(t, "path"))
	assert.NoError(t, reach(t, "variable"))
	err := reach(t, "stopped")
	assert.ErrorIs(t, err, errs.ErrAuth)
	assert.ErrorContains(t, err, filepath.Join(dir, "gone.sock"))
}

func TestCertificateFileIsOfferedWithItsKey(t *testing.T) {
	socket, key := newAgent(t)
	_, authority := newAgent(t)
	trusted := filepath.Join(t.TempDir(), "authority.pub")
	require.NoError(t, os.WriteFile(trusted, ssh.MarshalAuthorizedKey(authority.PublicKey()), 0o600))
	server := sshd.Start(t, sshd.Config{Options: []string{"TrustedUserCAKeys " + trusted}})
	certificate := &ssh.Certificate{Key: key.PublicKey(), CertType: ssh.UserCert, ValidPrincipals: []string{server.User}, ValidBefore: ssh.CertTimeInfinity}
	require.NoError(t, certificate.SignCert(rand.Reader, authority))
	dir := newHome(t, map[string]string{
		"config": keylessBlock("gpu", server, "CertificateFile ~/.ssh/issued") + keylessBlock("beside", server, "IdentityFile ~/.ssh/locked"),
		"locked": "not readable here", "locked.pub": keyText(key.PublicKey()), "locked-cert.pub": keyText(certificate),
		"issued":      string(ssh.MarshalAuthorizedKey(certificate)),
		"known_hosts": server.KnownHostsLine(server.Addr),
	})
	assert.ErrorContains(t, reach(t, "gpu"), "certificate "+filepath.Join(dir, "issued"))
	t.Setenv("SSH_AUTH_SOCK", socket)
	assert.NoError(t, reach(t, "gpu"))
	assert.NoError(t, reach(t, "beside"))
}

func TestOnlyTheKeysThatSSHConfigAllowsAreOffered(t *testing.T) {
	socket, key := newAgent(t)
	unrelated, _ := newAgent(t)
	server := sshd.Start(t, sshd.Config{AuthorizedKeys: []ssh.PublicKey{key.PublicKey()}})
	private, err := os.ReadFile(server.KeyFile)
	require.NoError(t, err)
	for _, c := range []struct {
		options, keyFile string
		admitted         bool
	}{
		{admitted: true},
		{options: "IdentitiesOnly yes"},
		{options: "IdentitiesOnly yes\nIdentityFile ~/.ssh/held.pub", admitted: true},
		{options: "IdentitiesOnly yes", keyFile: "id_ed25519", admitted: true},
		{options: "IdentitiesOnly yes", keyFile: "id_other"},
		{options: "IdentitiesOnly yes\nIdentityFile none", keyFile: "id_ed25519"},
		{options: "IdentityAgent none"},
		{options: "IdentityAgent none", keyFile: "id_ed25519", admitted: true},
		{options: "IdentityAgent $GPUDEV_UNSET"},
		{options: `IdentityAgent "` + unrelated + `"`},
		{options: "IdentityAgent SSH_AUTH_SOCK", admitted: true},
	} {
		newHome(t, map[string]string{
			"config":   strings.Replace(hostBlock("gpu", server, c.options), "IdentityFile "+server.KeyFile, "", 1),
			"held.pub": keyText(key.PublicKey()), cmp.Or(c.keyFile, "unused"): string(private), "known_hosts": server.KnownHostsLine(server.Addr),
		})
		t.Setenv("SSH_AUTH_SOCK", socket)
		if c.admitted {
			assert.NoError(t, reach(t, "gpu"), "%+v", c)
		} else {
			assert.ErrorIs(t, reach(t, "gpu"), errs.ErrAuth, "%+v", c)
		}
	}
}
