package provider

import (
	"errors"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// ErrElsewhere says that a Ref was made under another account, cluster or
// address, so that its absence here proves nothing.
var ErrElsewhere = errors.New("reserved under other provider settings")

// ErrSpokenFor, beside ErrNoCapacity, says that an offer was passed over without
// a call, so that it does not count among those that Reserve has tried.
var ErrSpokenFor = errors.New("taken by another reservation of this client")

// ErrBadHost, in a booting machine's Cause or an error of Prepare, says that
// another host may do better. The client remembers Offer.Host, and tries the next offer.
var ErrBadHost = errors.New("bad host")

// Refused marks an error from Create as certain to have left nothing behind.
// Any other error is taken to mean that a machine may exist.
func Refused(err error) error { return refusal{err} }

// IsRefused reports whether err was marked by Refused.
func IsRefused(err error) bool { return errors.As(err, new(refusal)) }

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func (r refusal) Text() errs.Text { return errs.TextOf(r.error) }
