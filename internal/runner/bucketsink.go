package runner

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

const (
	// writerWait is how long an output may go on being written, as in a download.
	writerWait = 15 * time.Second
	// mostSkipsNamed bounds the notices about one output.
	mostSkipsNamed = 5
)

// bucketSink is the outputSink that has the machine send to a bucket.
type bucketSink struct {
	transfer
	work    workspace
	upload  *artifact.Upload
	entries map[string]store.Entry // by their paths from the working folder
}

func (s *bucketSink) add(folder string, tree store.Tree) {
	for _, entry := range tree {
		if entry.Path = path.Join(folder, entry.Path); entry.Path != "." {
			s.entries[entry.Path] = entry
		}
	}
}

func (s *bucketSink) contents() artifact.Contents {
	return artifact.Contents{Tree: slices.Collect(maps.Values(s.entries))}
}

func (s *bucketSink) take(ctx context.Context, name string, options filesync.Options) (matched bool, err error) {
	// A pass may have been slow for its size, so one more follows it in any case.
	for start, tries := time.Now(), 1; ; tries++ {
		matched, err = s.takeOnce(ctx, name, options)
		if !errors.Is(err, filesync.ErrChanged) || tries > 1 && time.Since(start) > writerWait {
			return matched, err
		}
		if !wait.Sleep(ctx, wait.Backoff(start, time.Second), nil) {
			return false, ctx.Err()
		}
	}
}

func (s *bucketSink) takeOnce(ctx context.Context, name string, options filesync.Options) (matched bool, _ error) {
	folder := name
	listing, err := s.machine.ListFiles(ctx, s.work.path(folder), options)
	if errors.Is(err, errs.ErrInvalid) && options.Select == "" && name != "." {
		folder = path.Dir(name) // only a folder can be listed
		listing, err = s.listOnly(ctx, folder, path.Base(name))
		if err == nil && len(listing.Files) == 0 {
			err = errs.Invalid("%s is neither a file nor a folder", name)
		}
	}
	if err == nil {
		err = s.followOutward(ctx, folder, &listing)
	}
	if err != nil {
		return false, err
	}
	tree, err := s.receiveSteady(ctx, folder, listing.Files)
	if err != nil {
		return false, err
	}
	tree, skipped, err := followLinks(append(tree, folderEntries(listing.Folders)...), listing.Files, mostLinked)
	if err != nil {
		return false, errs.About(name, err)
	}
	s.sayWhatIsSkipped(folder, append(listing.Skipped, skipped...))
	matched = len(listing.Files)+len(listing.Folders) > 0
	if matched || options.Select == "" {
		s.add(folder, append(tree, folderEntries([]string{"."})...))
	}
	return matched, nil
}

// listOnly lists one path of a folder. If that is a link, it is followed.
func (s *bucketSink) listOnly(ctx context.Context, folder, name string) (filesync.Listing, error) {
	listing, err := s.machine.ListFiles(ctx, s.work.path(folder), filesync.Options{FollowLinks: true, Select: LiteralPattern(name)[1:]})
	listing.Files = slices.DeleteFunc(listing.Files, func(file filesync.File) bool { return inside(name, file.Path) == "" })
	return listing, err
}

// followOutward replaces each link to something that is not listed, such as the checkpoint, with what it leads to.
func (s *bucketSink) followOutward(ctx context.Context, folder string, listing *filesync.Listing) error {
	for _, link := range outwardLinks(*listing) {
		target, err := s.listOnly(ctx, folder, link)
		if err != nil {
			return err
		}
		listing.Files = append(slices.DeleteFunc(listing.Files, func(file filesync.File) bool { return file.Path == link }), target.Files...)
		listing.Folders, listing.Skipped = append(listing.Folders, target.Folders...), append(listing.Skipped, target.Skipped...)
	}
	return nil
}

// receiveSteady fails with filesync.ErrChanged for a file that is being written, unless that is a log.
func (s *bucketSink) receiveSteady(ctx context.Context, folder string, files []filesync.File) (tree store.Tree, _ error) {
	var wanted []filesync.File
	for _, file := range files {
		file.Log = filesync.IsLog(file.Path)
		switch sent, found := s.entries[path.Join(folder, file.Path)]; {
		case file.Link != "":
		case file.Open && !file.Log:
			return nil, errs.Errorf("%q %w: it is open for writing", path.Join(folder, file.Path), filesync.ErrChanged)
		case found && sent.Mode.IsRegular() && sent.Size == file.Size && sent.ModTime == file.Modified:
			sent.Path = file.Path // another output names it too
			tree = append(tree, sent)
		default:
			wanted = append(wanted, file)
		}
	}
	if len(wanted) == 0 {
		return tree, nil
	}
	received, changed, err := s.receive(ctx, s.upload, s.work.path(folder), wanted)
	if err == nil && len(changed) > 0 {
		err = errs.Errorf("%q %w", path.Join(folder, changed[0]), filesync.ErrChanged)
	}
	return append(tree, received...), err
}

func (s *bucketSink) sayWhatIsSkipped(folder string, skipped []filesync.Skip) {
	for _, skip := range skipped[:min(len(skipped), mostSkipsNamed)] {
		s.notice(errs.Sprintf("skipped %q: %s", path.Join(folder, skip.Path), skip.Reason))
	}
	if more := len(skipped) - mostSkipsNamed; more > 0 {
		s.notice(errs.Sprintf("skipped %d more in %q", more, folder))
	}
}

func folderEntries(folders []string) (tree store.Tree) {
	for _, folder := range folders {
		tree = append(tree, store.Entry{Path: folder, Mode: fs.ModeDir | 0o755})
	}
	return tree
}
