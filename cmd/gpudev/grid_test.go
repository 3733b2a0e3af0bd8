package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGridValuesAreSplitAtCommasOutsideBracketsAndQuotes(t *testing.T) {
	for text, want := range map[string][]string{
		`0.1, 1e-3 ,-2`:                    {"0.1", "1e-3", "-2"},
		"1\n2\r\n3\n":                      {"1", "2", "3"},
		`"0.9,0.99", none`:                 {"0.9,0.99", "none"},
		`"say ""hi""", " "`:                {`say "hi"`, " "},
		`[8,16],[32,64]`:                   {"[8,16]", "[32,64]"},
		`(0.9, 0.99),[[1,2],[3]],8`:        {"(0.9, 0.99)", "[[1,2],[3]]", "8"},
		`{"a":1,"b":"}\","},{}`:            {`{"a":1,"b":"}\","}`, "{}"},
		`{"a":1,"b":2}`:                    {`{"a":1,"b":2}`},
		`a cat (small, grey),it's a dog`:   {"a cat (small, grey)", "it's a dog"},
		`Solve x=3; then stop`:             {"Solve x=3; then stop"},
		`1) fine :),sad :(`:                {"1) fine :)", "sad :("},
		`16:9,4:3`:                         {"16:9", "4:3"},
		`8 16,32 64`:                       {"8 16", "32 64"},
		`2024-01-31`:                       {"2024-01-31"},
		`../data,..,cuda:0,3.10.2`:         {"../data", "..", "cuda:0", "3.10.2"},
		`lr=1`:                             {"lr=1"},
		`[MASK]`:                           {"[MASK]"},
		`train[:10%]`:                      {"train[:10%]"},
		`"1..3","0.1 0.01","range(1,5)",7`: {"1..3", "0.1 0.01", "range(1,5)", "7"},
	} {
		axes, err := parseAxes([]string{"X=" + text})
		assert.NoError(t, err, text)
		assert.Equal(t, want, axes["X"], text)
	}
}

func TestAGridInAnotherSyntaxIsRefusedWithTheRightOne(t *testing.T) {
	const span = "--range X=uniform:0:1"
	for text, want := range map[string]string{
		`0.1 0.01`:                     "--grid X=0.1,0.01.",
		`0.1;0.01`:                     "--grid X=0.1,0.01.",
		`0.1，0.01`:                     "--grid X=0.1,0.01.",
		`1,2 3`:                        "--grid X=2,3.",
		`adam|sgd`:                     "--grid X=adam,sgd.",
		`[0.1, 0.01]`:                  "--grid X=0.1,0.01.",
		`[0.1 0.01]`:                   "--grid X=0.1,0.01.",
		`{a,b}`:                        "--grid X=a,b.",
		`['a', 'b']`:                   "--grid X=a,b.",
		`choice(a,b)`:                  "--grid X=a,b.",
		`tune.grid_search([1, 2])`:     "--grid X=1,2.",
		`1..3`:                         "--grid X=1,2,3.",
		`{1..3}`:                       "--grid X=1,2,3.",
		`1:3`:                          "--grid X=1,2,3.",
		`1-3,7`:                        "--grid X=1,2,3.",
		`1..100`:                       "--range X=int:1:100",
		`{0..10..2}`:                   span,
		`0.1:0.5:0.1`:                  span,
		`1e-5..1e-1`:                   span,
		`1,2,...,9`:                    span,
		`range(1,5)`:                   span,
		`interval(0, 1)`:               span,
		`tag(log,interval(1e-5,1e-1))`: span,
		`np.logspace(-5,-1,5)`:         span,
		`loguniform[1e-5:1e-1]`:        span,
		`$(seq 1 3)`:                   span,
		`log:1e-5:1e-1`:                "--range X=log:1e-5:1e-1",
		`0.1,0.01 BATCH=32,64`:         "a --grid of its own",
		`0.1,BATCH=32`:                 "a --grid of its own",
		`'a,b','c'`:                    "double quotes",
		`a\,b`:                         "escapes nothing",
		`[8,16`:                        "not closed",
		`[0,1)`:                        "not closed",
		`1,`:                           "empty or broken",
		`"a"b`:                         "empty or broken",
		`a"b`:                          "empty or broken",
		``:                             "empty or broken",
	} {
		_, err := parseAxes([]string{"X=" + text})
		assert.ErrorContains(t, err, want, text)
		if text != "" {
			axes, err := parseAxes([]string{`X="` + strings.ReplaceAll(text, `"`, `""`) + `"`})
			require.NoError(t, err, text)
			assert.Equal(t, []string{text}, axes["X"])
		}
	}
}

func TestValuesThatTheShellHasSplitAreRefused(t *testing.T) {
	assert.ErrorContains(t, checkStrayValues([]string{"LR=0.1"}, []string{"0.01", "train.py::run"}), "--grid LR=0.1,0.01")
	assert.ErrorContains(t, checkStrayValues([]string{"N=1", "LR=1"}, []string{"N=2", "N=3", "true"}), "--grid N=1,2")
	assert.NoError(t, checkStrayValues([]string{"N=1"}, []string{"N=2 python train.py"}))
}
