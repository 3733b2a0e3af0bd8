package e2e

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func folderOf(t *testing.T, content folders.Content) string {
	dir := t.TempDir()
	folders.Write(t, dir, content)
	return dir
}

// tally is a file to which commands append a line each, through $TALLY.
type tally string

func newTally(t *testing.T) tally { return tally(filepath.Join(t.TempDir(), "tally")) }

func (f tally) env() map[string]string { return map[string]string{"TALLY": string(f)} }

func (f tally) lines() []string {
	text, _ := os.ReadFile(string(f))
	return strings.Fields(string(text))
}

func TestSetupAndInputsComeBeforeTheCommandOnEachMachine(t *testing.T) {
	b, setups := newRunBench(t, 0), newTally(t)
	var out transcript
	result := b.inBackground(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{Spot: true}, Dir: folderOf(t, folders.Content{"data/stale": "code"}), Env: setups.env(), Stdout: &out,
		Inputs:  map[string]string{"data": folderOf(t, folders.Content{"rows": "1 2 3"}), "deep/one": filepath.Join(folderOf(t, folders.Content{"f": "4"}), "f")},
		Setup:   `echo setting up; echo once >>"$TALLY"; cat data/* deep/one >made; export GONE=1`,
		Command: `echo "ready$GONE"; [ "$GPUDEV_ATTEMPT" = 2 ] || sleep 600; cat made >"$GPUDEV_RESULT"`,
	})
	b.until("the command", out.has("ready"))
	b.preempt()
	ended := result()
	require.NoError(t, ended.Err)
	assert.JSONEq(t, `"1 2 34"`, string(ended.Value))
	assert.Len(t, setups.lines(), 2)
	assert.Equal(t, "setting up\nready\nsetting up\nready\n", out.String())
}

func TestAFailedSetupEndsTheRunWithItsLastWordsAndNoSecret(t *testing.T) {
	b := newRunBench(t, 0)
	require.NoError(t, b.SetSecret("TOKEN", "hunter2-hunter2"))
	var log transcript
	result, err := b.Run(t.Context(), gpudev.RunSpec{Setup: `echo "no wheel for $TOKEN" >&2; exit 7`, Command: "echo ran", Secrets: []string{"TOKEN"}, Stdout: &log, Stderr: &log})
	assert.ErrorContains(t, err, "RunSpec.Setup")
	assert.ErrorContains(t, err, "no wheel for")
	assert.Zero(t, result.Attempts)
	assert.Contains(t, log.String(), "no wheel for")
	assert.NotContains(t, log.String()+err.Error(), "hunter2")
}

func TestBadInputsAreRefusedBeforeAMachineIsAskedFor(t *testing.T) {
	b, dir := newRunBench(t, 0), t.TempDir()
	for _, inputs := range []map[string]string{
		{"data": filepath.Join(dir, "missing")}, {"data": ""}, {"../data": dir}, {".": dir}, {"ckpt/base": dir}, {"a": dir, "a/b": dir}, {"keys": b.stateDir},
	} {
		result, err := b.Run(t.Context(), gpudev.RunSpec{Command: "true", Checkpoint: "ckpt", Inputs: inputs})
		assert.ErrorIs(t, err, gpudev.ErrInvalid, inputs)
		assert.ErrorContains(t, err, "RunSpec.Inputs")
		assert.Empty(t, result.ID)
	}
}

func TestARerunIsRefusedOnceItsInputHasChanged(t *testing.T) {
	b, data := newRunBench(t, 0), folderOf(t, folders.Content{"rows": "1"})
	first, err := b.Run(t.Context(), gpudev.RunSpec{Setup: "cp data/rows made", Inputs: map[string]string{"data": data}, Command: `cat made >"$GPUDEV_RESULT"`})
	require.NoError(t, err)
	again, err := b.Run(t.Context(), gpudev.RunSpec{Rerun: first.ID})
	require.NoError(t, err)
	assert.Equal(t, first.Value, again.Value)

	folders.Write(t, data, folders.Content{"rows": "22"})
	_, err = b.Run(t.Context(), gpudev.RunSpec{Rerun: first.ID})
	assert.ErrorContains(t, err, "has changed since")
}

func (b *runBench) held() *gpudev.Sandbox {
	sb, err := b.Reserve(context.WithoutCancel(b.t.Context()), gpudev.Spec{})
	require.NoError(b.t, err)
	b.t.Cleanup(func() { require.NoError(b.t, sb.Cancel()) })
	return sb
}

