package e2e

import (
	"context"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestRunUploadsRunsFetchesAndReleases(t *testing.T) {
	b := newRunBench(t, 4.95)
	dir := folders.New(t, folders.Content{
		"main.sh": "ls -A | tr '\\n' ' '; echo \"$GREETING\" >&2; mkdir 'my out'; echo w > 'my out/model'", ".gitignore": "\uFEFF*.log\r\n",
		"big.log": "x", ".git/HEAD": "x", "results/old": "x",
	})
	b.out = filepath.Join(dir, "results")
	var stdout, stderr transcript
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{MaxSpend: 5}, Dir: dir, Command: `. ./main.sh; echo '{"a": 1}' > "$GPUDEV_RESULT"`,
		Env: map[string]string{"GREETING": "s3cret $(x)"}, Outputs: []string{"my out/"}, OutputDir: b.out, Stdout: &stdout, Stderr: &stderr,
	})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{".gitignore", "main.sh"}, strings.Fields(stdout.String()))
	assert.Equal(t, "s3cret $(x)\n", stderr.String())
	assert.Equal(t, "w\n", b.output("my out/model"))
	assert.JSONEq(t, `{"a":1}`, string(result.Value))
	assert.Equal(t, 0, result.ExitCode)
	assert.Equal(t, 1, result.Attempts)
	assert.Positive(t, result.Spent)

	b.until("the last event", b.events.has("finished in"))
	assert.Regexp(t, `2 files, \d+ B`, b.events.String())
	assert.Regexp(t, result.ID+`  .+  \$4\.95/h  max spend \$5\.00 \(about 1h 0m\)`, b.events.String())
	assert.Regexp(t, result.ID+` finished in .+ and spent \$0\.`, b.events.String())
	assert.NotContains(t, b.events.String(), "s3cret")
	assert.NoFileExists(t, filepath.Join(b.stateDir, "runs", result.ID, "env.json"))
}

func TestEntryReturnsItsValueAndMetricsSurviveNaNAndAHalfLine(t *testing.T) {
	testkit.Program(t, "python3")
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"src/helper.py": "RATE = 0.5", "src/train.py": `
import json, os, helper
def run():
    with open(os.environ["GPUDEV_METRICS"], "a") as f:
        for loss in (2, float("nan"), 0.25):
            f.write(json.dumps({"loss": loss, "note": "NaN \" Infinity"}) + "\n")
        f.write('{"loss": 0.')
    return {"rate": helper.RATE, "worst": float("-inf"), "tags": {"a"}}
if __name__ == "__main__":
    raise SystemExit("not as a script")
`})
	result, err := b.Run(t.Context(), gpudev.RunSpec{Dir: dir, Entry: "src/train.py::run"})
	require.NoError(t, err)
	assert.JSONEq(t, `{"rate": 0.5, "worst": null, "tags": ["a"]}`, string(result.Value))
	require.Len(t, result.Metrics, 3)
	assert.JSONEq(t, `{"loss": null, "note": "NaN \" Infinity"}`, string(result.Metrics[1]))
	assert.True(t, math.IsNaN(result.Series()["loss"][1]))
	loss, _ := result.Metric("loss")
	assert.Equal(t, 0.25, loss)

	_, err = b.Run(t.Context(), gpudev.RunSpec{Dir: dir, Entry: "src/train.py::rnu"})
	require.ErrorContains(t, err, "has no function rnu; it has: run")
}

func TestAFailedRunStillGivesItsOutputs(t *testing.T) {
	b := newRunBench(t, 0)
	result, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: `echo half > log; echo plain text > "$GPUDEV_RESULT"; echo boom >&2; exit 7`, Outputs: []string{"log", "model"}, OutputDir: b.out,
	})
	var exit *gpudev.ExitError
	require.ErrorAs(t, err, &exit)
	require.ErrorContains(t, err, "boom")
	assert.Equal(t, 7, result.ExitCode)
	assert.Equal(t, "half\n", b.output("log"))
	assert.Equal(t, `"plain text"`, string(result.Value))
	assert.Equal(t, gpudev.RunFailed, b.status(result.ID))
}

func TestAnOutputThatWasNeverMadeIsAnErrorAndKeepsNoMachine(t *testing.T) {
	b := newRunBench(t, 0)
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: "echo x > model.pt", Outputs: []string{"modle.pt", "model.pt"}})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "modle.pt")
	assert.FileExists(t, filepath.Join(result.OutputDir, "model.pt"))
}

