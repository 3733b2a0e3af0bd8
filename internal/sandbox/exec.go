package sandbox

import (
	"context"
	"io"
	"net"
	"strings"

	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// homeAlias names the home folder on every provider, as it does on OSDC.
const homeAlias = "/home/dev"

// checked refuses a bad request before anything is waited for.
func (s *Sandbox) checked(request remote.Request) (remote.Request, error) {
	if rest, ok := strings.CutPrefix(request.Dir+"/", homeAlias+"/"); ok && !s.external() {
		request.Dir = "~/" + rest
	}
	return request, request.Validate()
}

// Start returns once a user's command runs. The channel gets its outcome.
func (s *Sandbox) Start(ctx context.Context, command remote.Command) (_ <-chan error, err error) {
	if command.Request, err = s.checked(command.Request); err != nil {
		return nil, err
	}
	op, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	process, err := op.host.Start(op.ctx, command)
	if err != nil {
		return nil, op.finish(err)
	}
	done := make(chan error, 1)
	go func() { done <- op.finish(commandExit(process.Wait())) }()
	return done, nil
}

// Facts returns the machine's home folder, and its folder for jobs, which is not on the disk.
func (s *Sandbox) Facts(ctx context.Context) (facts remote.Facts, err error) {
	err = s.do(ctx, func(op *operation) (err error) {
		facts, err = op.host.Facts(op.ctx)
		return err
	})
	return facts, err
}

// Script copies what one of our own scripts prints. It runs under sh, without login files.
func (s *Sandbox) Script(ctx context.Context, script string, stdout io.Writer) error {
	return s.do(ctx, func(op *operation) error {
		output, err := op.host.Open(op.ctx, sshconn.Interactive, script)
		if err != nil {
			return err
		}
		defer func() { _ = output.Close() }()
		if _, err := io.Copy(stdout, output); err != nil {
			return err
		}
		return output.Wait()
	})
}

// DialContext connects to an address as the sandbox sees it.
func (s *Sandbox) DialContext(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	err = s.do(ctx, func(op *operation) (err error) {
		conn, err = op.host.DialContext(op.ctx, network, addr)
		return err
	})
	return conn, err
}
