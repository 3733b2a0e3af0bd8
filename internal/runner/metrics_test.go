package runner_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/runner"
)

func TestNumberFollowsDottedNames(t *testing.T) {
	for _, c := range []struct {
		object, name string
		want         float64
	}{
		{`{"loss": 1}`, "loss", 1},
		{`{"eval": {"loss": 2}, "loss": 1}`, "eval.loss", 2},
		{`{"eval": {"loss": 2}, "eval.loss": 3}`, "eval.loss", 3},
		{`{"a.b": {"c.d": 4}}`, "a.b.c.d", 4},
		{`{"eval": {"scores": [5, 6]}}`, "eval.scores.1", 6},
		{`{"pr\u00e9cision": 7}`, "précision", 7},
		{`{"norm": NaN, "loss": -8e-1}`, "loss", -0.8},
	} {
		got, found := runner.Number([]byte(c.object), c.name)
		assert.True(t, found, c.object)
		assert.Equal(t, c.want, got, c.object)
	}
	for _, object := range []string{`{"loss": null}`, `{"loss": NaN}`} {
		got, found := runner.Number([]byte(object), "loss")
		assert.True(t, found && math.IsNaN(got), object)
	}
	for _, object := range []string{``, `{"loss": "1"}`, `{"loss": true}`, `{"loss": {"a": 1}}`, `{"eval": {"loss": 1}}`, `{"loss": 1`, `{"note": "loss"}`} {
		_, found := runner.Number([]byte(object), "loss")
		assert.False(t, found, object)
	}
}

func TestNumberDoesNotParseALineWithoutTheName(t *testing.T) {
	line := []byte(`{"step": 1, "train": {"accuracy": 0.5}}`)
	assert.Zero(t, testing.AllocsPerRun(10, func() { runner.Number(line, "eval.loss") }))
}

func TestNestedMetricsHaveTheSameNamesEverywhere(t *testing.T) {
	result := runner.Result{
		Value: json.RawMessage(`{"test":{"top":{"1":0.5}},"a":{"b.c":1},"a.b":{"c":2},"histogram":[1,2]}`),
		Metrics: []json.RawMessage{
			json.RawMessage(`{"eval":{"loss":3}}`), json.RawMessage(`{"eval":{"loss":9},"eval.loss":2}`), json.RawMessage(`{"step":7}`),
		},
	}
	assert.Equal(t, map[string][]float64{"eval.loss": {3, 2}, "step": {7}}, result.Series())
	final := result.FinalMetrics()
	assert.Equal(t, map[string]float64{"test.top.1": 0.5, "a.b.c": 1, "eval.loss": 2, "step": 7}, final)
	for name, want := range final {
		got, found := result.Metric(name)
		assert.True(t, found, name)
		assert.Equal(t, want, got, name)
	}
}

func TestABareNumberIsAMetricAndNoneIsNot(t *testing.T) {
	assert.Equal(t, map[string]float64{"value": 0.5}, runner.Result{Value: json.RawMessage(`0.5`)}.FinalMetrics())
	none := runner.Result{Value: json.RawMessage(`null`)}
	assert.Empty(t, none.FinalMetrics())
	_, found := none.Metric("value")
	assert.False(t, found)
}
