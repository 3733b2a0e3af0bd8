package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// TransferOptions adjust one transfer.
type TransferOptions struct {
	filesync.Options
	Quiet bool // no events
}

// direction is one way of copying.
type direction struct {
	verb             string
	fromSide, toSide string
	copy             func(*filesync.Syncer, context.Context, string, string, filesync.Options) (filesync.Result, error)
}

// Upload copies a local file or folder to the sandbox.
func (s *Sandbox) Upload(ctx context.Context, local, remote string, options TransferOptions) (filesync.Result, error) {
	return s.transfer(ctx, direction{"upload", "local", "remote", (*filesync.Syncer).Upload}, local, remote, options)
}

// UploadStored is Upload for a list of files. name stands for it in events.
func (s *Sandbox) UploadStored(ctx context.Context, name, remote string, files []filesync.Stored) error {
	return s.uploadStored(ctx, name, remote, files, filesync.Options{})
}

// MirrorStored is UploadStored, and then deletes all else in the folder.
func (s *Sandbox) MirrorStored(ctx context.Context, name, remote string, files []filesync.Stored) error {
	return s.uploadStored(ctx, name, remote, files, filesync.Options{Mirror: true})
}

func (s *Sandbox) uploadStored(ctx context.Context, name, remote string, files []filesync.Stored, options filesync.Options) error {
	upload := func(syncer *filesync.Syncer, ctx context.Context, from, to string, options filesync.Options) (filesync.Result, error) {
		return syncer.UploadStored(ctx, from, to, files, options)
	}
	_, err := s.transfer(ctx, direction{"upload", "local", "remote", upload}, name, remote, TransferOptions{Options: options})
	return err
}

// Download copies a file or folder from the sandbox.
func (s *Sandbox) Download(ctx context.Context, remote, local string, options TransferOptions) (filesync.Result, error) {
	return s.transfer(ctx, direction{"download", "remote", "local", (*filesync.Syncer).Download}, remote, local, options)
}

// ListFiles describes what a folder of the sandbox holds. It sends no events.
func (s *Sandbox) ListFiles(ctx context.Context, remote string, options filesync.Options) (listing filesync.Listing, err error) {
	if err := filesync.CheckPath("remote", remote); err != nil {
		return listing, err
	}
	err = s.do(ctx, func(op *operation) (err error) {
		listing, err = op.files.List(op.ctx, remote, options)
		return errs.About("list "+remote, err)
	})
	return listing, err
}

// Fetch copies listed versions of files, and names those that it left out since they had changed. It sends no events.
func (s *Sandbox) Fetch(ctx context.Context, remote, local string, files []filesync.File) (changed []string, err error) {
	if err := cmp.Or(filesync.CheckPath("remote", remote), filesync.CheckPath("local", local)); err != nil {
		return nil, err
	}
	err = s.do(ctx, func(op *operation) (err error) {
		changed, _, err = op.files.Fetch(op.ctx, remote, local, files)
		return errs.About("download "+remote+" to "+local, err)
	})
	return changed, err
}

// Locate returns the absolute path that a transfer would take a remote one for.
func (s *Sandbox) Locate(ctx context.Context, remote string) (path string, err error) {
	if err := filesync.CheckPath("remote", remote); err != nil {
		return "", err
	}
	err = s.do(ctx, func(op *operation) (err error) {
		path, err = op.files.Locate(op.ctx, remote)
		return err
	})
	return path, err
}

// ReadFile returns a file of the sandbox.
func (s *Sandbox) ReadFile(ctx context.Context, name string) (data []byte, err error) {
	if err := filesync.CheckPath("remote", name); err != nil {
		return nil, err
	}
	err = s.do(ctx, func(op *operation) (err error) {
		data, err = op.files.ReadFile(op.ctx, name)
		return errs.About("read "+name, err)
	})
	return data, err
}

// WriteFile replaces a file of the sandbox.
func (s *Sandbox) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	if err := filesync.CheckPath("remote", name); err != nil {
		return err
	}
	return s.do(ctx, func(op *operation) error {
		return errs.About("write "+name, op.files.WriteFile(op.ctx, name, data, perm))
	})
}

func (s *Sandbox) transfer(ctx context.Context, way direction, from, to string, options TransferOptions) (result filesync.Result, err error) {
	if err := cmp.Or(filesync.CheckPath(way.fromSide, from), filesync.CheckPath(way.toSide, to)); err != nil {
		return result, err
	}
	work := func(progress func(done, total int64)) (result filesync.Result, err error) {
		options.Progress = progress
		err = s.do(ctx, func(op *operation) (err error) {
			result, err = way.copy(op.files, op.ctx, from, to, options.Options)
			return errs.About(way.verb+" "+from+" to "+to, err)
		})
		return result, err
	}
	if options.Quiet {
		return work(options.Progress)
	}
	return s.Track(from, to, work)
}

// Copy does the work of a transfer. It never makes two calls of progress at once.
type Copy func(progress func(done, total int64)) (filesync.Result, error)

// Track sends the events of a transfer while it is made.
func (s *Sandbox) Track(from, to string, work Copy) (filesync.Result, error) {
	last := event.Event{Kind: event.Transfer, Path: from + " → " + to}
	result, err := work(func(done, total int64) {
		last.Bytes, last.TotalBytes = done, total
		s.emit(last)
	})
	s.announceSkipped(from, result.Skipped)
	last.Done = true
	if err == nil {
		last.Bytes, last.Message = last.TotalBytes, errs.Plain(last.Path+": "+summary(result))
	} else {
		last.Message = errs.Plain(last.Path + ": stopped after " + summary(result))
	}
	if err == nil || last.TotalBytes > 0 {
		s.emit(last)
		s.manager.group.FlushEvents()
	}
	return result, err
}

func summary(result filesync.Result) string {
	noun := "files"
	if result.Files == 1 {
		noun = "file"
	}
	text := fmt.Sprintf("%d %s, %s", result.Files, noun, human.Bytes(result.Bytes))
	if result.Unchanged > 0 {
		text += fmt.Sprintf(", %d unchanged", result.Unchanged)
	}
	return text
}

func (s *Sandbox) announceSkipped(source string, skipped []filesync.Skip) {
	const most = 5
	for _, skip := range skipped[:min(len(skipped), most)] {
		s.emit(event.Event{Kind: event.Notice, Path: skip.Path, Message: errs.Sprintf("Skipped %q in %s: %s", skip.Path, source, skip.Reason)})
	}
	if more := len(skipped) - most; more > 0 {
		s.emit(event.Event{Kind: event.Notice, Path: source, Message: errs.Sprintf("Skipped %d more in %s; Transfer.Skipped lists them", more, source)})
	}
}
