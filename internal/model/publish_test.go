//go:build linux || darwin

package model_test

import (
	"context"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestANameAloneMeansTheNewestAndNoNumberIsUsedAgain(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		first := files{"w": "one", "sub/config": "same", "empty": ""}
		assert.Equal(t, "m@1", u.publish("m", first).String())
		u.publish("m", files{"w": "two", "sub/config": "same"})
		u.publish("a", first)
		assert.Equal(t, "two", u.get("m")["w"])

		deleted, err := u.DeleteModel(t.Context(), "m")
		require.NoError(t, err)
		assert.Equal(t, "m@2", deleted.String())
		assert.Equal(t, first, u.get("m"))
		_, err = u.Model(t.Context(), "m@2")
		require.ErrorIs(t, err, gpudev.ErrNotFound)
		u.publish("m", first)

		all, err := u.Models(t.Context(), "")
		require.NoError(t, err)
		assert.Equal(t, []string{"a@1", "m@1", "m@3"}, each(all, gpudev.Model.String))
		assert.Equal(t, all[0].Digest, all[2].Digest)
		shown, err := u.Model(t.Context(), "m@1")
		require.NoError(t, err)
		assert.Equal(t, []string{"empty", "sub/config", "w"}, fileNames(shown.Files))
		assert.Nil(t, shown.Origin)
		assert.Contains(t, u.told(), "→ m: 3 files, 7 B")
	})
}

func TestWhatCannotBeAModelIsRefused(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		good, linked := files{"w": "1"}.folder(t), files{"w": "1"}.folder(t)
		require.NoError(t, os.Symlink(u.stateDir, filepath.Join(linked, "state")))
		for _, name := range []string{"", "..", "a/b", "m@2", "-x", "a b", strings.Repeat("n", 81)} {
			_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: name, Path: good})
			require.ErrorIs(t, err, gpudev.ErrInvalid, name)
		}
		for _, path := range []string{"", t.TempDir(), "~", u.stateDir, filepath.Dir(u.stateDir), linked, files{".env": "A=1"}.folder(t)} {
			_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Path: path})
			require.ErrorIs(t, err, gpudev.ErrInvalid, path)
		}
		_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Path: filepath.Join(good, "absent")})
		require.ErrorIs(t, err, fs.ErrNotExist)
		_, err = u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: "run-none", Path: "out"})
		require.ErrorIs(t, err, gpudev.ErrNotFound)
		_, err = u.Models(t.Context(), "m")
		require.ErrorIs(t, err, gpudev.ErrNotFound)
		assert.Empty(t, u.objects("objects/"))
	})
}

func TestCredentialsStayHereAndIgnoredWeightsDoNot(t *testing.T) {
	u := newUser(t, "")
	kept := files{"w.pt": "1", ".gitignore": "*.pt", ".gpudevignore": "*.pt\n!secrets.json\n", "secrets.json": "[]"}
	dir := files{".env": "A=1", ".aws/config": "x", ".git/config": "x", "notes": "hf_" + strings.Repeat("a", 34)}.writeTo(t, kept.folder(t))
	_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Path: dir})
	require.NoError(t, err)
	assert.Equal(t, kept, u.get("m"))
	assert.Contains(t, u.told(), `".aws", ".env", ".git", "notes"`)
}

func TestDamageIsNamedAndSpoilsNoOtherVersion(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		for _, content := range []string{"first weights", "second weights", "third weights"} {
			u.publish("m", files{"w": content})
		}
		u.damage("objects/", "first weights", "wrong weights")
		u.damage("versions/", `"number":2`, `"number":7`)

		dir := t.TempDir()
		_, err := u.GetModel(t.Context(), "m@1", dir, gpudev.GetOptions{})
		require.ErrorIs(t, err, gpudev.ErrDamaged)
		assert.Empty(t, filesIn(t, dir))
		all, err := u.Models(t.Context(), "")
		require.ErrorIs(t, err, gpudev.ErrDamaged)
		assert.Equal(t, []string{"m@1", "m@3"}, each(all, gpudev.Model.String))

		numbers, err := u.ModelVersions(t.Context(), "m")
		require.NoError(t, err)
		assert.Equal(t, []int{1, 2, 3}, numbers)
		_, err = u.DeleteModel(t.Context(), "m@2")
		require.NoError(t, err)
		_, err = u.Models(t.Context(), "m")
		require.NoError(t, err)
		assert.Equal(t, files{"w": "third weights"}, u.get("m"))
	})
}

