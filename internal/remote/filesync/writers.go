package filesync

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// survey is when, around a walk, to look for files that are open for writing.
type survey uint8

const (
	never survey = iota
	afterwards
	beforeAndAfter
)

// openFiles holds the real paths of files that are open for writing.
type openFiles map[string]bool

func (o openFiles) add(path string) error {
	o[path] = true
	if len(o) > maxEntries {
		return errProtocol
	}
	return nil
}

// finishSurvey looks for open files now, unless the listing ended with that.
func (l *listing) finishSurvey(ctx context.Context, of place) error {
	if l.surveyed {
		return nil
	}
	_, err := of.writers(ctx, l.open)
	return err
}

func (v *visit) writers(ctx context.Context, open openFiles) (now int64, err error) {
	now = time.Now().Add(v.skew).UnixNano()
	if v.gnu {
		return now, v.run(ctx, call{library: gnuLibrary(""), lines: "list_writers", output: func(r *bufio.Reader) error {
			found, err := readRecords(r, maxEntries)
			for path := range found {
				open[path] = true
			}
			return err
		}})
	}
	var links []string
	err = v.run(ctx, call{library: shell.Compact(posixScript), lines: "list_writers", output: func(r *bufio.Reader) error {
		clock, err := readField(r)
		now = looseClock(clock, now)
		lines := bufio.NewScanner(io.LimitReader(r, 64<<20))
		for lines.Scan() {
			if path, named := strings.CutPrefix(lines.Text(), "n"); named {
				open[path] = true
			} else {
				links = append(links, lines.Text())
			}
		}
		return errors.Join(err, lines.Err())
	}})
	if err != nil && !v.find && ctx.Err() == nil && !sshconn.Transient(err) {
		return now, nil // a server with SFTP and no shell
	} else if err != nil {
		return 0, err
	}
	return now, v.readDescriptors(ctx, links, open)
}

// readDescriptors adds the files that links in /proc lead to. SFTP gives their names unaltered, which busybox's ls does not.
func (v *visit) readDescriptors(ctx context.Context, links []string, open openFiles) error {
	s, err := v.sftp.small()
	if err != nil {
		return err
	}
	paths := make([]string, len(links))
	err = eachIndex(ctx, requestsAtOnce, len(links), func(_ context.Context, i int) (err error) {
		paths[i], err = s.ReadLink(links[i])
		if err = s.check("read link", links[i], err); refused(err) {
			return nil
		}
		return err
	})
	for _, path := range paths {
		open[path] = true
	}
	return err
}

// looseClock reads the output of "date +%s.%N" from a date that may not know %N, or be missing.
func looseClock(text string, otherwise int64) int64 {
	if whole, fraction, _ := strings.Cut(text, "."); len(fraction) != 9 {
		text = whole
	}
	if now, err := parseTime(text); err == nil {
		return now
	}
	return otherwise
}

// leaveOutOpen drops the files that a writer on the sandbox may be half-way through, but no logs.
func (a *attempt) leaveOutOpen(ctx context.Context, jobs []*job) ([]*job, error) {
	if a.from.writers == nil || a.versions != nil {
		return jobs, nil
	}
	var saved []*job
	for _, j := range jobs {
		j.saved = j.kind == regular && !IsLog(j.path) && (j.old != nil || j.size > smallFile)
		if j.saved {
			saved = append(saved, j)
		}
	}
	if len(saved) == 0 {
		return jobs, nil
	}
	if err := a.scan.listing.finishSurvey(ctx, a.from); err != nil {
		return nil, err
	}
	if a.scan.single != "" {
		real, err := a.source.realPaths(ctx, []string{saved[0].path})
		if err != nil {
			return nil, err
		}
		a.scan.real[saved[0].path] = real[0]
	}
	isOpen := func(j *job) bool { return a.scan.listing.open[a.scan.realPath(j.path)] }
	err := each(ctx, batchesAtOnce, saved, func(ctx context.Context, j *job) error {
		if !isOpen(j) && !a.restless[j.path] {
			return nil
		}
		appended, err := a.extendsCopy(ctx, j)
		j.saved = !appended
		return err
	})
	return slices.DeleteFunc(jobs, func(j *job) bool {
		if !j.saved || !isOpen(j) {
			return false
		}
		if a.waitUntil.IsZero() {
			a.waitUntil = time.Now().Add(a.writerWait)
		}
		a.open = append(a.open, j.path)
		a.leaveOut(j)
		return true
	}), err
}

// extendsCopy reports whether a file begins with all of its old copy.
func (a *attempt) extendsCopy(ctx context.Context, j *job) (bool, error) {
	if j.old == nil || j.old.kind != regular || j.old.size > j.size {
		return false, nil
	}
	// The first block mostly tells, which saves hashing a checkpoint at each try.
	for _, size := range slices.Compact([]int64{min(j.old.size, minBlock), j.old.size}) {
		if size == 0 {
			break
		}
		equal, err := a.equalBlocks(ctx, j, j.old.path, size)
		if errors.Is(err, ErrChanged) || errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		if err != nil || slices.Contains(equal, false) {
			return false, err
		}
	}
	return true, nil
}
