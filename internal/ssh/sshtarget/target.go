// Package sshtarget turns what a user would give to ssh into the way to a machine.
package sshtarget

import (
	"errors"
	"net"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

const (
	// runDir is under the home folder, so that jobs are found by a later Connect.
	runDir   = ".gpudev-run"
	maxJumps = 8
)

// Resolve reads [ssh://][user@]host[:port], with ssh_config as it is now. Bad
// input is ErrInvalid. It is safe for concurrent use. It does not reach the
// host, but waits for the commands and name lookups that ssh_config asks for.
func Resolve(target string, keys *sshkeys.Ring) (provider.Access, error) {
	access, err := resolve(target, "", keys, 0)
	if err != nil {
		return provider.Access{}, errs.Invalid("SSH target %q: %w", target, err)
	}
	return access, nil
}

func resolve(target, jumps string, keys *sshkeys.Ring, depth int) (provider.Access, error) {
	var none provider.Access
	if depth > maxJumps {
		return none, errs.Errorf("ProxyJump goes through over %d hosts; does one jump through itself?", maxJumps)
	}
	s, err := settingsFor(target, jumps)
	if err != nil {
		return none, err
	}
	if err := s.checkSupported(); err != nil {
		return none, err
	}
	identities, err := s.identities()
	if err != nil {
		return none, err
	}
	trust, err := s.trust()
	if err != nil {
		return none, err
	}
	access := provider.Access{
		Addr: net.JoinHostPort(s.hostName(), s.port()), User: s.user(), RunDir: runDir,
		UserKeys: true, Identities: identities, HostKey: trust.check,
	}
	if access.HostKeyAlgorithms, err = trust.algorithms(); err != nil {
		return none, err
	}
	if access.Dial, err = s.route(access.Addr, keys, depth); err != nil {
		return none, err
	}
	if seconds, _ := strconv.Atoi(s.get("connecttimeout")); seconds > 0 {
		access.Dial = sshconn.WithConnectTimeout(access.Dial, time.Duration(seconds)*time.Second)
	}
	return access, nil
}

// settingsFor takes jumps, if given, in place of the target's own proxy.
func settingsFor(target, jumps string) (*settings, error) {
	given, err := parseTarget(target)
	if err != nil {
		return nil, err
	}
	s := &settings{alias: given.host, userGiven: given.user != "", localUser: localUser(), values: map[string][]string{}}
	s.home, _ = os.UserHomeDir()
	if s.home == "" {
		return nil, errors.New("there is no home folder to find ~/.ssh in; set HOME")
	}
	for keyword, value := range map[string]string{"user": given.user, "port": given.port, "proxyjump": jumps} {
		if value != "" {
			s.set(keyword, value)
		}
	}
	return s, s.load()
}

// checkSupported refuses what would leave us somewhere else than ssh.
func (s *settings) checkSupported() error {
	switch {
	case s.user() == "":
		return errors.New("no user name is known; write user@host")
	case s.get("refuseconnection") != "":
		return errs.Errorf("ssh_config refuses it: %s", s.get("refuseconnection"))
	case s.enabled("proxyusefdpass") && s.optional("proxycommand") != "":
		return errs.Unsupported("ssh_config gives it ProxyUseFdpass").Hint("use a ProxyCommand that relays its input and output")
	}
	return nil
}

func (s *settings) route(addr string, keys *sshkeys.Ring, depth int) (dialFunc, error) {
	if s.direct() {
		return s.directly(addr), nil
	}
	if command := s.optional("proxycommand"); command != "" {
		line, err := expand(command, s.tokens(), keepVariables)
		if err != nil {
			return nil, errs.Errorf("proxycommand: %w", err)
		}
		return throughCommand(line), nil
	}
	chain, err := expand(s.get("proxyjump"), s.tokens(), expandVariables)
	if err != nil {
		return nil, errs.Errorf("proxyjump: %w", err)
	}
	hops := strings.Split(chain, ",")
	last := len(hops) - 1
	jump, err := resolve(hops[last], strings.Join(hops[:last], ","), keys, depth+1)
	if err != nil {
		if depth == 0 {
			err = errs.Errorf("jump host %q: %w", hops[last], err)
		}
		return nil, err
	}
	return throughHost(jump, keys, addr), nil
}

func localUser() string {
	if account, err := user.Current(); err == nil {
		return account.Username[strings.LastIndexByte(account.Username, '\\')+1:] // Windows puts the domain first
	}
	return os.Getenv("USER")
}
