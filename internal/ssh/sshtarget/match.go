package sshtarget

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// criterion is one condition of a Match line.
type criterion struct {
	name     string
	argument string
	negated  bool
}

func parseCriteria(words []string) ([]criterion, error) {
	var criteria []criterion
	for len(words) > 0 {
		word, negated := strings.CutPrefix(words[0], "!")
		name, argument, complete := strings.Cut(word, "=")
		name, words = strings.ToLower(name), words[1:]
		switch {
		case name == "all" && len(words) > 0:
			return nil, errors.New("nothing may follow Match all")
		case name == "all" || name == "final" || name == "canonical" || complete && argument != "":
		case len(words) > 1 && words[0] == "=":
			argument, words = words[1], words[2:]
		case len(words) > 0:
			argument, words = words[0], words[1:]
		default:
			return nil, errs.Errorf("Match %s has no value", name)
		}
		criteria = append(criteria, criterion{name, argument, negated})
	}
	if len(criteria) == 0 {
		return nil, errors.New("the Match line has no criterion")
	}
	return criteria, nil
}

func (r *reader) noteFinal(criteria []criterion) {
	r.wantsFinal = r.wantsFinal || slices.ContainsFunc(criteria, func(c criterion) bool { return c.name == "final" })
}

// match stops at the first criterion that fails, so that a later exec is not run.
func (r *reader) match(words []string, outer block) (block, error) {
	criteria, err := parseCriteria(words)
	if err != nil {
		return block{}, err
	}
	r.noteFinal(criteria)
	result := outer
	for _, c := range criteria {
		holds, err := r.holds(c)
		if errors.Is(err, errUndecidable) {
			result.doubt = c.name
		} else if err != nil || holds == c.negated {
			return block{}, err
		}
	}
	return result, nil
}

var errUndecidable = errors.New("only ssh can tell")

func (s *settings) holds(c criterion) (bool, error) {
	switch c.name {
	case "all":
		return true, nil
	case "final", "canonical":
		return s.finalHost != "", nil
	case "host":
		return matchHost(c.argument, s.hostName()), nil
	case "originalhost":
		return matchHost(c.argument, s.alias), nil
	case "user":
		return matchCommas(c.argument, s.user()), nil
	case "localuser":
		return matchCommas(c.argument, s.localUser), nil
	case "tagged":
		if s.get("tag") == "" {
			return c.argument == "", nil
		}
		return matchCommas(c.argument, s.get("tag")), nil
	// What we do on a machine is `ssh HOST sh`.
	case "sessiontype":
		return matchCommas(c.argument, "exec"), nil
	case "command":
		return matchCommas(c.argument, "sh"), nil
	case "localnetwork":
		return onNetwork(c.argument)
	case "exec":
		tokens := s.tokens()
		if s.get("hostkeyalias") == "" {
			tokens['k'] = tokens['h']
		}
		line, err := expand(c.argument, tokens, keepVariables)
		if err != nil {
			return false, err
		}
		return succeeds(line)
	}
	return false, errUndecidable
}

// onNetwork reports whether this computer has an address in one of the networks.
func onNetwork(list string) (bool, error) {
	var networks []netip.Prefix
	for text := range strings.SplitSeq(list, ",") {
		network, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			network, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return false, errs.Errorf("Match localnetwork %q is not a network such as 10.0.0.0/8", text)
		}
		networks = append(networks, network)
	}
	links, err := net.Interfaces()
	for _, link := range links {
		for _, address := range addressesOf(link) {
			if slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(address) }) {
				return true, nil
			}
		}
	}
	return false, err
}
