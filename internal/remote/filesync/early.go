package filesync

import (
	"context"
	"os"
	"slices"
	"strings"
)

// folderHint is which folders the latest transfer had. A destination is listed
// only where the source has folders, so without a hint it must wait for the scan.
type folderHint struct {
	route   [3]string
	folders []string
	exclude []string
	half    []string // of a large tree on the sandbox, in which no link was followed
}

func (a *attempt) route() [3]string { return [3]string{a.from.system, a.from.path, a.to.path} }

// hintedHalf is for query.apart. Other options might rule those folders out, and then they must not be walked.
func (a *attempt) hintedHalf() []string {
	hint := a.lastFolders.Load()
	if hint == nil || hint.route != a.route() || !slices.Equal(hint.exclude, a.options.Exclude) || a.options.Select != "" {
		return nil
	}
	return hint.half
}

// halfOf picks a few folders that hold up to half of the entries, whose parents come first. Their names are no patterns.
func halfOf(entries []*entry) (half []string) {
	held := map[string]int{}
	for _, e := range slices.Backward(entries) {
		if e.kind == folder {
			held[parent(e.path)] += held[e.path]
		}
		held[parent(e.path)]++
	}
	room := len(entries) / 2
	for _, e := range entries {
		if e.kind != folder || held[e.path] > room || held[e.path] <= len(entries)/20 || strings.ContainsAny(e.path, `*?[\`) {
			continue
		}
		if !slices.ContainsFunc(half, func(dir string) bool { return strings.HasPrefix(e.path, dir+"/") }) {
			half, room = append(half, e.path), room-held[e.path]
		}
	}
	return half
}

// earlyListing is the destination's listing, made while the source is scanned. It may be nil.
type earlyListing struct {
	folders []string
	ifEmpty bool // it is of the root alone, and worth waiting for in case that holds nothing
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
	return a.startListing(ctx, hint.folders)
}

// listRootEarly is for an upload that has no ledger yet, and so is likely to find its destination empty.
func (a *attempt) listRootEarly(ctx context.Context) *earlyListing {
	if a.from.system == "" || a.config.LedgerDir == "" {
		return nil
	}
	if _, err := os.Stat(a.ledgerFile(a.from.system, a.from.path, a.to.path)); err == nil {
		return nil
	}
	early := a.startListing(ctx, []string{"."})
	early.ifEmpty = true
	return early
}

func (a *attempt) startListing(ctx context.Context, folders []string) *earlyListing {
	ctx, cancel := context.WithCancel(ctx)
	early := &earlyListing{folders: folders, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(early.done)
		early.found, early.err = a.to.at(a.to.path).list(ctx, query{folders: folders})
	}()
	return early
}

func (e *earlyListing) abandon() {
	if e != nil {
		e.cancel()
		<-e.done
	}
}

// listDestination lists the given folders. An early listing serves if it is of the same ones, or found the root empty.
func (a *attempt) listDestination(ctx context.Context, early *earlyListing, folders []string) (*listing, error) {
	hint := &folderHint{route: a.route(), folders: folders, exclude: slices.Clone(a.options.Exclude)}
	if a.from.system == "" && len(folders) >= manyFolders && len(a.scan.real) == 1 {
		hint.half = halfOf(a.scan.entries)
	}
	a.lastFolders.Store(hint)
	if early != nil && slices.Equal(early.folders, folders) {
		<-early.done
		return early.found, early.err
	}
	if early != nil && early.ifEmpty {
		<-early.done
		if early.err != nil || len(early.found.folders["."]) == 0 {
			return early.found, early.err
		}
	}
	early.abandon()
	return a.dest.list(ctx, query{folders: folders})
}
