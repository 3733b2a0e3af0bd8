package pyentry

import (
	"slices"
	"strconv"
	"strings"
)

var plainTypes = map[string]formKind{
	"int": intForm, "float": floatForm, "bool": boolForm,
	"list": listForm, "tuple": listForm, "set": listForm, "frozenset": listForm, "dict": dictForm,
	"typing.List": listForm, "typing.Tuple": listForm, "typing.Set": listForm, "typing.Sequence": listForm, "typing.Dict": dictForm,
	"typing.Mapping": dictForm, "collections.abc.Sequence": listForm, "collections.abc.Mapping": dictForm,
}

var enumTypes = []string{"enum.Enum", "enum.IntEnum", "enum.StrEnum"}

// annotation returns the forms that a type takes. Nil means any text, or that the type is not known here.
func (m *module) annotation(words tokens) []form {
	if !m.afford(words) {
		return nil
	}
	if words.index("|") >= 0 {
		return m.union(words.split("|"))
	}
	last := words[len(words)-1]
	if len(words) == 1 {
		named := m.constant(last.text)
		switch {
		case last.is("None"):
			return []form{{kind: noneForm}}
		case last.kind == stringToken:
			return m.annotation(expression(last.text))
		case last.opens("("):
			return m.annotation(last.inner)
		case named.assigned != nil:
			return m.annotation(named.assigned)
		case named.definition != nil:
			return m.enum(named.definition)
		}
	}
	var arguments []tokens
	if last.opens("[") {
		words, arguments = words[:len(words)-1], last.inner.split(",")
	}
	switch name := m.value(words); {
	case name.kind != namedValue:
	case name.text == "typing.Optional":
		return m.union(append(arguments, expression("None")))
	case name.text == "typing.Union":
		return m.union(arguments)
	case name.text == "typing.Annotated" && len(arguments) > 0:
		return m.annotation(arguments[0])
	case name.text == "typing.Literal":
		return m.literal(arguments)
	case plainTypes[name.text] == listForm && len(arguments) == 1 && !strings.HasSuffix(name.text, "uple"):
		return []form{{kind: listForm, items: m.annotation(arguments[0])}}
	case plainTypes[name.text] != 0:
		return []form{{kind: plainTypes[name.text]}}
	}
	return nil
}

func (m *module) union(members []tokens) (forms []form) {
	for _, member := range members {
		more := m.annotation(member)
		if more == nil {
			return nil
		}
		forms = append(forms, more...)
	}
	return forms
}

func (m *module) literal(members []tokens) (forms []form) {
	for _, member := range members {
		choice, known := formOfChoice(m.value(member))
		if !known {
			return nil
		}
		forms = append(forms, choice)
	}
	return forms
}

func formOfChoice(choice value) (_ form, known bool) {
	switch choice.kind {
	case noneValue:
		return form{kind: noneForm}, true
	case textValue:
		return form{kind: wordForm, word: choice.text}, true
	case intValue:
		// A float64 holds no larger one exactly.
		return form{kind: oneIntForm, word: strconv.Itoa(int(choice.number))}, max(choice.number, -choice.number) < 1<<30
	}
	return form{}, false
}

// enum knows only an Enum whose whole body is members with plain values.
func (m *module) enum(class *definition) (forms []form) {
	isEnum := false
	for _, base := range class.parameters.split(",") {
		isEnum = slices.Contains(enumTypes, m.value(base).text)
	}
	if !class.isClass || !isEnum || class.decorators != nil {
		return nil
	}
	for _, line := range class.body {
		words := line.tokens
		if len(words) == 1 && words[0].kind == stringToken {
			continue
		}
		if len(words) != 3 || !words[1].is("=") || words[2].kind == nameToken {
			return nil
		}
		choice, known := formOfChoice(m.value(words[2:]))
		if !known {
			return nil
		}
		forms = append(forms, form{kind: memberForm, word: words[0].text}, choice)
	}
	return forms
}

func formsOfDefault(preset value) []form {
	switch preset.kind {
	case boolValue:
		return []form{{kind: boolForm}}
	case intValue, floatValue:
		// Who writes scale=1 does not mean to rule out 0.5.
		return []form{{kind: floatForm}}
	case listValue:
		return []form{{kind: listForm}}
	case dictValue:
		return []form{{kind: dictForm}}
	}
	return nil
}
