package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev"
)

type direction string

const (
	up   direction = "up"
	down direction = "down"

	largeSize  = 512 << 20
	narrowSize = 64 << 20
)

var directions = []direction{up, down}

// copier makes one path a copy of another. Both sides share a file system, so
// one source serves both directions.
type copier func(from, to string) error

func transfer(ctx context.Context, sb *gpudev.Sandbox, way direction, from, to string) (err error) {
	if way == up {
		_, err = sb.Upload(ctx, from, to)
	} else {
		_, err = sb.Download(ctx, from, to)
	}
	return err
}

func (r *rig) gpudev(over link, way direction) copier {
	return func(from, to string) error { return transfer(r.ctx, r.sandboxes[over], way, from, to) }
}

func (r *rig) rsync(over link, way direction) copier {
	return func(from, to string) error {
		if info, err := os.Stat(from); err == nil && info.IsDir() {
			from += "/"
		}
		if way == up {
			to = sshHost + ":" + to
		} else {
			from = sshHost + ":" + from
		}
		return r.program("rsync", "-az", "-e", strings.Join(r.sshLine(over), " "), from, to)
	}
}

func (r *rig) newDestination(way direction) string {
	if way == up {
		return r.newPath(r.server.Home)
	}
	return r.newPath(r.dir)
}

// copying times one copy, and compares it with its source.
func (r *rig) copying(c copier, from, to string) (time.Duration, error) {
	took, err := r.settled(timed(func() error { return c(from, to) }))()
	if err != nil {
		return 0, err
	}
	return took, compare(from, to)
}

// firstCopy always copies to a new name.
func (r *rig) firstCopy(c copier, from string, way direction) contender {
	return func() (time.Duration, error) {
		to := r.newDestination(way)
		defer discard(to)
		return r.copying(c, from, to)
	}
}

// discard removes a file. Folders stay until the end, since a file system can
// be slow to create files just after it has deleted many.
func discard(path string) { _ = os.Remove(path) }

// entrants are the copiers of one race: gpudev and rsync on each link, and the tunnel.
func (r *rig) entrants(way direction) []copier {
	return []copier{r.gpudev(far, way), r.rsync(far, way), r.gpudev(near, way), r.rsync(near, way), r.gpudev(tunnelled, way)}
}

func (r *rig) raceEntrants(work string, least float64, contenders []contender) error {
	took, err := race(r.repeats, contenders...)
	if err != nil {
		return err
	}
	r.report.faster(comparison{work, far, took[0], took[1], "`rsync -az`"}, least)
	r.report.faster(comparison{work, near, took[2], took[3], "`rsync -az`"}, 1)
	r.report.throughTunnel(work, took[0], took[4])
	return nil
}

