package sshtarget

import (
	"cmp"
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const lookupTimeout = 10 * time.Second

// lookupName returns the name that DNS leads to, if the host has an address. Tests replace it.
var lookupName = func(host string) (canonical string, found bool) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	if _, err := net.DefaultResolver.LookupHost(ctx, host); err != nil {
		return "", false
	}
	canonical, _ = net.DefaultResolver.LookupCNAME(ctx, host)
	return cmp.Or(canonical, host), true
}

// canonicalHost is the name to connect to, and to look for in known_hosts.
func (s *settings) canonicalHost() (string, error) {
	if address, ok := parseAddress(s.hostName()); ok {
		return address.String(), nil
	}
	host := strings.ToLower(s.hostName())
	if !s.enabled("canonicalizehostname") || !s.direct() && s.get("canonicalizehostname") != "always" {
		return host, nil
	}
	var candidates []string
	maxDots, _ := strconv.Atoi(cmp.Or(s.get("canonicalizemaxdots"), "1"))
	qualified := !strings.HasSuffix(host, ".") && strings.Count(host, ".") > maxDots
	if strings.HasSuffix(host, ".") {
		candidates = []string{host}
	} else if !qualified && s.optional("canonicaldomains") != "" {
		for _, domain := range s.values["canonicaldomains"] {
			candidates = append(candidates, host+"."+strings.ToLower(strings.TrimSuffix(domain, "."))+".")
		}
	}
	for _, name := range candidates {
		if canonical, found := lookupName(name); found {
			return s.followCNAME(strings.TrimSuffix(name, "."), canonical), nil
		}
	}
	if !qualified && s.get("canonicalizefallbacklocal") == "no" {
		return "", errs.Errorf("%s is not found in CanonicalDomains, and CanonicalizeFallbackLocal is no", host)
	}
	if s.optional("canonicalizepermittedcnames") != "" {
		if canonical, found := lookupName(host); found {
			return s.followCNAME(host, canonical), nil
		}
	}
	return host, nil
}

func (s *settings) followCNAME(host, canonical string) string {
	canonical = strings.ToLower(strings.TrimSuffix(canonical, "."))
	for _, rule := range s.values["canonicalizepermittedcnames"] {
		from, to, _ := strings.Cut(rule, ":")
		if rule == "*" || matchHost(from, host) && matchHost(to, canonical) {
			return canonical
		}
	}
	return host
}

// parseAddress also takes what C takes and Go does not, such as 127.1 and the octal 10.0.0.010.
func parseAddress(text string) (netip.Addr, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address, true
	}
	parts := strings.Split(text, ".")
	if len(parts) > 4 || strings.ContainsAny(text, "_oO") {
		return netip.Addr{}, false
	}
	var value uint64
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		number, err := strconv.ParseUint(part, 0, bits)
		if err != nil {
			return netip.Addr{}, false
		}
		value = value<<bits | number
	}
	return netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, uint32(value)))
}
