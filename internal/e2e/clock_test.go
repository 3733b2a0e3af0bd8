package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// anHourAhead is a provider whose times look as they do once the client's clock has been set back
// an hour. Its machines have no watchdog and tell no run time, so only the client can end one.
func anHourAhead() *script {
	return &script{
		rented: true,
		access: func(access *provider.Access) { access.EndLine = "" },
		machine: func(m *provider.Machine) {
			m.MeteredTo, m.EndedAt = time.Time{}, time.Time{}
			if !m.StartedAt.IsZero() {
				m.StartedAt, m.ExpiresAt = m.StartedAt.Add(time.Hour), m.ExpiresAt.Add(time.Hour)
			}
		},
	}
}

func TestASpendLimitHoldsWhenTheClockIsSetBack(t *testing.T) {
	s := anHourAhead()
	s.offers = []provider.Offer{scriptedOffer("H100-SXM", 4*3600)}
	r := newRig(t, s)
	sb := r.reserve(gpudev.Spec{MaxSpend: 8, NoWait: true})
	r.awaitEnd(sb, gpudev.ErrSpendLimit)
	r.requireNothingLeft()
	for _, info := range []gpudev.Info{sb.Info(), r.find(sb.ID()).Info()} {
		assert.GreaterOrEqual(t, info.Spent, gpudev.USD(8))
		assert.False(t, info.EndedAt.Before(info.ExpiresAt))
	}
	r.awaitEvent(gpudev.EventEnded, "for "+sb.Info().Spent.String())
}

func TestALaterProcessGoesOnFromTheTimeThatWasMetered(t *testing.T) {
	r := newRig(t, anHourAhead())
	sb := r.reserve(gpudev.Spec{Duration: time.Hour, Detach: true})
	seen := sb.Info().Spent
	require.Positive(t, seen)
	require.NoError(t, r.Close())
	entry := r.journaled()[0]
	assert.Positive(t, entry.Elapsed(time.Now()))
	assert.GreaterOrEqual(t, r.find(sb.ID()).Info().Spent, seen)

	_, err := journal.Open(r.stateDir).Update(sb.ID(), func(e *journal.Entry) error { e.MeteredTo = e.ExpiresAt; return nil })
	require.NoError(t, err)
	assert.Equal(t, []string{sb.ID()}, r.reap())
	assert.GreaterOrEqual(t, r.find(sb.ID()).Info().Spent, gpudev.USD(1))
}

func TestALaterProcessTakesTheRunTimeThatTheProviderMeters(t *testing.T) {
	r := newRig(t, &script{machine: func(m *provider.Machine) {
		assert.Equal(t, m.Status == provider.Active, m.MeteredTo.After(m.StartedAt))
		m.MeteredTo = m.MeteredTo.Add(time.Hour)
	}})
	sb := r.reserve(gpudev.Spec{Detach: true})
	assert.GreaterOrEqual(t, r.find(sb.ID()).Info().Spent, gpudev.USD(1))
}

func TestTimeWithNoClientIsMeteredThoughTheClockIsSetBack(t *testing.T) {
	r := newRig(t, anHourAhead())
	sb := r.reserve(gpudev.Spec{Duration: 2 * time.Hour, Detach: true})
	require.NoError(t, r.Close())
	_, err := journal.Open(r.stateDir).Update(sb.ID(), func(e *journal.Entry) error { e.Uptime -= time.Hour; return nil })
	require.NoError(t, err)
	assert.InDelta(t, 1, float64(r.find(sb.ID()).Info().Spent), 0.1)
}
