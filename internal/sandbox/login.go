package sandbox

import (
	"context"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// Login stores a provider's key, if the provider takes it. It need not be enabled.
func (m *Manager) Login(ctx context.Context, handle provider.Handle) (path, overriddenBy string, _ error) {
	if handle.Name() == "" {
		return "", "", errs.Invalid("the Provider is a zero one").Hint("make one with RunPod, VastAI or HotAisle")
	}
	b, err := m.backends.newBackend(handle, false)
	if err != nil {
		return "", "", err
	}
	defer closeDriver(b)
	keeper, ok := b.driver.(provider.KeyKeeper)
	if !ok {
		return "", "", errs.Unsupported("%s takes no API key", handle.Name())
	}
	if err := keeper.CheckKey(ctx); err != nil {
		return "", "", b.wrap(err)
	}
	return keeper.StoreKey()
}
