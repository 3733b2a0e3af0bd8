package filesync

import (
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// abandonedAfter is when a temporary file that belongs to no file of this transfer is removed.
const abandonedAfter = 24 * time.Hour

// job is a file or link to be copied.
type job struct {
	*entry
	to      string
	old     *entry // what the destination holds there, or nil
	partial *entry // an earlier attempt's work on the same version, or nil
	saved   bool   // it is not known for a log, so a part of it is worth nothing
}

type plan struct {
	before       []step
	small, large []*job
	deletions    []step
	folders      []*entry // to be given modes and times at the end
}

type planner struct {
	*attempt
	found *listing

	existing map[string]*entry // what the destination holds, until the source claims it
	present  map[string]*entry // its folders that stay
	touched  map[string]bool   // folders whose content will change
	clear    []*entry          // to be removed first
	create   []step
	chmod    []step
}

func (a *attempt) plan(ctx context.Context, found *listing) (*plan, error) {
	p := &planner{attempt: a, found: found, existing: make(map[string]*entry, found.count), present: map[string]*entry{}, touched: map[string]bool{}}
	if err := p.enter(found.root); err != nil {
		return nil, err
	}
	jobs, candidates, err := p.match(ctx)
	if err != nil {
		return nil, err
	}
	same, changed, err := a.compare(ctx, candidates, found.now)
	if err != nil {
		return nil, err
	}
	if jobs, err = a.leaveOutOpen(ctx, append(jobs, changed...)); err != nil {
		return nil, err
	}
	a.result.Skipped, a.result.Unchanged = a.scan.skipped, 0
	for _, j := range same {
		if !a.planned[j.to] {
			a.result.Unchanged++
		} else if _, known := a.sent[j.to]; !known {
			a.delivered(j, nil) // the connection went before the answer came
		}
		if !p.sameMode(j.entry, j.old) {
			p.chmod = append(p.chmod, step{action: setMode, path: j.to, perm: j.perm})
		}
	}

	result := new(plan)
	for _, j := range jobs {
		p.touched[parent(j.to)], a.planned[j.to] = true, true
		if j.size > smallFile {
			result.large = append(result.large, j)
		} else {
			result.small = append(result.small, j)
		}
	}
	p.sortLeftovers(result.large)
	if p.mirrors() {
		extras, _, err := p.expand(ctx, p.extras())
		if err != nil {
			return nil, err
		}
		result.deletions = p.removals(extras)
	}
	clearing := p.removals(p.clear)
	var opening []step
	opening, result.folders = p.folderWork()
	if found.root.kind == absent {
		a.madeRoot = true
		opening = []step{{action: makeRoot}}
	}
	if a.madeRoot && a.scan.single == "" {
		// A folder that was there, such as the home folder, keeps its own mode.
		result.folders = slices.Insert(slices.DeleteFunc(result.folders, func(e *entry) bool { return e.path == "." }), 0, a.scan.listing.root)
	}
	result.before = slices.Concat(opening, clearing, p.create, p.chmod)
	return result, nil
}

func (p *planner) mirrors() bool { return p.options.Mirror && p.scan.single == "" }

// enter takes in what a folder of the destination holds.
func (p *planner) enter(dir *entry) error {
	if dir.kind != folder {
		return nil
	}
	if p.found.denied[dir.path] && !p.scan.spared[dir.path] {
		return errDenied(dir.path)
	}
	p.present[dir.path] = dir
	for _, e := range p.found.folders[dir.path] {
		p.existing[p.to.key(e.path)] = e
	}
	return nil
}

// match pairs the source with the destination. Candidates have their copy's size and time.
func (p *planner) match(ctx context.Context) (jobs, candidates []*job, err error) {
	for _, e := range p.scan.entries {
		j := &job{entry: e, to: p.scan.target(e)}
		j.old = p.existing[p.to.key(j.to)]
		delete(p.existing, p.to.key(j.to))
		if j.old != nil && (j.old.kind == folder) != (e.kind == folder) {
			if err := p.makeWay(ctx, j.old); err != nil {
				return nil, nil, err
			}
			j.old = nil
		}
		switch {
		case e.kind == folder && j.old == nil:
			p.create = append(p.create, step{action: makeFolder, path: j.to})
			p.touched[parent(j.to)] = true
		case e.kind == folder:
			j.old.path = j.to // they may differ in case
			if err := p.enter(j.old); err != nil {
				return nil, nil, err
			}
		case j.old == nil || j.old.kind != e.kind || j.old.link != e.link:
			jobs = append(jobs, j)
		case e.kind == symlink:
		case j.old.size == e.size && (sameTime(e.mtime, j.old.mtime) || e.ctime == 0 && sameTime(j.old.mtime, e.mtime)):
			candidates = append(candidates, j)
		default:
			jobs = append(jobs, j)
		}
	}
	return jobs, candidates, nil
}

// makeWay removes a folder where a file belongs, or the reverse. Without Mirror, only a link may go.
func (p *planner) makeWay(ctx context.Context, old *entry) error {
	if old.kind == symlink {
		p.clear = append(p.clear, old)
		return nil
	}
	if !p.mirrors() {
		return errs.Invalid("%q is a folder on one side and a file on the other", old.path).Hint("remove one, or copy their folder with Mirror")
	}
	doomed, all, err := p.expand(ctx, []*entry{old})
	if err == nil && !all {
		err = errs.Invalid("%q is in the way, and Mirror does not delete what is excluded", old.path).Hint("remove it")
	}
	p.clear = append(p.clear, doomed...)
	return err
}

// sameMode allows for Windows, which keeps only whether a file is read-only.
func (p *planner) sameMode(source, copied *entry) bool {
	return source.perm == copied.perm || p.to.system == "windows" && (source.perm^copied.perm)&0o200 == 0
}

// sortLeftovers gives large files the partial copies that they can go on
// from, and clears away other temporary files that nobody is writing.
func (p *planner) sortLeftovers(large []*job) {
	var ours map[string]bool
	resumable := map[string]*job{}
	for _, j := range large {
		resumable[tempFor(j.to, j.stamp, "").beside(j.to)] = j
	}
	for key, e := range p.existing {
		temp, ok := parseTemp(e.path)
		if !ok || e.kind == folder {
			continue
		}
		delete(p.existing, key)
		mine := slices.Contains(p.tokens, temp.token)
		// After a restart, the cause may be another process at the same work: leave it be.
		if _, live := p.writing.Load(temp.token); live || !mine && p.restarts > 0 {
			continue
		}
		if ours == nil {
			ours = map[string]bool{}
			for _, source := range p.scan.entries {
				dir, name := split(p.scan.target(source))
				ours[join(dir, tag(name))] = true
			}
		}
		temp.token = ""
		if j := resumable[temp.beside(e.path)]; j != nil && j.partial == nil && e.kind == regular && e.size <= j.size {
			j.partial = e
		} else if mine || p.mirrors() || ours[join(parent(e.path), temp.file)] || p.found.now-e.changedAt() > int64(abandonedAfter) {
			p.clear = append(p.clear, e)
		}
	}
}

// folderWork opens read-only folders that will be written to, and lists the
// folders whose mode or time will be wrong at the end.
func (p *planner) folderWork() (opening []step, final []*entry) {
	opens := func(old *entry) bool {
		closed := old != nil && p.touched[old.path] && old.perm&0o200 == 0 && p.scan.single == ""
		if closed {
			opening = append(opening, step{action: setMode, path: old.path, perm: old.perm | 0o700})
		}
		return closed
	}
	if root := p.present["."]; opens(root) {
		final = append(final, root)
	}
	for _, e := range p.scan.entries {
		if e.kind != folder {
			continue
		}
		old := p.present[e.path]
		delete(p.present, e.path)
		if opens(old) || old == nil || p.touched[e.path] || !p.sameMode(e, old) || !sameTime(e.mtime, old.mtime) {
			final = append(final, e)
		}
	}
	delete(p.present, ".")
	for _, survivor := range p.present {
		if opens(survivor) {
			final = append(final, survivor)
		}
	}
	slices.SortStableFunc(final, func(a, b *entry) int { return depth(a.path) - depth(b.path) })
	return opening, final
}
