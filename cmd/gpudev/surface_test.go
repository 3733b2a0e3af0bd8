package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

var pin = flag.Bool("pin", false, "at a release, add what --help newly shows to the pins; it never drops a line")

// eachCommand visits each way to name a command or a help topic.
func eachCommand(visit func(path string, cmd *cobra.Command)) {
	var walk func(string, *cobra.Command)
	walk = func(path string, cmd *cobra.Command) {
		visit(path, cmd)
		for _, child := range cmd.Commands() {
			for _, name := range append([]string{child.Name()}, child.Aliases...) {
				walk(path+" "+name, child)
			}
		}
	}
	root := newApp().rootCommand()
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	root.InitDefaultHelpFlag()
	root.InitDefaultVersionFlag()
	walk("gpudev", root)
}

// commandLines has a line for each way to name a command, and for each flag that its help shows.
func commandLines() (lines []string) {
	eachCommand(func(path string, cmd *cobra.Command) {
		lines = append(lines, path)
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Hidden {
				return
			}
			lines = append(lines, path+" --"+flag.Name)
			if flag.Shorthand != "" {
				lines = append(lines, path+" --"+flag.Name+" -"+flag.Shorthand)
			}
		})
	})
	return lines
}

var (
	gpudevVariable = regexp.MustCompile(`GPUDEV_[A-Z][A-Z_]*`)
	// plumbing is how gpudev's own scripts on a machine talk to each other, or belongs to this project's tests.
	plumbing    = regexp.MustCompile(`^GPUDEV_(CONTAINER|HOST_SANDBOX|IMAGE_ENV|LIBRARY|LIFETIME|MODES|PROOF|START|TEST_.*)$`)
	notShipped  = regexp.MustCompile(`^(\.[^.].*|testkit|testdata|bench|e2e|examples|conformance|.*test|.*_test\.go)$`)
	sourceFiles = regexp.MustCompile(`\.(go|sh|py)$`)
)

// variableNames finds those that the product's source mentions, since the library reads most of them.
func variableNames(t *testing.T) (names []string) {
	module := os.DirFS("../..")
	require.NoError(t, fs.WalkDir(module, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case notShipped.MatchString(entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case notShipped.MatchString(entry.Name()) || !sourceFiles.MatchString(path):
			return nil
		}
		text, err := fs.ReadFile(module, path)
		names = append(names, gpudevVariable.FindAllString(string(text), -1)...)
		return err
	}))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), plumbing.MatchString)
}

// jsonKeys has a line for each key that --json prints.
func jsonKeys(t *testing.T) (lines []string) {
	for output, printed := range map[string]reflect.Type{
		"disk":             reflect.TypeFor[diskRow](),
		"evaluation":       reflect.TypeFor[evaluationRow](),
		"model":            reflect.TypeFor[modelJSON](),
		"model.origin":     reflect.TypeFor[originJSON](),
		"stored":           reflect.TypeFor[storedRow](),
		"gpu":              reflect.TypeFor[typeRow](),
		"limits":           reflect.TypeFor[limitsJSON](),
		"limits.period":    reflect.TypeFor[spendingJSON](),
		"usage":            reflect.TypeFor[usageRow](),
		"metric":           reflect.TypeFor[metricRow](),
		"offer":            reflect.TypeFor[offerRow](),
		"quote":            reflect.TypeFor[quoteJSON](),
		"run":              reflect.TypeFor[runRow](),
		"secret":           reflect.TypeFor[secretRow](),
		"sandbox":          reflect.TypeFor[sandboxRow](),
		"sweep":            reflect.TypeFor[sweepRow](),
		"quote.sweep":      reflect.TypeFor[sweepQuoteJSON](),
		"whoami":           reflect.TypeFor[identity](),
		"whoami.providers": reflect.TypeFor[providerIdentity](),
	} {
		for _, field := range reflect.VisibleFields(printed) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				lines = append(lines, "json "+output+"."+key)
			}
		}
	}
	sample := gpudev.RunResult{
		ID: "run-1", Name: "N=1", Params: map[string]string{"N": "1"}, Code: gpudev.Code{Snapshot: "ab", Commit: "cd", Dirty: true},
		ExitCode: 1, Err: errors.New("failed"), Value: json.RawMessage("1"), Metrics: []json.RawMessage{json.RawMessage("{}")}, MetricsThinned: true,
		OutputDir: "out", Stored: "runs/run-1", Disk: "clone", Spent: 1, Took: 2, Waited: 1, Stopped: true, Attempts: 1,
	}
	for field, value := range reflect.ValueOf(sample).Fields() {
		require.False(t, field.IsExported() && value.IsZero(), "set %s in the sample, or its key may be left out", field.Name)
	}
	var text bytes.Buffer
	require.NoError(t, gpudev.WriteJSON(&text, []gpudev.RunResult{sample}))
	var results []map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(text.Bytes(), &results))
	for key := range results[0] {
		lines = append(lines, "json result."+key)
	}
	return lines
}

func TestReleasedCommandsFlagsVariablesAndJSONKeysAreKept(t *testing.T) {
	const file = "testdata/surface.txt"
	pinned, err := readLines(file)
	require.NoError(t, err)
	pinned = slices.DeleteFunc(pinned, func(line string) bool { return line == "" })
	shown := slices.Concat(commandLines(), variableNames(t), jsonKeys(t))
	gone := slices.DeleteFunc(slices.Clone(pinned), func(line string) bool { return slices.Contains(shown, line) })
	require.Empty(t, gone, "scripts that use these would break")

	if *pin {
		slices.Sort(shown)
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(slices.Compact(shown), "\n")+"\n"), 0o644))
	}
}
