package remote

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

const maxNoise = 1 << 20

// SFTP returns the subsystem's stream, for sftp.NewClientPipe. Its working
// folder is the login's, which need not be Facts.Home. When ctx ends, blocked
// calls return its cause. A server without SFTP gives errors.ErrUnsupported,
// here or from the first Read.
func (h *Host) SFTP(ctx context.Context, lane sshconn.Lane) (io.ReadWriteCloser, error) {
	s, err := h.sftp[lane].take(ctx, sshconn.Persist)
	if err != nil {
		return nil, err
	}
	h.pool.Go(func() { _, _ = io.Copy(io.Discard, s.Stderr) })
	unhook := s.abortWith(ctx)
	return &sftpStream{session: s, unhook: unhook, reader: bufio.NewReader(s.Stdout)}, nil
}

type sftpStream struct {
	session *session
	unhook  func() bool
	reader  *bufio.Reader
	begun   bool
}

func (s *sftpStream) Read(p []byte) (int, error) {
	if !s.begun {
		if err := s.skipNoise(); err != nil {
			return 0, err
		}
		s.begun = true
	}
	return s.reader.Read(p)
}

// skipNoise finds the server's first packet: a short length, and then "version 3".
// sshd starts the server through the login shell, whose files may print first.
func (s *sftpStream) skipNoise() error {
	for range maxNoise {
		head, err := s.reader.Peek(9)
		if errors.Is(err, io.EOF) {
			if s.session.spare {
				return errs.Errorf("%w: %w", errs.ErrConnectionLost, errUnusable)
			}
			return errs.Unsupported("the SFTP server ended at once; is sftp-server installed?")
		}
		if err != nil {
			return err
		}
		if head[0] == 0 && head[1] == 0 && bytes.Equal(head[4:], []byte{2, 0, 0, 0, 3}) {
			return nil
		}
		_, _ = s.reader.Discard(1)
	}
	return errors.New("the login shell's start-up files print over 1 MiB before SFTP starts")
}

func (s *sftpStream) Write(p []byte) (int, error) {
	n, err := s.session.Stdin.Write(p)
	if exit, ended := s.exitAfter(err); ended && exit.Code == 127 {
		err = errs.Unsupported("sftp-server is not installed")
	}
	return n, err
}

func (s *sftpStream) exitAfter(writeErr error) (sshconn.Exit, bool) {
	if writeErr == nil {
		return sshconn.Exit{}, false
	}
	exit, err := s.session.Wait()
	return exit, err == nil
}

func (s *sftpStream) Close() error {
	s.unhook()
	s.session.Close()
	return nil
}
