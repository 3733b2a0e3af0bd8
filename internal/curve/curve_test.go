package curve

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit/history"
)

// attempts stores each text as one attempt's own metrics.
func attempts(t *testing.T, texts ...string) runner.MetricFiles {
	files := runner.MetricFiles{Files: runstore.Files{Dir: t.TempDir()}, Attempts: len(texts)}
	for i, text := range texts {
		appendTo(t, files.Metrics(i+1), text)
	}
	return files
}

func appendTo(t require.TestingT, path, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	_, err = file.WriteString(text)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func load(t require.TestingT, cache *Cache, files runner.MetricFiles) *Curves {
	curves, err := cache.Load(files)
	require.NoError(t, err)
	return curves
}

func jsonValue(t *rapid.T, depth int) string {
	switch kind := rapid.IntRange(0, 11).Draw(t, "kind"); {
	case kind < 2 && depth < 3:
		return jsonObject(t, depth+1)
	case kind == 2 && depth < 3:
		return "[" + jsonValue(t, depth+1) + ", " + jsonValue(t, depth+1) + "]"
	case kind < 6:
		return rapid.SampledFrom([]string{
			"NaN", "Infinity", "-Infinity", "null", "true", "false", "-0", "0", "1E+2", "1e999", "1e-999", "12345678901234567890", "[]",
			`"text"`, `"{\"a\": 1}"`, `"\u00e9"`, "\"\xff\"", strings.Repeat(`{"a":`, 20) + "1" + strings.Repeat("}", 20),
			"01", "1.", ".5", "-", "1e", "+1", "-NaN", "nul", `"\x"`, "\"\t\"", "[1,]", "",
		}).Draw(t, "odd")
	case kind < 8:
		return fmt.Sprint(rapid.Int64().Draw(t, "whole"))
	}
	return fmt.Sprint(rapid.Float64().Draw(t, "float"))
}

func jsonObject(t *rapid.T, depth int) string {
	space := rapid.SampledFrom([]string{"", " ", "\n", "\r\n\t"}).Draw(t, "space")
	members := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		key := rapid.SampledFrom([]string{"a", "b", "a.b", "step", "epoch", "loss", "", `\u0061`, "é", "\xff"}).Draw(t, "key")
		return `"` + key + `":` + space + jsonValue(t, depth)
	}), 0, 4).Draw(t, "members")
	return "{" + space + strings.Join(members, ","+space) + space + "}"
}

var metricsText = rapid.Custom(func(t *rapid.T) string {
	lines := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		object := jsonObject(t, 0)
		if rapid.IntRange(0, 7).Draw(t, "cut") == 0 {
			object = object[:rapid.IntRange(0, len(object)).Draw(t, "at")]
		}
		return object + rapid.SampledFrom([]string{"\n", "\n", "\n", "\r\n", "", ",", " text\n", "]}\n"}).Draw(t, "after")
	}), 0, 6).Draw(t, "lines")
	return rapid.SampledFrom([]string{"", "", "", "", "\uFEFF"}).Draw(t, "mark") + strings.Join(lines, "")
})

func TestCurvesAgreeWithSeriesHoweverTheFilesGrow(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(dir, "")
		require.NoError(t, err)
		defer func() { _ = os.RemoveAll(dir) }()
		files := runner.MetricFiles{Files: runstore.Files{Dir: dir}, Attempts: 2}
		paths := []string{files.Metrics(1), files.Metrics(2), files.TensorBoard(1)}
		left := []string{metricsText.Draw(t, "first"), metricsText.Draw(t, "second"), `{"step":1,"loss":2,"a.b":3}` + "\n" + `{"step":2,"other":null}` + "\n"}

		var cache Cache
		for strings.Join(left, "") != "" {
			i := rapid.IntRange(0, len(left)-1).Draw(t, "file")
			for left[i] == "" {
				i = (i + 1) % len(left)
			}
			size := min(rapid.IntRange(1, 100).Draw(t, "size"), len(left[i]))
			appendTo(t, paths[i], left[i][:size])
			left[i] = left[i][size:]

			objects, _, err := files.Read(runner.MaxMetricsSize)
			require.NoError(t, err)
			want, got := runner.Result{Metrics: objects}.Series(), map[string][]float64{}
			for _, axis := range axes {
				delete(want, axis)
			}
			curves := load(t, &cache, files)
			for _, name := range curves.Names() {
				got[name] = curves.Get(name).Y
			}
			require.Equal(t, fmt.Sprint(want), fmt.Sprint(got))
		}
	})
}