func TestAnOutputInTheCheckpointMustBeMadeToo(t *testing.T) {
	b := newRunBench(t, 0)
	_, err := b.Run(t.Context(), gpudev.RunSpec{
		Command: "echo x > ckpt/last.pt", Checkpoint: "ckpt", Outputs: []string{"ckpt", "ckpt/last.pt", "ckpt/best.pt"}, OutputDir: b.out,
	})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, `no "ckpt/best.pt", which`)
	assert.Equal(t, "x\n", b.output("ckpt/last.pt"))
}

func TestTheStateAndOutputFoldersAreNotUploadedUnderAnotherPath(t *testing.T) {
	b := newRunBench(t, 0)
	dir, link := folders.New(t, folders.Content{"main.sh": "", "results/old": ""}), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(dir, link))
	b.stateDir = filepath.Join(link, "state")
	client := b.anotherClient()
	var stdout transcript
	_, err := client.Run(t.Context(), gpudev.RunSpec{Dir: dir, Command: "ls -A", OutputDir: filepath.Join(link, "results"), Stdout: &stdout})
	require.NoError(t, err)
	assert.Equal(t, "main.sh\n", stdout.String())

	_, err = client.Sweep(t.Context(), gpudev.SweepSpec{Trials: []gpudev.Trial{{}}, Run: gpudev.RunSpec{Dir: dir, Command: "true", OutputDir: link}})
	require.ErrorContains(t, err, "folder of the code")
}

func TestTheHomeFolderIsNotUploadedUnderAnyPath(t *testing.T) {
	client := gpudevtest.New(t).Client()
	home, link := folders.New(t, folders.Content{".vast_api_key": "key"}), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(home, link))
	t.Setenv("HOME", link)
	for _, dir := range []string{link, home} {
		_, err := client.Run(t.Context(), gpudev.RunSpec{Dir: dir, Command: "true"})
		require.ErrorContains(t, err, "holds your home folder")
	}
}

const savesOnTerm = `trap 'echo saved > model; echo bye; exit 0' TERM; echo started; while :; do sleep 0.1; done`

func TestEndingARunStopsItsCommandAndFetchesTheOutputs(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*runBench, context.CancelFunc){
		"context": func(_ *runBench, cancel context.CancelFunc) { cancel() },
		"Close":   func(b *runBench, _ context.CancelFunc) { require.NoError(b.t, b.Close()) },
		"Stop from another client": func(b *runBench, _ context.CancelFunc) {
			run, err := b.anotherClient().GetRun(b.t.Context(), "nightly")
			require.NoError(b.t, err)
			result, err := run.Stop(b.t.Context())
			require.NoError(b.t, err)
			require.ErrorIs(b.t, result.Err, gpudev.ErrCancelled)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newRunBench(t, 0)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var stdout transcript
			wait := b.inBackground(ctx, gpudev.RunSpec{
				Spec: gpudev.Spec{Name: "nightly"}, Command: savesOnTerm, Outputs: []string{"model"}, OutputDir: b.out, Stdout: &stdout,
			})
			b.until("the start", stdout.has("started"))
			end(b, cancel)
			result := wait()
			var err error
			b.Client, err = localClientAt(b.stateDir, 0, nil)
			require.NoError(t, err)
			require.ErrorIs(t, result.Err, gpudev.ErrCancelled)
			assert.Equal(t, "saved\n", b.output("model"))
			assert.Equal(t, "started\nbye\n", stdout.String())
			assert.Equal(t, gpudev.RunStopped, b.status(result.ID))
		})
	}
}

func TestARunIsStoppedInTimeToFetchItsOutputs(t *testing.T) {
	t.Parallel()
	for want, spec := range map[error]gpudev.Spec{gpudev.ErrSpendLimit: {MaxSpend: 25}, gpudev.ErrExpired: {Duration: 24 * time.Second}} {
		t.Run(want.Error(), func(t *testing.T) {
			b := newRunBench(t, dollarASecond)
			result, err := b.Run(t.Context(), gpudev.RunSpec{Spec: spec, Command: savesOnTerm, Outputs: []string{"model"}, OutputDir: b.out})
			require.ErrorIs(t, err, want)
			assert.Equal(t, "saved\n", b.output("model"))
			assert.LessOrEqual(t, result.Spent, gpudev.USD(25))
			assert.Greater(t, result.Spent, gpudev.USD(10))
		})
	}
}

