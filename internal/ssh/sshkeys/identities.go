package sshkeys

import (
	"slices"
	"strings"
)

const (
	// NoAgent, as Identities.Agent, keeps every agent out.
	NoAgent = "none"

	agentItem = "IdentityAgent="
	onlyItem  = "IdentitiesOnly=yes"
)

// Identities is what ssh_config says of the keys for one host.
type Identities struct {
	Files []string // absolute paths of keys and certificates, to try first
	Agent string   // the socket to use in place of SSH_AUTH_SOCK
	Only  bool     // offer no other key from an agent or ~/.ssh
}

// List is the form that Access.KeyFiles and Wanted.Files take: the files, and then the settings.
func (i Identities) List() []string {
	list := slices.Clone(i.Files)
	if i.Agent != "" {
		list = append(list, agentItem+i.Agent)
	}
	if i.Only {
		list = append(list, onlyItem)
	}
	return list
}

func identitiesOf(list []string) Identities {
	var i Identities
	for _, item := range list {
		switch agent, isAgent := strings.CutPrefix(item, agentItem); {
		case isAgent:
			i.Agent = agent
		case item == onlyItem:
			i.Only = true
		default:
			i.Files = append(i.Files, item)
		}
	}
	return i
}
