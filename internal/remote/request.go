package remote

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
)

const (
	maxScript = 16 << 20
	// Linux starts no program with a longer argument or variable.
	maxWordLength = 128<<10 - 1
)

// Request is what a command or a job runs.
type Request struct {
	Script string
	Args   []string // if not nil, a program and its arguments, in place of Script
	Dir    string   // absolute, or from the home folder
	Env    []string // KEY=value
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Validate returns ErrInvalid for what no shell can carry. It never quotes a value of Env.
func (r Request) Validate() error {
	invalid := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s", errs.ErrInvalid, fmt.Sprintf(format, args...))
	}
	const hasNUL, tooLong = "holds a NUL byte, which no shell can carry; use Stdin or a file", "is 128 KiB or more, which no program can be given; use Stdin or a file"
	switch {
	case strings.ContainsRune(r.Script, 0):
		return invalid("the script %s", hasNUL)
	case strings.ContainsRune(r.Dir, 0):
		return invalid("Dir holds a NUL byte, which no path can")
	case r.Args != nil && (len(r.Args) == 0 || r.Args[0] == ""):
		return invalid("the program's name is empty")
	}
	size := len(r.Script) + len(r.Dir)
	for i, arg := range r.Args {
		switch size += len(arg); {
		case strings.ContainsRune(arg, 0):
			return invalid("argument %d %s", i, hasNUL)
		case len(arg) > maxWordLength:
			return invalid("argument %d %s", i, tooLong)
		}
	}
	for i, entry := range r.Env {
		name, _, found := strings.Cut(entry, "=")
		switch size += len(entry); {
		case !found:
			return invalid("Env[%d] has no \"=\"; write KEY=value", i)
		case !variableName.MatchString(name):
			return invalid("the name in Env[%d] must be letters, digits and \"_\", and not start with a digit", i)
		case strings.HasPrefix(name, "gpudev_") || slices.Contains([]string{tagName, "_", "_N", "OPTIND"}, name):
			return invalid("Env cannot set %s, which the shell needs; choose another name", name)
		case strings.ContainsRune(entry, 0):
			return invalid("the value of %s in Env %s", name, hasNUL)
		case len(entry) > maxWordLength:
			return invalid("the value of %s in Env %s", name, tooLong)
		}
	}
	if size > maxScript {
		return invalid("the command is over 16 MiB; upload it as a file and run that")
	}
	return nil
}

func (r Request) folder(facts Facts) string {
	switch {
	case path.IsAbs(r.Dir):
		return r.Dir
	case r.Dir == "" || r.Dir == "~":
		return facts.Home
	}
	return strings.TrimSuffix(facts.Home, "/") + "/" + strings.TrimPrefix(r.Dir, "~/")
}

// lines is the request as login.sh takes it.
func (r Request) lines(facts Facts) string {
	script := r.Script
	if r.Args != nil {
		script = "exec " + shell.Join(r.Args...)
		if facts.HasBash {
			script = "exec -- " + shell.Join(r.Args...)
		}
	}
	var out strings.Builder
	out.WriteString(assign("gpudev_script", script) + "\ngpudev_enter " + shell.Quote(r.folder(facts)) + "\n")
	// One compound command, parsed before a variable such as LC_ALL can change how.
	out.WriteString("{ :\n")
	for _, entry := range r.Env {
		name, value, _ := strings.Cut(entry, "=")
		out.WriteString("gpudev_export " + name + " " + shell.Quote(value) + "\n")
	}
	return out.String() + "}\n"
}

// refusal explains an answer of login.sh's that is not a start.
func (r Request) refusal(facts Facts, answer string) error {
	switch word, detail, _ := strings.Cut(answer, " "); word {
	case "no-dir":
		return fmt.Errorf("the command's Dir %s: %w; create or upload it first", r.folder(facts), fs.ErrNotExist)
	case "bad-dir":
		return fmt.Errorf("%w: the command's Dir %s is not a folder that this user may enter", errs.ErrInvalid, r.folder(facts))
	case "read-only":
		return fmt.Errorf("%w: Env cannot set %s, which is read-only in the sandbox's shell", errs.ErrInvalid, detail)
	}
	return fmt.Errorf("the command did not start, because the login files ended the shell (%s): look for `exit` or `exec` in ~/.profile, ~/.bash_profile and ~/.bashrc", answer)
}
