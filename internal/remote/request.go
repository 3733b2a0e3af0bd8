package remote

import (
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
	// EnvField is the map that Env was made from, for errors. "" means that it is Cmd.Env.
	EnvField errs.Name
	// KeepOrder makes a job record how its stdout and stderr took turns. A command ignores it.
	KeepOrder bool
	// Before is a script for plain sh that prints nothing. A job runs it first, in the same round trip.
	Before string
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Bash, dash or busybox would not pass these on as they are given, or would stop working.
var (
	readOnlyNames = []string{"UID", "EUID", "PPID", "BASHOPTS", "SHELLOPTS", "BASH_VERSINFO", "BASH_ARGC", "BASH_ARGV", "BASH_LINENO", "BASH_SOURCE"}
	shellNames    = []string{tagName, "_", "_N", "OPTIND", "PIPESTATUS", "SHLVL", "FUNCNEST"}
)

// Validate returns ErrInvalid for what no shell can carry. It never quotes a value of Env.
func (r Request) Validate() error {
	switch {
	case strings.ContainsRune(r.Script, 0):
		return hasNUL(errs.Plain("the script"))
	case strings.ContainsRune(r.Dir, 0):
		return errs.Invalid("{Cmd.Dir} holds a NUL byte, which no path can")
	case r.Args != nil && (len(r.Args) == 0 || r.Args[0] == ""):
		return errs.Invalid("the program's name is empty")
	}
	size := len(r.Script) + len(r.Dir)
	for i, arg := range r.Args {
		size += len(arg)
		switch {
		case strings.ContainsRune(arg, 0):
			return hasNUL(errs.Sprintf("argument %d", i))
		case len(arg) > maxWordLength:
			return tooLong(errs.Sprintf("argument %d", i))
		}
	}
	for i, entry := range r.Env {
		size += len(entry)
		if err := r.checkVariable(i, entry); err != nil {
			return err
		}
	}
	if size > maxScript {
		return errs.Invalid("the command is over 16 MiB").Hint("upload it as a file and run that")
	}
	return nil
}

func (r Request) checkVariable(i int, entry string) error {
	field, place := r.EnvField, errs.Sprintf("%s", r.EnvField)
	if field == "" {
		field, place = "Cmd.Env", errs.Sprintf("{Cmd.Env}[%d]", i)
	}
	switch name, _, found := strings.Cut(entry, "="); {
	case !found:
		return errs.Invalid(`%v has no "="`, place).Hint("write KEY=value")
	case !variableName.MatchString(name):
		return errs.Invalid(`a name in %v must be letters, digits and "_", and not start with a digit`, place)
	case slices.Contains(readOnlyNames, name):
		return errs.Invalid("%s cannot set %s, which is read-only in a shell", field, name).Hint("choose another name")
	case strings.HasPrefix(name, "gpudev_") || slices.Contains(shellNames, name):
		return errs.Invalid("%s cannot set %s, which the shell needs", field, name).Hint("choose another name")
	case strings.ContainsRune(entry, 0):
		return hasNUL(errs.Sprintf("the value of %s in %s", name, field))
	case len(entry) > maxWordLength:
		return tooLong(errs.Sprintf("the value of %s in %s", name, field))
	}
	return nil
}

func hasNUL(what errs.Text) error {
	return errs.Invalid("%v holds a NUL byte, which no shell can carry", what).Hint("use Stdin or a file")
}

func tooLong(what errs.Text) error {
	return errs.Invalid("%v is 128 KiB or more, which no program can be given", what).Hint("use Stdin or a file")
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
		return errs.Errorf("the command's Dir %s: %w; create or upload it first", r.folder(facts), fs.ErrNotExist)
	case "bad-dir":
		return errs.Invalid("the command's Dir %s is not a folder that this user may enter", r.folder(facts))
	case "read-only":
		return errs.Invalid("Env cannot set %s, which is read-only in the sandbox's shell", detail)
	}
	return errs.Errorf("the command did not start, because the login files ended the shell (%s): look for `exit` or `exec` in ~/.profile, ~/.bash_profile and ~/.bashrc", answer)
}
