package filesync

import (
	"context"
	"io"

	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// OverSSH is the Remote of a real machine.
func OverSSH(host *remote.Host) Remote { return sshRemote{host} }

type sshRemote struct{ host *remote.Host }

func lane(bulk bool) sshconn.Lane {
	if bulk {
		return sshconn.Bulk
	}
	return sshconn.Interactive
}

func (r sshRemote) Home(ctx context.Context) (string, error) {
	facts, err := r.host.Facts(ctx)
	return facts.Home, err
}

func (r sshRemote) Open(ctx context.Context, bulk bool, script string) (Stream, error) {
	stream, err := r.host.Open(ctx, lane(bulk), script)
	if err != nil {
		return nil, err
	}
	return stream, nil
}

func (r sshRemote) SFTP(ctx context.Context, bulk bool) (io.ReadWriteCloser, error) {
	return r.host.SFTP(ctx, lane(bulk))
}
