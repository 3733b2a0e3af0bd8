package filesync

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// ErrChanged says that a file was being written, or that something changed under a transfer. Another try may succeed.
var ErrChanged = errors.New("changed while it was being copied")

const (
	maxRestarts = 6
	// A file that still grows after this many restarts is a log, and is copied as far as it went.
	restartsBeforeLogs = 2
	minLosses          = 3
	writerPoll         = 500 * time.Millisecond
)

// transfer is one call. It makes attempts until one gets through.
type transfer struct {
	*Syncer
	options Options
	exact   bool // the destination is the file's own name, never its folder
	// versions, by path, are the only ones that will do. It is nil except in a Fetch.
	versions map[string]File
	meter    meter
	ledger   *ledger

	losses, restarts int
	tokens           []string // of every attempt so far
	madeRoot         bool
	waitUntil        time.Time       // for files to be closed; zero until one is found open
	planned          map[string]bool // by destination path: some attempt set out to send it
	hashed           map[mark]bool   // pairs found equal, which the ledger refuses over SFTP

	mu        sync.Mutex
	sent      map[string]*stamp // by destination path: the source as it was sent
	inherited map[string]int64  // bytes that an earlier call had sent
	arrived   int64             // grows as long as attempts get further
	resumed   map[string]int64
	restless  map[string]bool // by source path: some attempt left it out
	result    Result
}

func (s *Syncer) newTransfer(options Options) *transfer {
	return &transfer{
		Syncer: s, options: options, meter: meter{report: options.Progress},
		planned: map[string]bool{}, hashed: map[mark]bool{}, restless: map[string]bool{},
		sent: map[string]*stamp{}, inherited: map[string]int64{}, resumed: map[string]int64{},
	}
}

func (o Options) check() error {
	switch {
	case o.Select == "":
		return nil
	case o.Mirror:
		return errs.Invalid("a pattern cannot be mirrored")
	}
	return CheckPattern(o.Select)
}

func (t *transfer) run(ctx context.Context, local, remote string, orient func(here, there place) (from, to place)) (Result, error) {
	return t.attempts(ctx, local, remote, func(a *attempt, here, there place, _ *visit) error {
		a.from, a.to = orient(here, there)
		return a.run(ctx)
	})
}

func (t *transfer) attempts(ctx context.Context, local, remote string, try func(a *attempt, here, there place, v *visit) error) (Result, error) {
	if err := errors.Join(CheckPath("local", local), CheckPath("remote", remote), t.options.check()); err != nil {
		return Result{}, err
	}
	here, err := localPlace(local)
	if err != nil {
		return Result{}, err
	}
	here.at = func(root string) tree { return &localTree{root: root, durable: t.options.Durable} }
	err = t.persist(ctx, remote, func(there place, v *visit) error {
		a := &attempt{transfer: t, token: newToken(), stripes: v.stripes()}
		t.tokens = append(t.tokens, a.token)
		t.writing.Store(a.token, true)
		defer t.writing.Delete(a.token)
		return try(a, here, there, v)
	})
	t.ledger.save()
	t.result.Files = len(t.sent)
	for name, source := range t.sent {
		t.result.Bytes += max(source.size-t.inherited[name], 0)
	}
	return t.result, err
}