func TestGetReplacesOtherContentOnlyWhenTold(t *testing.T) {
	u := newUser(t, "")
	u.publish("m", files{"w": "stored"})
	dir := files{"w": "mine", "other": "mine"}.folder(t)
	_, err := u.GetModel(t.Context(), "m", dir, gpudev.GetOptions{})
	require.ErrorIs(t, err, fs.ErrExist)
	_, err = u.GetModel(t.Context(), "m", dir, gpudev.GetOptions{Overwrite: true})
	require.NoError(t, err)
	assert.Equal(t, files{"w": "stored", "other": "mine"}, filesIn(t, dir))
}

func TestAnInterruptedPublishLeavesNoVersionAndResumes(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var pieces atomic.Int32
	server := s3server.Start(t).Through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r)
		if r.Method == http.MethodPut && r.ContentLength >= store.PieceSize && pieces.Add(1) == 1 {
			interrupt()
		}
	})
	server.Setenv(t)
	u, weights := newUser(t, server.Location), make([]byte, store.PieceSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(weights)
	content := files{"w": string(weights)}
	spec := gpudev.PublishSpec{Name: "m", Path: content.folder(t)}

	_, err := u.PublishModel(ctx, spec)
	require.ErrorIs(t, err, context.Canceled)
	_, err = u.Model(t.Context(), "m")
	require.ErrorIs(t, err, gpudev.ErrNotFound)
	_, err = u.PublishModel(t.Context(), spec)
	require.NoError(t, err)
	assert.EqualValues(t, 1, pieces.Load())
	assert.True(t, content["w"] == u.get("m@1")["w"]) //nolint:testifylint // a failure would print megabytes
}

func TestAVersionRecordsItsTrialAndNoValueOfEnv(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		const token = "value-that-stays-private"
		results, err := u.Sweep(t.Context(), gpudev.SweepSpec{
			Name: "search", Trials: []gpudev.Trial{{Name: "fast", Env: map[string]string{"LR": "0.5"}}},
			Run: gpudev.RunSpec{
				Dir: files{"code": "1"}.folder(t), Env: map[string]string{"TOKEN": token}, Outputs: []string{"out"}, Checkpoint: "ckpt",
				Command: `mkdir out ckpt; echo $LR > out/w; echo saved > ckpt/last; echo '{"loss": 0.25, "bad": NaN}' > $GPUDEV_RESULT`,
			},
		})
		require.NoError(t, err)
		for path, want := range map[string]files{"out": {"w": "0.5\n"}, "ckpt/last": {"last": "saved\n"}, ".": {"out/w": "0.5\n", "ckpt/last": "saved\n"}} {
			model, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: "fast", Path: path})
			require.NoError(t, err)
			assert.Equal(t, want, u.get(model.String()))
			origin := model.Origin
			assert.Equal(t, []string{results[0].ID, "search", "0.5", "local", results[0].Code.Snapshot},
				[]string{origin.Run, origin.Sweep, origin.Params["LR"], origin.Provider, origin.Code.Snapshot})
			assert.Equal(t, map[string]float64{"loss": 0.25}, origin.Metrics)
			assert.Positive(t, origin.Spent)
		}
		_, err = u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: "fast", Path: "code"})
		require.ErrorContains(t, err, `it kept "ckpt", "out"`)
		_, err = u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: "fast", Path: "../x"})
		require.ErrorIs(t, err, gpudev.ErrInvalid)

		_, err = u.Evaluate(t.Context(), gpudev.EvalSpec{Model: "m", Run: gpudev.RunSpec{Command: "true", Env: map[string]string{"TOKEN": token}}})
		require.NoError(t, err)
		require.NotEmpty(t, u.objects("notes/"))
		for key, content := range u.objects("versions/", "objects/", "notes/", "pins/") {
			assert.NotContains(t, content, token, key)
		}
	})
}

func TestARunIsPublishedFromAnotherStateFolderAndIntoAnotherStore(t *testing.T) {
	u := newUser(t, bucket(t))
	result := u.run(gpudev.RunSpec{Command: "mkdir out; echo 1 > out/w", Outputs: []string{"out"}})
	for _, other := range []user{newUser(t, u.store), openUser(t, u.stateDir, "")} {
		model, err := other.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: result.ID, Path: "out"})
		require.NoError(t, err)
		assert.Equal(t, result.ID, model.Origin.Run)
		assert.Equal(t, files{"w": "1\n"}, other.get("m@1"))
	}
	require.NoError(t, u.DeleteStorage(t.Context(), "runs/"+result.ID))
	assert.Equal(t, files{"w": "1\n"}, u.get("m@1"))
}

