package osdc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/osdc"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

func TestTheDefaultTypeIsOneThatHasNodes(t *testing.T) {
	r := start(t, noSSH)
	require.Equal(t, "H100-SXM", r.reserve(gpudev.Spec{NoWait: true}).Info().GPU)
	r.SetTotal(osdctest.Prod, "h100", 0)
	assert.Equal(t, "H200", r.request(gpudev.Spec{}, "active").Info().GPU)
}

func TestATypeWithoutNodesIsRefusedWithWhatThereIs(t *testing.T) {
	r := start(t, noSSH)
	_, err := r.client.Reserve(t.Context(), gpudev.Spec{GPU: "a100", NoWait: true})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	assert.ErrorContains(t, err, "no a100 nodes in us-east-2")
	assert.ErrorContains(t, err, "b200, h200, h100, h100-mig-1g")
	assert.ErrorContains(t, err, "Spec.Spot")
	assert.Empty(t, r.Calls("reserve"))
}

func TestASpotTypeScalesFromZero(t *testing.T) {
	r := start(t, noSSH)
	r.SetTotal(osdctest.Spot, "a100", 0)
	assert.Equal(t, osdctest.Spot, r.request(gpudev.Spec{GPU: "a100", Spot: true}, "active").Info().Location)
}

func TestAnOfferSaysWhetherItWouldWait(t *testing.T) {
	r := start(t, noSSH)
	r.SetTotal(osdctest.Spot, "t4", 0)
	r.SetCapacity(osdctest.Prod, "h200", 2)
	r.SetCapacity(osdctest.Prod, "h100", 1)
	r.SetCapacity(osdctest.Prod, "cpu-arm", 0)
	driver, err := osdc.Handle(r.DriverConfig()).Open(provider.Env{Dir: t.TempDir()})
	require.NoError(t, err)
	for want, waits := range map[provider.Want]bool{
		{GPU: "H200", GPUCount: 2}:      false,
		{GPU: "H200", GPUCount: 4}:      true,
		{GPU: "cpu-x86"}:                false,
		{GPU: "cpu-arm"}:                true,
		{GPU: "T4", Spot: true}:         true,
		{GPU: "H100-SXM"}:               false,
		{GPU: "H100-SXM", Disk: "disk"}: true, // a warm pod has the last GPU
	} {
		offers, err := driver.Quote(t.Context(), want)
		require.NoError(t, err)
		assert.Equal(t, waits, offers[0].Waits, "%+v", want)
	}
}

func TestARequestBehindAWarmPodWarnsAndLeavesNoPodIfDeliveredTwice(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Warm: 1})
	r.SetFaults(osdctest.PublishedPolicy)
	r.SetCapacity(osdctest.Prod, "h100", 1)
	var told news
	sb := r.reserve(gpudev.Spec{GPU: "h100", NoWait: true, OnEvent: told.add})
	r.eventually(func() bool { return r.Item(sb.ID()).Text("status") != "" })

	r.SetCapacity(osdctest.Prod, "h100", 3)
	r.await(sb.ID(), "active")
	r.Quiesce()
	r.redeliver(r.Calls("SendMessage")[0])
	assert.Len(t, r.Pods(), 1)
	require.NoError(t, sb.Cancel())
	assert.Len(t, told.with("Warm pods may hold the last free h100"), 1)
	r.requireNothingLeft()
}

func TestARefusedClaimNamesTheMissingRightOnce(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, Warm: 1})
	r.SetFaults(osdctest.PublishedPolicy)
	var told news
	for range 2 {
		require.NoError(t, r.request(gpudev.Spec{GPU: "h100", OnEvent: told.add}, "active").Cancel())
	}
	assert.Len(t, told.with("lambda:InvokeFunction "), 1)
}
