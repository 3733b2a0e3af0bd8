// Package sshtarget turns what a user would give to ssh into the way to a machine.
package sshtarget

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

const (
	// runDir is under the home folder, so that jobs are found by a later Connect.
	runDir   = ".gpudev-run"
	maxJumps = 8
)

// Resolve reads [ssh://][user@]host[:port], with ssh_config as it is now. Bad
// input is ErrInvalid. It touches no network.
func Resolve(target string, keys *sshkeys.Ring) (provider.Access, error) {
	access, err := resolve(target, "", keys, 0)
	if err != nil {
		return provider.Access{}, errs.Invalid("SSH target %q: %w", target, err)
	}
	return access, nil
}

// resolve takes jumps, if given, in place of the target's own proxy.
func resolve(target, jumps string, keys *sshkeys.Ring, depth int) (provider.Access, error) {
	var none provider.Access
	if depth > maxJumps {
		return none, errs.Errorf("ProxyJump goes through over %d hosts; does one jump through itself?", maxJumps)
	}
	s, err := parse(target)
	if err != nil {
		return none, err
	}
	if jumps != "" {
		s.set("proxy", "proxyjump", jumps)
	}
	if err := s.load(); err != nil {
		return none, err
	}
	if port, err := strconv.ParseUint(s.port(), 10, 16); err != nil || port == 0 {
		return none, errs.Errorf("the port %q is not a number from 1 to 65535", s.port())
	}
	if s.user() == "" {
		return none, errors.New("no user name is known; write user@host")
	}
	access := provider.Access{Addr: net.JoinHostPort(s.hostName(), s.port()), User: s.user(), UserKeys: true, RunDir: runDir}
	for _, file := range s.keyFiles {
		if file != "none" {
			access.KeyFiles = append(access.KeyFiles, s.path(file))
		}
	}
	if agent := s.agent(); agent != "" {
		access.KeyFiles = append(access.KeyFiles, agent)
	}
	trust := s.trust(access.Addr)
	access.HostKey = trust.check
	if access.HostKeyAlgorithms, err = trust.algorithms(); err != nil {
		return none, err
	}

	switch proxy := s.values["proxy"]; {
	case proxy == nil || strings.EqualFold(proxy[1], "none"):
		access.Dial = func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", access.Addr)
		}
	case proxy[0] == "proxycommand":
		access.Dial = throughCommand(s.expand(proxy[1]))
	default:
		hops := strings.Split(s.expand(proxy[1]), ",")
		last := len(hops) - 1
		jump, err := resolve(hops[last], strings.Join(hops[:last], ","), keys, depth+1)
		if err != nil {
			if depth == 0 {
				err = errs.Errorf("jump host %q: %w", hops[last], err)
			}
			return none, err
		}
		access.Dial = throughHost(jump, keys, access.Addr)
	}
	return access, nil
}

func parse(target string) (*settings, error) {
	s := &settings{values: map[string][]string{}, localUser: localUser()}
	s.home, _ = os.UserHomeDir()
	if s.home == "" {
		return nil, errors.New("there is no home folder to find ~/.ssh in; set HOME")
	}
	host := strings.TrimPrefix(strings.TrimSpace(target), "ssh://")
	malformed := errors.New("write user@host, user@host:port or a Host from ~/.ssh/config")
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		if !plainName(host[:at]) || strings.Contains(host[:at], ":") {
			return nil, malformed
		}
		s.set("user", host[:at])
		host = host[at+1:]
	}
	if name, port, err := net.SplitHostPort(host); err == nil {
		if port == "" {
			return nil, malformed
		}
		s.set("port", port)
		host = name
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if !plainName(host) {
		return nil, malformed
	}
	s.alias = host
	return s, nil
}

func localUser() string {
	if account, err := user.Current(); err == nil {
		return account.Username[strings.LastIndexByte(account.Username, '\\')+1:] // Windows puts the domain first
	}
	return os.Getenv("USER")
}

func (s *settings) hostName() string {
	name := strings.NewReplacer("%%", "%", "%h", s.alias).Replace(cmp.Or(s.get("hostname"), "%h"))
	return strings.ToLower(name)
}

func (s *settings) user() string { return cmp.Or(s.get("user"), s.localUser) }
func (s *settings) port() string { return cmp.Or(s.get("port"), "22") }

// agent is the socket that IdentityAgent names, or "" for the usual one.
func (s *settings) agent() string {
	switch name := s.get("identityagent"); {
	case name == "none" || name == "SSH_AUTH_SOCK":
		return ""
	case strings.HasPrefix(name, "$") && !strings.HasPrefix(name, "${"):
		return os.Getenv(name[1:])
	default:
		return s.path(name)
	}
}

// expand replaces ssh_config's tokens.
func (s *settings) expand(text string) string {
	machine, _ := os.Hostname()
	short, _, _ := strings.Cut(machine, ".")
	return strings.NewReplacer("%%", "%", "%h", s.hostName(), "%n", s.alias, "%p", s.port(), "%r", s.user(), "%d", s.home,
		"%u", s.localUser, "%i", strconv.Itoa(os.Getuid()), "%l", machine, "%L", short,
		"%k", cmp.Or(s.get("hostkeyalias"), s.alias)).Replace(text)
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

func (s *settings) path(text string) string {
	return s.expandHome(variable.ReplaceAllStringFunc(s.expand(text), os.ExpandEnv))
}

func (s *settings) expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		return filepath.Join(s.home, rest)
	}
	return path
}
