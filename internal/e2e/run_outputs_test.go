package e2e

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestOutputsTakePatternsAndLinksGiveWhatTheyLeadTo(t *testing.T) {
	b := newRunBench(t, 0)
	_, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: `mkdir -p out/deep saves/step-9 eval; printf a > out/1.pt; printf b > out/deep/2.pt; printf c > out/log; printf d > 'lr[0]'
			printf w > saves/step-9/model; ln -s ../saves/step-9 eval/best; printf e > ckpt/last.bin`,
		Outputs: []string{"out/*.pt", "**/2.*", "eval", "lr[0]", "*/*.bin"}, Checkpoint: "ckpt", OutputDir: b.out,
	})
	require.NoError(t, err)
	want := folders.Content{"out/1.pt": "a", "out/deep/2.pt": "b", "lr[0]": "d", "eval/best/model": "w", "ckpt/last.bin": "e"}
	assert.Equal(t, want, folders.Read(t, b.out))
}

func TestWhatARunWroteIsRescuedWhenAnOutputMatchesNothing(t *testing.T) {
	t.Parallel()
	for _, mistyped := range []string{"a.pt,b.pt", "*.pth"} {
		t.Run(mistyped, func(t *testing.T) {
			b := newRunBench(t, 0)
			result, err := b.Run(t.Context(), gpudev.RunSpec{
				Dir:     folders.New(t, folders.Content{"train.py": ""}),
				Command: `printf a > a.pt; printf b > b.pt; printf l > log; mkdir __pycache__; echo > __pycache__/x; dd if=/dev/null of=huge bs=1048576 seek=20000`,
				Outputs: []string{mistyped, "log"}, OutputDir: b.out,
			})
			rescued := "rescued-" + result.ID
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.ErrorContains(t, err, filepath.Join(b.out, rescued)+", except for 1 of its 3 files")
			assert.Equal(t, folders.Content{"log": "l", rescued + "/a.pt": "a", rescued + "/b.pt": "b"}, folders.Read(t, b.out))
		})
	}
}

func TestALogKeepsItsOrderAndIsReadFromAnOffsetOrAsATail(t *testing.T) {
	b := newRunBench(t, 0)
	id, _ := leftRun(b, func(spec *gpudev.RunSpec) {
		spec.Command, spec.Outputs = `for i in 1 2; do echo out$i; sleep 1; echo err$i >&2; sleep 1; done`, nil
	})
	b.awaitStatus(id, gpudev.RunUncollected)
	run := b.run(id)
	var followed transcript
	_, err := run.Follow(t.Context(), &followed, &followed)
	require.NoError(t, err)
	assert.Equal(t, "out1\nerr1\nout2\nerr2\n", followed.String())

	end := gpudev.LogOffset{Stdout: 10, Stderr: 10}
	for part, want := range map[gpudev.LogRange]string{
		{}: followed.String(), {Tail: 3}: "err1\nout2\nerr2\n", {From: gpudev.LogOffset{Stdout: 5, Stderr: 5}}: "out2\nerr2\n", {From: end}: "",
	} {
		var log transcript
		next, err := run.ReadLog(t.Context(), part, &log, &log)
		require.NoError(t, err)
		assert.Equal(t, want, log.String())
		assert.Equal(t, end, next)
	}
}

func TestAKilledProgramIsSaidToHaveRunOutOfMemoryAndItsLogIsItsOwn(t *testing.T) {
	b := newRunBench(t, 0)
	var stderr transcript
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `true && sh -c 'echo loading >&2; kill -9 $$'`, Stderr: &stderr})
	require.ErrorContains(t, err, "ran out of memory")
	require.ErrorAs(t, err, new(*gpudev.ExitError))
	assert.Equal(t, 137, result.ExitCode)
	assert.Equal(t, "loading\n", stderr.String())
}

func TestOddMetricsAndResultsKeepWhatTheyCan(t *testing.T) {
	testkit.Program(t, "python3")
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"train.py": `
import json, os
def run():
    for loss in (3, 2, 1):
        with open(os.environ["GPUDEV_METRICS"], "a") as f:
            json.dump({"loss": loss}, f)
    return {"score": 7, (1, 2): "by a tuple"}
`})
	result, err := b.Run(t.Context(), gpudev.RunSpec{Dir: dir, Entry: "train.py::run"})
	require.NoError(t, err)
	assert.Equal(t, []float64{3, 2, 1}, result.Series()["loss"])
	assert.JSONEq(t, `{"score": 7, "(1, 2)": "by a tuple"}`, string(result.Value))

	deep := `{"score":7,"tree":` + strings.Repeat("[", 9990) + strings.Repeat("]", 9990) + "}"
	result, err = b.Run(t.Context(), gpudev.RunSpec{Command: `echo "$DEEP" > "$GPUDEV_RESULT"`, Env: map[string]string{"DEEP": deep}})
	require.NoError(t, err)
	assert.Contains(t, string(result.Value), `{"score":7,"tree":`+strings.Repeat("[", 99)+`"`)
}

func TestTheLastMetricsArriveHoweverManyCameBefore(t *testing.T) {
	testkit.ReleaseOnly(t)
	b := newRunBench(t, 0)
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: `yes "{\"loss\": 5, \"note\": \"$PAD\"}" | head -n 20000 >> "$GPUDEV_METRICS"; echo '{"loss": 0.1}' >> "$GPUDEV_METRICS"`,
		Env:     map[string]string{"PAD": strings.Repeat("x", 4000)},
	})
	require.NoError(t, err)
	loss, _ := result.Metric("loss")
	assert.Equal(t, 0.1, loss)
	assert.True(t, result.MetricsThinned)
}