func TestARunIsNotCreditedWithAnothersFilesInItsOutputDir(t *testing.T) {
	u, dir := newUser(t, ""), t.TempDir()
	train := func(command string) string {
		return u.run(gpudev.RunSpec{Command: "mkdir out; cd out; echo c > same; touch -t 202001010000 same; " + command, Outputs: []string{"out"}, OutputDir: dir}).ID
	}
	first, second := train("echo 1 > w; echo 1 > old; ln -s w best"), train("echo 22 > w")

	for _, path := range []string{"out", "out/best"} {
		_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: first, Path: path})
		require.ErrorContains(t, err, "has been changed or removed since "+first)
	}
	_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: first, Path: "out/old"})
	require.NoError(t, err)
	_, err = u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: second, Path: "out"})
	require.NoError(t, err)
	assert.Equal(t, files{"w": "22\n", "same": "c\n"}, u.get("m@2"))
	assert.Contains(t, u.told(), `did not write it: "out/best", "out/old"`)
}

func TestARunThatIsStillGoingIsNotPublished(t *testing.T) {
	u := newUser(t, "")
	run, err := u.StartRun(t.Context(), gpudev.RunSpec{Command: "touch w; sleep 600", Outputs: []string{"w"}})
	require.NoError(t, err)
	_, err = u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: run.ID(), Path: "w"})
	assert.ErrorContains(t, err, "has not ended") //nolint:testifylint // the run must be stopped either way
	_, _ = run.Stop(t.Context())
}

func TestARunIsNotCreditedWithAnEditToItsOutputsInTheStateFolder(t *testing.T) {
	u := newUser(t, "")
	result := u.run(gpudev.RunSpec{Command: "mkdir out; echo 1 > out/w; echo 1 > out/config", Outputs: []string{"out"}})
	spec := gpudev.PublishSpec{Name: "m", Run: result.ID, Path: "out"}

	files{"out/notes": "mine"}.writeTo(t, result.OutputDir)
	_, err := u.PublishModel(t.Context(), spec)
	require.NoError(t, err)
	assert.Equal(t, files{"w": "1\n", "config": "1\n"}, u.get("m"))

	files{"out/w": "quantized"}.writeTo(t, result.OutputDir)
	_, err = u.PublishModel(t.Context(), spec)
	require.ErrorContains(t, err, "has been changed or removed since "+result.ID)
}

func TestCredentialsAmongOutputsStayOutOfAModel(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		run := u.run(gpudev.RunSpec{Command: "mkdir -p out/.aws; printf 1 > out/w; echo A=1 | tee out/.env > out/.aws/config", Outputs: []string{"out"}})
		_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: run.ID, Path: "out"})
		require.NoError(t, err)
		assert.Equal(t, files{"w": "1"}, u.get("m"))
		assert.Contains(t, u.told(), `".env"`)
	})
}

func TestPublishingFromASweepNamesItsBestTrial(t *testing.T) {
	u := newUser(t, "")
	results, err := u.Sweep(t.Context(), gpudev.SweepSpec{
		Name: "tuning", Trials: gpudev.Grid(map[string][]string{"X": {"2", "1"}}),
		Run: gpudev.RunSpec{Command: `echo "{\"loss\": $X}" > "$GPUDEV_RESULT"`},
	})
	require.NoError(t, err)
	_, err = u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: "tuning", Path: "."})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, `"tuning" is a sweep`)
	assert.ErrorContains(t, err, results[1].ID)
}

func TestAnOriginLeavesOutAnArgumentThatTheTrialOverrode(t *testing.T) {
	testkit.Program(t, "python3")
	u := newUser(t, "")
	results, err := u.Sweep(t.Context(), gpudev.SweepSpec{
		Trials: gpudev.Grid(map[string][]string{"lr": {"2"}}),
		Run: gpudev.RunSpec{
			Dir:   files{"t.py": "def run(lr, steps):\n    open('w', 'w').close()\n"}.folder(t),
			Entry: "t.py::run", Args: map[string]string{"lr": "1", "steps": "3"}, Outputs: []string{"w"},
		},
	})
	require.NoError(t, err)
	model, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: results[0].ID, Path: "w"})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"steps": "3"}, model.Origin.Args)
}
