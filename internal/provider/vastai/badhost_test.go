package vastai_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

var hostFaults = []vastaitest.Fault{vastaitest.RefusesKeys, vastaitest.DeadPort, vastaitest.EndlessLoading}

// marketOf has an offer for each fault, the first the cheapest. A zero fault is a sound host.
func marketOf(t *testing.T, faults ...vastaitest.Fault) *vastaitest.Cloud {
	machine.Require(t)
	t.Parallel()
	cloud := vastaitest.New(t)
	cloud.Set(func(b *vastaitest.Behaviour) {
		b.Offers = nil
		for i, fault := range faults {
			b.Offers = append(b.Offers, vastaitest.Offer{ID: int64(100 + i), GPUName: "RTX 4090", GPUs: 1, MemoryMB: 24564, OnDemand: 3.6 + float64(i)/100, Fault: fault})
		}
	})
	return cloud
}

func TestWithEveryThirdOfferBadAHundredReservationsSucceedAndLeaveNothing(t *testing.T) {
	const atOnce, each = 10, 10
	faults := make([]vastaitest.Fault, 36)
	for i := 0; i < len(faults); i += 3 {
		faults[i] = hostFaults[i/3%len(hostFaults)]
	}
	cloud := marketOf(t, faults...)
	u := user.New(t, cloud.Server, cloud.Provider())
	var all sync.WaitGroup
	for range atOnce {
		all.Go(func() {
			for range each {
				sb, err := u.Try(gpudev.Spec{MaxSpend: 5, ReadyTimeout: 3 * time.Minute})
				if !assert.NoError(t, err) {
					return
				}
				_, err = sb.Exec(t.Context(), "true")
				assert.NoError(t, err)
				assert.NoError(t, sb.Cancel())
			}
		})
	}
	all.Wait()
	assert.Empty(t, cloud.Billing())
	for _, symptom := range []string{"not authorised", "it let nobody in", "it had not started"} {
		assert.Contains(t, u.Told(), symptom)
	}
	assert.GreaterOrEqual(t, strings.Count(u.Told(), "Ready — "), atOnce*each)
}

func TestABadHostCostsPartOfTheLimitAndIsPassedOverForADay(t *testing.T) {
	cloud := marketOf(t, vastaitest.EndlessLoading, 0, 0)
	stateDir := t.TempDir()
	u := user.In(t, cloud.Server, cloud.Provider(), stateDir)
	spec := gpudev.Spec{MaxSpend: 1, ReadyTimeout: 3 * time.Minute}
	price := func() gpudev.USD {
		quote, err := u.Again(cloud.Provider()).Quote(t.Context(), spec)
		require.NoError(t, err)
		return quote.HourlyPrice
	}
	ofTheBadHost := price()

	sb := u.Must(spec)
	assert.Equal(t, []string{sb.ID()}, cloud.Billing())
	assert.LessOrEqual(t, sb.Info().MaxSpend, gpudev.USD(1-0.045), "45 s were spent on the bad host")
	require.NoError(t, sb.Cancel())
	assert.Greater(t, price(), ofTheBadHost)

	remembered, _ := filepath.Glob(filepath.Join(stateDir, "bad-hosts", "*"))
	require.NotEmpty(t, remembered)
	for _, path := range remembered {
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-25*time.Hour)))
	}
	assert.InDelta(t, float64(ofTheBadHost), float64(price()), 0)
}

func TestAnOnlyHostThatIsBadIsTriedTwice(t *testing.T) {
	cloud := marketOf(t, 0)
	cloud.Set(func(b *vastaitest.Behaviour) { b.Offers[0].Quirk = vastaitest.BrokenRuntime })
	u := user.New(t, cloud.Server, cloud.Provider())
	require.ErrorContains(t, u.Refusal(gpudev.Spec{}), "OCI runtime")
	assert.Len(t, cloud.Calls(vastaitest.Create), 2)
	assert.Empty(t, cloud.Billing())
}
