package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

var (
	// needNoFile are the commands that never read a gpudev.toml.
	needNoFile = []string{"gpudev", "help", "version", "completion", cobra.ShellCompRequestCmd}
	// surviveBadFile are those that it takes to find and end what is billing.
	surviveBadFile = []string{"cancel", "stop", "reap", "attend", "list", "runs", "sweeps", "logs", "result", "limits", "usage", "dashboard"}
	// repeatRuns are those whose settings come from an earlier run.
	repeatRuns = []string{"resume", "rerun"}

	mergedByName = []string{"env", "arg", "secret"}
	localPaths   = []string{"dir", "env-file", "output-dir", "input"}
	// ofTraining describe the project's own program, so an evaluation takes them from [eval] only.
	ofTraining = []string{"output", "output-dir", "checkpoint", "arg", "name", "detach"}
)

// useProjectFile gives the flags that were not typed the values of a gpudev.toml. It marks none as Changed.
func (a *app) useProjectFile(cmd *cobra.Command, _ []string) error {
	if slices.Contains(needNoFile, commandName(cmd)) {
		return nil
	}
	path := projectFileName
	if cmd.Flags().Changed("dir") {
		path = filepath.Join(cmd.Flag("dir").Value.String(), path)
	}
	if _, err := os.Lstat(path); err != nil {
		return nil //nolint:nilerr // also for a folder that is missing or closed, which few commands need
	}
	file, err := readProjectFile(path, newApp().rootCommand())
	switch {
	case err == nil:
		err = a.applyDefaults(file, cmd)
	case slices.Contains(surviveBadFile, commandName(cmd)):
		a.say("! Going on without %s", human.Line(err.Error()))
		return nil
	}
	if err != nil {
		return usageError{err}
	}
	return nil
}

// commandName is the first word after "gpudev".
func commandName(cmd *cobra.Command) string {
	for cmd.HasParent() && cmd.Parent().HasParent() {
		cmd = cmd.Parent()
	}
	return cmd.Name()
}

// takesDefaults is true of a command whose own flags the file sets. An evaluation --like another has that one's settings.
func takesDefaults(cmd *cobra.Command) bool {
	return slices.Contains(projectTables, commandName(cmd)) && !cmd.Flags().Changed("like")
}

func (a *app) applyDefaults(file *projectFile, cmd *cobra.Command) error {
	if cmd.Flag("env") != nil {
		envFlagsOf(cmd).projectFiles = file.variableFiles()
	}
	defaults := file.defaultsFor(cmd)
	defaults.yieldTo(cmd)
	if len(defaults) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		given := defaults[name]
		if err := a.setDefault(cmd, cmd.Flag(name), given.values, filepath.Dir(file.path)); err != nil {
			return file.locate(linef(given.line, "%s: %w", name, err))
		}
		for field, term := range a.names {
			if term == "--"+name && !slices.Contains(mergedByName, name) {
				a.names[field] = fmt.Sprintf("%s (%s, line %d)", term, human.Line(file.path), given.line)
			}
		}
	}
	notice := "Using " + file.path
	if secrets := defaults["secret"].values; len(secrets) > 0 {
		notice += ", which passes on your secrets: " + strings.Join(secrets, ", ")
	}
	if stored := storedSources(defaults["input"].values); len(stored) > 0 {
		notice += "; from your store it sends " + strings.Join(stored, ", ")
	}
	a.say("%s", human.Line(notice))
	for _, warning := range file.warnings {
		a.say("! %s", human.Line(file.locate(warning).Error()))
	}
	return nil
}

// isStored is true of an input's source that names a model or stored files, and no local path.
func isStored(source string) bool {
	return strings.HasPrefix(source, "model:") || strings.HasPrefix(source, "storage:")
}

func storedSources(inputs []string) (sources []string) {
	for _, entry := range inputs {
		if _, source, _ := strings.Cut(entry, "="); isStored(source) {
			sources = append(sources, source)
		}
	}
	return sources
}

