package runner

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// shortestHidden spares values such as "1" and "true", which a text has by chance.
const shortestHidden = 6

// ShortestSecret takes in a PIN. To hide anything shorter would blot out a log, and give the value away.
const ShortestSecret = 4

// secretName goes by the last word, so that MAX_TOKENS and SORT_KEY are none.
var secretName = regexp.MustCompile(`(?i)(?:password|passwd|passphrase|secret|(?:^|_)(?:pass|pin|token)|(?:api|access|secret|license)_?key)$`)

// worthHiding spares short values and numbers, unless their variable is a secret.
func worthHiding(value string, secret bool) bool {
	if secret {
		_, notSwitch := strconv.ParseBool(value) // as in USE_TOKEN=true
		return notSwitch != nil && len(value) >= ShortestSecret
	}
	_, notNumber := strconv.ParseFloat(value, 64)
	return notNumber != nil && len(value) >= shortestHidden
}

// jsonString takes the colon of a key too.
var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"(?:\s*:)?`)

// privateValues lists those of a new run's Env, and the secrets that its plan spells out, longest first.
func (r *Runner) privateValues(record *runstore.Record, env map[string]string) (private []runstore.PrivateValue) {
	note := func(name, value string) {
		if worthHiding(value, secretName.MatchString(name) || slices.Contains(record.Plan.Secrets, name)) {
			private = append(private, runstore.PrivateValue{Name: name, Size: len(value), Hash: saltedHash(record.EnvSalt, name, value)})
		}
	}
	for name, value := range env {
		note(name, value)
	}
	typed := append(slices.Collect(maps.Values(record.Plan.Args)), record.Plan.Command)
	for _, name := range record.Plan.Secrets {
		value, _ := r.secrets.Get(name) // one that is not set fails the start
		if slices.ContainsFunc(typed, func(text string) bool { return strings.Contains(text, value) }) {
			note(name, value)
		}
	}
	slices.SortFunc(private, func(a, b runstore.PrivateValue) int { return cmp.Or(b.Size-a.Size, strings.Compare(a.Name, b.Name)) })
	return private
}

// HidePrivate writes "$NAME" for a run's private values, in a text that others may read.
func HidePrivate(record *runstore.Record, text string) string {
	for _, value := range record.Private {
		if len(text) < value.Size {
			continue
		}
		var hidden []byte
		rest := []byte(text)
		for at := indexPrivate(record, rest, value); at >= 0; at = indexPrivate(record, rest, value) {
			hidden, rest = append(append(hidden, rest[:at]...), "$"+value.Name...), rest[at+value.Size:]
		}
		text = string(append(hidden, rest...))
	}
	return text
}

// indexPrivate tries every place, since only the values' sizes and hashes outlast the run.
func indexPrivate(record *runstore.Record, text []byte, value runstore.PrivateValue) int {
	wanted, _ := hex.DecodeString(value.Hash) // a damaged one matches nothing
	hash, name, sum := hmac.New(sha256.New, []byte(record.EnvSalt)), []byte(value.Name+"="), make([]byte, 0, sha256.Size)
	for at := 0; value.Size > 0 && at+value.Size <= len(text); at++ {
		hash.Reset()
		hash.Write(name)
		hash.Write(text[at : at+value.Size])
		if bytes.Equal(hash.Sum(sum)[:saltedHashSize], wanted) {
			return at
		}
	}
	return -1
}

// MaskPrivate overwrites a run's private values with asterisks, so that offsets into the text hold.
func MaskPrivate(record *runstore.Record, text []byte) {
	for _, value := range record.Private {
		rest := text
		for at := indexPrivate(record, rest, value); at >= 0; at = indexPrivate(record, rest, value) {
			copy(rest[at:], bytes.Repeat([]byte("*"), value.Size))
			rest = rest[at+value.Size:]
		}
	}
}

func hidePrivateInArgs(record *runstore.Record, args map[string]string) map[string]string {
	hidden := maps.Clone(args)
	for name, value := range args {
		hidden[name] = HidePrivate(record, value)
	}
	return hidden
}

// HidePrivateInJSON is HidePrivate for the strings of a JSON value. It leaves keys as they are, since they name the metrics.
func HidePrivateInJSON(record *runstore.Record, value json.RawMessage) json.RawMessage {
	return jsonString.ReplaceAllFunc(value, func(quoted []byte) []byte {
		var text string
		if json.Unmarshal(quoted, &text) != nil {
			return quoted
		}
		if hidden := HidePrivate(record, text); hidden != text {
			quoted, _ = json.Marshal(hidden) // it is a string
		}
		return quoted
	})
}
