package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/project"
)

// largeCopy is when storing takes long enough, and enough room, to be worth a word.
const largeCopy = 1 << 30

// findings are the files whose content deserves a notice.
type findings struct{ Keys, LFSPointers []string }

func (r *reader) findings() (found findings) {
	for i, v := range r.versions {
		if v.HeldBack {
			found.Keys = append(found.Keys, r.listing.Files[i].Path)
		} else if v.LFSPointer {
			found.LFSPointers = append(found.LFSPointers, r.listing.Files[i].Path)
		}
	}
	return found
}

func (r *reader) notice(format string, args ...any) {
	if r.Notice != nil {
		r.Notice(errs.Sprintf(format, args...))
	}
}

func (r *reader) report(found findings) {
	held := map[project.Reason][]string{project.Credential: slices.Clone(found.Keys)}
	for _, file := range r.listing.HeldBack {
		held[file.Reason] = append(held[file.Reason], file.Path)
	}
	var kinds []string
	for _, kind := range []struct {
		reason project.Reason
		words  string
	}{{project.Credential, "credentials"}, {project.Withheld, "variables"}, {project.VirtualEnv, "a virtual environment"}} {
		if paths := held[kind.reason]; len(paths) > 0 {
			kinds = append(kinds, List(paths)+" ("+kind.words+")")
		}
	}
	if len(kinds) > 0 {
		hint := `. A line "!NAME" in .gpudevignore sends it, and "NAME" leaves it out in silence`
		if len(held[project.Withheld]) > 0 && len(kinds) == 1 {
			hint = ""
		}
		r.notice("Kept on this computer: %s%s", strings.Join(kinds, "; "), hint)
	}
	if len(found.LFSPointers) > 0 {
		r.notice("Sent as a Git LFS pointer, without its content: %s. `git lfs pull` fetches that", List(found.LFSPointers))
	}
	if empty := r.listing.EmptySubmodules; len(empty) > 0 {
		r.notice("Sent empty, as a submodule that is not checked out: %s. `git submodule update --init` fetches it", List(empty))
	}
	if len(r.badLinks) > 0 {
		r.notice("Skipped, as a link that leads out of %s or to nothing: %s", r.Dir, List(r.badLinks))
	}
}

// reportSize speaks before the copying, while Ctrl-C can still save the wait.
func (r *reader) reportSize(unread []int) {
	var total int64
	sizes := map[string]int64{}
	for _, i := range unread {
		top, _, _ := strings.Cut(r.listing.Files[i].Path, "/")
		total, sizes[top] = total+r.listing.Files[i].Size, sizes[top]+r.listing.Files[i].Size
	}
	if total >= largeCopy {
		largest := slices.MaxFunc(slices.Sorted(maps.Keys(sizes)), func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })
		r.notice("Reading %s of %s, to store what is new in the state folder; %q is %s of it. .gpudevignore leaves files out", human.Bytes(total), r.Dir, largest, human.Bytes(sizes[largest]))
	}
}

// List quotes the first of some paths, and counts the others.
func List(paths []string) string {
	const most = 10
	var quoted []string
	for _, path := range slices.Sorted(slices.Values(paths))[:min(len(paths), most)] {
		quoted = append(quoted, strconv.Quote(path))
	}
	if more := len(paths) - most; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), more)
	}
	return strings.Join(quoted, ", ")
}
