package sshtarget

import (
	"errors"
	"net"
	"net/url"
	"strings"
	"unicode"
)

// destination is a target in parts. The user and the port may be "".
type destination struct{ user, host, port string }

var errMalformed = errors.New("write user@host, user@host:port or a Host from ~/.ssh/config")

func parseTarget(target string) (destination, error) {
	var d destination
	host, isURL := strings.CutPrefix(strings.TrimSpace(target), "ssh://")
	if isURL {
		host = strings.TrimSuffix(host, "/")
	}
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		d.user, host = host[:at], host[at+1:]
		if decoded, err := url.PathUnescape(d.user); isURL && err == nil {
			d.user = decoded
		}
		if !plainName(d.user) || strings.Contains(d.user, ":") {
			return destination{}, errMalformed
		}
	}
	if name, port, err := net.SplitHostPort(host); err == nil {
		if port == "" {
			return destination{}, errMalformed
		}
		if d.port, err = parsePort(port); err != nil {
			return destination{}, err
		}
		host = name
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if !plainName(host) {
		return destination{}, errMalformed
	}
	d.host = host
	return d, nil
}

// plainName is false for text that a shell or an option parser could act on,
// since %h and %r go into ProxyCommand and Match exec.
func plainName(name string) bool {
	return name != "" && name[0] != '-' && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:%@+=", r)
	})
}
