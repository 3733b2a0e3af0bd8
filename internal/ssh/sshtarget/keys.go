package sshtarget

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

var defaultIdentities = []string{"id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"}

func (s *settings) identities() (sshkeys.Identities, error) {
	files, err := s.paths("identityfile")
	if err != nil {
		return sshkeys.Identities{}, err
	}
	certificates, err := s.paths("certificatefile")
	if err != nil {
		return sshkeys.Identities{}, err
	}
	only := s.enabled("identitiesonly")
	if only && s.values["identityfile"] == nil {
		for _, name := range defaultIdentities {
			if path := filepath.Join(s.home, ".ssh", name); exists(path) || exists(path+".pub") {
				files = append(files, path)
			}
		}
	}
	agent, err := s.agent()
	return sshkeys.Identities{Files: slices.Concat(files, certificates), Agent: agent, Only: only}, err
}

func (s *settings) agent() (string, error) {
	switch name := s.get("identityagent"); {
	case name == "" || name == "SSH_AUTH_SOCK":
		return "", nil
	case strings.EqualFold(name, "none"):
		return sshkeys.NoAgent, nil
	case strings.HasPrefix(name, "$") && !strings.HasPrefix(name, "${"):
		return cmp.Or(os.Getenv(name[1:]), sshkeys.NoAgent), nil
	}
	paths, err := s.paths("identityagent")
	if err != nil {
		return "", err
	}
	return paths[0], nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