// persist calls try again after a lost connection, for as long as that gets
// further, and a few times after a change to the files.
func (t *transfer) persist(ctx context.Context, remote string, try func(there place, v *visit) error) error {
	var (
		arrived, furthest int64
		fruitless         int
		since             time.Time
	)
	for {
		err := t.visit(ctx, remote, try)
		var pause time.Duration
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case sshconn.Transient(err):
			if t.losses++; t.arrived > arrived || t.meter.furthest > furthest || since.IsZero() {
				arrived, furthest, fruitless, since = t.arrived, t.meter.furthest, 0, time.Now()
			} else if fruitless++; fruitless >= minLosses && time.Since(since) > t.config.Timeout {
				return errs.Errorf("%w", err).Hint("call again to go on from what has arrived")
			}
			pause = min(time.Duration(fruitless*fruitless)*50*time.Millisecond, 3*time.Second)
		case errors.Is(err, ErrChanged) && t.restarts < maxRestarts:
			pause = 25 * time.Millisecond << t.restarts
			t.restarts++
		case errors.Is(err, ErrChanged) && time.Now().Before(t.waitUntil):
			pause = writerPoll
		default:
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	wait.Sleep(ctx, d, nil)
	return ctx.Err()
}

// attempt is one pass over the files, on whatever connections it can get.
type attempt struct {
	*transfer
	from, to place
	token    string
	stripes  int

	source, dest tree
	scan         *scan
	listedAt     time.Time // when the source's listing was in hand
	unsteady     []string  // files that changed as they were read
	open         []string  // those of them that were open for writing
}

func (a *attempt) run(ctx context.Context) error {
	found, err := a.survey(ctx)
	if err != nil {
		return err
	}
	a.result.Matched = a.scan.matched
	if found == nil {
		a.result.Skipped = a.scan.skipped
		return a.checkSteady()
	}
	p, err := a.plan(ctx, found)
	if err != nil {
		return err
	}
	if err := a.carryOut(ctx, p); err != nil {
		return vanished(err)
	}
	return a.checkSteady()
}

// survey scans the source, and lists what the destination holds in its place. That is nil if a pattern matched nothing.
func (a *attempt) survey(ctx context.Context) (*listing, error) {
	early := a.listEarly(ctx)
	defer func() { early.abandon() }()
	a.source = a.from.at(a.from.path)
	a.scan = newScan(a.source, a.options, a.from.system == "", a.to)
	a.scan.writers, a.scan.apart = afterwards, a.hintedHalf()
	if early == nil {
		a.scan.provesLarge = func() { early = a.listRootEarly(ctx) }
	}
	if err := a.scan.run(ctx); err != nil {
		return nil, err
	}
	if a.scan.listing.raced {
		return nil, errs.Errorf("something in %s %w", a.from.path, ErrChanged)
	}
	// A folder that went may live on under a name that the listing missed, as a finished checkpoint does.
	a.listedAt, a.unsteady = time.Now(), a.scan.gone
	switch root := a.scan.listing.root; root.kind {
	case absent:
		return nil, &fs.PathError{Op: "read", Path: a.from.path, Err: fs.ErrNotExist}
	case regular:
		if a.scan.pattern != nil {
			return nil, errs.Invalid("%s is not a folder, so no pattern can match in it", a.from.path)
		}
		return a.surveyFile(ctx, root)
	case folder:
		if a.scan.pattern != nil && a.scan.matched == 0 {
			return nil, nil
		}
		return a.surveyFolder(ctx, early)
	default:
		return nil, errs.Invalid("%s is neither a file nor a folder", a.from.path)
	}
}

func (a *attempt) surveyFolder(ctx context.Context, early *earlyListing) (*listing, error) {
	a.dest = a.to.at(a.to.path)
	folders := []string{"."}
	for _, e := range a.scan.entries {
		if e.kind == folder {
			folders = append(folders, e.path)
		}
	}
	found, err := a.listDestination(ctx, early, folders)
	if err != nil {
		return nil, err
	}
	if found.root.kind == folder && a.options.Mirror {
		err = a.to.checkMirror(ctx, found.real)
	}
	if a.ledger == nil {
		a.ledger = a.openLedger(a.from.system, a.from.path, a.to.path)
	}
	return found, errors.Join(err, needFolder(found, a.to.path))
}

// surveyFile treats one file as a tree of one, whose name may differ between the sides.
func (a *attempt) surveyFile(ctx context.Context, file *entry) (*listing, error) {
	sourceDir, sourceName := path.Split(a.from.path)
	a.source = a.from.at(sourceDir)
	file.path = sourceName
	a.scan.entries = []*entry{file}

	dir, name := path.Split(a.to.path)
	inside := a.to.isFolder
	var found *listing
	var err error
	if !inside {
		if found, err = a.to.at(dir).list(ctx, query{only: name}); err != nil {
			return nil, err
		}
		inside = slices.ContainsFunc(found.folders["."], func(e *entry) bool { return e.path == name && e.kind != regular })
	}
	if inside {
		inner, err := a.to.at(a.to.path).list(ctx, query{only: sourceName})
		if err != nil {
			return nil, err
		}
		if inner.root.kind == special {
			return nil, errs.Invalid("%s is a device, pipe or socket, which the copy would replace", a.to.path).Hint("name a file")
		}
		if a.to.isFolder || inner.root.kind == folder {
			if a.exact {
				return nil, errs.Invalid("%s is a folder", a.to.path).Hint("name a file")
			}
			found, dir, name = inner, a.to.path, sourceName
		}
	}
	if !a.to.allowsName(name) {
		return nil, errs.Invalid("this system allows no file named %q", name).Hint("name the copy yourself")
	}
	a.dest, a.scan.single = a.to.at(dir), name
	if a.ledger == nil {
		var key []string
		if file.size > smallFile && !a.exact {
			key = []string{a.from.system, a.from.path, dir, name}
		}
		a.ledger = a.openLedger(key...)
	}
	return found, needFolder(found, strings.TrimSuffix(dir, "/"))
}

func needFolder(found *listing, name string) error {
	if k := found.root.kind; k != absent && k != folder {
		return errs.Invalid("%s is not a folder", name).Hint("remove it, or choose another destination")
	}
	return nil
}

func (a *attempt) carryOut(ctx context.Context, p *plan) error {
	var done, total int64
	for _, source := range a.sent {
		done += source.size
	}
	for _, j := range slices.Concat(p.small, p.large) {
		total += j.size
		if earlier := a.sent[j.to]; earlier != nil {
			done -= earlier.size
		}
	}
	a.meter.restart(done, done+total)

	batches, last := a.batches(p.small), p.folders
	// Over SFTP, folders cost each batch that has any a round trip.
	if len(p.large) == 0 && len(p.deletions) == 0 && !a.writesOverSFTP() {
		last = shareFolders(batches, p.folders)
	}
	if err := a.copyBatches(ctx, p.before, batches); err != nil {
		return err
	}
	if err := a.copyLarge(ctx, p.large); err != nil {
		return err
	}
	if len(a.unsteady) == 0 {
		if err := a.deleteExtras(ctx, p); err != nil {
			return err
		}
	}
	_, err := a.dest.put(ctx, nil, last)
	return err
}

func (a *attempt) checkSteady() error {
	if len(a.open) > 0 {
		return errs.Errorf("%q %w: it is open for writing, and was left out; copy it when its writer is done, or exclude it", slices.Min(a.open), ErrChanged)
	}
	if len(a.unsteady) > 0 {
		return errs.Errorf("%q %w, and was left out; copy it when its writer is done, or exclude it", slices.Min(a.unsteady), ErrChanged)
	}
	return nil
}

func (a *attempt) leaveOut(j *job) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsteady, a.restless[j.path] = append(a.unsteady, j.path), true
}

