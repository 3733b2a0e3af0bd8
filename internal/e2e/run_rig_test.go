package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const (
	runTimeout = 2 * time.Minute
	// dollarASecond makes limits that last seconds.
	dollarASecond = gpudev.USD(3600)
)

// runBench is a state folder for runs on the local provider, with what they print.
type runBench struct {
	*gpudev.Client
	t        *testing.T
	stateDir string
	price    gpudev.USD
	out      string // for RunSpec.OutputDir
	events   transcript
}

func newRunBench(t *testing.T, price gpudev.USD) *runBench {
	t.Helper()
	t.Parallel()
	return newSerialRunBench(t, price)
}

func newSerialRunBench(t *testing.T, price gpudev.USD) *runBench {
	t.Helper()
	if !local.Supported {
		testkit.Skip(t, "needs the local provider")
	}
	b := &runBench{t: t, stateDir: t.TempDir(), price: price, out: filepath.Join(t.TempDir(), "out")}
	b.Client = b.anotherClient()
	t.Cleanup(func() {
		live, err := b.List(context.Background())
		require.NoError(t, err)
		for _, sb := range live {
			t.Errorf("sandbox %s is left", sb.ID())
			require.NoError(t, sb.Cancel())
		}
		require.NoError(t, b.Close()) // a test may have put in another client
	})
	return b
}

func (b *runBench) anotherClient() *gpudev.Client {
	client, err := localClientAt(b.stateDir, b.price, gpudev.Progress(&b.events))
	require.NoError(b.t, err)
	b.t.Cleanup(func() { require.NoError(b.t, client.Close()) })
	return client
}

func localClientAt(stateDir string, price gpudev.USD, onEvent func(gpudev.Event)) (*gpudev.Client, error) {
	return gpudev.New(gpudev.Config{
		StateDir: stateDir, OnEvent: onEvent, NoAttendant: true,
		Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: price})},
	})
}

func (b *runBench) until(what string, holds func() bool) {
	b.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(30 * time.Millisecond) {
		require.Less(b.t, time.Since(start), runTimeout, "waited for %s; events:\n%s", what, b.events.String())
	}
}

func (b *runBench) live() []*gpudev.Sandbox {
	live, err := b.List(b.t.Context())
	require.NoError(b.t, err)
	return live
}

// output returns a fetched file, or "" if there is none.
func (b *runBench) output(name string) string {
	text, _ := os.ReadFile(filepath.Join(b.out, name))
	return string(text)
}

func (b *runBench) preempt() {
	b.t.Helper()
	require.NoError(b.t, local.Preempt(b.stateDir, b.live()[0].ID()))
}

// inBackground starts a run, and returns what waits for its result.
func (b *runBench) inBackground(ctx context.Context, spec gpudev.RunSpec) func() gpudev.RunResult {
	results := make(chan gpudev.RunResult, 1)
	go func() {
		result, _ := b.Run(ctx, spec)
		results <- result
	}()
	return func() gpudev.RunResult { return <-results }
}

func (b *runBench) status(id string) gpudev.RunStatus {
	return b.run(id).Info().Status
}

type transcript struct{ testkit.Buffer }

func (w *transcript) has(text string) func() bool {
	return func() bool { return strings.Contains(w.String(), text) }
}

// orchestration is a sweep that another process can be told to make.
type orchestration struct {
	StateDir, Name, Command, Disk, OutputDir string
	Price, MaxSpend, TrialSpend              gpudev.USD
	TrialGPUs                                float64
	Trials                                   []gpudev.Trial
	Env                                      map[string]string
}

func (o orchestration) spec() gpudev.SweepSpec {
	return gpudev.SweepSpec{Name: o.Name, Trials: o.Trials, MaxSpend: o.MaxSpend, TrialGPUs: o.TrialGPUs, Run: gpudev.RunSpec{
		Spec:    gpudev.Spec{Spot: true, Disk: o.Disk, MaxSpend: o.TrialSpend},
		Command: o.Command, Env: o.Env, OutputDir: o.OutputDir, Checkpoint: "ckpt", CheckpointEvery: 200 * time.Millisecond, Restarts: 50,
	}}
}

const orchestrationVariable = "TEST_ORCHESTRATION"

func init() {
	var o orchestration
	if json.Unmarshal([]byte(os.Getenv(orchestrationVariable)), &o) != nil {
		return
	}
	client, err := localClientAt(o.StateDir, o.Price, nil)
	if err == nil {
		_, err = client.Sweep(context.Background(), o.spec())
	}
	fmt.Fprintln(os.Stderr, "the orchestrator ended before it was killed:", err)
	os.Exit(1)
}

// start returns kill -9.
func (o orchestration) start(t *testing.T) (kill func()) {
	text, err := json.Marshal(o)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), orchestrationVariable+"="+string(text)), os.Stderr
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(kill)
	return kill
}
