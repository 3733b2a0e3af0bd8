package runner

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

func randomSuffix() string { return "-" + strings.ToLower(rand.Text()[:8]) }

// idOfBucketName takes the suffix off.
func idOfBucketName(name string) string { return name[:max(strings.LastIndexByte(name, '-'), 0)] }

// checkBucket finds out before money is spent whether the client's bucket can be written.
func (r *Runner) checkBucket(ctx context.Context) error {
	blobs, probe := r.Artifacts.Blobs(), "probe"+randomSuffix()
	if err := blobs.Put(ctx, probe, nil); err != nil {
		return errs.Errorf("{Config.Store} cannot take the outputs: %w", err)
	}
	_ = blobs.Delete(ctx, probe) // keys that cannot delete can still add
	return nil
}

// OutputPlaces says where a run's outputs and checkpoint are: in a local folder, and in its bucket. "" means not there.
func OutputPlaces(record *runstore.Record) (dir, stored string) {
	if plan := record.Plan; plan.Bucket.Location == "" || plan.OutputRoot != "" || record.OutputsLocal || record.CheckpointLocal {
		dir = plan.OutputDir
	}
	if record.InBucket {
		stored = storedPlace(record.ID)
	}
	return dir, stored
}

// keepOutputs puts the outputs in the run's bucket, or else in its OutputDir.
func (c collector) keepOutputs(ctx context.Context) (missing []string, _ error) {
	plan := c.record.Plan
	if plan.Bucket.Location == "" || len(plan.Outputs) == 0 {
		return c.fetchAndNoteOutputs(ctx)
	}
	missing, err := c.storeOutputs(ctx)
	if err == nil {
		c.record.OutputsLocal = false
		return missing, nil
	}
	if !c.worthFetching(ctx, err) {
		return nil, err
	}
	c.emit(event.Warning, "%s could not put its outputs in %s, and fetches them to %s instead: %v", c.title(), plan.Bucket.Location, plan.OutputDir, err)
	missing, err = c.fetchAndNoteOutputs(ctx)
	// A part of them must not hide all that an earlier collection has stored.
	c.record.OutputsLocal = c.record.OutputsLocal || err == nil || !c.record.InBucket
	return missing, err
}

// worthFetching reports whether files that did not reach the bucket may reach this computer.
func (c collector) worthFetching(ctx context.Context, err error) bool {
	return ctx.Err() == nil && !errors.Is(err, errs.ErrConnectionLost) && !errors.Is(err, filesync.ErrChanged) && c.machine.Err() == nil && !c.lock.Lost()
}

func (c collector) storeOutputs(ctx context.Context) (missing []string, _ error) {
	sink, err := c.openBucket(ctx, "outputs")
	if err != nil {
		return nil, err
	}
	defer sink.upload.Close()
	if missing, err = c.fetchOutputsInto(ctx, sink); err == nil {
		return missing, c.commit(ctx, sink)
	}
	if len(sink.entries) > 0 && !c.record.InBucket && ctx.Err() == nil && EndOf(ctx, c.machine) != nil {
		// The outputs that arrived whole are all that is left.
		err = errors.Join(err, c.commit(ctx, sink))
	}
	return nil, err
}

// storeRescued adds files of the working folder to the outputs in the bucket.
func (c collector) storeRescued(ctx context.Context, files []filesync.File) (changed []string, _ error) {
	sink, err := c.openBucket(ctx, "rescued")
	if err != nil {
		return nil, err
	}
	defer sink.upload.Close()
	_, outputs, err := readNewest(ctx, sink.artifacts, sink.upload.Name())
	if err == nil {
		outputs, err = sink.upload.AddStored(ctx, outputs)
	}
	if err != nil && !errors.Is(err, errs.ErrNotFound) {
		return nil, err
	}
	rescued, changed, err := sink.receive(ctx, sink.upload, sink.work.path("."), files)
	if err != nil {
		return nil, err
	}
	sink.add(".", outputs.Tree)
	sink.add(rescueFolder(c.id), rescued)
	return changed, c.commit(ctx, sink)
}

// openBucket continues the upload of a collection that was interrupted.
func (c collector) openBucket(ctx context.Context, purpose string) (*bucketSink, error) {
	bucket, err := c.runner.bucketOf(c.record.Plan)
	if err != nil {
		return nil, err
	}
	upload, err := bucket.Begin(ctx, artifact.Name{Kind: artifact.Outputs, Name: c.record.Plan.Bucket.Name}, purpose)
	if err != nil {
		return nil, err
	}
	notice := func(text errs.Text) { c.emit(event.Notice, "%s: %v", c.title(), text) }
	return &bucketSink{
		transfer: transfer{machine: c.machine, artifacts: bucket, notice: notice, announce: true},
		work:     c.workspace(), upload: upload, entries: map[string]store.Entry{},
	}, nil
}

