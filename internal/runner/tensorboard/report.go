package tensorboard

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// A report is what poll.sh prints: nothing, or a line with a random boundary, and then sections that
// each end with it. A length could not come first, since a file may change while it is printed.
//
//	<stat of the stamp>
//	<first block> <blocks> <stat> \n <name> NUL <bytes>     for each file whose size has changed
//	gone \n <name>//<name>// NUL <name>//<name>//          deleted files, then found ones that did not fit
//
// A stat is the size, the seconds of the last change and the last write, and the latter with its fraction.
type report struct {
	since  float64 // when the command started, by the machine's clock
	chunks []chunk
	gone   []string
	// unlisted names the files that a search found beyond maxPaths.
	unlisted []string
}

// chunk is a part of one file.
type chunk struct {
	name    string
	size    int64 // of the file
	changed int64 // its ctime
	start   int64
	data    []byte
	cut     bool // by a limit, before the file's end
}

const (
	blockSize = 4096     // as in poll.sh
	maxReport = 32 << 20 // well above what the limits allow
)

func readReport(output io.Reader) (report, error) {
	text, err := io.ReadAll(io.LimitReader(output, maxReport))
	if err != nil || len(text) == 0 {
		return report{}, err
	}
	parsed, ok := parseReport(text)
	if !ok {
		return report{}, errs.Errorf("the machine's report of TensorBoard's files is cut off or garbled")
	}
	return parsed, nil
}

func parseReport(text []byte) (parsed report, ok bool) {
	boundary, text, _ := bytes.Cut(text, []byte("\n"))
	if len(boundary) == 0 {
		return report{}, false
	}
	stamp, text, _ := bytes.Cut(text, boundary)
	if parsed.since, ok = parseStamp(string(stamp)); !ok {
		return report{}, false
	}
	for {
		section, rest, whole := bytes.Cut(text, boundary)
		head, body, _ := bytes.Cut(section, []byte("\n"))
		if string(head) == "gone" {
			gone, unlisted, _ := strings.Cut(string(body), "\x00")
			parsed.gone, parsed.unlisted = splitNames(gone), splitNames(unlisted)
			return parsed, whole
		}
		next, ok := parseChunk(string(head), body)
		if !ok || !whole {
			return report{}, false
		}
		parsed.chunks, text = append(parsed.chunks, next), rest
	}
}

// splitNames drops what follows the last "//", which is nothing.
func splitNames(text string) []string {
	names := strings.Split(text, "//")
	return names[:len(names)-1]
}

func parseStamp(stat string) (seconds float64, ok bool) {
	fields := strings.Fields(stat)
	if len(fields) < 4 {
		return 0, false
	}
	_, fraction, _ := strings.Cut(stat, ".")
	fraction, _, _ = strings.Cut(fraction, " ")
	seconds, err := strconv.ParseFloat(fields[2]+"."+fraction, 64)
	return seconds, err == nil
}

func parseChunk(head string, body []byte) (parsed chunk, ok bool) {
	var first, blocks uint32
	name, data, named := bytes.Cut(body, []byte{0})
	if _, err := fmt.Sscan(head, &first, &blocks, &parsed.size, &parsed.changed); err != nil || !named || parsed.size < 0 {
		return chunk{}, false
	}
	parsed.name, parsed.start, parsed.data = string(name), int64(first)*blockSize, data
	// With fewer bytes than were asked for, the file cannot be read, and asking again would never end.
	parsed.cut = int64(len(data)) == int64(blocks)*blockSize && parsed.end() < parsed.size
	return parsed, true
}

func (c chunk) end() int64 { return c.start + int64(len(c.data)) }
