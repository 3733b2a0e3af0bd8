package runscript

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"path"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

//go:embed news.sh
var newsScript string

// Query asks for all that is new of a job, in one round trip.
type Query struct {
	Metrics, Order, GPUUse Tail
	// Result, unless nil, gets up to ResultLimit bytes.
	Result      io.Writer
	ResultLimit int64

	// Sweep first ends what a command that is over has left running.
	Sweep bool
	// Check is a script whose lines become News.Changed.
	Check string
	// Extra is one more script, whose output goes to ReadExtra.
	Extra     string
	ReadExtra func(io.Reader) error
}

// Tail is where a file goes on, from Offset.
type Tail struct {
	Offset int64
	To     io.Writer
}

// News is the answer to a Query. Its files are at least as new as its status.
type News struct {
	Status
	Stuck   bool // a process outlived the sweep
	Changed []string
}

// Script returns the shell that answers the query, and what reads its output.
func (q Query) Script(runDir string) (script string, read func(io.Reader) (News, error)) {
	boundary, file := rand.Text(), func(name File) string { return shell.Quote(path.Join(runDir, string(name))) }
	var text strings.Builder
	text.WriteString("boundary=" + boundary + "\n" + shell.Compact(newsScript) + "part\n")
	if q.Sweep {
		fmt.Fprintf(&text, "[ -e %s ] || (\n%s) >/dev/null 2>&1 || echo stuck\n", file("run/clear"), Stop(runDir, 0))
	}
	text.WriteString("part\n" + shell.Subshell(PrintStatus(runDir)))
	fmt.Fprintf(&text, "rest %s %d\nrest %s %d\n", file(Metrics), q.Metrics.Offset+1, file(Order), q.Order.Offset+1)
	fmt.Fprintf(&text, "rest %s %d\n", file(GPUUse), q.GPUUse.Offset+1)
	if q.Result == nil {
		text.WriteString("part\n")
	} else {
		fmt.Fprintf(&text, "start %s %d\n", file(Result), q.ResultLimit)
	}
	text.WriteString("part\n" + shell.Subshell(q.Check) + "part\n" + shell.Subshell(q.Extra) + `printf '\r\n--%s--\r\n' "$boundary"`)
	return text.String(), func(output io.Reader) (News, error) { return q.read(multipart.NewReader(output, boundary)) }
}

func (q Query) read(parts *multipart.Reader) (news News, _ error) {
	var stuck, status, changed bytes.Buffer
	for _, to := range []io.Writer{&stuck, &status, q.Metrics.To, q.Order.To, q.GPUUse.To, q.Result, &changed} {
		part, err := parts.NextRawPart()
		if err == nil && to != nil {
			_, err = io.Copy(to, part)
		}
		if err != nil {
			return news, err
		}
	}
	extra, err := parts.NextRawPart()
	if err == nil && q.Extra != "" {
		err = q.ReadExtra(extra)
	}
	news = News{Stuck: stuck.Len() > 0, Changed: strings.FieldsFunc(changed.String(), func(r rune) bool { return r == '\n' })}
	var statusErr error
	news.Status, statusErr = ParseStatus(status.String())
	return news, errors.Join(err, statusErr)
}
