package remote

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestScriptsGetMoreSparesOnlyWhileTheyOutnumberCommands(t *testing.T) {
	t.Parallel()
	h, _ := start(t, sshd.Config{})
	scripts := h.plain[sshconn.Interactive]
	count := func() (spares, wanted int) {
		scripts.mu.Lock()
		defer scripts.mu.Unlock()
		return len(scripts.spares), scripts.wanted()
	}
	for range busyLead {
		require.NoError(t, h.Control(t.Context(), ":"))
	}
	require.Eventually(t, func() bool {
		spares, _ := count()
		return spares == 2*scripts.most
	}, patience, tick)

	for range busyLead {
		output(t, h, ":")
	}
	_, wanted := count()
	assert.Equal(t, scripts.most, wanted)
}
