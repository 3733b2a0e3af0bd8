// Package blob is what a folder and an S3 bucket have in common: objects by key.
package blob

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"
)

// Info describes an object.
type Info struct {
	Key     string
	Size    int64
	ModTime time.Time
}

// Store holds objects. Keys have slashes. A write that has returned is seen by every later read and list.
type Store interface {
	// Put stores the object whole, or not at all.
	Put(ctx context.Context, key string, data []byte) error
	// Create is Put that returns fs.ErrExist if the key is taken. Of clients that race, one wins, and knows it even if a request is sent twice.
	Create(ctx context.Context, key string, data []byte) error
	// Get reads to the end if length is negative. A range past the end is cut short, and a missing key is fs.ErrNotExist.
	Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	// List returns all objects under a prefix that ends in "/", sorted by key.
	List(ctx context.Context, prefix string) ([]Info, error)
	// Delete ignores keys that are not there.
	Delete(ctx context.Context, keys ...string) error
	// Copy does not pass the data through the client. A missing source is fs.ErrNotExist.
	Copy(ctx context.Context, from, to string) error
	// String names the place, for messages.
	String() string
}

// Presigner is a Store that others can reach, by URLs that are each good for one object.
// until is when a URL ends, which may be sooner than was asked for.
type Presigner interface {
	PresignGet(ctx context.Context, key string, valid time.Duration) (url string, until time.Time, _ error)
	PresignPut(ctx context.Context, key string, valid time.Duration) (url string, until time.Time, _ error)
}

// ReadAll returns up to limit bytes of an object.
func ReadAll(ctx context.Context, from Store, key string, limit int64) ([]byte, error) {
	body, err := from.Get(ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return io.ReadAll(io.LimitReader(body, limit))
}

// IsFull reports whether a write has failed for lack of room.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
