//go:build unix

package sshkeys_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// newUser makes an empty ~/.ssh, and an agent with this many keys.
func newUser(t *testing.T, keys int) (dir string, held agent.Agent) {
	home, err := os.MkdirTemp("", "keys") // short enough for a socket's path
	require.NoError(t, err)
	dir, held = filepath.Join(home, ".ssh"), agent.NewKeyring()
	require.NoError(t, os.Mkdir(dir, 0o700))
	listener, err := net.Listen("unix", filepath.Join(home, "agent"))
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = listener.Close(), os.RemoveAll(home) })
	t.Setenv("HOME", home)
	t.Setenv("SSH_AUTH_SOCK", listener.Addr().String())
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = agent.ServeAgent(held, conn), conn.Close() }()
		}
	}()
	for range keys {
		private, _ := newKey(t)
		require.NoError(t, held.Add(agent.AddedKey{PrivateKey: private}))
	}
	return dir, held
}

func newKey(t *testing.T) (ed25519.PrivateKey, ssh.PublicKey) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	key, err := ssh.NewPublicKey(public)
	require.NoError(t, err)
	return private, key
}

func logIn(t *testing.T, ring *sshkeys.Ring, access provider.Access) error {
	access.UserKeys = true
	client, err := (&sshconn.Dialer{Access: access, Keys: ring}).Dial(t.Context())
	if err != nil {
		return err
	}
	return client.Close()
}

func TestTheLastKeyOfACrowdedAgentLogsInAndIsRemembered(t *testing.T) {
	_, held := newUser(t, 12)
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	public, err := ssh.NewPublicKey(&private.PublicKey)
	require.NoError(t, err)
	require.NoError(t, held.Add(agent.AddedKey{PrivateKey: private}))
	for _, tries := range []string{"6", "2"} {
		server := sshd.Start(t, sshd.Config{AuthorizedKeys: []ssh.PublicKey{public}, Options: []string{"MaxAuthTries " + tries}})
		link, ring := relay.Start(t, server.Addr, relay.Config{}), sshkeys.NewRing(nil, "")
		require.NoError(t, logIn(t, ring, server.Access(link.Addr)))
		if tries == "6" {
			assert.NotContains(t, server.Log(), "maximum authentication attempts")
		}
		searched := link.Accepted()
		require.NoError(t, logIn(t, ring, server.Access(link.Addr)))
		assert.Equal(t, searched+1, link.Accepted())
	}
}

func TestAKeyWithAPassphraseWorksThroughTheAgent(t *testing.T) {
	dir, held := newUser(t, 0)
	private, public := newKey(t)
	block, err := ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte("secret"))
	require.NoError(t, err)
	file := filepath.Join(dir, "id_ed25519")
	require.NoError(t, os.WriteFile(file, pem.EncodeToMemory(block), 0o600))
	server, ring := sshd.Start(t, sshd.Config{AuthorizedKeys: []ssh.PublicKey{public}}), sshkeys.NewRing(nil, "")

	err = logIn(t, ring, server.Access(server.Addr))
	assert.ErrorIs(t, err, errs.ErrAuth)
	assert.ErrorContains(t, err, "ssh-add "+file)

	require.NoError(t, held.Add(agent.AddedKey{PrivateKey: private}))
	assert.NoError(t, logIn(t, ring, server.Access(server.Addr)))
	assert.Equal(t, []string{"ssh-ed25519 " + ssh.FingerprintSHA256(public) + " (ssh-agent)"}, ring.Describe())
}

func TestKeyFilesAreReadAsEditorsSaveThemAndADeadAgentIsReported(t *testing.T) {
	dir, _ := newUser(t, 0)
	t.Setenv("SSH_AUTH_SOCK", filepath.Join(dir, "gone"))
	private, public := newKey(t)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	text := "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(block)), "\n", "\r\n")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "id_work"), []byte(text), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "id_rsa"), []byte("not a key"), 0o600))

	signers, problems := sshkeys.NewRing(nil, "").Candidates(t.Context(), sshkeys.Wanted{UserKeys: true})
	assert.Equal(t, 0, sshkeys.Index(signers, public))
	require.Len(t, problems, 2)
	assert.Contains(t, problems[0], "SSH_AUTH_SOCK")
	assert.Contains(t, problems[1], "id_rsa")
}

func TestRingsThatRaceAgreeOnOneLoginKey(t *testing.T) {
	dir, _ := newUser(t, 9)
	file := filepath.Join(dir, "state", "key")
	lists := make([][]ssh.PublicKey, 8)
	var group sync.WaitGroup
	for i := range lists {
		group.Go(func() {
			var err error
			lists[i], err = sshkeys.NewRing(nil, file).Installable()
			assert.NoError(t, err)
		})
	}
	group.Wait()
	for _, list := range lists {
		assert.Equal(t, lists[0], list)
	}
	signers, _ := sshkeys.NewRing(nil, file).Candidates(t.Context(), sshkeys.Wanted{})
	require.Len(t, signers, 5)
	for i, public := range lists[0] {
		assert.Equal(t, i, sshkeys.Index(signers, public))
	}
}
