package runner

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// envHider writes "$NAME" for the values of a run's Env, in what goes to a store that others may read.
// Only their hashes outlast the run, so it can find a value only where the text shows its start and end.
type envHider struct{ record *runstore.Record }

// shortestHidden spares values such as "1" and "true", which a text has by chance.
const shortestHidden = 6

var (
	// envCandidates cut a text into what may be a value, from the longest: all of it, quoted strings, and words.
	envCandidates = []*regexp.Regexp{regexp.MustCompile(`(?s).+`), regexp.MustCompile(`[^"']+`), regexp.MustCompile(`[^\s"';&|()]+`)}
	// jsonString takes the colon of a key too.
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"(?:\s*:)?`)
)

func (h envHider) text(text string) string {
	names := slices.Sorted(maps.Keys(h.record.EnvHashes))
	if len(names) == 0 {
		return text
	}
	hide := func(value string) string {
		if _, err := strconv.ParseFloat(value, 64); err == nil || len(value) < shortestHidden {
			return value
		}
		for _, name := range names {
			if h.record.EnvHashes[name] == saltedHash(h.record.EnvSalt, name, value) {
				return "$" + name
			}
		}
		return value
	}
	for _, candidates := range envCandidates {
		text = candidates.ReplaceAllStringFunc(text, func(part string) string {
			part = hide(part)
			if key, value, found := strings.Cut(part, "="); found {
				return key + "=" + hide(value)
			}
			return part
		})
	}
	return text
}

func (h envHider) args(args map[string]string) map[string]string {
	hidden := maps.Clone(args)
	for name, value := range args {
		hidden[name] = h.text(value)
	}
	return hidden
}

// json leaves keys as they are, since they name the metrics.
func (h envHider) json(value json.RawMessage) json.RawMessage {
	return jsonString.ReplaceAllFunc(value, func(quoted []byte) []byte {
		var text string
		if json.Unmarshal(quoted, &text) != nil {
			return quoted
		}
		if hidden := h.text(text); hidden != text {
			quoted, _ = json.Marshal(hidden) // it is a string
		}
		return quoted
	})
}
