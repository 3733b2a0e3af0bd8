package dashboard

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/usage"
)

// Serve listens on loopback until ctx ends or the client is closed.
func (s *Server) Serve(ctx context.Context, port int, listening func(address string)) error {
	if port < 0 || port > 65535 {
		return errs.Invalid("there is no port %d", port).Hint("give one up to 65535, or 0 for any that is free")
	}
	ctx, exit, err := s.client.Group.Enter(ctx)
	if err != nil {
		return err
	}
	defer exit()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:"+strconv.Itoa(port))
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return errs.Errorf("listen on port %d: %w", port, failure.Err).Hint("give another, or 0 for any that is free")
	} else if err != nil {
		return err
	}
	server := &http.Server{Handler: s, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 256 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	// The browser takes a moment to come. The first report of a folder builds its history, and the runner remembers what it has read.
	s.client.Group.Go(func() {
		_, _ = s.client.Usage.Report(ctx, usage.Query{By: usage.Day, Since: time.Now()}) // the overview tells of a failure
		_, _ = s.client.Runs.Stored(false)
	})
	if listening != nil {
		listening("http://" + listener.Addr().String() + s.Path())
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return errors.Join(errs.Errorf("serve the dashboard: %w", err), server.Close())
	}
	s.awaitStops()
	return nil
}
