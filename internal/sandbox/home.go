package sandbox

import (
	"cmp"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// keepsHome reports whether the home folder will outlive the sandbox. A disk is such a folder already.
func (b *backend) keepsHome(want provider.Want) bool {
	_, able := b.driver.(provider.HomeKeeper)
	return able && want.KeepHome != "" && want.Disk == ""
}

// DropHome removes the folder that an Entry.Home names. One that is gone is no error.
func (m *Manager) DropHome(providerName, name string) error {
	if !provider.DiskName.MatchString(name) {
		return badHomeName(name)
	}
	b, err := m.backends.recorded(providerName)
	if b == nil {
		return cmp.Or(err, missingProvider(providerName))
	}
	if keeper, able := b.driver.(provider.HomeKeeper); able {
		return b.wrap(keeper.DropHome(name))
	}
	return nil
}

func badHomeName(name string) error {
	return errs.Invalid("%.80q cannot name a home folder", name).Hint("use letters, digits, _ and -")
}
