package main

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const (
	toResume = "run its `gpudev sweep` command again, with --name %[1]s"
	toShow   = "`gpudev sweeps show %[1]s` lists its trials"
)

// forSweep is what to type in place of a command that takes a run. Each has the sweep's name put in.
var forSweep = map[string]string{
	"stop":      "`gpudev sweeps stop %[1]s` stops it",
	"logs":      toShow + ", and `gpudev logs TRIAL` prints one's output",
	"telemetry": toShow + ", and `gpudev telemetry TRIAL` shows one's metrics",
	"result":    "`gpudev sweeps show %[1]s` prints its results",
	"resume":    "to resume it, " + toResume,
	"rerun":     "to repeat it, run its `gpudev sweep` command with another --name; " + toShow + ", and `gpudev rerun TRIAL` repeats one",
}

// getRun explains a name that is a sweep's.
func (a *app) getRun(ctx context.Context, verb, ref string) (*gpudev.Run, error) {
	run, err := a.client.GetRun(ctx, ref)
	if errors.Is(err, gpudev.ErrNotFound) {
		if _, sweepErr := a.client.GetSweep(ctx, ref); sweepErr == nil {
			return nil, fmt.Errorf("%.80q is the name of a sweep, not of a run; %s", ref, fmt.Sprintf(forSweep[verb], quoteWord(ref)))
		}
	}
	return run, err
}

func (a *app) sayHowToResume(name string) { a.say("To resume it, "+toResume+".", quoteWord(name)) }

// checkMeantSweeps keeps "sweep list" from running a program called list over the grid of a gpudev.toml.
func checkMeantSweeps(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if cmd.Name() != "sweep" || flags.ArgsLenAtDash() == 0 || flags.Changed("grid") || flags.Changed("range") {
		return nil
	}
	name := "NAME"
	if flags.NArg() > 1 {
		name = quoteWord(flags.Arg(1))
	}
	switch verb := flags.Arg(0); verb {
	case "list", "ls", "status":
		return usagef("`gpudev sweep` starts a sweep; `gpudev sweeps` lists them")
	case "show", "stop":
		return usagef("`gpudev sweep` starts a sweep; write `gpudev sweeps %s %s`", verb, name)
	case "resume":
		return usagef("to resume a sweep, "+toResume+"; `gpudev sweeps` lists the names", name)
	}
	return nil
}

var (
	placeholder = regexp.MustCompile(`\$?\{[\w.-]+\}|\$\w+`)
	scriptFlag  = regexp.MustCompile(`^-[a-z]*c$`)

	asExported     = strings.NewReplacer(".", "_", "-", "_")
	inDoubleQuotes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
)

// noticeLiteralWords does not refuse them, since a program may expand such a word itself.
func (a *app) noticeLiteralWords(words, variables []string) {
	if line := expandingLine(words, variables); line != "" {
		a.say("! The words after -- stay literal, so no trial's value is put in them. For that, give the command as one word: %s", human.Line(quoteWord(line)))
	}
}

// expandingLine is the shell line in which the words get the variables' values, or "" if they mention none.
func expandingLine(words, variables []string) string {
	line, mentioned := make([]string, len(words)), false
	for i, word := range words {
		if isScript(words, i) {
			return ""
		}
		line[i] = quoteWord(word)
		if expanding := expandingWord(word, variables); expanding != "" {
			line[i], mentioned = expanding, true
		}
	}
	if !mentioned || len(words) == 1 {
		return ""
	}
	return strings.Join(line, " ")
}

// isScript is true of the word after "sh -c", which that shell expands.
func isScript(words []string, i int) bool {
	isShell := func(word string) bool { return slices.Contains([]string{"sh", "bash", "dash", "zsh"}, path.Base(word)) }
	return i > 0 && scriptFlag.MatchString(words[i-1]) && slices.ContainsFunc(words[:i], isShell)
}

func expandingWord(word string, variables []string) string {
	var text strings.Builder
	done := 0
	for _, at := range placeholder.FindAllStringIndex(word, -1) {
		name := asExported.Replace(strings.Trim(word[at[0]:at[1]], "${}"))
		if !slices.ContainsFunc(variables, func(variable string) bool { return asExported.Replace(variable) == name }) {
			continue
		}
		if at[1] < len(word) {
			name = "{" + name + "}"
		}
		text.WriteString(inDoubleQuotes.Replace(word[done:at[0]]) + "$" + name)
		done = at[1]
	}
	if done == 0 {
		return ""
	}
	return `"` + text.String() + inDoubleQuotes.Replace(word[done:]) + `"`
}
