package cloud

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// People paste SSHCommand into a shell, and on Vast.ai a stranger supplies the host.
var hostPattern = regexp.MustCompile(`^[0-9A-Za-z:][0-9A-Za-z:._-]*$`)

// Reachable records where a machine's sshd is, and reports whether that is an address.
func Reachable(machine *provider.Machine, user, host string, port int) bool {
	host = strings.TrimSpace(host)
	if !hostPattern.MatchString(host) || port < 1 || port > 65535 {
		return false
	}
	machine.Host = host
	machine.SSHCommand = fmt.Sprintf("ssh -p %d %s@%s", port, user, host)
	machine.Notes[noteSSH] = net.JoinHostPort(host, strconv.Itoa(port))
	return true
}

// Reach gives the part of provider.Access that leads to sshd. A restart moves
// the port, so each dial goes where the latest Get said.
func (f Fleet) Reach(ctx context.Context, ref provider.Ref, user string) (provider.Access, error) {
	first := ref.Notes[noteSSH]
	if first == "" {
		machine, err := f.Get(ctx, ref)
		if err != nil {
			return provider.Access{}, err
		}
		if first = machine.Notes[noteSSH]; first == "" {
			return provider.Access{}, errs.Errorf("%s gives no SSH address for %s yet", f.service.Name, ref.ID)
		}
	}
	dial := func(ctx context.Context) (net.Conn, error) {
		f.mu.Lock()
		addr := cmp.Or(f.addresses[ref.ID], first)
		f.mu.Unlock()
		return (&net.Dialer{Timeout: 15 * time.Second}).DialContext(ctx, "tcp", addr)
	}
	return provider.Access{Dial: dial, Addr: first, User: user}, nil
}

func (f Fleet) setAddress(id, addr string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if addr == "" {
		delete(f.addresses, id)
	} else {
		f.addresses[id] = addr
	}
}

// AuthorizedKeys gives a line of authorized_keys for each key, without its newline.
func AuthorizedKeys(keys []ssh.PublicKey) []string {
	lines := make([]string, len(keys))
	for i, key := range keys {
		lines[i] = strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))) + " gpudev"
	}
	return lines
}
