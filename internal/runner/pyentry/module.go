package pyentry

import (
	"slices"
	"strings"
)

// binding is a statement that gives a name of the module a value. With no field but line, that value is not known.
type binding struct {
	line        int32
	conditional bool   // within if, try, for and the like
	imported    string // such as "gpudev.App"
	assigned    tokens
	definition  *definition
}

// definition is a def or a class.
type definition struct {
	isClass    bool
	decorators []tokens
	parameters tokens // a class's bases
	body       []line
}

// module is what the top level of a file binds.
type module struct {
	names     map[string][]binding // each in the file's order
	functions []string
	starred   []string // the modules of its `import *`
	lastStar  int32
	// dynamic means that it may make names in ways that cannot be followed.
	dynamic bool
	steps   int // left to the evaluation of one expression
}

var compound = []string{"if", "elif", "else", "try", "except", "finally", "for", "while", "with", "match", "case"}

func readModule(lines []line) *module {
	m := &module{names: map[string][]binding{}}
	var decorators []tokens
	for i := 0; i < len(lines); i++ {
		words, conditional := lines[i].tokens, lines[i].indent > 0
		if words[0].is("async") {
			words = words[1:]
		}
		head, tail, hasColon := words.cut(":")
		switch first := words.at(0); {
		case first.is("@"):
			decorators = append(decorators, words[1:])
		case first.is("def") || first.is("class"):
			found := &definition{isClass: first.is("class"), decorators: decorators, body: block(lines, i)}
			m.define(head, found, conditional)
			i, decorators = i+len(found.body), nil
		case head.spell("if", "__name__", "==", "__main__") || head.spell("if", "__main__", "==", "__name__"):
			i += len(block(lines, i))
		case hasColon && slices.ContainsFunc(compound, first.is):
			m.header(head)
			m.statements(tail, true)
		default:
			m.statements(words, conditional)
		}
	}
	for _, line := range lines {
		m.indirect(line.tokens, line.indent == 0)
	}
	m.dynamic = m.dynamic || m.names["__getattr__"] != nil
	return m
}

// block returns the lines that are indented under lines[i].
func block(lines []line, i int) []line {
	end := i + 1
	for end < len(lines) && lines[end].indent > lines[i].indent {
		end++
	}
	return lines[i+1 : end]
}

func (m *module) bind(name token, to binding) {
	to.line = name.line
	m.names[name.text] = append(m.names[name.text], to)
}

func (m *module) define(head tokens, found *definition, conditional bool) {
	name := head.at(1)
	if i := slices.IndexFunc(head, func(t token) bool { return t.opens("(") }); i >= 0 {
		found.parameters = head[i].inner
	}
	if !found.isClass && m.names[name.text] == nil {
		m.functions = append(m.functions, name.text)
	}
	m.bind(name, binding{conditional: conditional, definition: found})
}

func (m *module) header(head tokens) {
	switch {
	case head.at(0).is("for"):
		targets, _, _ := head[1:].cut("in")
		m.targets(targets)
	case head.at(0).is("case"):
		// Any word of a pattern may capture.
		m.dynamic = true
	default:
		m.aliases(head)
	}
}

// aliases binds what follows each `as`.
func (m *module) aliases(words tokens) {
	for i, word := range words {
		if words.at(i - 1).is("as") {
			m.targets(tokens{word})
		} else {
			m.aliases(word.inner)
		}
	}
}

// targets binds the names on the left of an assignment, but not those in a.b or a[b].
func (m *module) targets(words tokens) {
	for _, target := range words.split(",") {
		if target.at(0).is("*") {
			target = target[1:]
		}
		switch {
		case len(target) != 1:
		case target[0].kind == nameToken:
			m.bind(target[0], binding{conditional: true})
		default:
			m.targets(target[0].inner)
		}
	}
}

func (m *module) statements(words tokens, conditional bool) {
	for _, statement := range words.split(";") {
		switch first, second := statement.at(0), statement.at(1); {
		case first.is("import"):
			m.imports("", statement[1:])
		case first.is("from"):
			from, names, _ := statement[1:].cut("import")
			m.imports(dotted(from)+".", names)
		case first.is("del"):
			m.targets(statement[1:])
		case second.kind == markToken && second.text != "==" && len(second.text) > 1 && strings.HasSuffix(second.text, "="):
			m.targets(statement[:1])
		default:
			m.assignment(statement, conditional)
		}
	}
}

func (m *module) assignment(statement tokens, conditional bool) {
	parts := statement.split("=")
	if len(parts) < 2 {
		return
	}
	assigned := parts[len(parts)-1]
	items := assigned.split(",")
	for _, target := range parts[:len(parts)-1] {
		target, _, _ = target.cut(":")
		names, values := target.split(","), items
		if target.index(",") < 0 {
			values = []tokens{assigned}
		}
		for i, name := range names {
			if len(name) == 1 && name[0].kind == nameToken && len(names) == len(values) {
				m.bind(name[0], binding{conditional: conditional, assigned: values[i]})
			} else {
				m.targets(name)
			}
		}
	}
}

func (m *module) imports(from string, names tokens) {
	from = strings.Replace(from, "typing_extensions.", "typing.", 1)
	if names.at(0).opens("(") {
		names = names[0].inner
	}
	for _, name := range names.split(",") {
		switch path, alias, renamed := name.cut("as"); {
		case name.at(0).is("*"):
			m.starred, m.lastStar = append(m.starred, from), name[0].line
		case renamed:
			m.bind(alias.at(0), binding{imported: from + dotted(path)})
		default:
			m.bind(path.at(0), binding{imported: from + path.at(0).text})
		}
	}
}

func dotted(words tokens) string {
	var out strings.Builder
	for _, word := range words {
		out.WriteString(word.text)
	}
	return out.String()
}

// indirect notes the ways in which code at any depth can bind a name of the module.
func (m *module) indirect(words tokens, topLevel bool) {
	global := false
	for i, word := range words {
		called := words.at(i+1).opens("(") && !words.at(i-1).is(".")
		switch {
		case word.is("global"), word.is(";"):
			global = word.is("global")
		case global:
			m.targets(words[i : i+1])
		case word.is(":="):
			m.targets(tokens{words.at(i - 1)})
		case called && (word.is("globals") || word.is("exec") || topLevel && (word.is("locals") || word.is("vars"))),
			word.is("modules") && words.at(i+1).inner.spell("__name__"):
			m.dynamic = true
		}
		m.indirect(word.inner, topLevel)
	}
}
