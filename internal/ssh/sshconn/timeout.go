package sshconn

import (
	"context"
	"net"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// WithConnectTimeout is ssh's ConnectTimeout: it limits dial, and replaces the
// usual wait for the server's key on the streams that dial opens.
func WithConnectTimeout(dial func(context.Context) (net.Conn, error), limit time.Duration) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		deadline := time.Now().Add(limit)
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		conn, err := dial(ctx)
		switch {
		case err == nil:
			return timedConn{conn, limit}, nil
		case !Permanent(err) && !time.Now().Before(deadline):
			err = errs.Errorf("%w for %v: %s", errSilent, limit, err.Error())
		}
		return nil, err
	}
}

type timedConn struct {
	net.Conn
	limit time.Duration
}
