package journal

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"reflect"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Failure is an error as it is stored: errors.Is answers the same afterwards, and its field and hint are kept.
type Failure struct {
	Message string    `json:"message"`
	Kinds   []string  `json:"kinds,omitempty"`
	Parts   errs.Text `json:"parts,omitempty"` // Message again, unless it is plain
}

var kinds = map[string]error{
	"invalid":         errs.ErrInvalid,
	"auth":            errs.ErrAuth,
	"not_found":       errs.ErrNotFound,
	"no_capacity":     errs.ErrNoCapacity,
	"no_credit":       errs.ErrNoCredit,
	"timeout":         errs.ErrTimeout,
	"failed":          errs.ErrFailed,
	"unconfirmed":     errs.ErrUnconfirmed,
	"disk_exists":     errs.ErrDiskExists,
	"disk_in_use":     errs.ErrDiskInUse,
	"connection_lost": errs.ErrConnectionLost,
	"cancelled":       errs.ErrCancelled,
	"expired":         errs.ErrExpired,
	"preempted":       errs.ErrPreempted,
	"spend_limit":     errs.ErrSpendLimit,
	"folder_limit":    errs.ErrFolderLimit,
	"unsupported":     errors.ErrUnsupported,
	"no_file":         fs.ErrNotExist,
	"context":         context.Canceled,
	"deadline":        context.DeadlineExceeded,
}

// NewFailure records err, which is not nil.
func NewFailure(err error) Failure {
	failure := Failure{}.saying(errs.TextOf(err))
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		if errors.Is(err, kinds[name]) {
			failure.Kinds = append(failure.Kinds, name)
		}
	}
	return failure
}

// Lasting returns a failure that stays true once an unconfirmed release in it has been confirmed.
func (f Failure) Lasting() Failure {
	f.Kinds = slices.DeleteFunc(slices.Clone(f.Kinds), func(name string) bool { return errors.Is(kinds[name], errs.ErrUnconfirmed) })
	return f.saying(f.Text().Lasting())
}

func (f Failure) saying(text errs.Text) Failure {
	f.Message, f.Parts = text.String(), text
	if text.IsPlain() {
		f.Parts = nil
	}
	return f
}

// Text returns the message in parts.
func (f Failure) Text() errs.Text {
	if f.Parts == nil {
		return errs.Plain(f.Message)
	}
	return f.Parts
}

func (f Failure) Error() string { return f.Message }

// Is matches the errors that the original matched, and a copy of f, which == cannot.
func (f Failure) Is(target error) bool {
	if reflect.DeepEqual(f, target) {
		return true
	}
	return slices.ContainsFunc(f.Kinds, func(name string) bool { return errors.Is(kinds[name], target) })
}
