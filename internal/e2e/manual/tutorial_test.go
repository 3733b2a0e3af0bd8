//go:build linux || darwin

package manual

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

// learner does what the tutorial says, in an empty home folder and not as root. Only
// the go command is run by the tester, whose caches spare a download and a long build.
type learner struct {
	*newcomer.User
	t       *testing.T
	bin     string
	proxy   string
	outputs []string // of each program that has been run
}

var saveAs = regexp.MustCompile("Save this as `([^`]+)`:$")

func (l *learner) follow(b block) {
	switch file := saveAs.FindStringSubmatch(b.lead); {
	case file != nil:
		l.save(file[1], b.code)
	case b.language == "go" && strings.HasSuffix(b.lead, "to the imports:"):
		l.insertAbove("\t\"context\"\n", b.code)
	case b.language == "go":
		l.insertAbove("\t// The next step goes here.\n", b.code)
	case b.language == "sh":
		for line := range strings.Lines(b.code) {
			l.enter(strings.TrimSpace(line))
		}
	case b.language == "text":
		require.NotEmpty(l.t, l.outputs)
		assert.Regexp(l.t, pattern(b.code), shape(l.outputs[len(l.outputs)-1]), "the output on line %d", b.line)
	default:
		l.t.Fatalf("line %d: the page does not say what to do with this block", b.line)
	}
}

func (l *learner) save(name, text string) {
	l.Run("sh", "-ec", `mkdir -p "$(dirname "$1")"; printf %s "$2" > "$1"`, "sh", name, text)
}

func (l *learner) read(name string) []byte {
	text, err := os.ReadFile(filepath.Join(l.Home, name))
	require.NoError(l.t, err)
	return text
}

func (l *learner) insertAbove(mark, code string) {
	before, after, found := strings.Cut(string(l.read("main.go")), mark)
	require.True(l.t, found, "main.go lacks %q", mark)
	l.save("main.go", before+code+mark+after)
}

// enter runs a shell line.
func (l *learner) enter(line string) {
	program := filepath.Join(l.bin, "gpudev")
	switch {
	case line == "go run .":
		program = filepath.Join(l.bin, strconv.Itoa(len(l.outputs)))
		l.goCommand("go run -exec=cp . " + program)
		line = program
	case strings.Contains(line, " gpudev "):
		line = strings.Replace(line, "gpudev", program, 1)
	default:
		l.goCommand(line)
		return
	}
	require.NoError(l.t, os.Chmod(program, 0o755))
	stdout, stderr := l.Run("sh", "-ec", line)
	assert.Empty(l.t, stderr)
	assert.Empty(l.t, l.LeftoversIn(filepath.Join(l.Home, "state")))
	l.outputs = append(l.outputs, stdout)
}

func (l *learner) goCommand(line string) {
	clone, err := filepath.Abs(root)
	require.NoError(l.t, err)
	cmd := exec.CommandContext(l.t.Context(), "sh", "-ec", strings.ReplaceAll(line, "/path/to/gpudev", `"$1"`), "sh", clone)
	cmd.Dir = l.Home
	cmd.Env = append(os.Environ(), "GOPROXY="+l.proxy, "GONOPROXY=", "GOPRIVATE=", "GOBIN="+l.bin,
		"GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local", "GOFLAGS=-buildvcs=false")
	output, err := cmd.CombinedOutput()
	require.NoError(l.t, err, "%s: %s", line, output)
}

// emptyProxy is a module proxy that has nothing. gpudev is not published, so a
// step that asks for it fails for some readers, though it passes with GOPROXY=off.
func emptyProxy(t *testing.T) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NotContains(t, r.URL.Path, "gpudev")
		http.NotFound(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

var numeral = regexp.MustCompile(`-?\d[\d.]*(e[-+]\d+)?`)

// shape is text without what differs between two readers: its numbers, the padding of its columns, and how many rows are alike.
func shape(text string) string {
	var lines []string
	for line := range strings.Lines(numeral.ReplaceAllString(text, "0")) {
		lines = append(lines, strings.Join(strings.Fields(line), " ")+"\n")
	}
	return strings.Join(slices.Compact(lines), "")
}

// pattern matches the shape of the output that the page shows, where "..." stands for any lines.
func pattern(shown string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(shape(shown)), `\.\.\.`+"\n", `(.*\n)*`) + "$"
}

func submatch(t *testing.T, expression, text string) string {
	t.Helper()
	match := regexp.MustCompile(expression).FindStringSubmatch(text)
	require.NotNil(t, match, "%s in %s", expression, text)
	return match[1]
}

func number(t *testing.T, text string) float64 {
	t.Helper()
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(t, err)
	return value
}

func TestTheTutorialWorksAsWritten(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "go")
	testkit.Program(t, "python3")
	page := pages(t)[tutorial]
	l := &learner{User: newcomer.NonRoot(t), t: t, bin: newcomer.New(t).Home, proxy: emptyProxy(t)}
	// This cloud has no key here, so a step that turned to it would fail.
	l.Env = append(l.Env, "GPUDEV_PROVIDER=runpod")
	for _, b := range blocks(page) {
		l.follow(b)
	}
	require.Len(t, l.outputs, 5)
	trained, searched, published := l.outputs[1], l.outputs[2], l.outputs[3]

	const firstLoss, bill, bestTrial = `one run: loss (\d+)`, `trials for \$(\S+)`, `(?m)^(lr=\S+)`
	assert.Equal(t, submatch(t, firstLoss, page), submatch(t, firstLoss, trained))

	// Only the limit can have ended the search, and it holds over both calls.
	assert.NotContains(t, page, "MaxTrials")
	for _, output := range []string{searched, published} {
		spent := number(t, submatch(t, bill, output))
		assert.Positive(t, spent)
		assert.LessOrEqual(t, spent, 1.0)
	}
	assert.Contains(t, published, "published fahrenheit@1 from "+submatch(t, bestTrial, published)+"\n")

	// The fetched file is the best trial's: its offset is what 20 steps at that rate give.
	var fetched struct{ Slope, Offset float64 }
	require.NoError(t, json.Unmarshal(l.read("best/model.json"), &fetched))
	rate := number(t, strings.TrimPrefix(submatch(t, bestTrial, published), "lr="))
	assert.InEpsilon(t, 32*(1-math.Pow(1-2*rate, 20)), fetched.Offset, 1e-9)
	assert.Contains(t, published, fmt.Sprintf("water boils at %.0f°F\n", fetched.Slope*100+fetched.Offset))
}
