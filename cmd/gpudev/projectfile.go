package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const projectFileName = "gpudev.toml"

var (
	// projectTables are the commands that take defaults for their own flags.
	projectTables = []string{"run", "sweep", "eval", "reserve"}
	// typedOnly would let a cloned file spend unasked, run other code, or make a run succeed without running.
	typedOnly = []string{"yes", "quote-only", "like", "help", "version"}
	// rivalFlags rule each other out.
	rivalFlags = map[string]string{
		"dir": "no-upload", "no-upload": "dir", "minimize": "maximize", "maximize": "minimize", "json": "csv", "csv": "json",
	}
)

// flagDefault is what the file gives one flag, in the form that is typed.
type flagDefault struct {
	line   int
	values []string
}

// flagDefaults are by the flag's name.
type flagDefaults map[string]flagDefault

func (d flagDefaults) isOn(name string) bool {
	return len(d[name].values) > 0 && d[name].values[0] != "false"
}

// projectFile is a gpudev.toml whose keys and values have been checked.
type projectFile struct {
	path     string
	tables   map[string]flagDefaults // "" is the top level
	warnings []error

	flags map[string]map[string]*pflag.Flag // by table
	seen  map[string]int                    // the line of each key
}

// readProjectFile tries the values out on the flags of scratch, a root command that is never run.
func readProjectFile(path string, scratch *cobra.Command) (*projectFile, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	lines, err := readLines(path)
	if err != nil {
		return nil, err
	}
	p := &projectFile{path: path, tables: map[string]flagDefaults{}, flags: flagsByTable(scratch), seen: map[string]int{}}
	entries, err := parseTOML(lines)
	for i := 0; err == nil && i < len(entries); i++ {
		err = p.add(entries[i])
	}
	if err != nil {
		return nil, p.locate(err)
	}
	return p, nil
}

func (p *projectFile) locate(err error) error { return fmt.Errorf("%s, %w", p.path, err) }

func flagsByTable(root *cobra.Command) map[string]map[string]*pflag.Flag {
	tables := map[string]map[string]*pflag.Flag{"": {}}
	for _, cmd := range root.Commands() {
		if slices.Contains(projectTables, cmd.Name()) {
			tables[cmd.Name()] = map[string]*pflag.Flag{}
			add := func(flag *pflag.Flag) { tables[""][flag.Name], tables[cmd.Name()][flag.Name] = flag, flag }
			cmd.Flags().VisitAll(add)
			root.PersistentFlags().VisitAll(add)
		}
	}
	return tables
}

func (p *projectFile) add(entry tomlEntry) error {
	table, key := "", entry.key
	if slices.Contains(projectTables, key[0]) {
		table, key = key[0], key[1:]
	}
	if len(key) == 0 {
		if entry.kind != unstable.Table {
			return linef(entry.line, "%s is a table; write [%[1]s], and its keys below", table)
		}
		return nil
	}
	flag, err := p.lookup(table, key[0])
	if err != nil {
		return lineError{entry.line, err}
	}
	member := strings.Join(key[1:], ".")
	switch {
	case (len(key) > 1 || entry.kind == unstable.Table) && !takesPairs(flag):
		return linef(entry.line, "%s is no table; write %[1]s = VALUE", flag.Name)
	case entry.kind == unstable.Table:
		return nil
	}
	id := table + " " + flag.Name + " " + member
	if line, twice := p.seen[id]; twice {
		return linef(entry.line, "this key is set on line %d already", line)
	}
	p.seen[id] = entry.line

	values, err := typedForm(flag, member, entry)
	for i := 0; err == nil && i < len(values); i++ {
		err = tryValue(flag, values[i])
	}
	if err != nil {
		return linef(entry.line, "%s: %w", flag.Name, err)
	}
	if flag.Name == "env" && strings.Contains(member, "_") && p.flags[""][strings.ReplaceAll(member, "_", "-")] != nil {
		p.warnings = append(p.warnings, linef(entry.line, "%s is a variable, as it is below [env]; to set the flag, move it above the first table", member))
	}

	if p.tables[table] == nil {
		p.tables[table] = flagDefaults{}
	}
	defaults := p.tables[table]
	defaults[flag.Name] = flagDefault{entry.line, append(defaults[flag.Name].values, values...)}
	if rival := rivalFlags[flag.Name]; defaults.isOn(flag.Name) && defaults.isOn(rival) {
		return linef(entry.line, "%s and %s rule each other out", rival, flag.Name)
	}
	return nil
}

