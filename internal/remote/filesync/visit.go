package filesync

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
)

//go:embed probe.sh
var probeScript string

// bulkFrom is the size from which data takes the bulk lane. Less is not worth a new connection.
const bulkFrom = 256 << 10

// tools is what a sandbox has.
type tools struct {
	gnu, perl bool
	find      bool // any find will do
	codec     codec
	hash      string        // a command; "": none
	skew      time.Duration // its clock less ours, at most
	roundTrip time.Duration
}

func (s *Syncer) probe(ctx context.Context) (*tools, error) {
	s.mu.Lock()
	known := s.tools
	s.mu.Unlock()
	if known != nil {
		return known, nil
	}
	stream, err := s.config.Remote.Open(ctx, false, shell.Compact(probeScript))
	if err != nil {
		return nil, err
	}
	defer closeQuietly(stream)
	found := new(tools)
	var asked time.Time
	for lines := bufio.NewScanner(io.LimitReader(stream, 4096)); lines.Scan(); {
		switch name, value, _ := strings.Cut(lines.Text(), " "); name {
		case "gnu":
			found.gnu = true
		case "find":
			found.find = true
		case "perl":
			found.perl = true
		case "codec":
			found.codec = codecs[value]
		case "hash":
			found.hash = value
		case "clock":
			asked = time.Now()
			if seconds, err := strconv.ParseInt(value, 10, 64); err == nil {
				// The reading lies within the second after what it says.
				if skew := time.Unix(seconds, 0).Sub(asked); skew > 0 || skew < -2*time.Second {
					found.skew = skew
				}
			}
			_, _ = io.WriteString(stream, "\n") // Wait reports a failure
		case "end":
			found.roundTrip = time.Since(asked)
		}
	}
	if err := stream.Wait(); ctx.Err() != nil || errors.Is(err, errs.ErrConnectionLost) {
		return nil, errors.Join(ctx.Err(), err)
	} else if err != nil {
		return new(tools), nil // SFTP needs no shell; the next call asks again
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tools = found
	return found, nil
}

// visit is one attempt's use of a sandbox.
type visit struct {
	*tools
	remote Remote
	sftp   *sftpPool
}

func (t *transfer) visit(ctx context.Context, remote string, try func(there place, v *visit) error) error {
	home, err := t.config.Remote.Home(ctx)
	if err != nil {
		return err
	}
	found, err := t.probe(ctx)
	if err != nil {
		return err
	}
	v := &visit{tools: found, remote: t.config.Remote}
	v.sftp = newSFTPPool(ctx, v.remote, v.stripes())
	defer v.sftp.close()
	there := remotePlace(remote, home, t.config.HomeAlias)
	there.at = func(root string) tree { return v.at(root) }
	there.writers = v.writers
	return try(there, v)
}

type remoteTree interface {
	tree
	// readWhole reads the root, which is a file, to its end.
	readWhole(ctx context.Context) (reading, error)
}

func (v *visit) at(root string) remoteTree {
	if v.gnu {
		return &gnuTree{shellTree{v, root}}
	}
	return &sftpTree{shellTree{v, root}}
}

// stripes is how many channels large files share. Each carries one window a
// round trip, and on a near link more of them only cost time.
func (v *visit) stripes() int {
	return int(min(max(v.roundTrip/(4*time.Millisecond), 2), 8))
}