func TestRunsOnAHeldSandboxShareOneSetupAndLeaveItAsItWas(t *testing.T) {
	b, setups := newRunBench(t, 36), newTally(t)
	sb := b.held()
	spec := gpudev.RunSpec{
		Dir: folderOf(t, folders.Content{"code": "v1"}), Inputs: map[string]string{"data": folderOf(t, folders.Content{"rows": "r"})}, Env: setups.env(),
		Setup: `echo once >>"$TALLY"; echo s >made`, Command: `cat code data/rows made >"$GPUDEV_RESULT"; echo more >>made; sleep 600 >/dev/null 2>&1 & echo $! >>~/pids`,
	}
	var runs sync.WaitGroup
	for range 3 {
		runs.Go(func() {
			result, err := sb.Run(t.Context(), spec)
			assert.NoError(t, err)
			assert.JSONEq(t, `"v1rs"`, string(result.Value))
			assert.Positive(t, result.Spent)
		})
	}
	runs.Wait()
	assert.Len(t, setups.lines(), 1)
	_, err := sb.Exec(t.Context(), `for pid in $(cat ~/pids); do ! grep -qs '^State:.[^Z]' /proc/$pid/status || exit 1; done`)
	assert.NoError(t, err, "a process was left")

	folders.Write(t, spec.Dir, folders.Content{"code": "v22"})
	result, err := sb.Run(t.Context(), spec)
	require.NoError(t, err)
	assert.JSONEq(t, `"v22rs"`, string(result.Value))
	assert.Len(t, setups.lines(), 2)
	assert.Equal(t, sb.ID(), b.run(result.ID).Info().SandboxID)
	assert.Len(t, b.live(), 1)
}

func TestRunsOnAHeldSandboxAreNoSuccessIfOneWroteIntoALargeFileThatTheyShared(t *testing.T) {
	b, met := newRunBench(t, 0), newTally(t)
	sb := b.held()
	spec := gpudev.RunSpec{
		Dir: t.TempDir(), Inputs: map[string]string{"model": filepath.Join(folderOf(t, folders.Content{"f": strings.Repeat("x", 2<<20)}), "f")}, Env: met.env(),
		Command: `printf n >>model; ` + meet(2) + `tr -d x <model >"$GPUDEV_RESULT"`,
	}
	var runs sync.WaitGroup
	for range 2 {
		runs.Go(func() {
			_, err := sb.Run(t.Context(), spec)
			assert.ErrorIs(t, err, gpudev.ErrFailed)
			assert.ErrorContains(t, err, "its result may be wrong")
		})
	}
	runs.Wait()
	for range 2 {
		alone, err := sb.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.JSONEq(t, `"n"`, string(alone.Value))
	}
}

func TestARunOnAHeldSandboxHasItsOwnLimitAndOutputs(t *testing.T) {
	b := newRunBench(t, 0)
	sb := b.held()
	_, err := sb.Run(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{Duration: 15 * time.Second}, Command: "echo kept >model; sleep 600", Outputs: []string{"model"}, OutputDir: b.out})
	require.ErrorIs(t, err, gpudev.ErrExpired)
	assert.Equal(t, "kept\n", b.output("model"))
	_, err = sb.Exec(t.Context(), "test -f model")
	assert.NoError(t, err, "without a Dir it works in the home folder, and the sandbox stays")

	_, err = sb.Run(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100"}, Command: "true"})
	assert.ErrorIs(t, err, gpudev.ErrInvalid)
}

// eventFile has one scalar for each step.
func eventFile(tag string, values ...float32) (file []byte) {
	checked := func(data []byte) []byte {
		sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
		return binary.LittleEndian.AppendUint32(data, (sum>>15|sum<<17)+0xa282ead8)
	}
	field := func(to []byte, number protowire.Number, data []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), data)
	}
	for step, value := range values {
		scalar := protowire.AppendFixed32(protowire.AppendTag(field(nil, 1, []byte(tag)), 2, protowire.Fixed32Type), math.Float32bits(value))
		event := field(protowire.AppendVarint(protowire.AppendTag(nil, 2, protowire.VarintType), uint64(step)), 5, field(nil, 1, scalar))
		file = append(append(file, checked(binary.LittleEndian.AppendUint64(nil, uint64(len(event))))...), checked(event)...)
	}
	return file
}

func TestTensorBoardsScalarsAreMetricsUnlessTheCommandHasTheSameName(t *testing.T) {
	b := newRunBench(t, 0)
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Dir: folderOf(t, folders.Content{
			"new": string(eventFile("val_loss", 2, 0.5)) + string(eventFile("acc", 9)), "old/events.out.tfevents.1": string(eventFile("stale", 1)),
		}),
		Command: `mkdir -p logs/version_0; cat new >logs/version_0/events.out.tfevents.2; echo '{"acc": 1}' >>"$GPUDEV_METRICS"`,
	})
	require.NoError(t, err)
	assert.Equal(t, map[string][]float64{"val_loss": {2, 0.5}, "step": {0, 1}, "acc": {1}}, result.Series())
}
