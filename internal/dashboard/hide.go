package dashboard

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/state/secrets"
)

// hider is the way by which every text of a user, a command or a provider gets into a reply.
// It hides the values of a run's Env, those of all stored secrets, and credentials in URLs.
type hider struct {
	secrets mask.Patterns
	names   map[string]string
}

func newHider(client Client) hider {
	store := secrets.Open(client.Sandboxes.StateDir())
	all, _ := store.List() // a run has masked those that it was given
	var values []string
	for _, info := range all {
		if value, err := store.Get(info.Name); err == nil && len(value) >= runner.ShortestSecret {
			values = append(values, value)
		}
	}
	return hider{mask.ForText(values), client.Names}
}

// credentialInURL has one group for each kind.
var credentialInURL = regexp.MustCompile(strings.Join([]string{
	`://([^\s"/:@]{20,}(?::[^\s"/]*)?)@`, // a token in place of a user, as git takes one
	`://[^\s"/:@]*:([^\s"/]+)@`,          // a password
	`(?i)[?&](?:[\w-]*(?:token|signature|credential|secret|password|key|keyid)|sig)=([^\s&"'<>]+)`, // a signature, or a login such as Jupyter's
}, "|"))

// masked keeps the length of a text.
func (h hider) masked(text []byte) []byte {
	text = h.secrets.Apply(text)
	if !bytes.Contains(text, []byte("://")) {
		return text
	}
	for _, at := range credentialInURL.FindAllSubmatchIndex(text, -1) {
		from, to := max(at[2], at[4], at[6]), max(at[3], at[5], at[7])
		copy(text[from:], bytes.Repeat([]byte("*"), to-from))
	}
	return text
}

// text takes the record of the run that it is about, or nil.
func (h hider) text(record *runstore.Record, text string) string {
	if record != nil {
		text = runner.HidePrivate(record, text)
	}
	return string(h.masked([]byte(text)))
}

func (h hider) texts(record *runstore.Record, texts map[string]string) map[string]string {
	hidden := make(map[string]string, len(texts))
	for name, text := range texts {
		hidden[name] = h.text(record, text)
	}
	return hidden
}

// name hides Env only in that of a trial, which is made of its variables.
func (h hider) name(record *runstore.Record) string {
	if len(record.Params) == 0 {
		return h.text(nil, record.Name)
	}
	return h.text(record, record.Name)
}

// failure is "" for nil.
func (h hider) failure(record *runstore.Record, err error) string {
	var lines []byte
	for i, part := range errs.Split(err) {
		if i > 0 {
			lines = append(lines, '\n')
		}
		lines = append(lines, errs.TextOf(part).Render(h.names)...)
	}
	return h.text(record, string(lines))
}

// problems names each once.
func (h hider) problems(all ...error) []string {
	const most = 20
	var texts []string
	for _, err := range all {
		for _, part := range errs.Split(err) {
			texts = append(texts, h.failure(nil, part))
		}
	}
	slices.Sort(texts)
	if texts = slices.Compact(texts); len(texts) > most {
		texts = append(texts[:most], fmt.Sprintf("and %d more", len(texts)-most))
	}
	return list(texts)
}
