package pyentry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// Function is what a file shows of its entry. The zero value shows nothing, and passes every Check.
type Function struct {
	Machine Machine
	// Notice, unless "", says that a decorator seems to declare a machine and was not read.
	Notice string

	entry, source string
	signature     *signature // nil: not known
}

// maxParameters bounds the work. A longer signature is left to the wrapper.
const maxParameters = 1000

type signature struct {
	parameters []parameter
	rest       *parameter // **kwargs
}

type parameter struct {
	name     string
	required bool
	takes    []form // nil: anything
}

// Read finds a function in a file's source. It fails for what is certainly wrong, and
// past its limits: 4 MiB, a million tokens, and brackets 200 deep. What it cannot know, it tolerates.
func Read(source []byte, file, function string) (Function, error) {
	if len(source) > maxSize {
		return Function{}, errs.Invalid("{RunSpec.Entry}: %s is over %d MiB", file, maxSize>>20).Hint("call its function from a smaller file")
	}
	found := Function{entry: file + "::" + function, source: string(human.Decode(source))}
	lines, err := scan(found.source)
	if err != nil {
		return Function{}, errs.Invalid("{RunSpec.Entry}: %s, %w", file, err)
	}
	m := readModule(lines)
	if m.names[function] == nil && !m.dynamic && m.starred == nil {
		return Function{}, errs.Invalid("{RunSpec.Entry}: %s has no function %s; it has: %.400s", file, function, cmp.Or(strings.Join(m.functions, ", "), "none"))
	}
	if err := found.read(m, file, function); err != nil {
		return Function{}, errs.Invalid("{RunSpec.Entry}: %s, %w", file, err)
	}
	return found, nil
}

// read's error begins with the line.
func (f *Function) read(m *module, file, name string) error {
	bindings := m.names[name]
	// A definition that is always reached replaces all before it. A `global` is listed after the rest.
	for i, binding := range slices.Backward(bindings) {
		if binding.definition != nil && !binding.conditional {
			bindings = bindings[i:]
			break
		}
	}
	seen := false
	for _, binding := range bindings {
		if binding.definition == nil {
			continue
		}
		decoration, err := m.decoration(binding.definition)
		if err != nil {
			return err
		}
		if seen && decoration.machine != f.Machine {
			return errs.Errorf("line %d: %s is defined again for another machine, and which one holds cannot be read without running the file", binding.line, name)
		}
		f.Machine, seen = decoration.machine, true
		if decoration.foreignLine != 0 {
			f.Notice = fmt.Sprintf("%s, line %d: the decorator's machine is not used, since its app is not a gpudev.App made in this file", file, decoration.foreignLine)
		}
		if len(bindings) > 1 || binding.conditional || decoration.unknown || binding.line < m.lastStar {
			continue
		}
		if binding.definition.isClass {
			return errs.Errorf("line %d: %s is a class, and making one need not run anything", binding.line, name).Hint("name a function that uses it")
		}
		f.signature = m.signature(binding.definition.parameters)
	}
	return nil
}

func (m *module) signature(parameters tokens) *signature {
	all := parameters.split(",")
	if len(all) > maxParameters {
		return nil
	}
	found := &signature{}
	for _, words := range all {
		words, preset, hasDefault := words.cut("=")
		words, annotation, annotated := words.cut(":")
		next := parameter{name: words.at(len(words) - 1).text, required: !hasDefault}
		if annotated {
			m.steps = maxSteps
			next.takes = m.annotation(annotation)
		}
		switch preset := m.evaluate(preset); {
		case !annotated:
			next.takes = formsOfDefault(preset)
		case next.takes != nil && hasDefault && (preset.kind == noneValue || preset.kind == unknownValue || preset.kind == namedValue):
			// A default that is None, or may be, makes the parameter optional.
			next.takes = append(next.takes, form{kind: noneForm})
		}
		switch first := words.at(0); {
		case first.is("**"):
			found.rest = &next
		case first.kind == nameToken:
			found.parameters = append(found.parameters, next)
		}
	}
	return found
}
