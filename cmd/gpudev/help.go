package main

import (
	"embed"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// The first line of each file is its title.
//
//go:embed help/*.txt
var topicFiles embed.FS

var topicNames = []string{"values", "variables", "grids", "project-file", "env-files", "json", "exit-status", "ctrl-c"}

const widestHelp = 100

// addHelp gives the root the topics that belong to no one command, and wraps the descriptions of flags.
func addHelp(root *cobra.Command) {
	for _, name := range topicNames {
		text, _ := topicFiles.ReadFile("help/" + name + ".txt") // a test reads each
		title, _, _ := strings.Cut(string(text), "\n")
		root.AddCommand(&cobra.Command{Use: name, Short: strings.TrimSpace(title), Long: string(text)})
	}
	cobra.AddTemplateFunc("wrapFlags", func(flags *pflag.FlagSet) string { return flags.FlagUsagesWrapped(helpWidth()) })
	root.SetUsageTemplate(strings.NewReplacer(
		".LocalFlags.FlagUsages", "wrapFlags .LocalFlags", ".InheritedFlags.FlagUsages", "wrapFlags .InheritedFlags",
		"{{rpad .CommandPath .CommandPathPadding}}", `gpudev help {{rpad .Name 13}}`,
	).Replace(root.UsageTemplate()))
}

func helpWidth() int {
	const narrowest = 70
	if columns, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil && columns > 0 {
		return min(max(columns, narrowest), widestHelp)
	}
	return widestHelp
}
