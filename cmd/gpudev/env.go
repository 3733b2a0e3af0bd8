package main

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// envFlags are --env and --env-file. No error of theirs holds a value, which may be a secret.
type envFlags struct {
	entries, files   []string
	filesFromProject bool // gpudev.toml named the files

	project      map[string]string // gpudev.toml's [env]
	projectFiles []string          // those that gpudev.toml has variables in, which are never uploaded
	mergeProject bool              // read includes it
}

func (f *envFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.entries, "env", "e", nil, "set `NAME=VALUE`; NAME alone passes on your own; repeatable")
	cmd.Flags().StringArrayVar(&f.files, "env-file", nil, "read NAME=VALUE lines from a `file`, as in \"gpudev help env-files\"; repeatable")
	flag := cmd.Flags().Lookup("env")
	flag.Value, flag.DefValue = envValue{flag.Value, flag.Value.(pflag.SliceValue), f}, ""
}

// envValue is the value of --env, through which a command's envFlags are found.
type envValue struct {
	pflag.Value
	pflag.SliceValue
	flags *envFlags
}

func envFlagsOf(cmd *cobra.Command) *envFlags { return cmd.Flag("env").Value.(envValue).flags }

func (f *envFlags) setProject(entries []string, merge bool) {
	f.project, f.mergeProject = map[string]string{}, merge
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		f.project[name] = value
	}
	f.withholdAccountKeys(projectFileName, f.project)
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

const nameRule = "a name has letters, digits and _, and does not start with a digit"

// accountKeys often share a .env with a program's own variables, and a machine's host can read what it is given.
var accountKeys = []string{"RUNPOD_API_KEY", "VAST_API_KEY", "HOTAISLE_API_TOKEN", "HOTAISLE_API_KEY"}

// read lets files win over gpudev.toml and over earlier files, and --env over all.
func (f *envFlags) read() (map[string]string, error) {
	env := map[string]string{}
	if f.mergeProject {
		maps.Copy(env, f.project)
	}
	own := os.LookupEnv
	if f.filesFromProject {
		own = noVariables
	}
	for _, path := range f.files {
		lines, err := readLines(path)
		if err != nil {
			return nil, usagef("--env-file: %w", err)
		}
		found, err := parseEnv(lines, own)
		if err != nil && f.filesFromProject {
			if _, ownErr := parseEnv(lines, os.LookupEnv); ownErr == nil {
				err = fmt.Errorf("%w; it passes on your own variables only if you type --env-file", err)
			}
		}
		if err != nil {
			return nil, usagef("--env-file %s, %w", path, err)
		}
		f.withholdAccountKeys(path, found)
		maps.Copy(env, found)
	}
	for i, entry := range f.entries {
		name, value, found := strings.Cut(entry, "=")
		if !variableName.MatchString(name) {
			return nil, usagef("--env number %d is not NAME=VALUE; %s", i+1, nameRule)
		}
		if !found {
			if value, found = os.LookupEnv(name); !found {
				return nil, usagef("--env number %d has no =, and names no variable that is set here; write NAME=VALUE", i+1)
			}
		}
		env[name] = value
	}
	return env, nil
}

// inProject lists the values that gpudev.toml and its env files have for a variable.
func (f *envFlags) inProject(name string) (values []string) {
	if value, found := f.project[name]; found {
		values = append(values, value)
	}
	for _, path := range f.projectFiles {
		// One that cannot be read has none.
		lines, _ := readLines(path)
		env, _ := parseEnv(lines, noVariables)
		if value, found := env[name]; found {
			values = append(values, value)
		}
	}
	return values
}

func noVariables(string) (string, bool) { return "", false }

func (f *envFlags) typed(name string) bool {
	return slices.ContainsFunc(f.entries, func(entry string) bool { return strings.HasPrefix(entry+"=", name+"=") })
}

func (f *envFlags) withholdAccountKeys(path string, env map[string]string) {
	for _, name := range accountKeys {
		if env[name] != "" && !f.typed(name) {
			fmt.Fprintf(os.Stderr, "! %s in %s is left out, as it opens your whole account; --env %[1]s passes your own on.\n", name, human.Line(path))
			delete(env, name)
		}
	}
}
