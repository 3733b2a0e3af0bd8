//go:build linux

package limits

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
)

// aDollarAMinute is the local provider at that price.
func aDollarAMinute() gpudev.Provider { return gpudev.Local(gpudev.LocalConfig{HourlyPrice: 60}) }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, 3*time.Minute, 50*time.Millisecond, what)
}

func TestRunsPastTheGPULimitWaitAndThenRun(t *testing.T) {
	t.Parallel()
	client := limited(t, t.TempDir(), gpudev.Limits{GPUs: 1}, gpudevtest.New(t).Provider())
	results, err := client.Sweep(t.Context(), gpudev.SweepSpec{
		Run:    gpudev.RunSpec{Spec: gpudev.Spec{GPU: "H100"}, Command: "mkdir $TURN && sleep 1 && rmdir $TURN", Env: map[string]string{"TURN": filepath.Join(t.TempDir(), "turn")}},
		Trials: []gpudev.Trial{{Name: "a"}, {Name: "b"}, {Name: "c"}},
	})
	require.NoError(t, err)
	assert.Len(t, results, 3)

	_, err = client.Run(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{GPU: "H100", GPUCount: 2}, Command: "true"})
	assert.ErrorIs(t, err, gpudev.ErrInvalid)
}

// unpriced is a provider that does not know what it charges.
type unpriced struct{ provider.Driver }

func (u unpriced) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	offers, err := u.Driver.Quote(ctx, want)
	for i := range offers {
		offers[i].Priced = false
	}
	return offers, err
}

func TestWorkAtAnUnknownPriceIsRefusedBeforeItIsStored(t *testing.T) {
	t.Parallel()
	client := limited(t, t.TempDir(), gpudev.Limits{Month: 100}, gpudev.Provider(provider.NewHandle("unpriced", func(env provider.Env) (provider.Driver, error) {
		inner, err := local.Open(local.Config{}, env)
		return unpriced{inner}, err
	})))
	run := gpudev.RunSpec{Command: "true"}
	_, sandboxErr := client.Reserve(t.Context(), gpudev.Spec{})
	_, runErr := client.Submit(t.Context(), run)
	_, sweepErr := client.Sweep(t.Context(), gpudev.SweepSpec{Run: run, Trials: []gpudev.Trial{{Name: "a"}}})
	for _, err := range []error{sandboxErr, runErr, sweepErr} {
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, "is unknown")
	}
	runs, err := client.Runs(t.Context())
	require.NoError(t, err)
	assert.Empty(t, runs)
}

// keepersStop is the seconds that a machine's keeper was last told to let its command run.
func keepersStop(stateDir string) (seconds int) {
	_ = filepath.WalkDir(filepath.Join(stateDir, "local", "sandboxes"), func(path string, _ os.DirEntry, _ error) error {
		if filepath.Base(path) == "stop-in" {
			text, _ := os.ReadFile(path)
			first, _, _ := strings.Cut(string(text), " ")
			seconds, _ = strconv.Atoi(first)
		}
		return nil
	})
	return seconds
}

func TestACommandsStopMovesWithEachRenewal(t *testing.T) {
	t.Parallel()
	for name, reuse := range map[string]bool{"own machine": false, "shared machine": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stateDir, gate := t.TempDir(), filepath.Join(t.TempDir(), "go")
			client := limited(t, stateDir, gpudev.Limits{Day: 3}, aDollarAMinute())
			ended := make(chan error, 1)
			go func() {
				_, err := client.Sweep(t.Context(), gpudev.SweepSpec{
					Run:    gpudev.RunSpec{Command: `until [ -e "$GATE" ]; do sleep 0.2; done`},
					Trials: []gpudev.Trial{{Env: map[string]string{"GATE": gate}}}, Reuse: reuse,
				})
				ended <- err
			}()
			eventually(t, "the first stop", func() bool { return keepersStop(stateDir) > 0 })
			assert.Less(t, keepersStop(stateDir), 180)

			require.NoError(t, client.SetLimits(t.Context(), gpudev.Limits{Day: 1000}))
			eventually(t, "a later stop", func() bool { return keepersStop(stateDir) > 3000 })
			status, err := client.Limits(t.Context())
			require.NoError(t, err)
			assert.Less(t, status.Day.Held, gpudev.USD(61))
			require.NoError(t, os.WriteFile(gate, nil, 0o600))
			require.NoError(t, <-ended)
		})
	}
}

func TestOutputsThatTheLimitKeepsAMachineFromFetchingWait(t *testing.T) {
	t.Parallel()
	client := limited(t, t.TempDir(), gpudev.Limits{Day: 1000}, aDollarAMinute())
	run, err := client.StartRun(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{Disk: "data"}, Command: "echo trained >model", Outputs: []string{"model"}, CollectWithin: time.Second,
	})
	require.NoError(t, err)
	eventually(t, "the machine's end", func() bool {
		live, err := client.List(t.Context())
		return err == nil && len(live) == 0
	})
	require.NoError(t, client.SetLimits(t.Context(), gpudev.Limits{Day: 0.01}))
	_, err = run.Wait(t.Context())
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	run, err = client.GetRun(t.Context(), run.ID())
	require.NoError(t, err)
	assert.Equal(t, gpudev.RunUncollected, run.Info().Status)

	require.NoError(t, client.SetLimits(t.Context(), gpudev.Limits{Day: 1000}))
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	model, err := os.ReadFile(filepath.Join(result.OutputDir, "model"))
	require.NoError(t, err)
	assert.Equal(t, "trained\n", string(model))
}