// delivered records a file that has its final name. Copied is nil if its stamp is unknown.
func (a *attempt) delivered(j *job, copied *entry) {
	if copied != nil && copied.size == j.size && sameTime(j.mtime, copied.mtime) && !a.isFresh(j) {
		a.ledger.add(j.to, j.stamp, copied.stamp)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sent[j.to] = &j.stamp
	a.arrived++
}

func (a *attempt) isFresh(j *job) bool {
	if a.versions != nil {
		return stamp{size: j.size, mtime: j.mtime}.fresh(a.scan.listing.now) // the ctime is the pin's
	}
	return j.fresh(a.scan.listing.now)
}

// acceptable reports whether a file with this stamp can still hold what was
// listed, and whether a second reading must confirm that.
func (a *attempt) acceptable(j *job, after stamp) (ok, confirm bool) {
	if after == j.stamp {
		return true, a.isFresh(j)
	}
	if a.versions != nil {
		// A new ctime may be from the loss of a name, or from a rewrite that put the mtime back.
		return a.versions[j.to].isIn(after), true
	}
	// A checkpoint that is saved in place grows as a log does, and must not replace its whole copy.
	rewritten := j.old != nil && j.old.size > max(j.size, smallFile)
	return a.restarts >= restartsBeforeLogs && !j.saved && !rewritten && after.grewFrom(j.stamp), true
}

// letClockTick waits until a write can no longer leave a file with the stamp that was listed.
func (a *attempt) letClockTick(ctx context.Context) error {
	return sleep(ctx, clockTick-time.Since(a.listedAt))
}
