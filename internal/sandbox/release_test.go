//go:build linux || darwin

package sandbox

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }

func TestAnEndThatIsSeenWhileTheClientClosesKeepsItsCause(t *testing.T) {
	handle := provider.NewHandle(LocalName, func(env provider.Env) (provider.Driver, error) { return local.Open(local.Config{}, env) })
	group := lifecycle.New(nil)
	manager, err := NewManager(Config{Providers: []provider.Handle{handle}, StateDir: t.TempDir()}, group)
	require.NoError(t, err)
	s, err := manager.Reserve(t.Context(), t.Context(), Spec{})
	require.NoError(t, err)

	s.lease.stop(s.named(lifecycle.ErrClosed)) // the first step of letGo
	s.end(errs.ErrPreempted)
	<-s.lease.released
	assert.ErrorIs(t, s.record.snapshot().End.Failure, errs.ErrPreempted)
	require.NoError(t, group.Shutdown(manager.ReleaseAll, manager.Close))
}
