package e2e

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

// rerouted is a rented provider whose dials lead to the first machine's address, or to the second's once swapped.
func rerouted(swapped *atomic.Bool) *script {
	var mu sync.Mutex
	var addresses []string
	return &script{rented: true, access: func(access *provider.Access) {
		mu.Lock()
		defer mu.Unlock()
		addresses = append(addresses, access.Addr)
		dial := access.Dial
		access.Dial = func(ctx context.Context) (net.Conn, error) {
			if !swapped.Load() {
				return dial(ctx)
			}
			mu.Lock()
			defer mu.Unlock()
			return new(net.Dialer).DialContext(ctx, "tcp", addresses[1])
		}
	}}
}

func TestAHostKeyIsPinnedAtFirstContactForTheReservationsLife(t *testing.T) {
	var swapped atomic.Bool
	r := newRig(t, rerouted(&swapped))
	first, second := r.reserve(gpudev.Spec{}), r.reserve(gpudev.Spec{})
	entries := r.journaled()
	assert.Contains(t, entries[0].HostKey, "ssh-ed25519 ")
	assert.NotEqual(t, entries[0].HostKey, entries[1].HostKey)
	assert.Equal(t, "same", r.exec(r.find(first.ID()), "echo same"))

	swapped.Store(true)
	_, err := r.find(first.ID()).Exec(t.Context(), "touch misplaced")
	require.ErrorContains(t, err, "seen at first contact")

	require.NoError(t, r.cloud.DropConnections(first.ID()))
	r.await("the refusal of a reconnection", func() bool {
		_, err := first.Exec(t.Context(), "touch misplaced")
		return err != nil && strings.Contains(err.Error(), "seen at first contact")
	})
	assert.Equal(t, "untouched", r.exec(second, "test -e misplaced || echo untouched"))
	require.NoError(t, first.Cancel())
}

func TestAHostKeyThatIsKnownInAdvanceMustMatch(t *testing.T) {
	_, expected, err := sshserver.NewKey()
	require.NoError(t, err)
	r := newRig(t, &script{access: func(access *provider.Access) { access.HostKey = ssh.FixedHostKey(expected.PublicKey()) }})
	_, err = r.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorIs(t, err, gpudev.ErrFailed)
	assert.ErrorContains(t, err, "host key")
	r.requireNothingLeft()
}

func TestEachConnectionMustProveThatItReachedTheRightMachine(t *testing.T) {
	r := newRig(t, &script{access: func(access *provider.Access) { access.Verify = "echo another pod >&2; exit 1" }})
	_, err := r.Reserve(t.Context(), gpudev.Spec{ReadyTimeout: 8 * time.Second})
	require.ErrorContains(t, err, "another pod")
	r.requireNothingLeft()
}