func TestWithTheClientKilledARunStillStopsAtItsLimit(t *testing.T) {
	b := newRunBench(t, dollarASecond)
	beat := filepath.Join(t.TempDir(), "beat")
	kill := orchestration{
		StateDir: b.stateDir, Price: b.price, TrialSpend: 20, Trials: []gpudev.Trial{{Name: "forever"}},
		Command: `while :; do date +%s >> "$BEAT"; sleep 0.2; done`, Env: map[string]string{"BEAT": beat},
	}.start(t)
	beats := func() []string {
		text, _ := os.ReadFile(beat)
		return strings.Fields(string(text))
	}
	b.until("the start", func() bool { return len(beats()) > 0 })
	kill()
	atDeath := len(beats())
	// No client is used here, since any that looked would enforce the deadline itself.
	b.until("the command's end", func() bool {
		before := len(beats())
		time.Sleep(5 * time.Second)
		return len(beats()) == before
	})
	assert.Greater(t, len(beats()), atDeath+3, "the command outlives its client")

	run, err := b.GetRun(t.Context(), "forever")
	require.NoError(t, err)
	result, err := run.Wait(t.Context())
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	assert.LessOrEqual(t, result.Spent, gpudev.USD(20))
}

func TestOutputsThatCannotBeFetchedKeepTheSandboxUntilCollected(t *testing.T) {
	b := newRunBench(t, 0)
	obstacle := filepath.Join(b.out, "weights")
	require.NoError(t, os.MkdirAll(b.out, 0o755))
	require.NoError(t, os.WriteFile(obstacle, nil, 0o644))
	first := b.anotherClient()
	result, err := first.Run(t.Context(), gpudev.RunSpec{
		Command: "mkdir weights; echo w > weights/a", Outputs: []string{"weights"}, OutputDir: b.out, CollectWithin: 2 * time.Second,
	})
	require.ErrorContains(t, err, "gpudev result "+result.ID)
	require.NoError(t, first.Close())
	time.Sleep(4 * time.Second)
	require.Len(t, b.live(), 1)
	assert.Equal(t, gpudev.RunUncollected, b.status(result.ID))

	require.NoError(t, os.Remove(obstacle))
	run, err := b.GetRun(t.Context(), result.ID)
	require.NoError(t, err)
	_, err = run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "w\n", b.output("weights/a"))
}

func TestBadRunsAreRefusedBeforeAnythingIsReserved(t *testing.T) {
	cloud := gpudevtest.New(t)
	cloud.SetPrice("h100", 4.95)
	cloud.SetBilling(time.Minute, time.Hour)
	dir := folders.New(t, folders.Content{"train.py": ""})
	for names, spec := range map[string]gpudev.RunSpec{
		"either RunSpec.Command": {},
		"Entry (":                {Command: "x", Entry: "train.py::run"},
		"a file and a function":  {Entry: "train.py"},
		"there is no trian.py":   {Entry: "trian.py::run", Dir: dir},
		"Dir must be a folder":   {Command: "x", Dir: filepath.Join(dir, "train.py")},
		"Outputs":                {Command: "x", Outputs: []string{"../etc"}},
		"Checkpoint":             {Command: "x", Checkpoint: "/tmp"},
		"OutputDir":              {Command: "x", OutputDir: filepath.Join(dir, "train.py", "out")},
		"Env":                    {Command: "x", Env: map[string]string{"A=B": "c"}},
		"StartRun":               {Command: "x", Spec: gpudev.Spec{Detach: true}},
		"minimum charge":         {Command: "x", Spec: gpudev.Spec{GPU: "h100", MaxSpend: 4}},
	} {
		result, err := cloud.Client().Run(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrInvalid, names)
		require.ErrorContains(t, err, names)
		assert.Equal(t, -1, result.ExitCode)
	}
	runs, err := cloud.Client().Runs(t.Context())
	require.NoError(t, err)
	assert.Empty(t, runs)
}

func TestACommandMayLeaveItsFolderAndReplaceItsShell(t *testing.T) {
	b := newRunBench(t, 0)
	result, _ := b.Run(t.Context(), gpudev.RunSpec{
		Command: `echo m > model; cd /; exec sh -c 'echo 1 > "$GPUDEV_RESULT"; exit 3'`, Outputs: []string{"model"}, OutputDir: b.out,
	})
	assert.Equal(t, 3, result.ExitCode)
	assert.Equal(t, "1", string(result.Value))
	assert.Equal(t, "m\n", b.output("model"))
}

func TestEntryWorksWithSpawnedProcesses(t *testing.T) {
	testkit.Program(t, "python3")
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"src/train.py": `
import multiprocessing
def square(x):
    return x * x
def run():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(square, [2, 3])
`})
	result, err := b.Run(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{Duration: 2 * runTimeout}, Dir: dir, Entry: "src/train.py::run"})
	require.NoError(t, err)
	assert.Equal(t, "[4,9]", string(result.Value))
}
