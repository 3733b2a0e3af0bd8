package sshtarget

import (
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// A command's ${VAR} is left to its shell.
const (
	keepVariables   = false
	expandVariables = true
)

var errToken = errors.New("unknown token")

// tokens gives the value of each %x, as the settings stand.
func (s *settings) tokens() map[byte]string {
	machine, _ := os.Hostname()
	short, _, _ := strings.Cut(machine, ".")
	hops := s.optional("proxyjump")
	jump, _ := parseTarget(hops[strings.LastIndexByte(hops, ',')+1:])
	hash := sha1.Sum([]byte(machine + s.hostName() + s.port() + s.user() + jump.host))
	return map[byte]string{
		'C': hex.EncodeToString(hash[:]), 'd': s.home, 'h': s.hostName(), 'i': strconv.Itoa(os.Getuid()), 'j': jump.host,
		'k': cmp.Or(s.hostKeyAlias(), s.alias), 'L': short, 'l': machine, 'n': s.alias, 'p': s.port(), 'r': s.user(), 'u': s.localUser,
	}
}

// expand makes one pass, so that no value is expanded in its turn.
func expand(text string, tokens map[byte]string, variables bool) (string, error) {
	var out strings.Builder
	for rest := text; rest != ""; {
		switch {
		case variables && strings.HasPrefix(rest, "${"):
			name, after, closed := strings.Cut(rest[2:], "}")
			if !closed {
				return "", errs.Errorf("a brace is not closed in %q", text)
			}
			value, set := os.LookupEnv(name)
			if !set {
				return "", errs.Errorf("the variable %s in %q is not set", name, text)
			}
			out.WriteString(value)
			rest = after
		case rest[0] != '%':
			out.WriteByte(rest[0])
			rest = rest[1:]
		case strings.HasPrefix(rest, "%%"):
			out.WriteByte('%')
			rest = rest[2:]
		default:
			value, known := "", false
			if len(rest) > 1 {
				value, known = tokens[rest[1]]
			}
			if !known {
				return "", errs.Errorf("%w %s in %q", errToken, rest[:min(2, len(rest))], text).Hint("write a percent sign twice")
			}
			out.WriteString(value)
			rest = rest[2:]
		}
	}
	return out.String(), nil
}

// expandIfAble is for Include and User, which only a recent ssh expands: text
// that it would refuse was written for an older one, and is literal.
func (s *settings) expandIfAble(text string) (string, error) {
	expanded, err := expand(text, s.tokens(), expandVariables)
	if errors.Is(err, errToken) {
		return text, nil
	}
	return expanded, err
}

// paths expands the files that a keyword names, and leaves out "none".
func (s *settings) paths(keyword string) ([]string, error) {
	var paths []string
	for _, text := range s.values[keyword] {
		if strings.EqualFold(text, "none") {
			continue
		}
		home, rest, err := s.cutHome(text)
		if err == nil {
			rest, err = expand(rest, s.tokens(), expandVariables)
		}
		path := filepath.FromSlash(home + rest)
		if text == "/dev/null" {
			path = os.DevNull
		} else if err == nil && !filepath.IsAbs(path) {
			path, err = filepath.Abs(path)
		}
		if err != nil {
			return nil, errs.Errorf("%s: %w", keyword, err)
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// cutHome splits off a leading ~ or ~user, and gives that home folder.
func (s *settings) cutHome(path string) (home, rest string, err error) {
	if !strings.HasPrefix(path, "~") {
		return "", path, nil
	}
	name, _, _ := strings.Cut(filepath.ToSlash(path[1:]), "/")
	if name == "" {
		return s.home, path[1:], nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		return "", "", errs.Errorf("%s: %w", path, err)
	}
	return account.HomeDir, path[1+len(name):], nil
}
