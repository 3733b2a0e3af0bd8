package journal

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/provider"
)

// Failure is an error as it is stored: errors.Is answers the same afterwards.
type Failure struct {
	Message string   `json:"message"`
	Kinds   []string `json:"kinds,omitempty"`
}

var kinds = map[string]error{
	"invalid":         provider.ErrInvalid,
	"auth":            provider.ErrAuth,
	"not_found":       provider.ErrNotFound,
	"no_capacity":     provider.ErrNoCapacity,
	"no_credit":       provider.ErrNoCredit,
	"timeout":         provider.ErrTimeout,
	"failed":          provider.ErrFailed,
	"unconfirmed":     provider.ErrUnconfirmed,
	"disk_exists":     provider.ErrDiskExists,
	"disk_in_use":     provider.ErrDiskInUse,
	"connection_lost": provider.ErrConnectionLost,
	"cancelled":       provider.ErrCancelled,
	"expired":         provider.ErrExpired,
	"preempted":       provider.ErrPreempted,
	"spend_limit":     provider.ErrSpendLimit,
	"unsupported":     errors.ErrUnsupported,
	"no_file":         fs.ErrNotExist,
	"context":         context.Canceled,
	"deadline":        context.DeadlineExceeded,
}

// NewFailure records err, which is not nil.
func NewFailure(err error) Failure {
	failure := Failure{Message: err.Error()}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		if errors.Is(err, kinds[name]) {
			failure.Kinds = append(failure.Kinds, name)
		}
	}
	return failure
}

// Without returns a failure that does not match kind.
func (f Failure) Without(kind error) Failure {
	f.Kinds = slices.DeleteFunc(slices.Clone(f.Kinds), func(name string) bool { return errors.Is(kinds[name], kind) })
	return f
}

func (f Failure) Error() string { return f.Message }

// Is matches the errors that the original matched.
func (f Failure) Is(target error) bool {
	return slices.ContainsFunc(f.Kinds, func(name string) bool { return errors.Is(kinds[name], target) })
}
