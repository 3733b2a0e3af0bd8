package filesync

import (
	"cmp"
	"context"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// deleteExtras then looks for the new files. Where a file system ignores case
// or accents, an old spelling names the new file too, and another attempt must restore it.
func (a *attempt) deleteExtras(ctx context.Context, p *plan) error {
	if len(p.deletions) == 0 {
		return nil
	}
	var added []string
	for _, j := range slices.Concat(p.small, p.large) {
		if j.old == nil && j.kind == regular {
			added = append(added, j.to)
		}
	}
	if err := a.dest.apply(ctx, p.deletions); err != nil || len(added) == 0 {
		return err
	}
	found, err := a.dest.stat(ctx, added)
	if err != nil {
		return err
	}
	for _, name := range added {
		if found[name] == nil {
			return errs.Errorf("%q %w", name, ErrChanged)
		}
	}
	return nil
}

// extras is what the destination holds, in the source's folders, and the source lacks.
func (p *planner) extras() []*entry {
	var extras []*entry
	for _, e := range p.existing {
		if !p.scan.spared[e.path] && !p.scan.spared[parent(e.path)] {
			extras = append(extras, e)
		}
	}
	return extras
}

// expand returns the given entries with all that they hold, less what is
// excluded and the folders that lead to it. All says that nothing was left.
func (p *planner) expand(ctx context.Context, level []*entry) (doomed []*entry, all bool, err error) {
	holdsExcluded := map[string]bool{}
	for len(level) > 0 {
		var folders []string
		for _, e := range level {
			if p.scan.filter.excludes(e) {
				for dir := e.path; dir != "."; {
					dir = parent(dir)
					holdsExcluded[dir] = true
				}
				continue
			}
			doomed = append(doomed, e)
			if e.kind == folder {
				folders = append(folders, e.path)
			}
		}
		if err := p.found.extend(ctx, p.dest, p.scan.query(folders)); err != nil {
			return nil, false, err
		}
		level = nil
		for _, dir := range folders {
			if p.found.denied[dir] {
				return nil, false, errDenied(dir)
			}
			level = append(level, p.found.folders[dir]...)
		}
	}
	doomed = slices.DeleteFunc(doomed, func(e *entry) bool {
		if holdsExcluded[e.path] {
			p.present[e.path] = e
		}
		return holdsExcluded[e.path]
	})
	return doomed, len(holdsExcluded) == 0, nil
}

// removals orders the steps that remove some entries: files, then folders from the deepest up.
func (p *planner) removals(doomed []*entry) []step {
	var opening, steps []step
	for _, e := range doomed {
		p.touched[parent(e.path)] = true
		if e.kind != folder {
			steps = append(steps, step{action: removeFile, path: e.path})
			continue
		}
		steps = append(steps, step{action: removeFolder, path: e.path})
		if e.perm&0o200 == 0 {
			opening = append(opening, step{action: setMode, path: e.path, perm: 0o700})
		}
	}
	slices.SortFunc(steps, func(a, b step) int {
		return cmp.Or(cmp.Compare(a.action, b.action), depth(b.path)-depth(a.path))
	})
	return append(opening, steps...)
}
