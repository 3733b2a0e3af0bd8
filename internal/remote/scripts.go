package remote

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

var (
	//go:embed probe.sh
	probeScript string
	//go:embed mark.sh
	markScript string
	//go:embed claim.sh
	claimScript string
	//go:embed supervise.sh
	superviseScript string
	//go:embed fresh_bash.sh
	freshBashScript string
	//go:embed tame_bash.sh
	tameBashScript string
	//go:embed fresh_sh.sh
	freshShScript string
	//go:embed login.sh
	loginScript string
	//go:embed survey.sh
	surveyScript string
	//go:embed stop.sh
	stopScript string
	//go:embed spawn.sh
	spawnScript string
	//go:embed job.sh
	jobScript string
	//go:embed follow.sh
	followScript string
	//go:embed rest.sh
	restScript string
	//go:embed kill.sh
	killScript string
)

// tagName is the variable that marks every process of a command, for survey.sh.
const tagName = "GPUDEV_COMMAND"

// SurveyScript defines the shell functions that find the processes of a command or a job.
func SurveyScript() string { return shell.Compact(surveyScript) }

// reader is all that a session's command line holds: sh runs the first line of
// its input. `read` takes no byte beyond that line, and fails on one cut short.
const reader = `_N=${IFS#??}; LC_ALL=C IFS= read -r gpudev_line && eval "$gpudev_line"`

// The login shell parses these lines, and it may be fish or csh: so one pair of
// single quotes, with no quote, newline or "!" inside.
const plainLine = `exec sh -c '` + reader + `' sh`

func taggedLine(token string) string { return plainLine + " " + tagName + "=" + token }

// terminalLine first makes the terminal pass a long line through, unechoed.
func terminalLine(token string) string {
	return `exec sh -c 'GPUDEV_MODES=$(stty -g) && stty raw -echo || exit; export GPUDEV_MODES; printf "\036%sready;" ` +
		token + `; ` + reader + `' sh ` + tagName + "=" + token
}

// inlined is a command line that holds a script. That saves a round trip, since
// sshd takes no input before it has started the shell, but `ps` shows it to all.
func inlined(script string) string {
	var escaped strings.Builder
	for _, b := range []byte(script) {
		if b < ' ' || b > '~' || strings.IndexByte(`'\!`, b) >= 0 {
			fmt.Fprintf(&escaped, `\0%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return `exec sh -c 'eval "$(printf %b "$1")"' sh '` + escaped.String() + `'`
}

// oneLine turns a script into a line for reader.
func oneLine(script string) string {
	return strings.ReplaceAll(assign("gpudev_line", script), "\n", `'"$_N"'`) + `; eval "$gpudev_line"` + "\n"
}

// longScript is where starting head costs less than `read`, which takes a system call for each byte.
const longScript = 2 << 10

// framed is oneLine for a shell with no terminal. The newline after a long
// script shows that it was not cut short.
func (f Facts) framed(script string) string {
	if len(script) < longScript || !f.exactHead {
		return oneLine(script)
	}
	return "gpudev_line=$(command -p head -c " + strconv.Itoa(len(script)) + `) && command read -r _ || exit; eval "$gpudev_line"` + "\n" + script + "\n"
}

// assign sets a variable, with no newline but those in text. Long text is joined
// from pieces, since bash takes quadratic time over one word with many quotes.
func assign(name, text string) string {
	const pieceLength = 4 << 10
	if len(text) <= 4*pieceLength {
		return name + "=" + shell.Quote(text)
	}
	var pieces []string
	for piece := range slices.Chunk([]byte(text), pieceLength) {
		pieces = append(pieces, string(piece))
	}
	return "set -- " + shell.Join(pieces...) + "; gpudev_ifs=$IFS; IFS=; " + name + `="$*"; IFS=$gpudev_ifs; set --`
}

// marking defines gpudev_mark for one session.
func marking(token string) string { return "gpudev_token=" + token + "\n" + shell.Compact(markScript) }

// supervised is the script that logs in, runs one request, and sets $outcome.
// Its input must be login, and then the request.
func (h *Host) supervised(facts Facts, token string) (script, login string) {
	program, fresh := "sh", freshShScript
	if facts.HasBash {
		program, fresh = facts.bash, tameBashScript+freshBashScript
	}
	start := "_N=${IFS#??}\n" + marking(token) + shell.Compact(claimScript+fresh) + shell.Call(loginScript, facts.Home, h.access.Prelude)
	if facts.HasBash {
		start, login = bashReader(len(start)), start
	}
	return "export " + tagName + "=" + token + "\n" + shell.Call(superviseScript, program, start), login
}

// bashReader runs the next bytes of bash's input. With -N, which the bash of
// macOS lacks, that takes one system call and no process.
func bashReader(length int) string {
	read := func(flags string) string {
		return "LC_ALL=C IFS= read -r " + flags + " " + strconv.Itoa(length) + " GPUDEV_START"
	}
	return read("-N") + " 2>/dev/null || " + read(`-d "" -n`) + ` || exit; eval "$GPUDEV_START"`
}

func newToken() string { return rand.Text() }
