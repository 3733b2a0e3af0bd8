package cloud

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

// keyFile is outside the state folder, which people copy and share. It is "" for a user without a home folder.
func (s Service) keyFile() string {
	name := strings.ToLower(strings.TrimSuffix(s.Config, "Config"))
	if base := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "gpudev", "keys", name)
	}
	return InHome(".config", "gpudev", "keys", name)
}

// CheckKey implements provider.KeyKeeper. It lists machines, since a key may do that and nothing about its account.
func (f Fleet) CheckKey(ctx context.Context) error {
	_, err := f.API.Search(ctx, "gpudev-login", nil)
	return err
}

// StoreKey implements provider.KeyKeeper.
func (c *Client) StoreKey() (path, overriddenBy string, _ error) {
	key, err := c.apiKey()
	if err != nil {
		return "", "", err
	}
	path = c.service.keyFile()
	if path == "" {
		return "", "", errs.Errorf("there is no home folder to store the %s key in", c.service.Name).Hint("set HOME or XDG_CONFIG_HOME")
	}
	if err := state.WriteFile(path, []byte(key.secret+"\n")); err != nil {
		return "", "", errs.Errorf("store the %s key: %w", c.service.Name, err)
	}
	for _, name := range c.service.Keys.Variables {
		other, err := cleanKey(os.Getenv(name), errs.Plain(name))
		if other.secret == key.secret {
			break
		}
		if other.secret != "" || err != nil {
			return path, name, nil
		}
	}
	return path, "", nil
}
