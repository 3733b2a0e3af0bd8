package cloud

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const maxMessageRunes = 300

// Reply is a service's whole answer. Its body may hold a secret.
type Reply struct {
	Status int
	Body   []byte
	what   string
}

// Decode reads a reply as JSON.
func Decode[T any](reply Reply) (T, error) {
	var value T
	if err := json.Unmarshal(reply.Body, &value); err != nil {
		return value, errs.Errorf("%s: the reply is not what the API describes: %w", reply.what, err)
	}
	return value, nil
}

// Lacks is the error for a reply without a field, which must never pass for an empty list.
func (c *Client) Lacks(field string) error {
	return errs.Errorf("%s: a reply lacks %q, so the API may have changed: look for a newer gpudev", c.service.Name, field)
}

// APIError is a call that the service turned down or failed at.
type APIError struct {
	Status  int
	Message string // the service's words, without the key
	JSON    bool   // it came from the API itself rather than from something in front of it
	what    string
}

func (e *APIError) Error() string {
	return fmt.Sprintf("%s: HTTP %d: %s", e.what, e.Status, cmp.Or(e.Message, http.StatusText(e.Status)))
}

// Says reports whether the message has one of these lower-case phrases.
func (e *APIError) Says(phrases ...string) bool {
	message := strings.ToLower(e.Message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// Answer returns the APIError in err, or else an empty one.
func Answer(err error) *APIError {
	if answer, is := errors.AsType[*APIError](err); is {
		return answer
	}
	return &APIError{}
}

// Failure describes a reply as an error. Of JSON it quotes only the fields
// that hold a message, since another may hold a machine's key.
func (c *Client) Failure(reply Reply) *APIError {
	failure := &APIError{Status: reply.Status, what: reply.what}
	body := bytes.TrimSpace(reply.Body)
	var fields map[string]json.RawMessage
	failure.JSON = json.Unmarshal(body, &fields) == nil
	var parts []string
	for _, name := range []string{"error", "msg", "message", "detail", "errors"} {
		texts := []string{""}
		if json.Unmarshal(fields[name], &texts[0]) == nil || json.Unmarshal(fields[name], &texts) == nil {
			parts = append(parts, slices.DeleteFunc(texts, func(text string) bool { return text == "" })...)
		}
	}
	switch {
	case reply.Status/100 == 3:
		parts = []string{"a redirect, which is never followed: check " + c.service.Config + ".BaseURL and " + c.service.URLVariable}
	case len(body) > 0 && !bytes.ContainsAny(body[:1], "{[<"):
		parts = []string{string(body)}
	}
	failure.Message = c.Clean(strings.Join(parts, ": "))
	return failure
}

// Redact takes the key out of text.
func (c *Client) Redact(text string) string {
	if key, err := c.apiKey(); err == nil {
		return strings.ReplaceAll(text, key.secret, "[key]")
	}
	return text
}

// Clean makes a service's text fit for an error or an event: one short line, without the key.
func (c *Client) Clean(text string) string {
	words := strings.Fields(human.Line(c.Redact(text)))
	line := []rune(strings.Join(words, " "))
	if len(line) > maxMessageRunes {
		return string(line[:maxMessageRunes]) + "…"
	}
	return string(line)
}

// scrub is for the transport's errors, which can quote what a broken server sent.
func (c *Client) scrub(err error) error {
	if text := c.Redact(err.Error()); text != err.Error() {
		return errors.New(text)
	}
	return err
}

// BadKey says that err is the service's refusal of the key.
func (c *Client) BadKey(err error) error {
	return errs.Errorf("%w: %w", errs.ErrAuth, err).Hint("check the key in %s, and its rights", c.KeySource())
}

// NoCredit says that err is the service's refusal for want of money.
func (c *Client) NoCredit(err error) error {
	return errs.Errorf("%w: %w", errs.ErrNoCredit, err).Hint("add credit to the %s account", c.service.Name)
}
