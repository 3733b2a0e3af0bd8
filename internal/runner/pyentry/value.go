package pyentry

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

type valueKind uint8

const (
	unknownValue valueKind = iota
	noneValue
	boolValue // text is "True" or "False"
	intValue
	floatValue
	textValue
	listValue // a tuple too
	dictValue
	namedValue     // something imported or built in; text is its full name
	appValue       // a gpudev.App
	methodValue    // its function
	decoratorValue // what that returns
)

// value is what an expression gives, as far as that can be told without running it.
type value struct {
	kind      valueKind
	text      string
	number    float64
	arguments tokens // of a decoratorValue
}

func (v value) isNumber() bool { return v.kind == intValue || v.kind == floatValue }

// maxSteps ends a circle of constants, and a chain that doubles at each link.
const maxSteps = 5000

func (m *module) afford(words tokens) bool {
	m.steps -= len(words) + 1
	return m.steps >= 0 && len(words) > 0
}

func (m *module) evaluate(words tokens) value {
	m.steps = maxSteps
	return m.value(words)
}

func (m *module) value(words tokens) value {
	if !m.afford(words) {
		return value{}
	}
	if words.index(",") >= 0 {
		return value{kind: listValue}
	}
	for _, marks := range [][]string{{"+", "-"}, {"*", "/", "//"}} {
		for i := len(words) - 1; i > 0; i-- {
			if slices.ContainsFunc(marks, words[i].is) && words[i-1].kind != markToken {
				return arithmetic(m.value(words[:i]), words[i].text, m.value(words[i+1:]))
			}
		}
	}
	if words[0].is("-") || words[0].is("+") {
		return arithmetic(value{kind: intValue}, words[0].text, m.value(words[1:]))
	}
	if base, exponent, found := words.cut("**"); found {
		return arithmetic(m.value(base), "**", m.value(exponent))
	}
	switch last, before := words[len(words)-1], words[:len(words)-1]; {
	case len(before) == 0:
		return m.atom(last)
	case last.kind == stringToken && before[len(before)-1].kind == stringToken:
		return arithmetic(m.value(before), "+", m.atom(last))
	case last.kind == nameToken && before[len(before)-1].is("."):
		return attribute(m.value(before[:len(before)-1]), last.text)
	case last.opens("("):
		return call(m.value(before), last.inner)
	}
	return value{}
}

func (m *module) atom(word token) value {
	switch {
	case word.kind == stringToken:
		return value{kind: textValue, text: word.text}
	case word.kind == numberToken:
		if whole, err := strconv.ParseInt(word.text, 0, 64); err == nil {
			return value{kind: intValue, number: float64(whole)}
		}
		if number, err := strconv.ParseFloat(strings.ReplaceAll(word.text, "_", ""), 64); err == nil && strings.ContainsAny(word.text, ".eE") {
			return value{kind: floatValue, number: number}
		}
	case word.opens("["), word.opens("(") && len(word.inner) == 0:
		return value{kind: listValue}
	case word.opens("(") && word.inner.index("for") < 0:
		return m.value(word.inner)
	case word.opens("{") && (len(word.inner) == 0 || word.inner.index(":") >= 0):
		return value{kind: dictValue}
	case word.is("None"):
		return value{kind: noneValue}
	case word.is("True"), word.is("False"):
		return value{kind: boolValue, text: word.text}
	case word.kind == nameToken:
		return m.lookUp(word.text)
	}
	return value{}
}

// constant returns the one binding of a name that has no other.
func (m *module) constant(name string) binding {
	if found := m.names[name]; len(found) == 1 && !found[0].conditional {
		return found[0]
	}
	return binding{}
}

func (m *module) lookUp(name string) value {
	if assigned := m.constant(name).assigned; assigned != nil {
		return m.value(assigned)
	}
	bindings := m.names[name]
	if bindings == nil {
		if slices.Contains(m.starred, "gpudev.") && (name == "App" || name == "Image") {
			return value{kind: namedValue, text: "gpudev." + name}
		}
		return value{kind: namedValue, text: name}
	}
	// An import or an app may be made under `try`, with None in its place where that fails.
	var found value
	for _, binding := range bindings {
		if m.steps--; m.steps < 0 {
			return value{}
		}
		next := value{kind: namedValue, text: binding.imported}
		if binding.imported == "" {
			next = m.value(binding.assigned)
		}
		switch {
		case next.kind == noneValue:
		case next.kind != namedValue && next.kind != appValue, found.kind != unknownValue && found.text != next.text:
			return value{}
		default:
			found = next
		}
	}
	return found
}

func attribute(of value, name string) value {
	switch {
	case of.kind == namedValue:
		return value{kind: namedValue, text: of.text + "." + name}
	case of.kind == appValue && name == "function":
		return value{kind: methodValue}
	}
	return value{}
}

var images = map[string]string{"gpudev.Image.cuda_pytorch": "cuda-pytorch", "gpudev.Image.rocm_pytorch": "rocm-pytorch"}

func call(function value, arguments tokens) value {
	switch {
	case function.kind == methodValue:
		return value{kind: decoratorValue, arguments: arguments}
	case function.kind != namedValue:
	case function.text == "gpudev.App":
		return value{kind: appValue}
	case images[function.text] != "" && len(arguments) == 0:
		return value{kind: textValue, text: images[function.text]}
	}
	return value{}
}

func arithmetic(left value, mark string, right value) value {
	if left.kind == textValue && right.kind == textValue && mark == "+" && len(left.text)+len(right.text) <= maxText {
		return value{kind: textValue, text: left.text + right.text}
	}
	if !left.isNumber() || !right.isNumber() {
		return value{}
	}
	result := value{kind: max(left.kind, right.kind)}
	switch a, b := left.number, right.number; mark {
	case "+":
		result.number = a + b
	case "-":
		result.number = a - b
	case "*":
		result.number = a * b
	case "/":
		result.kind, result.number = floatValue, a/b
	case "//":
		result.number = math.Floor(a / b)
	default:
		result.number = math.Pow(a, b)
		if b < 0 {
			result.kind = floatValue
		}
	}
	return result
}

// maxText is the longest string that is put together from parts.
const maxText = 4 << 10
