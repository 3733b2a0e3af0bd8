package gpudevtest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func reserve(t *testing.T, client *gpudev.Client, spec gpudev.Spec) *gpudev.Sandbox {
	t.Helper()
	sb, err := client.Reserve(t.Context(), spec)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sb.Cancel()) })
	return sb
}

func signers(t *testing.T) []ssh.Signer {
	_, key, err := sshserver.NewKey()
	require.NoError(t, err)
	return []ssh.Signer{key}
}

func status(t *testing.T, sb *gpudev.Sandbox) gpudev.Status {
	info, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	return info.Status
}

func TestAnyGPUIsThereAndCommandsRun(t *testing.T) {
	t.Parallel()
	cloud := gpudevtest.New(t)
	sb := reserve(t, cloud.Client(), gpudev.Spec{GPU: "b200", GPUCount: 8, Name: "big", Disk: "work"})
	result, err := sb.Exec(t.Context(), `echo $((6*7)) "[$CUDA_VISIBLE_DEVICES]" | tee answer`)
	require.NoError(t, err)
	require.Equal(t, "42 []\n", result.Stdout)
	live := cloud.Live()
	require.Len(t, live, 1)
	require.Equal(t, "big: 8 B200 at 8", fmt.Sprintf("%s: %d %s at %g", live[0].Name, live[0].GPUCount, live[0].GPU, float64(live[0].HourlyPrice)))

	_, err = cloud.Client().CloneDisk(t.Context(), "work", "copy")
	require.NoError(t, err)
	require.NoError(t, sb.Cancel())
	require.Empty(t, cloud.Live())
	result, err = reserve(t, cloud.Client(), gpudev.Spec{Disk: "copy"}).Exec(t.Context(), "cat answer")
	require.NoError(t, err)
	require.Equal(t, "42 []\n", result.Stdout)
}

func TestRequestsQueueUntilThereIsCapacity(t *testing.T) {
	t.Parallel()
	cloud := gpudevtest.New(t)
	first := reserve(t, cloud.Client(), gpudev.Spec{GPU: "h100", GPUCount: 2})
	cloud.SetCapacity("H100-80GB", 2)
	second := reserve(t, cloud.Client(), gpudev.Spec{GPU: "h100", GPUCount: 2, NoWait: true})
	third := reserve(t, cloud.Client(), gpudev.Spec{GPU: "h100", NoWait: true})
	require.Equal(t, gpudev.StatusQueued, status(t, second))
	reserve(t, cloud.Client(), gpudev.Spec{GPU: "t4"})
	_, err := cloud.Client().Reserve(t.Context(), gpudev.Spec{GPU: "h100", ReadyTimeout: 300 * time.Millisecond})
	require.ErrorIs(t, err, gpudev.ErrTimeout)

	require.NoError(t, first.Cancel())
	require.NoError(t, second.WaitReady(t.Context()))
	require.Equal(t, gpudev.StatusQueued, status(t, third))
	cloud.SetCapacity("h100", 3)
	require.NoError(t, third.WaitReady(t.Context()))
}

func TestPricesAndBillingDecideTheSpend(t *testing.T) {
	t.Parallel()
	cloud := gpudevtest.New(t)
	cloud.SetPrice("h100", 3)
	cloud.SetPrice("l4", 0.001)
	cloud.SetBilling(time.Minute, 10*time.Minute)
	_, err := cloud.Client().Reserve(t.Context(), gpudev.Spec{GPU: "h100", MaxSpend: 0.4})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	sb := reserve(t, cloud.Client(), gpudev.Spec{GPU: "h100", GPUCount: 2})
	require.NoError(t, sb.Cancel())
	require.EqualValues(t, 1, sb.Info().Spent)

	quote, err := cloud.Client().Quote(t.Context(), gpudev.Spec{GPU: "cheapest"})
	require.NoError(t, err)
	require.Equal(t, "L4", quote.Offer.GPU)
}

func TestFaultsReachACommandInProgress(t *testing.T) {
	t.Parallel()
	cloud := gpudevtest.New(t)
	sb := reserve(t, cloud.Client(), gpudev.Spec{Spot: true})
	suffer := func(fault func(id string)) error {
		cmd := sb.Shell(t.Context(), "echo started; sleep 600")
		cmd.Stdout = writerFunc(func() { fault(sb.ID()) })
		return cmd.Run()
	}
	require.ErrorIs(t, suffer(cloud.DropConnections), gpudev.ErrConnectionLost)
	require.ErrorIs(t, suffer(cloud.Preempt), gpudev.ErrPreempted)
	require.Empty(t, cloud.Live())
	cloud.Preempt(sb.ID())
}

type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// recorder is a test whose failures and end belong to another test.
type recorder struct {
	testing.TB
	ctx      context.Context
	failures []string
	cleanups []func()
}

func (r *recorder) Context() context.Context { return r.ctx }
func (r *recorder) Cleanup(f func())         { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func failuresOf(t *testing.T, test func(ctx context.Context, cloud *gpudevtest.Cloud)) []string {
	ctx, end := context.WithCancel(context.Background())
	r := &recorder{TB: t, ctx: ctx}
	test(ctx, gpudevtest.New(r))
	end()
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	return r.failures
}

func TestASandboxLeftLiveFailsTheTestAndIsEnded(t *testing.T) {
	t.Parallel()
	var forgotten, foreign *gpudev.Sandbox
	failures := failuresOf(t, func(ctx context.Context, cloud *gpudevtest.Cloud) {
		var err error
		forgotten, err = cloud.Client().Reserve(ctx, gpudev.Spec{})
		require.NoError(t, err)

		t.Run("a client of its own", func(t *testing.T) {
			own, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{cloud.Provider()}, StateDir: t.TempDir(), Signers: signers(t)})
			require.NoError(t, err)
			foreign, err = own.Reserve(ctx, gpudev.Spec{Detach: true})
			require.NoError(t, err)
			require.NoError(t, own.Close())
		})
	})
	require.Len(t, failures, 2)
	require.Contains(t, failures[0], forgotten.ID())
	require.Contains(t, failures[1], foreign.ID())
	require.ErrorIs(t, forgotten.Err(), gpudev.ErrCancelled)
}

func TestEveryWayToReleasePasses(t *testing.T) {
	t.Parallel()
	require.Empty(t, failuresOf(t, func(ctx context.Context, cloud *gpudevtest.Cloud) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err := cloud.Client().Reserve(ctx, gpudev.Spec{})
		require.NoError(t, err)
	}))
	require.Empty(t, failuresOf(t, func(ctx context.Context, cloud *gpudevtest.Cloud) {
		_, err := cloud.Client().Reserve(ctx, gpudev.Spec{})
		require.NoError(t, err)
		require.NoError(t, cloud.Client().Close())
	}))
}

func TestBadArgumentsFailTheTest(t *testing.T) {
	t.Parallel()
	failures := failuresOf(t, func(_ context.Context, cloud *gpudevtest.Cloud) {
		cloud.SetCapacity("h10", 1)
		cloud.SetCapacity("h100", -1)
		cloud.SetPrice("h100", -1)
		cloud.SetBilling(-1, 0)
		cloud.Preempt("unknown")
	})
	require.Len(t, failures, 5)
	require.Contains(t, failures[0], `did you mean "H100"`)
}