func TestXIsTheStepWhereThatOrdersTheReports(t *testing.T) {
	for name, c := range map[string]struct {
		attempts []string
		axis     string
		x        []float64
	}{
		"steps":              {[]string{`{"a":1,"step":10,"epoch":1} {"a":1,"step":20,"epoch":1}`}, "step", []float64{10, 20}},
		"global steps":       {[]string{`{"a":1,"global_step":5}`}, "global_step", []float64{5}},
		"epochs":             {[]string{`{"a":1,"epoch":0} {"a":1,"epoch":0.5}`}, "epoch", []float64{0, 0.5}},
		"none":               {[]string{`{"a":1} {"b":1} {"a":1,"step":9}`}, "", []float64{1, 2}},
		"a step that is NaN": {[]string{`{"a":1,"step":NaN}`}, "", []float64{1}},
		"a summary":          {[]string{`{"a":1,"step":7} {"a":1}`}, "step", []float64{7, 7}},
		"one epoch":          {[]string{`{"a":1,"epoch":3} {"a":1,"epoch":3}`}, "", []float64{1, 2}},
		"steps of an epoch":  {[]string{`{"a":1,"step":0} {"a":1,"step":5} {"a":1,"step":0}`}, "", []float64{1, 2, 3}},
		"a restart":          {[]string{`{"a":1,"step":1} {"a":1,"step":3}`, "", `{"a":1,"step":2}`}, "step", []float64{1, 3, 2}},
		"a restart's check":  {[]string{`{"a":1,"step":1} {"a":1,"step":3}`, `{"a":1} {"a":1,"step":2}`}, "step", []float64{1, 3, 3, 2}},
	} {
		got := load(t, new(Cache), attempts(t, c.attempts...)).Get("a")
		assert.Equal(t, c.axis, got.Axis, name)
		assert.Equal(t, c.x, got.X, name)
	}
}

func TestAGrowingFileIsReadOnAndEarlierCurvesStayAsTheyWere(t *testing.T) {
	var cache Cache
	padding := strings.Repeat(" ", 300)
	files := attempts(t, `{"step":5,"a":1}`+padding+`{"step":6,"a":2}`+"\n"+`{"step":0,"a`)
	before := load(t, &cache, files)
	assert.Same(t, before, load(t, &cache, files))

	// A second reading of the first line would see this.
	file, err := os.OpenFile(files.Metrics(1), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteString(`{"step":5,"a":9}`)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	appendTo(t, files.Metrics(1), `":3}`+"\n")

	assert.Equal(t, Curve{X: []float64{1, 2, 3}, Y: []float64{1, 2, 3}}, load(t, &cache, files).Get("a"))
	assert.Equal(t, Curve{X: []float64{5, 6}, Y: []float64{1, 2}, Axis: "step"}, before.Get("a"))
}

func TestALineThatTurnsOutToBePartOfALargerObjectIsTakenBack(t *testing.T) {
	var cache Cache
	files := attempts(t, `{"outer":`+"\n"+`{"a":1}`+"\n")
	assert.Equal(t, []string{"a"}, load(t, &cache, files).Names())
	appendTo(t, files.Metrics(1), "}\n")
	assert.Equal(t, []string{"outer.a"}, load(t, &cache, files).Names())
}

func TestAFileThatIsRewrittenOrGoneIsNotRemembered(t *testing.T) {
	var cache Cache
	files := attempts(t, `{"a":1}`)
	for i, text := range []string{`{"a":1}`, `{"b":1}`, `{"c":1} {"c":2}`, `{"d":1}`} {
		require.NoError(t, os.WriteFile(files.Metrics(1), []byte(text), 0o600))
		require.NoError(t, os.Chtimes(files.Metrics(1), time.Time{}, time.Unix(int64(1000+i), 0)))
		assert.Equal(t, []string{text[2:3]}, load(t, &cache, files).Names())
	}
	require.NoError(t, os.RemoveAll(files.Dir))
	assert.Empty(t, load(t, &cache, files).Names())
}

func TestAFileThatCannotBeReadIsAnErrorUntilItCan(t *testing.T) {
	var cache Cache
	files := attempts(t, `{"a":1}`)
	require.NoError(t, os.Mkdir(files.TensorBoard(1), 0o700))
	_, err := cache.Load(files)
	require.ErrorContains(t, err, "tensorboard-1")
	require.NoError(t, os.Remove(files.TensorBoard(1)))
	assert.Equal(t, []float64{1}, load(t, &cache, files).Get("a").Y)
}

func TestNamesBeyondTheLimitsHaveNoCurveAndThatIsSaid(t *testing.T) {
	var text strings.Builder
	for i := range MaxNames + 1 {
		fmt.Fprintf(&text, `{"m%d":1}`+"\n", i)
	}
	many := load(t, new(Cache), attempts(t, text.String()+`{"m0":2}`))
	assert.True(t, many.Partial)
	assert.Len(t, many.Names(), MaxNames)
	assert.Equal(t, []float64{1, 2}, many.Get("m0").Y)

	long := load(t, new(Cache), attempts(t, `{"a":1,"`+strings.Repeat("n", MaxNameSize+1)+`":1}`))
	assert.True(t, long.Partial)
	assert.Equal(t, []string{"a"}, long.Names())
}

func TestARunWithTooManyPointsKeepsItsExtremesAndItsCount(t *testing.T) {
	var points table
	var l line
	for i := range 5000 {
		require.Positive(t, l.parse(fmt.Appendf(nil, `{"a":%d}`, map[int]int{1234: 9, 1235: -9}[i])))
		if i == 4000 {
			points.points = MaxPoints
		}
		points.add(&l, 1)
	}
	c := points.columns["a"]
	assert.Less(t, len(c.X), 2000)
	assert.Equal(t, len(c.X), points.points)
	assert.Equal(t, []float64{1, 1235, 1236, 5000}, []float64{c.X[0], c.X[slices.Index(c.Y, 9)], c.X[slices.Index(c.Y, -9)], c.X[len(c.X)-1]})
}

func TestAFullCacheDropsTheRunThatWasAskedForLongestAgo(t *testing.T) {
	runs := []runner.MetricFiles{attempts(t, `{"a":1}`), attempts(t, `{"a":2}`), attempts(t, `{"a":3}`)}
	var cache Cache
	first, second := load(t, &cache, runs[0]), load(t, &cache, runs[1])
	cache.Size = cache.held
	load(t, &cache, runs[0])
	load(t, &cache, runs[2])
	assert.Same(t, first, load(t, &cache, runs[0]))
	assert.NotSame(t, second, load(t, &cache, runs[1]))

	var loading sync.WaitGroup
	for i := range 30 {
		loading.Go(func() {
			if curves, err := cache.Load(runs[i%3]); assert.NoError(t, err) {
				assert.Equal(t, []float64{float64(i%3 + 1)}, curves.Get("a").Y)
			}
		})
	}
	loading.Wait()
	assert.LessOrEqual(t, cache.held, cache.Size)
}

func TestThinningKeepsTheExtremesTheEndsAndAGapOfAnyRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c Curve
		x := 0.0
		for range rapid.IntRange(0, 300).Draw(t, "points") {
			x += float64(rapid.IntRange(0, 3).Draw(t, "stride"))
			c.add(x, rapid.OneOf(rapid.Float64Min(1), rapid.Float64Max(-1), rapid.Just(math.NaN())).Draw(t, "y"))
		}
		bound := rapid.OneOf(rapid.Float64Range(-10, 500), rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1)}))
		from, to, buckets := bound.Draw(t, "from"), bound.Draw(t, "to"), rapid.IntRange(1, 20).Draw(t, "buckets")
		summary := func(c Curve) string {
			var within Curve
			low, high, gap := math.Inf(1), math.Inf(-1), false
			for i, y := range c.Y {
				if c.X[i] < from || c.X[i] > to {
					continue
				}
				if within.add(c.X[i], y); math.IsNaN(y) {
					gap = true
				} else {
					low, high = min(low, y), max(high, y)
				}
			}
			n := len(within.X)
			return fmt.Sprint(low, high, gap, within.part(0, min(n, 1)), within.part(max(n-1, 0), n))
		}

		thin := Thin(c, from, to, buckets)
		assert.Equal(t, summary(c), summary(thin))
		assert.LessOrEqual(t, len(thin.X), 3*buckets+4)
		assert.True(t, slices.IsSorted(thin.X))
	})
}

