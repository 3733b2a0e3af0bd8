//go:build linux || darwin

package model_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// scorer reports the model's file "w" as its loss.
var scorer = files{"score.sh": `echo "{\"loss\": $(cat model/w)}" >> "$GPUDEV_METRICS"`}

func scoring(dir string) gpudev.RunSpec { return gpudev.RunSpec{Dir: dir, Command: "sh score.sh"} }

func ranked(result gpudev.EvalResult) []string {
	return each(result.Ranking, func(e gpudev.Evaluation) string { return e.Model })
}

func (u user) evaluate(ref string, run gpudev.RunSpec) gpudev.EvalResult {
	u.t.Helper()
	result, err := u.Evaluate(u.t.Context(), gpudev.EvalSpec{Model: ref, Run: run})
	require.NoError(u.t, err)
	return result
}

func TestTheRankingHasEachLiveVersionOnceAndTheBestFirst(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		run := scoring(scorer.folder(t))
		for _, loss := range []string{"NaN", "0.5", "0.1"} {
			u.evaluate(u.publish("m", files{"w": loss}).Name, run)
		}
		result := u.evaluate(u.publish("other", files{"w": "0.3"}).String(), run)
		assert.Equal(t, []string{"m@3", "other@1", "m@2", "m@1"}, ranked(result))
		assert.Equal(t, []string{"other@1", "loss"}, []string{result.Model, result.Metric})

		_, err := u.DeleteModel(t.Context(), "m@3")
		require.NoError(t, err)
		result, err = u.Evaluate(t.Context(), gpudev.EvalSpec{Model: "m@2", Run: run, Metric: "loss", Order: gpudev.HighestFirst})
		require.NoError(t, err)
		assert.Equal(t, []string{"m@2", "other@1", "m@1"}, ranked(result))
		assert.Equal(t, result.Run.ID, result.Ranking[0].Origin.Run)

		shown, err := u.Model(t.Context(), "m@2")
		require.NoError(t, err)
		require.Len(t, shown.Evaluations, 2)
		loss, _ := shown.Evaluations[1].Metric("loss")
		assert.InDelta(t, 0.5, loss, 0)
		assert.Equal(t, result.Run.Spent, shown.Evaluations[1].Origin.Spent)
		assert.Equal(t, "local", shown.Evaluations[1].Origin.Provider)
	})
}

func TestEvaluationsThatDifferAreNotRankedTogether(t *testing.T) {
	u, dir := newUser(t, ""), scorer.folder(t)
	u.publish("m", files{"w": "1"})
	u.publish("m", files{"w": "2"})
	data := files{"x": "1"}.folder(t)
	base := func() gpudev.RunSpec {
		run := scoring(dir)
		run.Env, run.Inputs = map[string]string{"SPLIT": "test"}, map[string]string{"data": data}
		return run
	}
	first := u.evaluate("m@1", base())
	changes := map[string]func(*gpudev.RunSpec){
		`its code ("helper")`:          func(run *gpudev.RunSpec) { run.Dir = files{"helper": ""}.writeTo(t, scorer.folder(t)) },
		"its command or entry":         func(run *gpudev.RunSpec) { run.Command += " --fast" },
		"its set-up":                   func(run *gpudev.RunSpec) { run.Setup = "true" },
		`inputs ("data")`:              func(run *gpudev.RunSpec) { run.Inputs["data"] = files{"x": "2"}.folder(t) },
		`one state folder ("SPLIT"). `: func(run *gpudev.RunSpec) { run.Env["SPLIT"] = "train" },
	}
	for what, change := range changes {
		run := base()
		change(&run)
		assert.Equal(t, []string{"m@2"}, ranked(u.evaluate("m@2", run)), what)
	}

	files{"score.sh": "exit 1"}.writeTo(t, dir)
	assert.Equal(t, []string{"m@1", "m@2"}, ranked(u.evaluate("m@2", gpudev.RunSpec{Rerun: first.Run.ID, Env: base().Env})))
	told := u.told()
	assert.Contains(t, told, `Not in this ranking: "m@1", scored by `+first.Run.ID)
	for what := range changes {
		assert.Contains(t, told, what)
	}
}

