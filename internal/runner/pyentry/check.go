package pyentry

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	argsField      errs.Name = "RunSpec.Args"
	variablesField errs.Name = "Trial.Env"
)

// setting is an arg or a variable.
type setting struct {
	field      errs.Name
	name, text string
}

// Check refuses a required parameter with no value, an arg that names no parameter, and a value that
// its parameter cannot take. Variables, which are a trial's, win over args. unused lists, in order,
// those that fill no parameter and that the file seems not to read; none if the parameters are not known.
func (f Function) Check(args, variables map[string]string) (unused []string, err error) {
	if f.signature == nil {
		return nil, nil
	}
	filled, spareArgs, err := f.match(argsField, args)
	if err != nil {
		return nil, err
	}
	varied, spareVariables, err := f.match(variablesField, variables)
	if err != nil {
		return nil, err
	}
	maps.Copy(filled, varied)
	rest := f.signature.rest
	if rest == nil && len(spareArgs) > 0 {
		return nil, errs.Invalid("{RunSpec.Args} sets %.80s, but %s has no parameter left of that name", spareArgs[0].name, f.entry).
			Hint("it has: %s", f.parameterNames())
	}
	for _, p := range f.signature.parameters {
		given, found := filled[p.name]
		if !found && p.required {
			return nil, errs.Invalid("%s needs a value for its parameter %s", f.entry, p.name).Hint("set %s in {RunSpec.Args}, or give it a default", p.name)
		}
		if found && !accepts(p.takes, given.text) {
			return nil, f.refuse(p, given)
		}
	}
	if rest == nil {
		return f.unread(spareVariables), nil
	}
	spareArgs = slices.DeleteFunc(spareArgs, func(arg setting) bool { _, replaced := variables[arg.name]; return replaced })
	for _, given := range slices.Concat(spareArgs, spareVariables) {
		if !accepts(rest.takes, given.text) {
			return nil, f.refuse(*rest, given)
		}
	}
	return nil, nil
}

func (f Function) refuse(p parameter, given setting) error {
	return errs.Invalid("%s sets %.80s to %.80q, but the parameter %s of %s takes %.400s", given.field, given.name, given.text, p.name, f.entry, describe(p.takes))
}

func (f Function) parameterNames() string {
	var names []string
	for _, p := range f.signature.parameters {
		names = append(names, p.name)
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

var separators = strings.NewReplacer(".", "_", "-", "_")

func fold(name string) string { return strings.ToLower(separators.Replace(name)) }

// match gives settings to parameters: by their exact names, and those that are left by their folded ones.
func (f Function) match(field errs.Name, settings map[string]string) (filled map[string]setting, spare []setting, err error) {
	filled = map[string]setting{}
	open := map[string][]string{}
	for _, p := range f.signature.parameters {
		if text, found := settings[p.name]; found {
			filled[p.name] = setting{field, p.name, text}
		} else {
			open[fold(p.name)] = append(open[fold(p.name)], p.name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		given, fitting := setting{field, name, settings[name]}, open[fold(name)]
		switch {
		case name != "" && filled[name].name == name:
		case len(fitting) == 0:
			spare = append(spare, given)
		case len(fitting) > 1:
			return nil, nil, errs.Invalid("%s sets %s, which may mean %s of %s", field, name, strings.Join(fitting, " or "), f.entry).Hint("write it exactly")
		case filled[fitting[0]].name != "":
			return nil, nil, errs.Invalid("%s sets the parameter %s of %s twice, as %s and as %s", field, fitting[0], f.entry, filled[fitting[0]].name, name)
		default:
			filled[fitting[0]] = given
		}
	}
	return filled, spare, nil
}

// unread names the variables that the file seems not to take from the environment. The mere word
// is no sign that it does: a config's field or a constant of that name keeps its own value.
func (f Function) unread(variables []setting) (names []string) {
	has := func(text string) bool { return strings.Contains(f.source, text) }
	for _, variable := range variables {
		name := separators.Replace(variable.name)
		quoted := has(`"`+name+`"`) || has("'"+name+"'")
		if read := quoted && (has("environ") || has("getenv")) || has("$"+name) || has("${"+name); !read {
			names = append(names, variable.name)
		}
	}
	return names
}
