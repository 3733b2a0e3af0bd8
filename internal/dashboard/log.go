package dashboard

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"unicode/utf8"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	maxLogSize = 256 << 10
	// lookBehind is how much is read before an offset, to see the start of a secret or a URL that it cuts.
	lookBehind = 4 << 10
)

func (r request) log() (Log, error) {
	from := logtail.Offset{Stdout: r.count("stdout", 0, math.MaxInt64), Stderr: r.count("stderr", 0, math.MaxInt64)}
	run, err := r.run()
	if err := cmp.Or(r.fault, err); err != nil {
		return Log{}, err
	}
	info, problem := r.info(run, true)
	record, files := &info.Record, run.LogFiles()
	size := logtail.Offset{Stdout: logtail.Size(files.Stdout), Stderr: logtail.Size(files.Stderr)}
	from = logtail.Offset{Stdout: min(from.Stdout, size.Stdout), Stderr: min(from.Stderr, size.Stderr)}

	// Each private value costs a hash for each byte.
	room := int64(max(maxLogSize/max(len(record.Private)/2, 1), maxLogSize/32))
	stdoutRoom := max(room/2, room-(size.Stderr-from.Stderr))
	stdout, stdoutErr := r.readStream(record, files.Stdout, from.Stdout, size.Stdout, stdoutRoom)
	stderr, stderrErr := r.readStream(record, files.Stderr, from.Stderr, size.Stderr, room-int64(len(stdout.text)))
	reply := Log{
		Parts: []LogPart{}, Stdout: stdout.end(), Stderr: stderr.end(), Skipped: stdout.start - from.Stdout + stderr.start - from.Stderr,
		Ended: record.Ended(), Problem: r.failure(record, problem),
	}
	order := logtail.Reader{
		Stdout: &turns{log: &reply, text: stdout.text}, Stderr: &turns{log: &reply, text: stderr.text, stderr: true},
		Offset: logtail.Offset{Stdout: stdout.start, Stderr: stderr.start},
	}
	if err := errors.Join(stdoutErr, stderrErr, order.Copy(files, true)); err != nil {
		return Log{}, errs.Errorf("read the log of %s: %w", record.ID, err)
	}
	return reply, nil
}

// stretch is a masked part of one stream.
type stretch struct {
	start int64
	text  []byte
}

func (s stretch) end() int64 { return s.start + int64(len(s.text)) }

// readStream gives the last room bytes between two offsets, less what cannot be shown yet.
func (h hider) readStream(record *runstore.Record, path string, from, to, room int64) (stretch, error) {
	if from == to {
		return stretch{start: from}, nil
	}
	start, behind := max(from, to-room), int64(lookBehind)
	for _, value := range record.Private {
		behind = max(behind, int64(value.Size))
	}
	behind = min(behind, start)
	file, err := os.Open(path)
	if err != nil {
		return stretch{start: from}, err
	}
	defer func() { _ = file.Close() }() // it was only read
	text, err := io.ReadAll(io.NewSectionReader(file, start-behind, to-start+behind))
	if err != nil || int64(len(text)) < behind {
		return stretch{start: from}, err
	}
	runner.MaskPrivate(record, text)
	text = h.masked(text)
	end := len(text)
	if !record.Ended() {
		end = settled(text, len(record.Private) > 0 || len(h.secrets) > 0)
	}
	text = text[behind:max(end, int(behind))]
	if start > from {
		cut := wholeFrom(text, bytes.IndexByte(text[:min(len(text), lookBehind)], '\n')+1)
		start, text = start+int64(cut), text[cut:]
	}
	return stretch{start, text}, nil
}

// settled is how much of a growing text can be shown: not part of a character, nor a last line that may end in part of a secret.
func settled(text []byte, hasSecrets bool) int {
	end, line := len(text), bytes.LastIndexAny(text, "\r\n")+1
	if hasSecrets || bytes.Contains(text[line:], []byte("://")) {
		end = max(line, end-lookBehind)
	}
	for i := end - 1; i >= max(end-utf8.UTFMax, 0); i-- {
		if !utf8.FullRune(text[i:end]) {
			return i
		}
	}
	return end
}

// wholeFrom moves a place in a text past the rest of the character that it cuts.
func wholeFrom(text []byte, at int) int {
	for limit := min(at+utf8.UTFMax-1, len(text)); at < limit && !utf8.RuneStart(text[at]); {
		at++
	}
	return at
}

// turns takes only the lengths of what it is given, and adds as much of the masked text to a log.
type turns struct {
	log          *Log
	stderr       bool
	text         []byte
	given, taken int
}

func (t *turns) Write(data []byte) (int, error) {
	t.given += len(data)
	if end := wholeFrom(t.text, min(t.given, len(t.text))); end > t.taken {
		t.log.Parts, t.taken = append(t.log.Parts, LogPart{t.stderr, string(t.text[t.taken:end])}), end
	}
	return len(data), nil
}
