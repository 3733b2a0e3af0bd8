package sshtarget

import (
	"errors"
	"io/fs"
	"os"
	slashpath "path"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const (
	maxIncludeDepth = 16
	maxConfigFiles  = 1000
	maxConfigSize   = 8 << 20
)

// systemConfig is read after the user's.
var systemConfig = "/etc/ssh/ssh_config"

// settings is what ssh_config says of one host. The ssh_config library is not
// used, since it rejects a whole file for most Match lines, and looks for
// included files in the account's home folder rather than in $HOME.
type settings struct {
	alias     string // the host as it was given
	home      string
	localUser string
	values    map[string][]string // by lower-case keyword; the first one read wins
	keyFiles  []string
	filesRead int
}

func (s *settings) get(keyword string) string {
	if values := s.values[keyword]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (s *settings) set(keyword string, values ...string) {
	if _, known := s.values[keyword]; !known && len(values) > 0 && values[0] != "" {
		s.values[keyword] = values
	}
}

func (s *settings) load() error {
	if err := s.read(filepath.Join(s.home, ".ssh", "config"), filepath.Join(s.home, ".ssh"), 0); err != nil {
		return err
	}
	return s.read(systemConfig, filepath.Dir(systemConfig), 0)
}

// read applies one file. Its relative includes start at base.
func (s *settings) read(path, base string, depth int) error {
	if s.filesRead++; depth > maxIncludeDepth || s.filesRead > maxConfigFiles {
		return errs.Errorf("%s: Include goes over %d deep or %d files; does a file include itself?", path, maxIncludeDepth, maxConfigFiles)
	}
	text, err := readText(path, maxConfigSize)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && base == filepath.Dir(systemConfig) {
		return nil
	}
	if err != nil {
		return err
	}
	active := true
	for i, line := range strings.Split(text, "\n") {
		keyword, rest := splitKeyword(line)
		if keyword == "" || !active && keyword != "host" && keyword != "match" {
			continue
		}
		words, err := splitWords(rest)
		switch {
		case keyword == "proxycommand" || keyword == "proxyjump":
			if keyword == "proxyjump" && len(words) > 0 {
				rest = words[0]
			}
			s.set("proxy", keyword, rest) // the two compete
			err = nil
		case err != nil:
		case keyword == "host":
			active = matchList(words, s.alias)
		case keyword == "match":
			active, err = s.match(words)
		case keyword == "include":
			if err := s.include(words, base, depth); err != nil {
				return err
			}
		case keyword == "identityfile" || keyword == "certificatefile":
			s.keyFiles = append(s.keyFiles, words...)
		default:
			s.set(keyword, words...)
		}
		if err != nil {
			return errs.Errorf("%s line %d: %w", path, i+1, err)
		}
	}
	return nil
}

func (s *settings) include(patterns []string, base string, depth int) error {
	for _, pattern := range patterns {
		if pattern = s.expandHome(pattern); !filepath.IsAbs(pattern) {
			pattern = filepath.Join(base, pattern)
		}
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				continue
			}
			if err := s.read(path, base, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// match evaluates a Match line. A criterion that is unknown here never holds.
func (s *settings) match(words []string) (bool, error) {
	for len(words) > 0 {
		criterion, negated := strings.CutPrefix(strings.ToLower(words[0]), "!")
		words = words[1:]
		holds := criterion != "canonical"
		if criterion != "all" && criterion != "final" && criterion != "canonical" {
			if len(words) == 0 {
				return false, nil
			}
			argument := words[0]
			words = words[1:]
			subjects := map[string]string{
				"host": s.hostName(), "originalhost": s.alias, "user": s.user(), "localuser": s.localUser, "tagged": s.get("tag"),
			}
			if subject, known := subjects[criterion]; known {
				holds = matchList(strings.Split(argument, ","), subject)
			} else if criterion == "exec" {
				var err error
				if holds, err = succeeds(s.expand(argument)); err != nil {
					return false, err
				}
			} else {
				return false, nil
			}
		}
		if holds == negated {
			return false, nil
		}
	}
	return true, nil
}

func matchList(patterns []string, subject string) bool {
	found := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if matchPattern(strings.ToLower(pattern), strings.ToLower(subject)) {
			if negated {
				return false
			}
			found = true
		}
	}
	return found
}

// matchPattern knows "*" and "?" only, as ssh does.
func matchPattern(pattern, subject string) bool {
	literal := strings.NewReplacer(`\`, `\\`, "[", `\[`).Replace(pattern)
	matched, _ := slashpath.Match(literal, subject)
	return matched
}

func splitKeyword(line string) (keyword, rest string) {
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line, " \t=")
	if end < 0 || line[0] == '#' {
		return "", ""
	}
	return strings.ToLower(line[:end]), strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(line[end:]), "="))
}

func splitWords(text string) ([]string, error) {
	var words []string
	var word strings.Builder
	var quote byte
	begun := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text) && strings.IndexByte(`"' `, text[i+1]) >= 0:
			i++
			word.WriteByte(text[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == '#' && !begun:
			return words, nil
		case quote == 0 && (c == ' ' || c == '\t'):
			if begun {
				words = append(words, word.String())
			}
			word.Reset()
			begun = false
			continue
		default:
			word.WriteByte(c)
		}
		begun = true
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed")
	}
	if begun {
		words = append(words, word.String())
	}
	return words, nil
}

// readText reads a file as editors save it, with or without a BOM and CRLF.
func readText(path string, limit int64) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if info.Size() > limit {
		return "", errs.Errorf("%s is over %d MiB", path, limit>>20)
	}
	if !info.Mode().IsRegular() { // such as /dev/null
		return "", nil
	}
	data, err := os.ReadFile(path)
	// No UTF-8 text starts so. ssh cannot read such a file, and a host key added to it would never be found.
	if len(data) > 0 && data[0] >= 0xfe {
		return "", errs.Errorf("%s is saved as UTF-16", path).Hint("save it as UTF-8")
	}
	return strings.ReplaceAll(string(human.Decode(data)), "\r\n", "\n"), err
}

// plainName is false for text that a shell or an option parser could act on,
// since %h and %r go into ProxyCommand and Match exec.
func plainName(name string) bool {
	return name != "" && name[0] != '-' && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:%@+=", r)
	})
}
