package search_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/search"
)

var invalidRanges = []struct {
	search.Range
	why string
}{
	{search.Range{}, "not set"},
	{search.Choice(), "nothing to choose"},
	{search.Choice("a", "b", "a"), `"a" is given twice`},
	{search.Choice("\xff"), "not UTF-8"},
	{search.Int(2, 1), "the low bound, 2, is above the high one, 1"},
	{search.Uniform(-0.1, -0.2), "is above"},
	{search.Uniform(math.NaN(), 1), "finite"},
	{search.Uniform(0, math.Inf(1)), "finite"},
	{search.LogUniform(0, 1), "above 0"},
	{search.LogUniform(-2, -1), "above 0"},
}

func TestValidateNamesTheParameterAtFault(t *testing.T) {
	for _, c := range invalidRanges {
		err := search.Space{"OK": search.Int(1, 1), "BAD": c.Range}.Validate()
		assert.ErrorIs(t, err, errs.ErrInvalid)
		assert.ErrorContains(t, err, `parameter "BAD"`)
		assert.ErrorContains(t, err, c.why)
	}
	assert.ErrorContains(t, search.Space{}.Validate(), "no parameters")
	assert.ErrorContains(t, search.Space{"": search.Int(1, 2)}.Validate(), "not empty")
	assert.NoError(t, mixedSpace().Validate())
}

func TestParseRangeReadsWhatStringWrites(t *testing.T) {
	for text, want := range map[string]search.Range{
		"log:1e-5:1e-1": search.LogUniform(1e-5, 0.1),
		"uniform:0:1":   search.Uniform(0, 1),
		"uniform:-1:-0": search.Uniform(-1, 0),
		"int:-1:8":      search.Int(-1, 8),
	} {
		for _, text := range []string{text, want.String()} {
			got, err := search.ParseRange(text)
			require.NoError(t, err)
			assert.Equal(t, want, got, text)
		}
	}
}

func TestParseRangeShowsHowToWriteOne(t *testing.T) {
	for _, text := range []string{
		"", "1:8", "1..8", "int:1", "int:1:8:2", "int:1.5:8", "int:8:1", "int:0:99999999999999999999", "choice:a:b",
		"loguniform:1:2", "log:0:1", "uniform:a:b", "uniform:nan:1", "uniform:0:inf", "uniform:0:1e999",
	} {
		_, err := search.ParseRange(text)
		assert.ErrorIs(t, err, errs.ErrInvalid, text)
		assert.ErrorContains(t, err, "write log:1e-5:1e-1, uniform:0:1 or int:1:8", text)
	}
}

func TestARecipeKeepsItsStoredForm(t *testing.T) {
	const stored = `{"method":"bayes","space":{"DROP":"uniform:0:0.5","LAYERS":"int:1:8","LR":"log:1e-05:0.1",` +
		`"OPT":["adam","sgd","lion"]},"seed":"18446744073709551615"}`
	recipe, ok := search.RecipeOf(search.Bayes(mixedSpace(), math.MaxUint64))
	require.True(t, ok)
	data, err := json.Marshal(recipe)
	require.NoError(t, err)
	assert.Equal(t, stored, string(data))
}

func TestABadRecipeIsRefused(t *testing.T) {
	for _, stored := range []string{
		`{"method":"genetic","space":{"A":"int:1:2"},"seed":"1"}`,
		`{"method":"bayes","seed":"1"}`,
		`{"method":"bayes","space":{"A":[]},"seed":"1"}`,
		`{"method":"bayes","space":{"A":null},"seed":"1"}`,
		`{"method":"bayes","space":{"A":"int:2:1"},"seed":"1"}`,
		`{"method":"bayes","space":{"A":7},"seed":"1"}`,
	} {
		var recipe search.Recipe
		err := json.Unmarshal([]byte(stored), &recipe)
		if err == nil {
			_, err = recipe.Sampler()
		}
		assert.Error(t, err, stored)
	}
	_, err := json.Marshal(search.Recipe{Space: search.Space{"A": {}}})
	assert.ErrorContains(t, err, "not set")
}

func TestAUsersSamplerHasNoRecipe(t *testing.T) {
	for _, sampler := range []search.Sampler{nil, struct{ search.Sampler }{search.Random(mixedSpace(), 1)}} {
		_, ok := search.RecipeOf(sampler)
		assert.False(t, ok)
	}
}
