package errs

import "errors"

// The root package exports these values, and documents them there.
var (
	ErrInvalid        = errors.New("invalid request")
	ErrAuth           = errors.New("not authorised")
	ErrNotFound       = errors.New("not found")
	ErrNoCapacity     = errors.New("no capacity")
	ErrNoCredit       = errors.New("not enough credit")
	ErrTimeout        = errors.New("not ready in time")
	ErrFailed         = errors.New("sandbox failed")
	ErrUnconfirmed    = errors.New("release not confirmed")
	ErrDiskExists     = errors.New("disk exists")
	ErrDiskInUse      = errors.New("disk in use")
	ErrConnectionLost = errors.New("connection lost")
	ErrCancelled      = errors.New("sandbox cancelled")
	ErrExpired        = errors.New("sandbox expired")
	ErrPreempted      = errors.New("sandbox preempted")
	ErrSpendLimit     = errors.New("spend limit reached")
)

// ErrFolderLimit goes with an ErrSpendLimit that comes from the limit for a day or a month.
var ErrFolderLimit = errors.New("the state folder's limit")
