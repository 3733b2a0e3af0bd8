package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

func TestConnectToAURLGivesAnSSHCommandThatSSHTakes(t *testing.T) {
	t.Parallel()
	target := targets.SSH(t, sshd.Config{})
	url := "ssh://" + target.Server.User + "@" + target.Link.Addr
	sb, err := target.Client.Connect(t.Context(), url)
	require.NoError(t, err)
	assert.Equal(t, "ssh "+url, sb.Info().SSHCommand)
}
