package filesync

import (
	"context"
	"slices"
)

// folderHint is which folders the latest transfer had. A destination is listed
// only where the source has folders, so without a hint it must wait for the scan.
type folderHint struct {
	route   [3]string
	folders []string
}

func (a *attempt) route() [3]string { return [3]string{a.from.system, a.from.path, a.to.path} }

// earlyListing is the destination's listing, made while the source is scanned. It may be nil.
type earlyListing struct {
	folders []string
	cancel  context.CancelFunc
	done    chan struct{}
	found   *listing
	err     error
}

func (a *attempt) listEarly(ctx context.Context) *earlyListing {
	hint := a.lastFolders.Load()
	if hint == nil || hint.route != a.route() {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	early := &earlyListing{folders: hint.folders, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(early.done)
		early.found, early.err = a.to.at(a.to.path).list(ctx, query{folders: hint.folders})
	}()
	return early
}

func (e *earlyListing) abandon() {
	if e != nil {
		e.cancel()
		<-e.done
	}
}

// listDestination lists the given folders. An early listing serves if it is of the same ones.
func (a *attempt) listDestination(ctx context.Context, early *earlyListing, folders []string) (*listing, error) {
	a.lastFolders.Store(&folderHint{a.route(), folders})
	if early != nil && slices.Equal(early.folders, folders) {
		<-early.done
		return early.found, early.err
	}
	early.abandon()
	return a.dest.list(ctx, query{folders: folders})
}
