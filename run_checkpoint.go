package gpudev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	// A file that is closed between two writes shows only by its age.
	longestSettling = time.Second
	// deathWindow is how shortly before a command's death a write counts as cut off by it.
	deathWindow = 2 * time.Second
)

func checkpointCopy(plan runstore.Plan) string { return filepath.Join(plan.OutputDir, plan.Checkpoint) }

// stampCheckpoint lists the files in the local copy of a checkpoint.
func stampCheckpoint(plan runstore.Plan) map[string]runstore.Stamp {
	if plan.Checkpoint == "" {
		return nil
	}
	return stampFolder(checkpointCopy(plan))
}

func stampFolder(dir string) map[string]runstore.Stamp {
	stamps := map[string]runstore.Stamp{}
	// What cannot be read cannot be restored either.
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		// A download that was cut off leaves a part of a file.
		if partial, _ := path.Match(".gpudev-*.part", path.Base(name)); err == nil && !entry.IsDir() && !partial {
			if info, err := entry.Info(); err == nil {
				stamps[name] = runstore.Stamp{Size: info.Size(), ModTime: info.ModTime().UnixNano()}
			}
		}
		return nil
	})
	return stamps
}

// ownCheckpoint lists what a run has saved: an earlier run's files would pass for later steps.
func ownCheckpoint(record *runstore.Record) map[string]runstore.Stamp {
	stamps := stampCheckpoint(record.Plan)
	maps.DeleteFunc(stamps, func(name string, stamp runstore.Stamp) bool { return record.Stale[name] == stamp })
	return stamps
}

// restoreCheckpoint sends each file from the latest run that has saved it: this one, or one that it continues.
func (d *runDriver) restoreCheckpoint(ctx context.Context) error {
	if d.state.Plan.Checkpoint == "" || len(d.state.Attempts) == 0 && len(d.state.Continues) == 0 {
		return nil
	}
	sent := ownCheckpoint(&d.state)
	if err := d.restoreFiles(ctx, checkpointCopy(d.state.Plan), sent); err != nil {
		return err
	}
	for _, id := range slices.Backward(d.state.Continues) {
		if err := d.restoreFrom(ctx, id, sent); err != nil {
			return fmt.Errorf("restore the checkpoint of %s: %w", id, err)
		}
	}
	if len(sent) == 0 {
		d.emit(EventNotice, d.title()+" has saved no checkpoint yet, so none is restored")
	}
	return nil
}

// restoreFrom adds to sent what an ended run has saved, unless it has been written over since, as by another sweep.
func (d *runDriver) restoreFrom(ctx context.Context, id string, sent map[string]runstore.Stamp) error {
	folder, valid := d.client.runs().Folder(id)
	earlier, err := folder.Load()
	if !valid || errors.Is(err, fs.ErrNotExist) {
		return nil // deleting its folder is the way to forget a run
	}
	if err != nil {
		return err
	}
	dir, present := checkpointCopy(earlier.Plan), stampCheckpoint(earlier.Plan)
	files, lost := map[string]runstore.Stamp{}, 0
	for name, stamp := range earlier.Saved {
		switch _, superseded := sent[name]; {
		case superseded:
		case present[name] == stamp:
			files[name] = stamp
		default:
			lost++
		}
	}
	if lost > 0 {
		d.emit(EventWarning, fmt.Sprintf("%s goes without %d of the files that %s saved in %s: they have been changed or removed", d.title(), lost, id, dir))
	}
	if len(files) > 0 {
		d.emit(EventRun, fmt.Sprintf("%s goes on from the checkpoint of %s", d.title(), id))
	}
	maps.Copy(sent, files)
	return d.restoreFiles(ctx, dir, files)
}

// restoreFiles sends no folder but those that hold the files, since an empty "step-900" passes for a checkpoint too.
func (d *runDriver) restoreFiles(ctx context.Context, dir string, files map[string]runstore.Stamp) error {
	if len(files) == 0 {
		return nil
	}
	wanted := map[string]bool{".": true}
	for name := range files {
		for ; !wanted[name]; name = path.Dir(name) {
			wanted[name] = true
		}
	}
	var others []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if wanted[name] {
			return err
		}
		if others = append(others, literalPattern(name)); entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if err == nil {
		_, err = d.sandbox.upload(ctx, dir, d.workPath(d.state.Plan.Checkpoint), Exclude(others...))
	}
	return err
}

// checkpointCopier copies the checkpoint of a command that is running.
type checkpointCopier struct {
	*runDriver
	unsettledRounds int
}

