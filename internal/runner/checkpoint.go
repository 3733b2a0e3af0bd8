package runner

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	// A file that is closed between two writes shows only by its age.
	longestSettling = time.Second
	// deathWindow is how shortly before a command's death a write counts as cut off by it.
	deathWindow = 2 * time.Second
)

// checkpoint moves a run's checkpoint between a machine and its local copy.
type checkpoint struct {
	name   string // under the working folder; "": the run has none
	run    *Run
	work   workspace
	record *runstore.Record
	save   func()
}

func (d *driver) checkpoint() checkpoint {
	return checkpoint{name: d.record.Plan.Checkpoint, run: d.Run, work: d.workspace(), record: &d.record, save: d.saveOrWarn}
}

func (c checkpoint) copy(ctx context.Context, to string, options filesync.Options) (unsettled int, err error) {
	result, _, err := c.work.fetch(ctx, c.name, to, sandbox.TransferOptions{Options: options, Quiet: true})
	return result.Unsettled, err
}

// checkpointCopier copies the checkpoint of a command that is running.
type checkpointCopier struct {
	checkpoint
	unsettledRounds int
}

func (c *checkpointCopier) round(ctx context.Context) error {
	if c.name == "" {
		return nil
	}
	// A file that is rewritten all the time would never be old enough, so the wait shrinks.
	age := min(c.record.Plan.CheckpointEvery/10, longestSettling) >> min(2*c.unsettledRounds, 30)
	unsettled, err := c.copy(ctx, checkpointCopy(c.record.Plan), filesync.Options{Settled: true, SettledFor: age, Verify: c.verifyRunning})
	if errors.Is(err, errCommandOver) {
		return nil
	}
	c.unsettledRounds++
	if unsettled == 0 {
		c.unsettledRounds = 0
	}
	return err
}

var errCommandOver = errors.New("the command is over")

// verifyRunning leaves a command's last files to fetchLast, even if the news of its end is late.
func (c checkpoint) verifyRunning(ctx context.Context) error {
	state, err := c.work.machine.Job().State(ctx)
	if err == nil && state != runscript.Running {
		return errCommandOver
	}
	return err
}

// fetchLast trusts every file only after a clean exit.
func (c checkpoint) fetchLast(ctx context.Context, clean bool, endedAt time.Time) error {
	if c.name == "" {
		return nil
	}
	good := checkpointCopy(c.record.Plan)
	if clean {
		_, err := c.copy(ctx, good, filesync.Options{})
		return err
	}
	unsettled, err := c.copy(ctx, good, filesync.Options{Settled: true, SettledBy: endedAt.Add(-deathWindow)})
	if err != nil || unsettled == 0 {
		return err
	}

	// The last writes may be whole or not, so they are fetched beside the good copies.
	doubtful := good + ".unverified-" + c.run.id
	trusted := stampFolder(good)
	for name := range trusted {
		// Links only spare the transfer of what is here already.
		if os.MkdirAll(filepath.Dir(filepath.Join(doubtful, name)), 0o755) == nil {
			_ = os.Link(filepath.Join(good, name), filepath.Join(doubtful, name))
		}
	}
	if _, err := c.copy(ctx, doubtful, filesync.Options{}); err != nil {
		return err
	}
	c.distrust(doubtful, trusted)
	if err := mergeNewFiles(doubtful, good); err != nil {
		return err
	}
	if _, err := os.Stat(doubtful); err == nil {
		c.run.emit(event.Notice, "%s was writing its checkpoint as it ended. The last good files are in %s, and the newer ones in %s", c.run.title(), good, doubtful)
	}
	return nil
}

// distrust keeps the doubtful files that are about to join the good ones from ever being restored.
func (c checkpoint) distrust(doubtful string, trusted map[string]runstore.Stamp) {
	stale := map[string]runstore.Stamp{} // a new map, since the published record shares the old one
	maps.Copy(stale, c.record.Stale)
	for name, stamp := range stampFolder(doubtful) {
		if _, found := trusted[name]; !found {
			stale[name] = stamp
		}
	}
	c.record.Stale = stale
	c.save()
}
