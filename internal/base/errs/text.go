package errs

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Text is a message in parts. Its JSON is part of the state format.
type Text []Part

// Part is some words, or a name of the public API.
type Part struct {
	Words string `json:"words,omitempty"` // with a Name: the " or " before it, if any
	Name  Name   `json:"name,omitempty"`
	Hint  bool   `json:"hint,omitzero"`
	// Temporary words are left out of what is stored for good.
	Temporary bool `json:"temporary,omitzero"`
}

// Name is a field or a call of the public API, such as "Spec.GPU" or "Client.Reap".
type Name string

// IsField reports whether the name is that of a setting.
func (n Name) IsField() bool {
	return strings.Contains(string(n), "Spec.") || strings.Contains(string(n), "Config.") || strings.HasPrefix(string(n), "Cmd.")
}

// Plain makes a text of words that name nothing.
func Plain(words string) Text { return Text{}.add(Part{Words: words}) }

// Sprintf is fmt.Sprintf, where the format may hold a Name in braces: "raise
// {Spec.MaxSpend}". Only the format is searched for those, so users' words stay
// as they are. An argument that is a Name, a Text or an error keeps its parts.
// Each verb takes one argument, in order.
func Sprintf(format string, args ...any) Text {
	if false {
		_ = fmt.Sprintf(format, args...) // has go vet check the callers
	}
	text, _ := expand(format, args)
	return text
}

var placeholder = regexp.MustCompile(`( or )?(\{[A-Za-z]+(?:\.[A-Za-z]+)+\}|%[^A-Za-z%]*[A-Za-z%])`)

func expand(format string, args []any) (text Text, wrapped []error) {
	done := 0
	for _, at := range placeholder.FindAllStringSubmatchIndex(format, -1) {
		text = text.add(Part{Words: format[done:at[0]]})
		or, token := format[at[0]:at[4]], format[at[4]:at[1]]
		done = at[1]
		var parts Text
		switch {
		case token[0] == '{':
			parts = Text{{Name: Name(strings.Trim(token, "{}"))}}
		case token == "%%":
			parts = Plain("%")
		case len(args) > 0:
			if err, ok := args[0].(error); ok && token == "%w" {
				wrapped = append(wrapped, err)
			}
			parts, args = argument(token, args[0]), args[1:]
		}
		if len(parts) == 1 && parts[0].Words == "" {
			// The "or" goes with the name, so that Render can drop both.
			text = text.add(Part{Words: or, Name: parts[0].Name})
		} else {
			text = text.add(Part{Words: or}).add(parts...)
		}
	}
	return text.add(Part{Words: format[done:]}), wrapped
}

func argument(verb string, arg any) Text {
	if verb == "%w" || verb == "%v" || verb == "%s" {
		verb = strings.Replace(verb, "w", "v", 1)
		switch arg := arg.(type) {
		case Name:
			return Text{{Name: arg}}
		case Text:
			return arg
		case error:
			return TextOf(arg)
		}
	}
	return Plain(fmt.Sprintf(verb, arg))
}

// add appends to a text that nobody else has, and merges plain words.
func (t Text) add(parts ...Part) Text {
	for _, part := range parts {
		last := len(t) - 1
		switch {
		case part.Words == "" && part.Name == "":
		case last >= 0 && part.Name == "" && t[last] == Part{Words: t[last].Words, Hint: part.Hint, Temporary: part.Temporary}:
			t[last].Words += part.Words
		default:
			t = append(t, part)
		}
	}
	return t
}

func (t Text) String() string { return t.Render(nil) }

// Render writes each name as names has it. One that follows "or" and maps to "" is left out, with the "or".
func (t Text) Render(names map[string]string) string {
	var out strings.Builder
	for _, part := range t {
		if part.Name == "" {
			out.WriteString(part.Words)
		} else if name, given := names[string(part.Name)]; !given || name != "" || part.Words == "" {
			out.WriteString(part.Words + cmp.Or(name, string(part.Name)))
		}
	}
	return out.String()
}

// Field returns the first setting that the text names, or "".
func (t Text) Field() Name {
	for _, part := range t {
		if part.Name.IsField() {
			return part.Name
		}
	}
	return ""
}

// Hint returns the first piece of advice, or nil.
func (t Text) Hint() Text {
	start := slices.IndexFunc(t, func(part Part) bool { return part.Hint })
	if start < 0 {
		return nil
	}
	end := start
	for end < len(t) && t[end].Hint {
		end++
	}
	return t[start:end:end]
}

// IsPlain reports whether String says all that there is to the text.
func (t Text) IsPlain() bool {
	return !slices.ContainsFunc(t, func(part Part) bool { return part != Part{Words: part.Words} })
}

// Lasting returns the text without its temporary parts.
func (t Text) Lasting() Text {
	return Text{}.add(slices.DeleteFunc(slices.Clone(t), func(part Part) bool { return part.Temporary })...)
}
