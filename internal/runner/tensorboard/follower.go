// Package tensorboard copies the scalars in a machine's TensorBoard event files to a local file of JSON lines.
//
// # Files
//
// It reads files named *tfevents* that were begun after the command started, up to 7 folders below the working
// folder. A search follows no links. It leaves out hidden folders, gpudev-runs, Python's and Node's packages,
// conda's installations, and folders of hundreds of files that have no subfolder and have not changed.
// The pause between searches is a tenth of the time since a file was last found, up to 30 seconds, or
// 20 times as long as the last search took, up to 5 minutes. The end of the command always brings one.
//
// A round fetches at most 8 MiB, and 4 KiB of each further file. Records over 256 KiB hold no scalars, and are skipped.
// Corrupt ones are skipped with a warning, as are series past 10,000 and tags over 1,024 bytes. A round looks at about 300 files,
// the newest, and the end of the command at all.
//
// # Names
//
// A series is a tag in one folder, and is named by its tag, except:
//
//	train/loss, validation/loss    in a folder named train or validation, as Keras writes
//	loss/a, loss/b                 from add_scalars("loss", {"a": …, "b": …})
//	version_1/loss                 in the folder version_1, if another folder already has the name
//	step_                          for the tag step
package tensorboard

import (
	"crypto/rand"
	_ "embed"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
)

//go:embed poll.sh
var pollScript string

// Follower copies one attempt's scalars to a local file of JSON lines. Not for concurrent use.
type Follower struct {
	// Warn, unless nil, hears once of each kind of scalar that is left out.
	Warn func(errs.Text)

	path     string
	progress *progress // nil until it is loaded, and after a failure
	size     int64     // of the local file
	searches schedule
	last     bool // the last script was for a command that has ended
	draining bool // and it left more to fetch
}

// NewFollower returns a Follower that appends to the local file at path, and keeps its place
// in path+".place". It makes neither until there is a scalar.
func NewFollower(path string) *Follower { return &Follower{path: path} }

// Script returns shell for a subshell of plain sh that prints what the event files under dir have gained,
// or "" to skip a round. since is a stamp made when the command started, and may not exist yet. Both
// paths are absolute. last is true once the command has ended.
func (f *Follower) Script(dir, since string, last bool) string {
	if f.load() != nil {
		return ":\n" // Read returns the error
	}
	f.last = last
	search := ""
	if f.searches.begin(time.Now(), last) && !f.draining {
		search = "search"
	} else if len(f.progress.Files) == 0 {
		return ""
	}
	beginning := f.progress.place(&file{Behind: true, Window: firstWindow})
	args := []string{dir, since, rand.Text(), search, strconv.Itoa(roundLimit), beginning, "\n"}
	listed, leftOut := f.progress.listing()
	if last && !f.draining {
		for _, name := range leftOut {
			f.progress.Files[name].Behind = true // it may have grown unseen
		}
	}
	for _, name := range listed {
		args = append(args, name, f.progress.place(f.progress.Files[name]))
	}
	return shell.Call(pollScript, args...)
}

// Read takes a script's whole output. more says that a size limit cut it short, so the caller
// should ask again. No event file causes an error, and after one the next round loses nothing.
func (f *Follower) Read(output io.Reader) (more bool, err error) {
	f.draining = false
	news, err := readReport(output)
	if err != nil {
		return false, err
	}
	return f.take(news)
}

func (f *Follower) take(news report) (more bool, _ error) {
	if sizeOf(f.path) != f.size {
		// Another process took over while this one was suspended, so the report is stale.
		f.progress = nil
		err := f.load()
		return err == nil, err
	}
	if err := f.load(); err != nil {
		return false, err
	}
	found := slices.ContainsFunc(news.chunks, func(c chunk) bool { return f.progress.Files[c.name] == nil })
	f.searches.end(time.Now(), found)
	before := *f.progress
	text, more := f.progress.apply(news)
	f.warnOfSkips(before)
	if len(text) > 0 {
		if err := (saved{*f.progress, f.size, text}).commit(f.path); err != nil {
			f.progress = nil
			return false, err
		}
		f.size += int64(len(text))
	}
	f.draining = f.last && more
	return more, nil
}

func (f *Follower) warnOfSkips(before progress) {
	if f.Warn == nil {
		return
	}
	if name := f.progress.Corrupt; name != before.Corrupt {
		f.Warn(errs.Sprintf("%.200q has corrupt records, which its metrics go without", name))
	}
	if name := f.progress.Surplus; name != before.Surplus {
		f.Warn(errs.Sprintf("some series of %.200q are not among its metrics: the limits are %d series, and %d bytes for a tag", name, maxSeries, maxTag))
	}
}

func (f *Follower) load() (err error) {
	if f.progress == nil {
		f.progress, f.size, err = load(f.path)
	}
	return err
}

// schedule decides which rounds search for new files.
type schedule struct {
	began time.Time // of the search under way, if any
	found time.Time // when a file was last found, or the first search
	next  time.Time
}

func (s *schedule) begin(now time.Time, forced bool) (due bool) {
	s.began = time.Time{}
	if due = forced || !now.Before(s.next); due {
		s.began = now
	}
	return due
}

func (s *schedule) end(now time.Time, found bool) {
	if s.began.IsZero() {
		return
	}
	if found || s.found.IsZero() {
		s.found = now
	}
	pause := max(min(now.Sub(s.found)/10, 30*time.Second), min(20*now.Sub(s.began), 5*time.Minute))
	// Rounds are a second apart, so a shorter pause is none.
	s.began, s.next = time.Time{}, now.Add(pause.Truncate(time.Second))
}
