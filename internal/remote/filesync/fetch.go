package filesync

import (
	"context"
	"errors"
)

// Fetch copies listed versions of files from a remote folder into a local one.
func (s *Syncer) Fetch(ctx context.Context, remote, local string, files []File) (changed []string, _ Result, _ error) {
	return nil, Result{}, errors.ErrUnsupported
}