func (p *projectFile) lookup(table, key string) (*pflag.Flag, error) {
	name := strings.ReplaceAll(key, "_", "-")
	switch {
	case slices.Contains(typedOnly, name):
		return nil, fmt.Errorf("%s cannot be set by a file; type --%[1]s", name)
	case name == "store":
		return nil, errors.New("store cannot be set by a file, which could send your outputs to somebody else; set " + storeVariable)
	case p.flags[table][name] != nil:
		return p.flags[table][name], nil
	case p.flags[""][name] != nil:
		return nil, fmt.Errorf("%s has no --%s; move the key above the first table", table, name)
	}
	known := slices.Sorted(maps.Keys(p.flags[table]))
	known = slices.DeleteFunc(known, func(name string) bool { return slices.Contains(typedOnly, name) })
	if table == "" {
		known = append(known, projectTables...)
	}
	if near := nearest(strings.ToLower(strings.Trim(name, "-")), known); near != "" {
		return nil, fmt.Errorf("there is no key %.40q; did you mean %s?", key, near)
	}
	return nil, fmt.Errorf("there is no key %.40q; keys are the names of flags, and variables go below [env]", key)
}

// nearest is "" unless a name is within two edits of the word, or holds it.
func nearest(word string, names []string) (best string) {
	const longest = 40
	if len(word) < 3 || len(word) > longest {
		return ""
	}
	least := 3
	for _, name := range names {
		if edits := levenshtein.ComputeDistance(word, name); edits < least {
			best, least = name, edits
		} else if best == "" && strings.Contains(name, word) {
			best = name
		}
	}
	return best
}

func isList(flag *pflag.Flag) bool {
	_, list := flag.Value.(pflag.SliceValue)
	return list
}

// takesPairs is true of the flags that a table can stand for.
func takesPairs(flag *pflag.Flag) bool {
	return slices.Contains([]string{"env", "arg", "grid", "range", "input"}, flag.Name)
}

// typedForm spells an entry's values as they would follow the flag. member is its key within the flag's table, if any.
func typedForm(flag *pflag.Flag, member string, entry tomlEntry) ([]string, error) {
	var texts []string
	for _, value := range entry.values {
		text := value.text
		switch {
		case member != "":
		case flag.Value.Type() == "bool":
			on, err := parseSwitch(text)
			if err != nil {
				return nil, errors.New("write true or false")
			}
			text = fmt.Sprint(on)
		case value.kind == unstable.Bool:
			return nil, errors.New("it takes a value, not true or false")
		case value.kind == unstable.Integer || value.kind == unstable.Float:
			text = strings.ReplaceAll(strings.TrimPrefix(text, "+"), "_", "")
		}
		texts = append(texts, text)
	}
	switch list := entry.kind == unstable.Array; {
	case list && member != "" && flag.Name == "grid":
		for i, text := range texts {
			texts[i] = `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
		}
	case list && (member != "" || !isList(flag)):
		return nil, errors.New("it takes one value, not a list")
	case member == "":
		return texts, nil
	}
	if strings.Contains(member, "=") {
		return nil, errors.New("a name cannot hold an =")
	}
	return []string{member + "=" + strings.Join(texts, ",")}, nil
}

// tryValue finds now, while the line is known, what would be refused later.
func tryValue(flag *pflag.Flag, text string) error {
	switch flag.Name {
	case "env":
		name, _, found := strings.Cut(text, "=")
		if !found {
			return errors.New(`a file cannot pass on your own variables; write NAME = "value" below [env], or type --env NAME`)
		}
		if !variableName.MatchString(name) {
			return errors.New(nameRule + "; a flag's key goes above the first table")
		}
	case "provider":
		for _, name := range splitList(strings.ToLower(text)) {
			if !slices.Contains(providerNames, name) {
				return fmt.Errorf("%.40q is none of %s", name, strings.Join(providerNames, ", "))
			}
		}
	case "price":
		return newSettings().addPrices("it", text)
	case "grid":
		_, err := parseAxes([]string{text})
		return err
	case "range":
		_, err := parseSpace(nil, []string{text})
		return err
	case "input":
		_, _, err := parseInput(text)
		return err
	}
	return flag.Value.Set(text)
}