func TestEachBucketKeepsItsSpikeAndAZoomReachesItsEdges(t *testing.T) {
	var c Curve
	for i := range 10_000 {
		c.add(float64(i), map[int]float64{1500: 5, 2500: -3, 7001: 4}[i])
	}
	assert.Subset(t, Thin(c, math.NaN(), math.NaN(), 10).X, []float64{0, 1500, 2500, 7001, 9999})
	assert.Equal(t, Curve{X: []float64{7000, 7001, 7002}, Y: []float64{0, 4, 0}}, Thin(c, 7000.5, 7001.5, 10))
}

func TestStepsThatARestartRepeatedAreDrawnFromTheLaterAttempt(t *testing.T) {
	c := Curve{X: []float64{1, 2, 3, 4, 3, 4, 5, 2, 3}, Y: []float64{1, 1, 1, 1, 2, 2, 2, 3, 3}}
	assert.Equal(t, Curve{X: []float64{1, 2, 3}, Y: []float64{1, 3, 3}}, Thin(c, math.NaN(), math.NaN(), 10))
}

func BenchmarkAMillionLines(b *testing.B) {
	dir := b.TempDir()
	id, err := history.AddLongRun(dir, 1_000_000)
	require.NoError(b, err)
	folder, _ := runstore.Open(dir).Folder(id)
	files := runner.MetricFiles{Files: folder.Files(), Attempts: 1}
	draw := func(b *testing.B, cache *Cache) {
		thin := Thin(load(b, cache, files).Get("loss"), math.NaN(), math.NaN(), 1000)
		require.Contains(b, thin.Y, float64(history.Spike))
	}
	b.Run("cold", func(b *testing.B) {
		for b.Loop() {
			draw(b, new(Cache))
		}
	})
	b.Run("warm", func(b *testing.B) {
		var cache Cache
		draw(b, &cache)
		for b.Loop() {
			draw(b, &cache)
		}
	})
}
