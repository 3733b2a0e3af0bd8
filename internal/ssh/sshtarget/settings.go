package sshtarget

import (
	"cmp"
	"slices"
	"strings"
)

// settings is what ssh_config says of one host.
type settings struct {
	alias     string // the host as it was given
	finalHost string // "" during the first pass
	userGiven bool   // in the target, so it has no tokens
	home      string
	localUser string
	values    map[string][]string // by lower-case keyword
}

func (s *settings) get(keyword string) string {
	if values := s.values[keyword]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// optional is get for a keyword that "none" turns off.
func (s *settings) optional(keyword string) string {
	if value := s.get(keyword); !strings.EqualFold(value, "none") {
		return value
	}
	return ""
}

func (s *settings) enabled(keyword string) bool { return cmp.Or(s.get(keyword), "no") != "no" }

// settled is true if another line with this keyword would change nothing: the first value wins.
func (s *settings) settled(keyword string) bool {
	switch keyword {
	case "identityfile", "certificatefile":
		return false
	case "proxycommand", "proxyjump":
		return s.values["proxycommand"] != nil || s.values["proxyjump"] != nil
	case "hostname":
		return s.values[keyword] != nil || s.finalHost != ""
	}
	return s.values[keyword] != nil
}

func (s *settings) set(keyword string, values ...string) {
	if s.settled(keyword) {
		return
	}
	for _, value := range values {
		if !slices.Contains(s.values[keyword], value) {
			s.values[keyword] = append(s.values[keyword], value)
		}
	}
}

func (s *settings) hostName() string {
	if s.finalHost != "" {
		return s.finalHost
	}
	name, _ := expand(cmp.Or(s.get("hostname"), "%h"), map[byte]string{'h': s.alias}, keepVariables) // checked when it was set
	return name
}

func (s *settings) user() string { return cmp.Or(s.get("user"), s.localUser) }
func (s *settings) port() string { return cmp.Or(s.get("port"), "22") }

func (s *settings) hostKeyAlias() string { return strings.ToLower(s.get("hostkeyalias")) }

func (s *settings) direct() bool {
	return s.optional("proxycommand") == "" && s.optional("proxyjump") == ""
}
