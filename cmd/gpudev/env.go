package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// envFlags are --env and --env-file. No error of theirs holds a value, which may be a secret.
type envFlags struct{ entries, files []string }

func (f *envFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.entries, "env", "e", nil, "set `NAME=VALUE`; NAME alone passes on your own; repeatable")
	cmd.Flags().StringArrayVar(&f.files, "env-file", nil, "read NAME=VALUE lines from a `file`; repeatable")
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

const nameRule = "a name has letters, digits and _, and does not start with a digit"

// accountKeys often share a .env with a program's own variables, and a machine's host can read what it is given.
var accountKeys = []string{"RUNPOD_API_KEY", "VAST_API_KEY", "HOTAISLE_API_TOKEN", "HOTAISLE_API_KEY"}

// read lets later files win over earlier ones, and --env over all.
func (f *envFlags) read() (map[string]string, error) {
	env := map[string]string{}
	for _, path := range f.files {
		lines, err := readLines(path)
		if err != nil {
			return nil, usagef("--env-file: %w", err)
		}
		found, err := parseEnv(lines)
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

func (f *envFlags) withholdAccountKeys(path string, env map[string]string) {
	for _, name := range accountKeys {
		given := slices.ContainsFunc(f.entries, func(entry string) bool { return strings.HasPrefix(entry+"=", name+"=") })
		if env[name] != "" && !given {
			fmt.Fprintf(os.Stderr, "! %s in %s is left out, as it opens your whole account; --env %[1]s passes your own on.\n", name, human.Line(path))
			delete(env, name)
		}
	}
}

var exportPrefix = regexp.MustCompile(`^export[\s\pZ]+([^=\s\pZ])`)

// parseEnv reads the lines of a .env file. It expands nothing.
func parseEnv(lines []string) (map[string]string, error) {
	env := map[string]string{}
	for i := 0; i < len(lines); i++ {
		if line := strings.TrimSpace(lines[i]); line == "" || line[0] == '#' {
			continue
		}
		name, value, more, err := parseAssignment(lines[i], lines[i+1:])
		if err == nil && (!utf8.ValidString(value) || strings.ContainsRune(value, utf8.RuneError)) {
			err = errors.New("the value is not UTF-8; save the file as UTF-8")
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		env[name] = value
		i += more
	}
	return env, nil
}

// parseAssignment also returns how many of the following lines the value took.
func parseAssignment(line string, following []string) (name, value string, more int, err error) {
	before, rest, found := strings.Cut(line, "=")
	name = trailingComment.ReplaceAllString(before, "")
	found = found && name == before
	name = exportPrefix.ReplaceAllString(strings.TrimSpace(name), "$1")
	if !found {
		if value, found = os.LookupEnv(name); !found {
			err = errors.New("there is no =; write NAME=VALUE, and put a value of several lines in quotes")
		}
		return name, value, 0, err
	}
	if !variableName.MatchString(name) {
		return "", "", 0, errors.New("the text before the = is no name; " + nameRule)
	}
	switch first, _ := utf8.DecodeRuneInString(strings.TrimSpace(rest)); first {
	case '"', '\'':
		value, more, err = parseQuoted(rest[strings.IndexRune(rest, first):], following)
	case '“', '”', '„', '‘', '’':
		err = errors.New(`the value starts with a curly quote; use " or '`)
	default:
		value = strings.TrimSpace(trailingComment.ReplaceAllString(rest, ""))
	}
	return name, value, more, err
}

var (
	trailingComment = regexp.MustCompile(`[\s\pZ]#.*`)
	escapes         = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', '"': '"', '\\': '\\', '$': '$'}
)

func parseQuoted(text string, following []string) (_ string, more int, _ error) {
	var value strings.Builder
	quote, line := text[0], text[1:]
	for {
		for i := 0; i < len(line); i++ {
			switch c := line[i]; {
			case c == quote:
				if rest := strings.TrimSpace(line[i+1:]); rest != "" && rest[0] != '#' {
					return "", 0, errors.New(`text follows the closing quote; is a quote missing, or one inside not written as \"?`)
				}
				return value.String(), more, nil
			case c == '\\' && quote == '"' && i+1 < len(line) && escapes[line[i+1]] != 0:
				i++
				value.WriteByte(escapes[line[i]])
			default:
				value.WriteByte(c)
			}
		}
		if more == len(following) {
			return "", 0, errors.New("the quote is never closed")
		}
		value.WriteByte('\n')
		line, more = following[more], more+1
	}
}
