package diskcopy

import (
	"bytes"
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// entry is what find says of one name.
type entry struct {
	kind, mode, owner, size, modified, link string
	// stamp is the inode and its change time. No program can set those, and a
	// block-level snapshot keeps them, so equal stamps prove equal content
	// unless the snapshot was taken while that content was still in memory.
	stamp string
}

func (e entry) isDir() bool { return e.kind == "d" }

func (e entry) changedSince(at time.Time) bool {
	_, changed, _ := strings.Cut(e.stamp, "@")
	seconds, _ := strconv.ParseFloat(changed, 64)
	return !at.IsZero() && seconds >= float64(at.Unix())
}

func (e entry) locked() bool {
	mode, _ := strconv.ParseUint(e.mode, 8, 32)
	return e.isDir() && mode&0o700 != 0o700
}

// listing is a home folder. Its names begin with "./".
type listing struct {
	entries    map[string]entry
	privileged bool
	hasZstd    bool
	moved      bool // a name vanished while it was made, so it may lack the new one
}

func list(ctx context.Context, sh provider.Shell) (listing, error) {
	var out strings.Builder
	err := sh.Run(ctx, step("list"), nil, &out)
	if err != nil && !saysMoved(err) {
		return listing{}, err
	}
	fields := strings.Split(out.String(), "\x00")
	if len(fields)%3 != 0 || fields[len(fields)-1] != "" {
		return listing{}, errs.Errorf("the listing is cut short after %d bytes", out.Len())
	}
	found := listing{entries: map[string]entry{}, privileged: fields[0] != "", hasZstd: fields[1] != "", moved: err != nil}
	for record := range slices.Chunk(fields[2:len(fields)-1], 3) {
		facts, name := strings.Fields(record[0]), record[1]
		if len(facts) != 6 || name != "./"+path.Clean(name) || strings.HasPrefix(name+"/", "./../") {
			return listing{}, errs.Errorf("the listing has a bad entry: %.200q", record)
		}
		found.entries[name] = entry{facts[0], facts[1], facts[2], facts[3], facts[4], record[2], facts[5]}
	}
	return found, nil
}

// plan is what it takes to turn one listing into another.
type plan struct {
	unlock, remove, send []string
	doubtful             []string // alike in all that a listing shows, but not provably the same
}

func compare(want, have listing, mounted time.Time) plan {
	var p plan
	for _, name := range slices.Sorted(maps.Keys(have.entries)) {
		had := have.entries[name]
		if had.locked() && !have.privileged {
			p.unlock = append(p.unlock, name)
		}
		if wanted := want.entries[name]; wanted.kind != had.kind {
			p.remove = append(p.remove, name)
		}
	}
	for name, wanted := range want.entries {
		had := have.entries[name]
		switch {
		case wanted.kind != had.kind, wanted.mode != had.mode, wanted.modified != had.modified, wanted.link != had.link,
			have.privileged && wanted.owner != had.owner, !wanted.isDir() && wanted.size != had.size:
			p.send = append(p.send, name)
		case wanted.kind == "f" && wanted.size != "0" && (wanted.stamp != had.stamp || wanted.changedSince(mounted)):
			p.doubtful = append(p.doubtful, name)
		}
	}
	p.remove = topmost(p.remove)
	return p
}

// topmost drops the names that go with a folder above them.
func topmost(names []string) []string {
	gone := map[string]bool{}
	return slices.DeleteFunc(names, func(name string) bool {
		gone[name] = true
		return gone[parent(name)]
	})
}

func parent(name string) string { return name[:strings.LastIndexByte(name, '/')] }

// archive lists what to send, with the folders whose mode or time the copy disturbs.
func (p plan) archive(want listing) []string {
	names := slices.Concat(p.send, p.unlock)
	for _, name := range slices.Concat(p.send, p.remove) {
		names = append(names, parent(name))
	}
	names = slices.DeleteFunc(names, func(name string) bool { return want.entries[name].kind == "" })
	slices.Sort(names)
	return slices.Compact(names)
}

// hash returns the checksums of those names that still exist.
func hash(ctx context.Context, sh provider.Shell, names []string) (map[string]string, error) {
	var out strings.Builder
	if err := sh.Run(ctx, step("hash"), terminated(names), &out); err != nil {
		return nil, err
	}
	sums := map[string]string{}
	for line := range strings.SplitSeq(out.String(), "\x00") {
		if sum, name, found := strings.Cut(line, "  "); found {
			sums[name] = sum
		}
	}
	return sums, nil
}

func terminated(names []string) *bytes.Buffer {
	var out bytes.Buffer
	for _, name := range names {
		out.WriteString(name)
		out.WriteByte(0)
	}
	return &out
}