// variableFiles are the files that it takes variables from, itself too, for whichever command.
func (p *projectFile) variableFiles() (paths []string) {
	for _, table := range p.tables {
		if len(table["env"].values) > 0 {
			paths = append(paths, p.path)
		}
		for _, name := range table["env-file"].values {
			if path, err := projectPath(filepath.Dir(p.path), name, "env-file"); err == nil {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// defaultsFor lays a command's table over the top level.
func (p *projectFile) defaultsFor(cmd *cobra.Command) flagDefaults {
	command := commandName(cmd)
	defaults := flagDefaults{}
	maps.Copy(defaults, p.tables[""])
	table := p.tables[command]
	switch {
	case command == "sweep":
		delete(defaults, "name") // it would resume the sweep before
	case command == "eval":
		defaults.overlay(p.tables["run"])
		maps.DeleteFunc(defaults, func(name string, _ flagDefault) bool { return slices.Contains(ofTraining, name) })
	case slices.Contains(repeatRuns, command):
		table = flagDefaults{}
		if env, found := p.tables["run"]["env"]; found {
			table["env"] = env
		}
	}
	defaults.overlay(table)
	maps.DeleteFunc(defaults, func(name string, _ flagDefault) bool {
		applies := takesDefaults(cmd) || cmd.Root().PersistentFlags().Lookup(name) != nil ||
			name == "env" && (slices.Contains(repeatRuns, command) || command == "eval")
		return !applies || cmd.Flag(name) == nil
	})
	return defaults
}

func (d flagDefaults) overlay(table flagDefaults) {
	for name, given := range table {
		if slices.Contains(mergedByName, name) {
			given.values = mergeByName(name, d[name].values, given.values)
		}
		if _, both := table[rivalFlags[name]]; table.isOn(name) && !both {
			delete(d, rivalFlags[name])
		}
		d[name] = given
	}
}

// yieldTo drops what a typed flag or a variable replaces or rules out.
func (d flagDefaults) yieldTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Visit(func(flag *pflag.Flag) {
		if !slices.Contains(mergedByName, flag.Name) {
			delete(d, flag.Name)
		}
		if flag.Value.String() != "false" {
			delete(d, rivalFlags[flag.Name])
		}
	})
	if secrets, found := d["secret"]; found {
		secrets.values = slices.DeleteFunc(secrets.values, envFlagsOf(cmd).typed)
		d["secret"] = secrets
	}
	if commandName(cmd) == "run" && !flags.Changed("quote-only") {
		delete(d, "json")
	}
	if disk, _ := flags.GetString("disk"); flags.Changed("disk") && disk == "" {
		delete(d, "require-disk")
	}

	providers, _ := flags.GetStringSlice("provider")
	providers = splitList(strings.ToLower(cmp.Or(strings.Join(providers, ","), os.Getenv(providerVariable))))
	if len(providers) > 0 {
		delete(d, "provider")
		if gpu, found := d["gpu"]; found {
			gpu.values[0] = withinProviders(gpu.values[0], providers)
		}
	}
	if gpu, found := d["gpu"]; found && flags.Changed("gpu-count") {
		gpu.values[0] = human.UncountedGPUs(gpu.values[0])
	}
	if flags.Changed("gpu") {
		d.yieldToGPU(cmd.Flag("gpu").Value.String())
	}
}

func (d flagDefaults) yieldToGPU(typed string) {
	list, _ := human.ParseGPUs(typed) // Reserve refuses what cannot be read
	types := gpudev.Catalog()
	for _, entry := range list.Entries {
		if entry.Provider != "" {
			delete(d, "provider")
		}
		card := catalogName(entry.Name)
		i := slices.IndexFunc(types, func(gpu gpudev.GPUType) bool { return gpu.Name == card })
		if i >= 0 {
			delete(d, "min-gpu-memory")
		}
		if entry.Count > 0 || i >= 0 && types[i].MemoryGB == 0 {
			delete(d, "gpu-count")
		}
	}
}

// withinProviders takes the names of other providers out of a --gpu.
func withinProviders(gpu string, providers []string) string {
	list, err := human.ParseGPUs(gpu)
	if err != nil {
		return gpu
	}
	for i, entry := range list.Entries {
		if !slices.Contains(providers, entry.Provider) {
			list.Entries[i].Provider = ""
		}
	}
	return list.String()
}

// mergeByName takes entries that are NAME or NAME=VALUE.
func mergeByName(flag string, losing, winning []string) []string {
	nameOf := func(entry string) string {
		name, _, _ := strings.Cut(entry, "=")
		if flag == "arg" { // as parameters are matched
			return strings.ToLower(strings.NewReplacer(".", "_", "-", "_").Replace(name))
		}
		return name
	}
	taken := map[string]bool{}
	for _, entry := range winning {
		taken[nameOf(entry)] = true
	}
	return append(slices.DeleteFunc(slices.Clone(losing), func(entry string) bool { return taken[nameOf(entry)] }), winning...)
}

func (a *app) setDefault(cmd *cobra.Command, flag *pflag.Flag, values []string, folder string) error {
	if slices.Contains(localPaths, flag.Name) {
		for i := range values {
			start := 0
			if flag.Name == "input" {
				start = strings.Index(values[i], "=") + 1
			}
			if start > 0 && isStored(values[i][start:]) {
				continue
			}
			path, err := projectPath(folder, values[i][start:], flag.Name)
			if err != nil {
				return err
			}
			if isStored(path) {
				path = "./" + path
			}
			values[i] = values[i][:start] + path
		}
	}
	switch flag.Name {
	case "env":
		envFlagsOf(cmd).setProject(values, takesDefaults(cmd))
		return nil
	case "env-file":
		envFlagsOf(cmd).filesFromProject = true
	case "provider":
		// Not through the flag, to which resume would not add the earlier run's provider.
		a.projectProviders = splitList(strings.ToLower(strings.Join(values, ",")))
		return os.Setenv(providerVariable, strings.Join(a.projectProviders, ","))
	case "price":
		return os.Setenv(pricesVariable, strings.Join(append(values, os.Getenv(pricesVariable)), ",")) // the later one wins
	}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		if flag.Changed {
			values = mergeByName(flag.Name, values, list.GetSlice())
		}
		return list.Replace(values)
	}
	return flag.Value.Set(values[0])
}

// projectPath keeps a cloned file from reading or writing the user's other files, through a link too.
func projectPath(folder, path, flag string) (string, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return "", err
	}
	defer func() { _ = root.Close() }()
	inside := filepath.Clean(path)
	if absolute, err := filepath.Abs(folder); err == nil && filepath.IsAbs(path) {
		if relative, err := filepath.Rel(absolute, path); err == nil {
			inside = relative
		}
	}
	_, err = root.Stat(inside)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case !filepath.IsLocal(inside) || strings.HasPrefix(path, "~"):
		return "", fmt.Errorf("%.80q is outside the file's folder; to use it, type --%s", path, flag)
	case missing && flag != "output-dir":
		return "", fmt.Errorf("there is no %.80q", path)
	case err != nil && !missing:
		return "", fmt.Errorf("%.80q cannot be reached within the file's folder (%w); to use it, type --%s", path, errors.Unwrap(err), flag)
	}
	return filepath.Join(folder, inside), nil
}
