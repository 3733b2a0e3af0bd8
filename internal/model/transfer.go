package model

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

const progressEvery = 100 * time.Millisecond

// progress posts the events of one transfer.
type progress struct {
	events *lifecycle.Group
	path   string

	done, total int64
	postedAt    time.Time
}

func (l Library) progress(from, to string) *progress {
	return &progress{events: l.Events, path: from + " → " + to}
}

func (p *progress) update(done, total int64) {
	p.done, p.total = done, total
	if time.Since(p.postedAt) >= progressEvery {
		p.postedAt = time.Now()
		p.post(nil)
	}
}

func (p *progress) end(contents artifact.Contents, err error) {
	files, size := contents.Totals()
	switch {
	case err == nil:
		p.done, p.total = size, size
		p.post(errs.Sprintf("%s: %s, %s", p.path, human.Count(files, "file"), human.Bytes(size)))
	case p.total > 0:
		p.post(errs.Sprintf("%s: stopped after %s", p.path, human.Bytes(p.done)))
	}
	p.events.FlushEvents()
}

func (p *progress) post(summary errs.Text) {
	p.events.Post(event.Event{
		Time: time.Now(), Kind: event.Transfer, Message: summary, Path: p.path, Bytes: p.done, TotalBytes: p.total, Done: summary != nil,
	}, nil)
}

// download is stored files on their way to a local folder.
type download struct {
	from      *artifact.Store
	title     string
	contents  artifact.Contents
	dir       string
	overwrite bool
}

func (l Library) fetch(ctx context.Context, d download) error {
	progress := l.progress(d.title, d.dir)
	err := d.from.Download(ctx, d.contents, d.dir, artifact.DownloadOptions{Overwrite: d.overwrite, OnProgress: progress.update})
	progress.end(d.contents, err)
	return errs.About("get "+d.title, err)
}

// addVersion commits what add puts into an upload. The same resumeKey continues a call that was interrupted.
func (l Library) addVersion(
	ctx context.Context, name artifact.Name, resumeKey string, origin *artifact.Origin, add func(*artifact.Upload) (artifact.Contents, error),
) (artifact.Version, error) {
	upload, err := l.store().Begin(ctx, name, resumeKey)
	if err != nil {
		return artifact.Version{}, err
	}
	defer upload.Close()
	contents, err := add(upload)
	if errors.Is(err, errs.ErrInvalid) {
		_ = upload.Abort(ctx) // what it cannot free counts as abandoned later
	}
	if err != nil {
		return artifact.Version{}, err
	}
	version, err := upload.Commit(ctx, contents, origin)
	if err == nil {
		l.tidy(ctx, name.Kind)
	}
	return version, err
}
