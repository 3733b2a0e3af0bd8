package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

var pin = flag.Bool("pin", false, "at a release, add what docs/cli.md newly shows to the pins; it never drops a line")

// commandLines has a line for each way to name a command, and for each flag that it takes.
func commandLines() (lines []string) {
	var visit func(string, *cobra.Command)
	visit = func(path string, cmd *cobra.Command) {
		lines = append(lines, path)
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			lines = append(lines, path+" --"+flag.Name)
			if flag.Shorthand != "" {
				lines = append(lines, path+" --"+flag.Name+" -"+flag.Shorthand)
			}
		})
		for _, child := range cmd.Commands() {
			for _, name := range append([]string{child.Name()}, child.Aliases...) {
				visit(path+" "+name, child)
			}
		}
	}
	root := newApp().rootCommand()
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpFlag()
	visit("gpudev", root)
	return lines
}

func variableNames() []string {
	names := []string{pricesVariable, providerVariable}
	for _, v := range new(settings).variables() {
		names = append(names, v.name)
	}
	return names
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
	var text bytes.Buffer
	require.NoError(t, gpudev.WriteJSON(&text, []gpudev.RunResult{{
		Params: map[string]string{"N": "1"}, Err: errors.New("failed"), OutputDir: "out", Disk: "clone", Waited: 1, Stopped: true, MetricsThinned: true,
		Value: json.RawMessage("1"), Metrics: []json.RawMessage{json.RawMessage("{}")},
	}}))
	var results []map[string]any
	require.NoError(t, json.Unmarshal(text.Bytes(), &results))
	for key := range results[0] {
		lines = append(lines, "json result."+key)
	}
	return lines
}

func readManual(t *testing.T) string {
	manual, err := os.ReadFile("../../docs/cli.md")
	require.NoError(t, err)
	return string(manual)
}

// shows cannot tell which command the manual gives a flag to, so what -pin adds needs a reading.
func shows(manual, line string) bool {
	command, flags, _ := strings.Cut(strings.TrimPrefix(line, "gpudev"), " --")
	long, short, _ := strings.Cut(flags, " ")
	has := func(before, words string) bool {
		return words == "" || regexp.MustCompile(before+regexp.QuoteMeta(words)+`[^\w-]`).MatchString(manual)
	}
	return has("(`|gpudev )", strings.TrimSpace(command)) && has("--", long) && has("`", short)
}

func TestReleasedCommandsFlagsVariablesAndJSONKeysAreKept(t *testing.T) {
	const file = "testdata/surface.txt"
	pinned, err := readLines(file)
	require.NoError(t, err)
	pinned = slices.DeleteFunc(pinned, func(line string) bool { return line == "" })
	names, keys := append(commandLines(), variableNames()...), jsonKeys(t)
	gone := slices.DeleteFunc(slices.Clone(pinned), func(line string) bool {
		return slices.Contains(names, line) || slices.Contains(keys, line)
	})
	require.Empty(t, gone, "scripts that use these would break")

	if *pin {
		// The manual promises all the keys without listing them.
		manual := readManual(t)
		lines := slices.Concat(pinned, keys, slices.DeleteFunc(names, func(line string) bool { return !shows(manual, line) }))
		slices.Sort(lines)
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(slices.Compact(lines), "\n")+"\n"), 0o644))
	}
}

func TestTheManualNamesEveryFlagAndVariable(t *testing.T) {
	manual := readManual(t)
	for _, line := range append(commandLines(), variableNames()...) {
		word := line[strings.LastIndex(line, " ")+1:]
		if (strings.HasPrefix(word, "--") || strings.HasPrefix(word, "GPUDEV_")) && !strings.HasPrefix(line, "gpudev completion") {
			assert.True(t, strings.Contains(manual, word), "docs/cli.md lacks %s", line)
		}
	}
}