func (r *rig) raceFirstCopies(work, source string, least float64) error {
	if err := r.warm(far, near, tunnelled); err != nil {
		return err
	}
	for _, way := range directions {
		var contenders []contender
		for _, c := range r.entrants(way) {
			contenders = append(contenders, r.firstCopy(c, source, way))
		}
		if err := r.raceEntrants(work+", "+string(way), least, contenders); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) largeFile() error {
	source := r.newPath(r.dir)
	defer discard(source)
	if err := writeRandom(source, largeSize); err != nil {
		return err
	}
	return r.raceFirstCopies("512 MiB of random data", source, 4)
}

func (r *rig) sourceTree() error {
	source := r.newPath(r.dir)
	if _, err := r.writeSources(source, sourceFiles); err != nil {
		return err
	}
	return r.raceFirstCopies("7,000 source files", source, 2)
}

func (r *rig) treeAgain() error {
	source := r.newPath(r.dir)
	files, err := r.writeSources(source, sourceFiles)
	if err = errors.Join(err, r.warm(far, near, tunnelled)); err != nil {
		return err
	}
	for _, way := range directions {
		var unchanged []contender
		for _, c := range r.entrants(way) {
			to := r.newDestination(way)
			if err := c(source, to); err != nil {
				return err
			}
			unchanged = append(unchanged, func() (time.Duration, error) { return r.copying(c, source, to) })
		}
		if err := r.raceEntrants("The tree again, unchanged, "+string(way), 5, unchanged); err != nil {
			return err
		}
		// Each round begins with an edit, which every copy then lacks.
		changed := append([]contender{func() (time.Duration, error) {
			if err := editOnePercent(files); err != nil {
				return 0, err
			}
			return unchanged[0]()
		}}, unchanged[1:]...)
		if err := r.raceEntrants("The tree again, 1% changed, "+string(way), 6, changed); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) lineRate() error {
	source := r.newPath(r.dir)
	defer discard(source)
	if err := errors.Join(writeRandom(source, narrowSize), r.warm(narrow)); err != nil {
		return err
	}
	for _, way := range directions {
		took, err := race(r.repeats, r.firstCopy(r.gpudev(narrow, way), source, way))
		if err != nil {
			return err
		}
		const onTheLine = narrowSize * 8 * time.Second / bitsPerSecond
		r.report.share(comparison{"64 MiB of random data, " + string(way), narrow, took[0], onTheLine, "the line rate"}, 0.9)
	}
	return nil
}

func (r *rig) commandDuringTransfer() error {
	source := r.newPath(r.dir)
	defer discard(source)
	if err := errors.Join(writeRandom(source, narrowSize/2), r.warm(narrow)); err != nil {
		return err
	}
	for _, way := range directions {
		took, err := race(r.repeats, r.commandsBeside(r.firstCopy(r.gpudev(narrow, way), source, way)), inARow(r.execTrue(narrow)))
		if err != nil {
			return err
		}
		r.report.atMost(comparison{"A command during a transfer " + string(way), narrow, took[0], took[1], "an idle link"}, 3)
	}
	return nil
}

// commandsBeside runs commands while a transfer fills the link, and leaves out its start.
func (r *rig) commandsBeside(bulk contender) contender {
	return func() (time.Duration, error) {
		const start, window = 700 * time.Millisecond, 1500 * time.Millisecond
		if err := r.program("sync"); err != nil { // so that the transfer's own is short
			return 0, err
		}
		done := make(chan error, 1)
		go func() { _, err := bulk(); done <- err }()
		time.Sleep(start)
		var samples []time.Duration
		for began := time.Now(); time.Since(began) < window; {
			took, err := r.execTrue(narrow)()
			if err != nil {
				return 0, errors.Join(err, <-done)
			}
			samples = append(samples, took)
		}
		return median(samples), <-done
	}
}

func (r *rig) localClone() error {
	content, stateDir := r.newPath(r.dir), r.newPath(r.dir)
	if _, err := r.writeSources(content, sourceFiles); err != nil {
		return err
	}
	if err := writeRandom(filepath.Join(content, "weights"), largeSize); err != nil {
		return err
	}
	client, err := r.client(stateDir, localProvider())
	if err != nil {
		return err
	}
	sb, err := client.Reserve(r.ctx, gpudev.Spec{GPU: "cpu", Disk: "base"})
	if err != nil {
		return err
	}
	_, err = sb.Upload(r.ctx, content, "content")
	if err = errors.Join(err, sb.Cancel()); err != nil {
		return err
	}
	base, err := findContent(stateDir, "base")
	if err != nil {
		return err
	}
	clone := func() (time.Duration, error) {
		name := "clone-" + filepath.Base(r.newPath(""))
		took, err := r.settled(timed(func() error { _, err := client.CloneDisk(r.ctx, "base", name); return err }))()
		if err != nil {
			return 0, err
		}
		copied, err := findContent(stateDir, name)
		if err != nil {
			return 0, err
		}
		return took, compare(content, copied)
	}
	took, err := race(r.repeats, clone, r.firstCopy(func(from, to string) error { return r.program("cp", "-a", from, to) }, base, down))
	if err != nil {
		return err
	}
	r.report.faster(comparison{"Local `CloneDisk` of the tree and 512 MiB", near, took[0], took[1], "`cp -a`"}, 1)
	return nil
}

// findContent returns where the local provider keeps a disk's folder named "content".
func findContent(stateDir, disk string) (found string, err error) {
	err = filepath.WalkDir(stateDir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.Name() != "content" {
			return err
		}
		if strings.Contains(filepath.ToSlash(path), "/"+disk+"/") {
			found = path
		}
		return fs.SkipDir
	})
	if err == nil && found == "" {
		err = fmt.Errorf("the disk %s has no content under %s", disk, stateDir)
	}
	return found, err
}
