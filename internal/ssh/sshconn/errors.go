package sshconn

import (
	"errors"
	"io"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

var (
	// ErrHostKey wraps whatever Access.HostKey returned.
	ErrHostKey = errors.New("host key not accepted")
	// ErrLoginKey, beside ErrAuth, says that waiting for the machine to take its keys cannot help.
	ErrLoginKey = errors.New("the login key is unusable")
	// ErrClosed is the ErrConnectionLost of a closed pool.
	ErrClosed = errs.Errorf("%w: closed by this program", errs.ErrConnectionLost)

	errSilent         = errors.New("no answer")
	errSessionRefused = errors.New("the server refuses to open a session")
)

// Permanent reports whether dialling again cannot help.
func Permanent(err error) bool {
	return errors.Is(err, ErrHostKey) || errors.Is(err, errs.ErrAuth) || errors.Is(err, ErrClosed)
}

// Transient reports whether err is a lost connection that a new one may mend.
func Transient(err error) bool {
	return errors.Is(err, errs.ErrConnectionLost) && !Permanent(err)
}

// lost never wraps io.EOF, which a reader would take for a proper end.
func lost(what string, cause error) error {
	switch {
	case errors.Is(cause, errs.ErrConnectionLost):
		return cause
	case errors.Is(cause, io.EOF):
		return errs.Errorf("%w: %s: the other end hung up", errs.ErrConnectionLost, what)
	}
	return errs.Errorf("%w: %s: %w", errs.ErrConnectionLost, what, cause)
}

func (c *Conn) lost(cause error) error { return lost("SSH to "+c.pool.addr, cause) }
