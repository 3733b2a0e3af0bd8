package main

import (
	"os"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// projectsClouds lists the clouds that only the project's files have named: its gpudev.toml, or an entry's decorator.
func (a *app) projectsClouds(f *machineFlags) (clouds []string) {
	var named []string
	if a.projectProviders != nil {
		named = a.projectProviders
	} else if len(splitList(os.Getenv(providerVariable))) == 0 && !f.gpu.Changed {
		list, _ := human.ParseGPUs(f.spec.GPU) // Reserve refuses what cannot be read
		for _, entry := range list.Entries {
			named = append(named, entry.Provider)
		}
	}
	for _, name := range named {
		if withKey[name] != nil {
			clouds = append(clouds, name)
		}
	}
	return clouds
}

// refuseUnasked keeps somebody else's repository from spending the user's money where no quote can be shown.
func refuseUnasked(clouds []string) error {
	if len(clouds) == 0 {
		return nil
	}
	return usagef("only the project's files choose %s, which costs money, and there is no terminal to ask on; add --yes, or --provider %[1]s", clouds[0])
}
