package gitrepo

import (
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// setting is one line of a config file. Its section and key are in lower case.
type setting struct{ section, subsection, key, value string }

func parseConfig(path string, file []byte) ([]setting, error) {
	all := strings.ReplaceAll(string(human.Decode(file)), "\r\n", "\n") + "\n"
	var settings []setting
	var s setting
	for text := all; ; {
		if text = strings.TrimLeft(text, " \t\r\n"); text == "" {
			return settings, nil
		}
		start, ok := len(all)-len(text), true
		switch text[0] {
		case '#', ';':
			_, text, _ = strings.Cut(text, "\n")
		case '[':
			s.section, s.subsection, text, ok = cutHeader(text[1:])
		default:
			end := strings.IndexAny(text, "= \t\n#;")
			s.key, s.value, text = strings.ToLower(text[:end]), "true", strings.TrimLeft(text[end:], " \t")
			if text[0] == '=' {
				s.value, text, ok = cutValue(text[1:])
			}
			settings = append(settings, s)
		}
		if !ok {
			return nil, errs.Invalid("%s, line %d: this is not git's config syntax", path, 1+strings.Count(all[:start], "\n"))
		}
	}
}

// cutHeader reads `section]` or `section "subsection"]`. The text ends in a newline.
func cutHeader(text string) (section, subsection, rest string, ok bool) {
	end := strings.IndexAny(text, "]\"\n")
	section = strings.ToLower(strings.TrimSpace(text[:end]))
	if text[end] != '"' {
		return section, "", text[end+1:], text[end] == ']'
	}
	var name []byte
	for i := end + 1; i < len(text) && text[i] != '\n'; i++ {
		if text[i] == '"' {
			rest, ok = strings.CutPrefix(text[i+1:], "]")
			return section, string(name), rest, ok
		}
		if text[i] == '\\' {
			i++
		}
		name = append(name, text[i])
	}
	return "", "", "", false
}

// cutValue reads what follows "=". The text ends in a newline.
func cutValue(text string) (value, rest string, ok bool) {
	var out []byte
	quoted, kept := false, 0 // spaces after out[:kept] count only if more follows
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n', !quoted && (c == '#' || c == ';'):
			return string(out[:kept]), text[i:], !quoted
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		default:
			i++
			if at := strings.IndexByte(`ntb"\`, text[i]); at >= 0 {
				out = append(out, "\n\t\b\"\\"[at])
			} else if text[i] != '\n' {
				return "", "", false
			}
		}
		kept = len(out)
	}
	return string(out[:kept]), "", !quoted
}