func (c *checkpointCopier) round(ctx context.Context) error {
	if c.state.Plan.Checkpoint == "" {
		return nil
	}
	// A file that is rewritten all the time would never be old enough, so the wait shrinks.
	age := min(c.state.Plan.CheckpointEvery/10, longestSettling) >> min(2*c.unsettledRounds, 30)
	unsettled, err := c.copyCheckpoint(ctx, checkpointCopy(c.state.Plan), settled(age, c.vouch))
	if errors.Is(err, errCommandOver) {
		return nil
	}
	if c.unsettledRounds++; unsettled == 0 {
		c.unsettledRounds = 0
	}
	return err
}

var errCommandOver = errors.New("the command is over")

// vouch leaves a command's last files to fetchLastCheckpoint, though the news of its end be late.
func (c *checkpointCopier) vouch(ctx context.Context) error {
	state, err := c.ask(ctx, runscript.State)
	if err == nil && state != runscript.Running {
		return errCommandOver
	}
	return err
}

func (d *runDriver) copyCheckpoint(ctx context.Context, to string, options ...TransferOption) (unsettled int, err error) {
	name := d.state.Plan.Checkpoint
	result, err := d.sandbox.download(ctx, d.workPath(name), to, append(options, quiet(), durable())...)
	if d.isAbsent(ctx, name, err) {
		return 0, nil
	}
	return result.Unsettled, err
}

// fetchLastCheckpoint trusts every file only after a clean exit.
func (d *runDriver) fetchLastCheckpoint(ctx context.Context, clean bool, endedAt time.Time) error {
	if d.state.Plan.Checkpoint == "" {
		return nil
	}
	good := checkpointCopy(d.state.Plan)
	if clean {
		_, err := d.copyCheckpoint(ctx, good)
		return err
	}
	unsettled, err := d.copyCheckpoint(ctx, good, settledBy(endedAt.Add(-deathWindow)))
	if err != nil || unsettled == 0 {
		return err
	}

	// The last writes may be whole or not, so they are fetched beside the good copies.
	doubtful := good + ".unverified-" + d.ID()
	trusted := stampCheckpoint(d.state.Plan)
	for name := range trusted {
		// Links only spare the transfer of what is here already.
		if os.MkdirAll(filepath.Dir(filepath.Join(doubtful, name)), 0o755) == nil {
			_ = os.Link(filepath.Join(good, name), filepath.Join(doubtful, name))
		}
	}
	if _, err := d.copyCheckpoint(ctx, doubtful); err != nil {
		return err
	}
	d.distrust(doubtful, trusted)
	if err := mergeNewFiles(doubtful, good); err != nil {
		return err
	}
	if _, err := os.Stat(doubtful); err == nil {
		d.emit(EventNotice, fmt.Sprintf("%s was writing its checkpoint as it ended. The last good files are in %s, and the newer ones in %s", d.title(), good, doubtful))
	}
	return nil
}

// distrust keeps the doubtful files that are about to join the good ones from ever being restored.
func (d *runDriver) distrust(doubtful string, trusted map[string]runstore.Stamp) {
	stale := map[string]runstore.Stamp{} // a new map, since the published record shares the old one
	maps.Copy(stale, d.state.Stale)
	for name, stamp := range stampFolder(doubtful) {
		if _, found := trusted[name]; !found {
			stale[name] = stamp
		}
	}
	d.state.Stale = stale
	d.saveOrWarn()
}

// mergeNewFiles moves to good what it lacks, and leaves in doubtful only what would replace something.
func mergeNewFiles(doubtful, good string) error {
	entries, err := os.ReadDir(doubtful)
	if err == nil {
		err = os.MkdirAll(good, 0o755)
	}
	for _, entry := range entries {
		from, to := filepath.Join(doubtful, entry.Name()), filepath.Join(good, entry.Name())
		newer, newerErr := entry.Info()
		older, olderErr := os.Lstat(to)
		switch {
		case errors.Is(olderErr, fs.ErrNotExist):
			err = errors.Join(err, os.Rename(from, to))
		case newerErr != nil || olderErr != nil:
			err = errors.Join(err, newerErr, olderErr)
		case newer.IsDir() && older.IsDir():
			err = errors.Join(err, mergeNewFiles(from, to))
		case newer.Size() == older.Size() && newer.ModTime().Equal(older.ModTime()):
			err = errors.Join(err, os.Remove(from))
		}
	}
	_ = os.Remove(doubtful) // unless something is left
	return err
}
