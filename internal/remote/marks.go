package remote

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"
	"sync"
	"unicode"
)

const (
	markStart  = 0x1e
	markEnd    = ';'
	maxWord    = 256
	readSize   = 32 << 10
	tailLength = 2 << 10
)

// markReader splits a stream at the marks that mark.sh writes into it. A mark
// holds a random token, so no output contains one by chance.
type markReader struct {
	source io.Reader
	prefix []byte
	buffer []byte
	unread []byte // a part of buffer
}

func newMarkReader(source io.Reader, token string) *markReader {
	return &markReader{source: source, prefix: append([]byte{markStart}, token...)}
}

// next copies the stream to w as far as the next mark, and returns its word.
func (m *markReader) next(w io.Writer) (string, error) {
	if m.buffer == nil {
		m.buffer = make([]byte, readSize)
	}
	for {
		plain, word, length := m.split()
		if plain > 0 {
			if _, err := w.Write(m.unread[:plain]); err != nil {
				return "", err
			}
		}
		m.unread = m.unread[plain+length:]
		if length > 0 {
			return word, nil
		}
		held := copy(m.buffer, m.unread)
		n, err := m.source.Read(m.buffer[held:])
		m.unread = m.buffer[:held+n]
		if n == 0 && err != nil {
			// Bytes held back at a proper end were output after all. At a broken one, nobody knows.
			if errors.Is(err, io.EOF) && held > 0 {
				if _, err := w.Write(m.unread); err != nil {
					return "", err
				}
			}
			m.unread = nil
			return "", err
		}
	}
}

// split says how many unread bytes are surely output, and what whole mark follows them, if any.
func (m *markReader) split() (plain int, word string, length int) {
	if at := bytes.Index(m.unread, m.prefix); at >= 0 {
		rest := m.unread[at+len(m.prefix):]
		if end := bytes.IndexByte(rest[:min(len(rest), maxWord)], markEnd); end >= 0 {
			return at, string(rest[:end]), len(m.prefix) + end + 1
		}
		if len(rest) >= maxWord {
			return at + len(m.prefix), "", 0
		}
		return at, "", 0
	}
	from := max(0, len(m.unread)-len(m.prefix))
	if at := bytes.LastIndexByte(m.unread[from:], markStart); at >= 0 && bytes.HasPrefix(m.prefix, m.unread[from+at:]) {
		return from + at, "", 0
	}
	return len(m.unread), "", 0
}

// Read passes on the rest of the stream as it is.
func (m *markReader) Read(p []byte) (int, error) {
	if len(m.unread) == 0 {
		return m.source.Read(p)
	}
	n := copy(p, m.unread)
	m.unread = m.unread[n:]
	return n, nil
}

// Tail keeps the end of what is written to it, for an error message.
type Tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p[max(0, len(p)-tailLength):]...)
	if extra := len(t.text) - tailLength; extra > 0 {
		t.text = t.text[:copy(t.text, t.text[extra:])]
	}
	return len(p), nil
}

// String returns the last lines as a terminal would leave them, without control characters.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.Split(strings.TrimSpace(strings.ToValidUTF8(string(t.text), "\ufffd")), "\n")
	lines = lines[max(0, len(lines)-10):]
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = strings.Map(printable, colours.ReplaceAllString(line[strings.LastIndexByte(line, '\r')+1:], ""))
	}
	return strings.Join(lines, "\n")
}

// LastLines is what an ExitError keeps of a log.
func LastLines(log *io.SectionReader) string {
	var end Tail
	_, _ = io.Copy(&end, io.NewSectionReader(log, max(log.Size()-tailLength, 0), tailLength)) // as much as can be read
	return end.String()
}

var colours = regexp.MustCompile("\x1b\\[[0-9;?]*[A-Za-z]")

func printable(r rune) rune {
	if unicode.IsControl(r) && r != '\t' {
		return -1
	}
	return r
}
