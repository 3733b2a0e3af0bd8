// Package errs makes errors that keep the field at fault and a hint apart from
// their other words. A tool can then show its own flag for a field, and nobody
// has to search a message.
package errs

import (
	"errors"
	"fmt"
	"reflect"
)

// Error is an error whose message is in parts.
type Error struct {
	text    Text
	wrapped []error
	subject string
}

// Errorf is fmt.Errorf with the format of [Sprintf]. Wrap with it too:
// fmt.Errorf flattens the message, and so drops the field and the hint.
func Errorf(format string, args ...any) *Error {
	if false {
		_ = fmt.Errorf(format, args...) // has go vet check the callers
	}
	text, wrapped := expand(format, args)
	return &Error{text: text, wrapped: wrapped}
}

// OfKind is Errorf for an error that errors.Is matches to kind, whose own words would mislead.
func OfKind(kind error, format string, args ...any) *Error {
	e := Errorf(format, args...)
	e.wrapped = append(e.wrapped, kind)
	return e
}

// Invalid is Errorf for a request that is refused as written.
func Invalid(format string, args ...any) *Error {
	return Errorf("%w: %w", ErrInvalid, Errorf(format, args...))
}

// Unsupported is Errorf for what a provider cannot do.
func Unsupported(format string, args ...any) *Error {
	return Errorf("%w: %w", errors.ErrUnsupported, Errorf(format, args...))
}

// Hint returns the error with what to do about it, after a semicolon.
func (e *Error) Hint(format string, args ...any) *Error {
	return e.with(Sprintf(format, args...), false)
}

// TemporaryHint is Hint for advice that time will make wrong: see [Text.Lasting].
func (e *Error) TemporaryHint(format string, args ...any) *Error {
	return e.with(Sprintf(format, args...), true)
}

func (e *Error) with(hint Text, temporary bool) *Error {
	text := Text{}.add(e.text...).add(Part{Words: "; ", Temporary: temporary})
	for _, part := range hint {
		part.Hint, part.Temporary = true, temporary
		text = text.add(part)
	}
	return &Error{text: text, wrapped: e.wrapped, subject: e.subject}
}

func (e *Error) Error() string { return e.text.String() }

// Text returns the message in parts.
func (e *Error) Text() Text { return e.text }

// Unwrap returns the arguments of the %w verbs.
func (e *Error) Unwrap() []error { return e.wrapped }

// About puts a subject, such as a provider's name, before err, unless it has that one already. Nil stays nil.
func About(subject string, err error) error {
	if outer, ok := errors.AsType[*Error](err); err == nil || ok && outer.subject == subject {
		return err
	}
	about := Errorf("%s: %w", subject, err)
	about.subject = subject
	return about
}

// TextOf returns the message of any error. A wrapper keeps the parts of what it wraps by a Text method.
func TextOf(err error) Text {
	if parted, ok := err.(interface{ Text() Text }); ok {
		return parted.Text()
	}
	joined := Split(err)
	if len(joined) == 1 && reflect.TypeOf(err) != joinType {
		return Plain(err.Error())
	}
	var text Text
	for i, err := range joined {
		if i > 0 {
			text = text.add(Part{Words: "\n"})
		}
		text = text.add(TextOf(err)...)
	}
	return text
}

// An error with two %w unwraps as a join does, so only the type tells them apart.
var joinType = reflect.TypeOf(errors.Join(ErrInvalid))

// Split undoes errors.Join, at any depth.
func Split(err error) (parts []error) {
	if err == nil {
		return nil
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || reflect.TypeOf(err) != joinType {
		return []error{err}
	}
	for _, part := range joined.Unwrap() {
		parts = append(parts, Split(part)...)
	}
	return parts
}
