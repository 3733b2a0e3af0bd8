//go:build linux || darwin

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func standbyClient(t *testing.T, stateDir string, standby ...gpudev.Provider) *gpudev.Client {
	client, err := gpudev.New(gpudev.Config{StateDir: stateDir, Standby: standby})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func TestStandbyConfiguresTheDefaultWithoutNamingIt(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	client := standbyClient(t, t.TempDir(), gpudev.Local(gpudev.LocalConfig{HourlyPrice: 2}))
	quote, err := client.Quote(t.Context(), gpudev.Spec{})
	require.NoError(t, err)
	require.Equal(t, gpudev.USD(2), quote.HourlyPrice)
	_, err = client.Quote(t.Context(), gpudev.Spec{GPU: "h100"})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity, "only a local provider that is named rehearses")
}

func TestAStandbyProviderIsUsedOnlyOnceSomethingNamesIt(t *testing.T) {
	cloud, stateDir := gpudevtest.New(t).Provider(), t.TempDir()
	name := provider.Handle(cloud).Name()
	first := standbyClient(t, stateDir, cloud)
	require.Equal(t, []gpudev.ProviderDiagnosis{{Name: "local"}}, withoutIdentities(first.Diagnose(t.Context())))
	sb, err := first.Reserve(t.Context(), gpudev.Spec{GPU: name + "/h100", Name: "kept", Duration: time.Hour, Detach: true})
	require.NoError(t, err)
	require.Equal(t, name, sb.Info().Provider)

	recorded, err := standbyClient(t, stateDir, cloud).Get(t.Context(), "kept")
	require.NoError(t, err)
	require.NoError(t, recorded.Cancel())

	t.Setenv("GPUDEV_PROVIDER", name)
	require.Equal(t, []gpudev.ProviderDiagnosis{{Name: name}}, withoutIdentities(standbyClient(t, stateDir, cloud).Diagnose(t.Context())))
}

func withoutIdentities(diagnosis gpudev.Diagnosis) []gpudev.ProviderDiagnosis {
	for i := range diagnosis.Providers {
		diagnosis.Providers[i].Identity = ""
	}
	return diagnosis.Providers
}

func TestAStandbyListThatMakesNoSenseIsRefused(t *testing.T) {
	local := gpudev.Local(gpudev.LocalConfig{})
	for _, config := range []gpudev.Config{
		{Standby: []gpudev.Provider{{}}},
		{Standby: []gpudev.Provider{local, local}},
		{Standby: []gpudev.Provider{local}, Providers: []gpudev.Provider{local}},
	} {
		_, err := gpudev.New(config)
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		require.ErrorContains(t, err, "Config.Standby")
	}
}
