package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// BucketFolder is the checkpoint folder on a machine that exchanges files with a bucket.
type BucketFolder interface {
	lister
	// Receive is Folder.Fetch into an upload, for files that are no links.
	Receive(ctx context.Context, upload *artifact.Upload, files []filesync.File) (_ store.Tree, changed []string, _ error)
	// SendStored is Folder.Send from the bucket, and then makes the links.
	SendStored(ctx context.Context, files store.Tree, links []filesync.File, mirror bool) error
}

// NewBucketCopier is NewCopier for generations in a bucket.
func NewBucketCopier(versions Versions, folder BucketFolder, period time.Duration) *Copier {
	return newCopier(&bucket{Versions: versions, folder: folder}, folder, versions.notify, period)
}

// bucket is the storage that no file reaches through the client's disk.
type bucket struct {
	Versions
	folder   BucketFolder
	last     Stored                // as load found it
	loadedAt time.Time             // zero once last may be outdated
	texts    map[store.Hash]string // of the small files that have been read
}

const mostTexts = 20_000

func (b *bucket) names() names {
	return names{b.Checkpoint, b.Artifacts.Location(), b.View(), b.shown(unverified(b.Checkpoint, b.RunID))}
}

func (b *bucket) load(ctx context.Context, maxAge time.Duration) (generation, saves, error) {
	if time.Since(b.loadedAt) < maxAge {
		return b.last.generation, b.last.intact, nil
	}
	found, err := b.newest(ctx, b.last)
	if err != nil {
		return generation{}, nil, err
	}
	if len(found.unreadable) > len(b.last.unreadable) {
		b.notify(event.New(event.Warning, "the newest copy of its checkpoint, in %s, is damaged and cannot be used", b.View()))
	}
	b.last, b.loadedAt = found, time.Now()
	return found.generation, found.intact, nil
}

func (*bucket) tidy(context.Context, generation) error { return nil }

func (b *bucket) send(ctx context.Context, newest generation, mirror bool) error {
	files := newest.saves.files()
	err := b.folder.SendStored(ctx, placed(".", only(files, b.last.copies)), linksAmong(files), mirror)
	if errors.Is(err, store.ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		if now, intact, loadErr := b.load(ctx, 0); loadErr == nil && len(intact) < len(now.saves) {
			return errSpoilt
		}
	}
	return err
}

func (b *bucket) clear(ctx context.Context) error { return b.folder.SendStored(ctx, nil, nil, true) }

func (b *bucket) restamp(ctx context.Context, newest generation) error {
	d, next := b.newDraft(newest), b.last
	defer d.close()
	next.generation = newest
	return d.add(ctx, next)
}

func (b *bucket) putAside(ctx context.Context, files []filesync.File) error {
	last, intact, err := b.load(ctx, 0)
	if err != nil {
		return err
	}
	last.saves = intact
	d := b.newDraft(last)
	defer d.close()
	changed, err := d.fetch(ctx, slices.DeleteFunc(slices.Clone(files), func(file filesync.File) bool { return d.copyOf(file) != "" }))
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(slices.Clone(files), func(file filesync.File) bool { return slices.Contains(changed, file.Path) })
	next := b.last
	next.generation, next.aside = last, withLinksFollowed(files, d.copiesOf(files))
	// An earlier attempt's stay, unless one is in the way.
	tops := entries(files)
	for name, entry := range b.last.aside {
		if top, _, _ := strings.Cut(name, "/"); tops[top] == nil {
			next.aside[name] = entry
		}
	}
	if maps.EqualFunc(next.aside, b.last.aside, func(x, y store.Entry) bool { return x.Content == y.Content }) {
		return nil
	}
	return d.add(ctx, next)
}

type bucketDraft struct {
	bucket  *bucket
	last    generation
	copyOf  func(filesync.File) string
	fetched map[string]store.Entry
	upload  *artifact.Upload // nil until it is needed
	// discard, unless nil, frees an upload whose files have all arrived, and none has been used.
	discard func()
}

func (b *bucket) draft(last generation) draft { return b.newDraft(last) }

func (b *bucket) newDraft(last generation) *bucketDraft {
	return &bucketDraft{bucket: b, last: last, copyOf: copiesAmong(last.saves)}
}

func (d *bucketDraft) begin(ctx context.Context) (err error) {
	d.bucket.loadedAt = time.Time{}
	if d.upload == nil {
		d.upload, err = d.bucket.begin(ctx)
	}
	return err
}

func (d *bucketDraft) fetch(ctx context.Context, files []filesync.File) ([]string, error) {
	if files = slices.DeleteFunc(slices.Clone(files), isLink); len(files) == 0 {
		return nil, nil
	}
	if err := d.begin(ctx); err != nil {
		return nil, err
	}
	tree, changed, err := d.bucket.folder.Receive(ctx, d.upload, files)
	if err != nil {
		return nil, err
	}
	d.fetched = byPath(tree)
	d.discard = func() { _ = d.upload.Abort(ctx) } // else the next draft goes on with it
	// What is not there must never count, whatever was reported.
	for _, file := range files {
		if entry, found := d.fetched[file.Path]; !found || entry.Size < file.Size || entry.Size > file.Size && !file.Log {
			changed = append(changed, file.Path)
		}
	}
	return changed, nil
}

func (d *bucketDraft) entry(file filesync.File) store.Entry {
	if path := d.copyOf(file); path != "" {
		return d.bucket.last.copies[path]
	}
	return d.fetched[file.Path]
}

func (d *bucketDraft) copiesOf(files []filesync.File) map[string]store.Entry {
	copies := make(map[string]store.Entry, len(files))
	for _, file := range files {
		copies[file.Path] = d.entry(file)
	}
	return copies
}

func (d *bucketDraft) read(ctx context.Context, file filesync.File) (string, error) {
	entry := d.entry(file)
	if text, known := d.bucket.texts[entry.Content]; known {
		return text, nil
	}
	text, err := io.ReadAll(d.bucket.Artifacts.OpenFile(ctx, entry))
	if err != nil {
		d.discard, d.bucket.loadedAt = nil, time.Time{}
		return "", err
	}
	if d.bucket.texts == nil || len(d.bucket.texts) >= mostTexts {
		d.bucket.texts = map[store.Hash]string{}
	}
	d.bucket.texts[entry.Content] = string(text)
	return string(text), nil
}

func (d *bucketDraft) commit(ctx context.Context, content saves) error {
	next := d.bucket.last
	next.generation = generation{saves: content, rewritten: rewrittenBy(content, d.last)}
	next.copies = d.copiesOf(content.files())
	return d.add(ctx, next)
}

func (d *bucketDraft) add(ctx context.Context, next Stored) error {
	d.discard = nil
	if err := d.begin(ctx); err != nil {
		return err
	}
	return d.bucket.commit(ctx, d.upload, next)
}

func (d *bucketDraft) close() {
	if d.discard != nil {
		d.discard()
	} else if d.upload != nil {
		d.upload.Close()
	}
}