func TestModelsAndOutputsInTheFolderDoNotSplitARanking(t *testing.T) {
	u, dir := newUser(t, ""), scorer.folder(t)
	u.evaluate(u.publish("m", files{"w": "3"}).Name, scoring(dir))

	trained := u.run(gpudev.RunSpec{Dir: dir, Command: "mkdir model; echo 2 > model/w", Outputs: []string{"model"}, OutputDir: dir})
	_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: trained.ID, Path: "model"})
	require.NoError(t, err)
	_, err = u.GetModel(t.Context(), "m@1", filepath.Join(dir, "got", "old"), gpudev.GetOptions{})
	require.NoError(t, err)
	files{"by-hand/w": "1", "__pycache__/x.pyc": ""}.writeTo(t, dir)
	_, err = u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Path: filepath.Join(dir, "by-hand")})
	require.NoError(t, err)

	u.evaluate("m@2", scoring(dir))
	assert.Equal(t, []string{"m@3", "m@2", "m@1"}, ranked(u.evaluate("m@3", scoring(dir))))
	u.evaluate("m@3", gpudev.RunSpec{Dir: dir, Command: "test ! -e got && test ! -e by-hand"})
	assert.Contains(t, u.told(), `as models or outputs: "by-hand", "got", "model"`)
}

func TestAnEvaluationIsRefusedBeforeItSpends(t *testing.T) {
	u, dir := newUser(t, ""), scorer.folder(t)
	u.publish("m", files{"w": "1"})
	_, err := u.Evaluate(t.Context(), gpudev.EvalSpec{Model: "m@2", Run: scoring(dir)})
	require.ErrorIs(t, err, gpudev.ErrNotFound)
	for _, run := range []gpudev.RunSpec{
		scoring(files{"model/__init__.py": ""}.writeTo(t, scorer.folder(t))),
		{Dir: dir, Command: "true", Inputs: map[string]string{"./model": dir}},
		{Command: "true", Spec: gpudev.Spec{Disk: "work"}},
		{Dir: dir},
	} {
		_, err := u.Evaluate(t.Context(), gpudev.EvalSpec{Model: "m", Run: run})
		require.ErrorIs(t, err, gpudev.ErrInvalid)
	}
	runs, err := u.Runs(t.Context())
	require.NoError(t, err)
	assert.Empty(t, runs)
}

func TestOnlyARunThatSucceedsIsScored(t *testing.T) {
	u := newUser(t, "")
	u.publish("m", files{"w": "1"})
	result, err := u.Evaluate(t.Context(), gpudev.EvalSpec{Model: "m", Run: gpudev.RunSpec{Dir: scorer.folder(t), Command: "sh score.sh; exit 3"}})
	require.ErrorAs(t, err, new(*gpudev.ExitError))
	assert.Nil(t, result.Ranking)
	assert.Empty(t, u.objects("notes/"))
}

func TestAMetricThatNoVersionHasIsAnErrorThatKeepsTheScore(t *testing.T) {
	u := newUser(t, "")
	u.publish("m", files{"w": "1"})
	result, err := u.Evaluate(t.Context(), gpudev.EvalSpec{Model: "m", Run: scoring(scorer.folder(t)), Metric: "accuracy"})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	require.ErrorContains(t, err, "they reported loss")
	assert.Equal(t, []string{"m@1"}, ranked(result))
}

func TestALoneFileIsEvaluatedInsideTheFolderModel(t *testing.T) {
	u := newUser(t, "")
	_, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Path: filepath.Join(files{"w": "4"}.folder(t), "w")})
	require.NoError(t, err)
	loss, _ := u.evaluate("m", scoring(scorer.folder(t))).Ranking[0].Metric("loss")
	assert.InDelta(t, 4, loss, 0)
}

func TestWhoeverCollectsAnEvaluationKeepsItsScore(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		u.publish("m", files{"w": "1"})
		started, err := u.StartEvaluation(t.Context(), gpudev.EvalSpec{Model: "m", Run: scoring(scorer.folder(t))})
		require.NoError(t, err)
		require.NoError(t, u.Close())

		collector := openUser(t, u.stateDir, "")
		run, err := collector.GetRun(t.Context(), started.ID())
		require.NoError(t, err)
		_, err = run.Wait(t.Context())
		require.NoError(t, err)
		assert.Len(t, u.objects("notes/"), 1)
		result, err := run.EvalResult(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []string{"m@1", "m@1"}, append(ranked(result), run.Evaluates()))
	})
}

func TestAScoreThatTheStoreLacksIsAddedAndADamagedOneIsReported(t *testing.T) {
	u, run := newUser(t, bucket(t)), scoring(scorer.folder(t))
	u.evaluate(u.publish("m", files{"w": "0.125"}).Name, run)
	for key := range u.objects("notes/") {
		require.NoError(t, u.blobs().Delete(t.Context(), key))
	}
	assert.Equal(t, []string{"m@1", "m@2"}, ranked(u.evaluate(u.publish("m", files{"w": "2"}).Name, run)))

	u.damage("notes/", "0.125", "0.025")
	result, err := newUser(t, u.store).Evaluate(t.Context(), gpudev.EvalSpec{Model: u.publish("m", files{"w": "1"}).Name, Run: run})
	require.ErrorIs(t, err, gpudev.ErrDamaged)
	assert.Equal(t, []string{"m@3", "m@2"}, ranked(result))
}

