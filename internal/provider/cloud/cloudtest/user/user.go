// Package user is a client of a stand-in, which fails its test if a key leaks.
// It is apart from cloudtest so that the root package's own tests can import that.
package user

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

// Patience bounds a wait on a loaded machine.
const Patience = 2 * time.Minute

// ShortDuration is for a sandbox that must boot before it expires. On a loaded machine a boot takes over 10 s.
const ShortDuration = 40 * time.Second

// User is a client, and all that it has been told.
type User struct {
	*gpudev.Client
	t        *testing.T
	server   *cloudtest.Server
	stateDir string
	signer   ssh.Signer

	told testkit.Buffer
}

// New makes a client with a state folder of its own.
func New(t *testing.T, server *cloudtest.Server, handle provider.Handle) *User {
	t.Helper()
	return In(t, server, handle, t.TempDir())
}

// In makes a client on a given state folder.
func In(t *testing.T, server *cloudtest.Server, handle provider.Handle, stateDir string) *User {
	t.Helper()
	_, signer, err := sshserver.NewKey()
	require.NoError(t, err)
	return open(t, server, handle, stateDir, signer)
}

// Again is the same user in a later process.
func (u *User) Again(handle provider.Handle) *User {
	u.t.Helper()
	return open(u.t, u.server, handle, u.stateDir, u.signer)
}

func open(t *testing.T, server *cloudtest.Server, handle provider.Handle, stateDir string, signer ssh.Signer) *User {
	t.Helper()
	u := &User{t: t, server: server, stateDir: stateDir, signer: signer}
	var err error
	u.Client, err = gpudev.New(gpudev.Config{
		Providers: []gpudev.Provider{gpudev.Provider(handle)}, StateDir: stateDir, Signers: []ssh.Signer{signer},
		OnEvent: func(event gpudev.Event) { fmt.Fprintln(&u.told, event.Message) },
		Logger:  slog.New(slog.NewTextHandler(&u.told, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, u.Close())
		seen := u.Told() + contents(stateDir)
		for _, secret := range server.Secrets() {
			assert.False(t, strings.Contains(seen, secret), "a key is in an event, an error, the log or the state folder")
		}
		if t.Failed() {
			told := u.Told()
			t.Log(told[max(len(told)-6000, 0):])
		}
	})
	return u
}

func contents(dir string) string {
	var all strings.Builder
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		all.Write(data)
		return nil
	})
	return all.String()
}

// Told returns the events, the log and the errors of Try so far.
func (u *User) Told() string { return u.told.String() }

// Try reserves a sandbox that lasts until the client closes.
func (u *User) Try(spec gpudev.Spec) (*gpudev.Sandbox, error) {
	sb, err := u.Reserve(u.t.Context(), spec)
	fmt.Fprintln(&u.told, err)
	return sb, err
}

// Must is Try for a reservation that has to work.
func (u *User) Must(spec gpudev.Spec) *gpudev.Sandbox {
	u.t.Helper()
	sb, err := u.Try(spec)
	require.NoError(u.t, err)
	return sb
}

// Refusal is Try for a reservation that has to fail.
func (u *User) Refusal(spec gpudev.Spec) error {
	u.t.Helper()
	_, err := u.Try(spec)
	require.Error(u.t, err)
	return err
}

// Output runs a script that has to succeed, and returns its output without the space around it.
func (u *User) Output(sb *gpudev.Sandbox, script string) string {
	u.t.Helper()
	result, err := sb.Exec(u.t.Context(), script)
	require.NoError(u.t, err)
	return strings.TrimSpace(result.Stdout)
}

// Abandon reserves a detached sandbox and closes the client, so that only the machine can end itself.
func (u *User) Abandon(spec gpudev.Spec, script string) (id, output string) {
	u.t.Helper()
	spec.Detach = true
	sb := u.Must(spec)
	output = u.Output(sb, script)
	require.NoError(u.t, u.Close())
	return sb.ID(), output
}

// Eventually waits for a condition.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, Patience, 50*time.Millisecond, what)
}
