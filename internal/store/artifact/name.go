package artifact

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Kind is a space of names.
type Kind string

// The kinds of artifact.
const (
	Model      Kind = "model"
	Storage    Kind = "storage"
	Outputs    Kind = "outputs"    // of a run
	Checkpoint Kind = "checkpoint" // of a run
)

// maxNameSize keeps an escaped name within the 255 bytes of a file name.
const maxNameSize = 80

// Name is what versions are counted under.
type Name struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

var modelName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckName says why a name is not valid.
func CheckName(name Name) error {
	switch {
	case name.Kind == Model && !modelName.MatchString(name.Name):
		return errs.Invalid("%.100q is not a valid model name", name.Name).Hint("use letters, digits, '.', '_' and '-', and start with a letter or digit")
	case !utf8.ValidString(name.Name) || strings.ContainsFunc(name.Name, unicode.IsControl) || strings.Contains(name.Name, `\`) || !isCleanPath(name.Name):
		return errs.Invalid("%.100q is not a valid name", name.Name).Hint(`use a relative path such as "datasets/cifar", without "..", "\" or control characters`)
	case len(name.Name) > maxNameSize:
		return errs.Invalid("the name %.100q has over %d bytes", name.Name, maxNameSize)
	}
	return nil
}

func isCleanPath(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return false
		}
	}
	return true
}

// ParseModel reads "NAME" or "NAME@3". Without a version, number is 0.
func ParseModel(ref string) (_ Name, number int, err error) {
	text, digits, numbered := strings.Cut(ref, "@")
	name := Name{Model, text}
	if err = CheckName(name); err != nil || !numbered {
		return name, 0, err
	}
	parsed, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || parsed == 0 {
		return name, 0, errs.Invalid("%.100q is not a version of a model", ref).Hint("write %s@3, or %s for the newest", text, text)
	}
	return name, int(parsed), nil
}

// under returns the prefix of the name's keys in one of the store's top folders.
func (n Name) under(top string) string {
	return top + "/" + string(n.Kind) + "/" + escape(n.Name) + "/"
}

// escape leaves what every file system and S3 server keeps as it is, with upper and lower case apart.
func escape(text string) string {
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "~%02x", c)
		}
	}
	return escaped.String()
}

// unescape reports whether escape has made the text.
func unescape(escaped string) (text string, ours bool) {
	text, err := url.PathUnescape(strings.ReplaceAll(escaped, "~", "%"))
	return text, err == nil && escape(text) == escaped
}
