package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/pyjson"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/runner/staging"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

// stagedRuns lists the runs whose machines have left files that are not versions yet.
func stagedRuns(ctx context.Context, bucket *artifact.Store) (names []string, _ error) {
	areas, err := staging.List(ctx, bucket.Blobs(), "")
	for _, area := range areas {
		if !area.Confirmed || area.Adopted || artifact.CheckName(artifact.Name{Kind: artifact.Outputs, Name: area.Name()}) != nil {
			continue
		}
		// Adopting it reports a marker that cannot be read.
		if marker, err := area.Marker(ctx); err == nil && (len(marker.Outputs) > 0 || marker.Checkpoint != "") || err != nil && !errors.Is(err, fs.ErrNotExist) {
			names = append(names, area.Name())
		}
	}
	return slices.Compact(names), err
}

// adoptStaged makes versions of what a run's machine has staged and confirmed, if anything. Any number of clients may.
func adoptStaged(ctx context.Context, bucket *artifact.Store, name string) error {
	areas, err := staging.List(ctx, bucket.Blobs(), name)
	for _, area := range areas {
		if err == nil && area.Confirmed && !area.Adopted {
			err = adoptArea(ctx, bucket, area)
		}
	}
	return errs.About("take up what "+idOfBucketName(name)+" has staged", err)
}

func adoptArea(ctx context.Context, bucket *artifact.Store, area staging.State) error {
	left, err := area.Read(ctx)
	if err != nil {
		return unlessOvertaken(ctx, area.Area, err)
	}
	files := stagedFiles{bucket, area.Area, left}
	origin, err := files.origin(ctx, area.Took)
	if err != nil {
		return unlessOvertaken(ctx, area.Area, err)
	}
	return files.adopt(ctx, origin, nil)
}

// unlessOvertaken drops an error that came of another client's adopting or clearing the area meanwhile.
func unlessOvertaken(ctx context.Context, area staging.Area, err error) error {
	if err == nil {
		return nil
	}
	if now, lookErr := area.State(ctx); lookErr == nil && (now.Adopted || !now.Confirmed) {
		return nil
	}
	return err
}

// dropStaged removes what a run's machine has confirmed. One that is still at work keeps its area.
func dropStaged(ctx context.Context, bucket *artifact.Store, name string) error {
	areas, err := staging.List(ctx, bucket.Blobs(), name)
	for _, area := range areas {
		if area.Confirmed || area.Adopted {
			err = errors.Join(err, area.Clear(ctx))
		}
	}
	return err
}

// stagedFiles is a confirmed area, once its manifest has been read.
type stagedFiles struct {
	bucket *artifact.Store
	area   staging.Area
	*staging.Left
}

// origin is for a client without the run's record. The cost is the price for the time, until the run's own client notes the bill.
func (s stagedFiles) origin(ctx context.Context, took time.Duration) (*artifact.Origin, error) {
	dir, err := os.MkdirTemp("", "gpudev-staged-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	files := runstore.Files{Dir: dir}
	if err := s.copyTo(ctx, newOutput(files, 1), runscript.Metrics); err != nil {
		return nil, err
	}
	value, _ := os.ReadFile(files.Result()) // it is absent unless the command wrote it
	result := Result{Value: pyjson.Value(value)}
	if result.Metrics, _, err = (MetricFiles{files, 1}).Read(MaxMetricsSize); err != nil {
		return nil, err
	}
	origin := s.Marker.Origin
	origin.Spent += money.Rate{Hourly: s.Marker.Hourly}.Cost(took)
	origin.Metrics = finiteMetrics(result)
	return &origin, nil
}

func (s stagedFiles) adopt(ctx context.Context, origin *artifact.Origin, notify event.Listener) error {
	outcome := exitOf(s.Left, "")
	outcome.Exited = !s.Status.AtLimit
	origin.Failure = failureOf(outcome)
	err := s.adoptOutputs(ctx, origin)
	if marker := s.Marker; err == nil && marker.Checkpoint != "" {
		versions := checkpoint.Versions{
			Artifacts: s.bucket, Name: s.area.Name(), Checkpoint: marker.Checkpoint, RunID: marker.Origin.Run,
			Origin: func() *artifact.Origin { return origin }, Notify: notify,
		}
		_, err = versions.Finish(ctx, s.Saves, s.Checkpoint, endingOf(s.Status), marker.CheckpointEvery)
	}
	if err == nil {
		return s.area.MarkAdopted(ctx, s.Left)
	}
	return unlessOvertaken(ctx, s.area, err)
}

// outputs leaves out whatever the run did not name, since the manifest is the machine's word.
func (s stagedFiles) outputs() (store.Tree, error) {
	marker := s.Marker
	entries := slices.DeleteFunc(slices.Clone(s.Outputs), func(entry store.Entry) bool {
		_, saved := cutFolder(entry.Path, marker.Checkpoint)
		return saved || !slices.ContainsFunc(marker.Outputs, func(output string) bool { return takesIn(output, entry.Path) })
	})
	if len(s.Missing) > 0 && len(s.Rescued) > 0 {
		rescued := artifact.Contents{Tree: s.Rescued}.Under(rescueFolder(marker.Origin.Run))
		entries = artifact.Merge(artifact.Contents{Tree: entries}, rescued).Tree
	}
	tree, err := direct.WithFolders(entries)
	if err != nil {
		return nil, errs.Errorf("the list of its outputs %w: %v", store.ErrDamaged, err)
	}
	return tree, nil
}

// takesIn splits an output as it was split for the machine.
func takesIn(output, name string) bool {
	folder, pattern := splitPattern(output)
	rest, under := cutFolder(name, path.Clean(folder))
	return under && filesync.Selects(pattern, rest)
}

// cutFolder is inside for a machine's paths, which need not be valid on this computer.
func cutFolder(name, folder string) (rest string, under bool) {
	if folder == "." {
		return name, true
	}
	return strings.CutPrefix(name+"/", folder+"/")
}

func (s stagedFiles) adoptOutputs(ctx context.Context, origin *artifact.Origin) error {
	name := artifact.Name{Kind: artifact.Outputs, Name: s.area.Name()}
	tree, err := s.outputs()
	if err != nil {
		return err
	}
	versions, err := s.bucket.Versions(ctx, name)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	// Only those of earlier attempts are deleted, so clients that adopt at once take nothing from each other.
	earlier := slices.DeleteFunc(slices.Clone(versions), func(v artifact.Version) bool { return v.CreatedAt.After(s.Marker.CreatedAt) || v.Digest == tree.ID() })
	if len(versions) > 0 && versions[len(versions)-1].Digest == tree.ID() || len(versions)+len(tree) == 0 {
		return nil
	}
	upload, err := s.bucket.Begin(ctx, name, s.area.Prefix)
	if err != nil {
		return err
	}
	defer upload.Close()
	contents, err := upload.AddStored(ctx, artifact.Contents{Tree: tree})
	if now, lookErr := s.area.State(ctx); lookErr == nil && (now.Adopted || !now.Confirmed) {
		_ = upload.Abort(ctx) // else it expires
		return nil
	}
	if err == nil {
		_, err = upload.Commit(ctx, contents, origin)
	}
	if err == nil {
		_ = s.bucket.Delete(ctx, earlier...) // readers take the newest
	}
	return err
}
