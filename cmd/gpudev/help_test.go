package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readTopic(t *testing.T, name string) string {
	text, err := topicFiles.ReadFile("help/" + name + ".txt")
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r", "")
}

func TestTheManualNamesEverySubcommandAndHelpTopic(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	require.NoError(t, err)
	eachCommand(func(path string, cmd *cobra.Command) {
		name, isSubcommand := strings.CutPrefix(path, "gpudev ")
		if isSubcommand && path == cmd.CommandPath() && !strings.HasPrefix(name, "completion ") {
			assert.True(t, regexp.MustCompile("`(gpudev )?(help )?"+name+"[` ]").Match(manual), "docs/cli.md lacks %s", name)
		}
	})
}

func TestEveryHelpDescribesItsFlagsAndFitsTheScreen(t *testing.T) {
	eachCommand(func(path string, cmd *cobra.Command) {
		assert.NotEmpty(t, cmd.Short, path)
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { assert.NotEmpty(t, flag.Usage, "%s --%s", path, flag.Name) })
		if strings.HasPrefix(path, "gpudev completion") { // cobra's own
			return
		}
		for line := range strings.SplitSeq(cmd.Long+"\n"+cmd.UsageString(), "\n") {
			assert.LessOrEqual(t, utf8.RuneCountInString(line), widestHelp, "%s: %s", path, line)
		}
	})
}

func TestHelpNamesEveryVariableAndNoOther(t *testing.T) {
	assert.ElementsMatch(t, variableNames(t), uniqueMatches(gpudevVariable, readTopic(t, "variables")))
}

func uniqueMatches(pattern *regexp.Regexp, text string) []string {
	found := pattern.FindAllString(text, -1)
	slices.Sort(found)
	return slices.Compact(found)
}

func TestHelpNamesEveryJSONKeyUnderItsOutput(t *testing.T) {
	words := map[string][]string{}
	for paragraph := range strings.SplitSeq(readTopic(t, "json"), "\n\n") {
		title, keys, _ := strings.Cut(paragraph, "\n")
		words[strings.Fields(title)[0]] = regexp.MustCompile(`\w+`).FindAllString(keys, -1)
	}
	for _, line := range jsonKeys(t) {
		name := strings.TrimPrefix(line, "json ")
		dot := strings.LastIndex(name, ".")
		assert.Contains(t, words[name[:dot]], name[dot+1:], name)
	}
}
