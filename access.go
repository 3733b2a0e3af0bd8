package gpudev

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func (s *Sandbox) findAccess(ctx context.Context) (provider.Access, error) {
	access, err := s.backend.driver.Access(ctx, s.ref())
	access.RunDir = cmp.Or(access.RunDir, watchdog.Dir(s.id))
	if access.HostKey == nil {
		access.HostKey = s.pinHostKey
	}
	return access, s.backend.wrap(err)
}

func (s *Sandbox) openHost(access provider.Access) (*remote.Host, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Checked under the lock, so that disconnect cannot miss the new host.
	if err := s.Err(); err != nil {
		return nil, err
	}
	s.access, s.host = access, s.newHost(access)
	return s.host, nil
}

func (s *Sandbox) newHost(access provider.Access) *remote.Host {
	return remote.New(remote.Config{
		Access: access, Keys: s.client.keys, Logger: s.client.logger.With("sandbox", s.id),
		OnLost: func() { nudge(s.recheck); nudge(s.redial) },
	})
}

func (s *Sandbox) connection() (*remote.Host, provider.Access) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.host, s.access
}

// pinHostKey trusts the first key that it sees, for the life of the reservation.
func (s *Sandbox) pinHostKey(_ string, _ net.Addr, key ssh.PublicKey) error {
	offered := string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))
	if s.snapshot().HostKey == "" {
		s.record(func(e *journal.Entry) { e.HostKey = cmp.Or(e.HostKey, offered) })
	}
	if pinned := s.snapshot().HostKey; pinned != offered {
		kind, _, _ := strings.Cut(pinned, " ")
		return fmt.Errorf("the host key is now %s, not the %s key seen at first contact: the machine was reset or is another's; cancel it and reserve anew",
			ssh.FingerprintSHA256(key), kind)
	}
	return nil
}