func TestARepeatedEvaluationTakesNoNewerInputs(t *testing.T) {
	u, run := newUser(t, ""), scoring(scorer.folder(t))
	u.publish("judge", files{"w": "old"})
	run.Inputs = map[string]string{"judge": "model:judge"}
	first := u.evaluate(u.publish("m", files{"w": "2"}).Name, run)
	u.publish("judge", files{"w": "new"})
	assert.Equal(t, []string{"m@2", "m@1"}, ranked(u.evaluate(u.publish("m", files{"w": "1"}).Name, gpudev.RunSpec{Rerun: first.Run.ID})))
}

func TestAScoreDoesNotPassToAnotherModelWithTheSameNumber(t *testing.T) {
	u, run := newUser(t, ""), scoring(scorer.folder(t))
	u.evaluate(u.publish("m", files{"w": "0.1"}).String(), run)
	require.NoError(t, os.RemoveAll(filepath.Join(u.stateDir, "artifacts")))

	require.Equal(t, "m@1", u.publish("m", files{"w": "9"}).String())
	assert.Equal(t, []string{"m@2"}, ranked(u.evaluate(u.publish("m", files{"w": "5"}).String(), run)))
}

func TestAnInterruptedGetInTheFolderIsNotCode(t *testing.T) {
	u, dir := newUser(t, ""), scorer.folder(t)
	u.evaluate(u.publish("m", files{"w": "1"}).String(), scoring(dir))

	models := artifact.OpenFolder(u.stateDir)
	version, err := models.FindModel(t.Context(), "m")
	require.NoError(t, err)
	contents, err := models.Read(t.Context(), version)
	require.NoError(t, err)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	err = models.Download(ctx, contents, filepath.Join(dir, "got"), artifact.DownloadOptions{OnProgress: func(_, _ int64) { interrupt() }})
	require.ErrorIs(t, err, context.Canceled)

	assert.Equal(t, []string{"m@1", "m@2"}, ranked(u.evaluate(u.publish("m", files{"w": "2"}).String(), scoring(dir))))
}

func TestAValueOfEnvInACommandOrResultIsStoredAsItsName(t *testing.T) {
	const token, phrase = "c2VjcmV0LXRva2Vu==", "two private words"
	u := newUser(t, "")
	run := gpudev.RunSpec{
		Env: map[string]string{"TOKEN": token, "PHRASE": phrase, "SEED": "1234567", "METRIC": "accuracy"}, Outputs: []string{"w"},
		Command: `true --token=` + token + ` '` + phrase + `' 1234567; echo 1 > w; ` +
			`echo "{\"$METRIC\": 1, \"auth\": \"Bearer $TOKEN\", \"said\": [\"$PHRASE\"]}" > $GPUDEV_RESULT`,
	}
	model, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: u.run(run).ID, Path: "w"})
	require.NoError(t, err)
	assert.Contains(t, model.Origin.Command, `true --token=$TOKEN '$PHRASE' 1234567;`)
	assert.JSONEq(t, `{"accuracy": 1, "auth": "Bearer $TOKEN", "said": ["$PHRASE"]}`, string(u.evaluate("m", run).Ranking[0].Value))
	for key, content := range u.objects("versions/", "notes/") {
		assert.NotContains(t, content, token, key)
		assert.NotContains(t, content, phrase, key)
	}
}

func TestAValueOfEnvOrASecretInsideOtherTextIsNotStored(t *testing.T) {
	const token, secret = "token-of-env", "token-of-secret"
	u := newUser(t, "")
	require.NoError(t, u.SetSecret("KEY", secret))
	run := gpudev.RunSpec{
		Env: map[string]string{"TOKEN": token}, Secrets: []string{"KEY"}, Outputs: []string{"w"},
		Command: `true 'https://me:` + token + `@host/?key=` + secret + `'; echo 1 > w; echo "{\"url\": \"db://me:$TOKEN@host\"}" > $GPUDEV_RESULT`,
	}
	model, err := u.PublishModel(t.Context(), gpudev.PublishSpec{Name: "m", Run: u.run(run).ID, Path: "w"})
	require.NoError(t, err)
	assert.Contains(t, model.Origin.Command, `https://me:$TOKEN@host/?key=$KEY'`)
	assert.JSONEq(t, `{"url": "db://me:$TOKEN@host"}`, string(u.evaluate("m", run).Ranking[0].Value))
	for key, content := range u.objects("versions/", "notes/") {
		assert.NotContains(t, content, "token-of", key)
	}
}