// commit replaces what an earlier collection or attempt has stored.
func (c collector) commit(ctx context.Context, sink *bucketSink) error {
	earlier, err := sink.artifacts.Versions(ctx, sink.upload.Name())
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	if len(sink.entries) == 0 && len(earlier) == 0 {
		_ = sink.upload.Abort(ctx) // else it expires
		return nil
	}
	if _, err := sink.upload.Commit(ctx, sink.contents(), c.Origin()); err != nil {
		return err
	}
	c.record.InBucket = c.record.InBucket || len(sink.entries) > 0
	c.saveOrWarn()                             // should this collection fail, the next must not replace them with a part
	_ = sink.artifacts.Delete(ctx, earlier...) // readers take the newest
	return nil
}

// storedFiles is what the run has in its bucket. The Store is nil without one, or if the run names no files.
func (d *driver) storedFiles(ctx context.Context, kinds ...artifact.Kind) (stored StoredRun, err error) {
	if !d.record.Plan.HasOutputs() {
		return stored, nil
	}
	stored.Name = d.record.Plan.Bucket.Name
	if stored.Store, err = d.runner.bucketOf(d.record.Plan); stored.Store == nil {
		return stored, err
	}
	err = stored.read(ctx, kinds...)
	return stored, err
}

// noteBucket records whether the bucket has files of a released run, and tells other clients what the run has cost.
func (d *driver) noteBucket(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	stored, err := d.storedFiles(ctx, kindsOf(&d.record)...)
	if stored.Store == nil {
		return
	}
	if err != nil {
		d.record.InBucket = d.record.InBucket || leftInBucket(&d.record) && len(d.record.Saved) > 0
	} else {
		d.record.InBucket = len(stored.Contents.Tree) > 0
		err = d.noteOrigin(ctx, stored)
	}
	if err != nil && d.record.InBucket {
		d.emit(event.Notice, "%s could not note its final cost in %s, so other computers see an earlier figure: %v", d.title(), stored.Store.Location(), err)
	}
}

func (d *driver) noteOrigin(ctx context.Context, stored StoredRun) error {
	origin := d.Origin()
	origin.Spent = d.record.Spent // which is not published yet
	text, err := json.Marshal(origin)
	for _, version := range stored.Versions {
		if err == nil {
			err = stored.Store.AddNote(ctx, version, originNote, text)
		}
	}
	return err
}

// downloadStored brings a released run's files from its bucket, if RunSpec.OutputDir was given. It resumes.
func (d *driver) downloadStored(ctx context.Context) error {
	plan := d.record.Plan
	if plan.OutputRoot == "" || !d.record.InBucket {
		return nil
	}
	if d.how.Owns {
		ctx = context.WithoutCancel(ctx) // its end stops the command, and the outputs are still wanted
	}
	var problems error
	for _, kind := range kindsOf(&d.record) {
		stored, err := d.storedFiles(ctx, kind)
		switch {
		case err != nil || len(stored.Contents.Tree) == 0:
		case kind == artifact.Checkpoint:
			err = d.downloadCheckpoint(ctx, stored)
		default:
			err = d.download(ctx, stored.Store, stored.Contents, plan.OutputDir)
		}
		problems = errors.Join(problems, err)
	}
	if problems == nil {
		return nil
	}
	return errs.Errorf("the outputs are in %s as %s, but could not be brought to %s: %w", plan.Bucket.Location, storedPlace(d.id), plan.OutputDir, problems).
		Hint("fetch them with `gpudev storage get %s DIR` or {Client.GetStorage}", storedPlace(d.id))
}

func (d *driver) download(ctx context.Context, bucket *artifact.Store, contents artifact.Contents, dir string) error {
	// Otherwise the files would grow beside it, which may be among the code.
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return bucket.Download(ctx, contents, dir, artifact.DownloadOptions{Overwrite: true})
}

// downloadCheckpoint shows the saves as a local copy does, which moves those of other runs aside.
func (d *driver) downloadCheckpoint(ctx context.Context, stored StoredRun) error {
	plan := d.record.Plan
	saves, _ := stored.Contents.Sub(plan.Checkpoint)
	doubted := slices.DeleteFunc(slices.Clone(stored.Contents.Tree), func(entry store.Entry) bool { return inside(plan.Checkpoint, entry.Path) != "" })
	if len(doubted) > 0 {
		if err := d.download(ctx, stored.Store, artifact.Contents{Tree: doubted}, plan.OutputDir); err != nil {
			return err
		}
	}
	generations := d.generations()
	if !generations.Exist() && len(saves.Tree) > 0 {
		if err := d.adoptStoredSaves(ctx); err != nil {
			return err
		}
	}
	if _, err := generations.Show(); err != nil {
		return err
	}
	_ = generations.Remove() // it only takes up names, since the view shares its files
	return nil
}

// adoptStoredSaves keeps a link such as "latest" a link, so that its save is fetched once.
func (d *driver) adoptStoredSaves(ctx context.Context) error {
	versions, err := d.versions()
	if err != nil {
		return err
	}
	newest, err := versions.Newest(ctx)
	if err != nil {
		return err
	}
	if _, spoilt := newest.Files(); len(spoilt) > 0 {
		return errs.Errorf("the stored copy of %.200q %w", spoilt[0], store.ErrDamaged)
	}
	return d.generations().AdoptStored(ctx, newest)
}
