package provider

import "context"

// KeyKeeper works with an API key, which it can store for later clients.
type KeyKeeper interface {
	// CheckKey makes one call that costs nothing.
	CheckKey(ctx context.Context) error
	// StoreKey returns the file, and names a variable that holds another key and so is used instead.
	StoreKey() (path, overriddenBy string, err error)
}
