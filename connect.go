package gpudev

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshtarget"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Connect returns a handle on a machine of your own, for commands, jobs and
// transfers. The target is user@host:port, with the user and port optional, or
// an alias from ~/.ssh/config. Its host key must be in known_hosts.
//
// ctx bounds the call alone, and nothing ever ends the machine. A refused key
// is [ErrAuth], and a host that does not answer is [ErrConnectionLost].
func (c *Client) Connect(ctx context.Context, target string) (*Sandbox, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	access, err := sshtarget.Resolve(target, c.keys)
	if err != nil {
		return nil, err
	}
	s := c.newSandbox(nil, journal.Entry{ID: target, Provider: "ssh", CreatedAt: time.Now()}, false)
	s.machine = provider.Machine{Status: provider.Active, SSHCommand: "ssh ssh://" + strings.TrimPrefix(strings.TrimSpace(target), "ssh://"), Host: access.Addr, User: access.User}
	host, err := s.openHost(access)
	if err != nil {
		return nil, err
	}
	if err := host.Ready(ctx); err != nil {
		return nil, errors.Join(s.named(err), host.Close())
	}
	close(s.ready)
	s.startWatching()
	return s, nil
}
