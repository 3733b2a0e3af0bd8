package remote

import (
	"context"
	"errors"
	"path"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

const (
	maxAttempts    = 4
	claimsPerSweep = 64
)

// errUnusable says that a spare session turned a request down, or died before it.
var errUnusable = errors.New("the session was out of date")

// once gets a request started exactly once, although a connection may have died
// unnoticed before or after it arrived. attempt sends it behind the given
// lines, and returns the shell's answer.
func (h *Host) once(ctx context.Context, facts Facts, attempt func(claim string) (answer string, err error)) error {
	file := path.Join(facts.claims, newToken())
	var unanswered error
	for count := 1; ; count++ {
		which := "first"
		if unanswered != nil {
			which = "repeat"
		}
		answer, err := attempt(h.sweep() + "gpudev_claim " + shell.Join(file, which) + " || { gpudev_mark taken; exit; }\n")
		switch {
		case answer == "taken":
			if unanswered == nil {
				unanswered = errs.ErrConnectionLost
			}
			return errs.Errorf("%w; the command may have started, so it is not run again", unanswered)
		case err == nil:
			h.mu.Lock()
			defer h.mu.Unlock()
			if answer == "unclaimed" {
				h.facts = nil // the next probe makes a new folder
			} else if unanswered == nil { // else the first copy may still be on its way
				h.spentClaims = append(h.spentClaims, file)
			}
			return nil
		case count == maxAttempts || ctx.Err() != nil || errors.As(err, new(openError)):
			return err
		case sshconn.Transient(err):
			unanswered = err
		case !errors.Is(err, errUnusable):
			return err
		}
	}
}

// sweep returns a line that removes spent claims, now and then.
func (h *Host) sweep() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.spentClaims) < claimsPerSweep {
		return ""
	}
	line := "command rm -f " + shell.Join(h.spentClaims...) + " 2>/dev/null\n"
	h.spentClaims = nil
	return line
}
