package main

import (
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// slimRace measures the SFTP path. Its server has no rsync, so the peer keeps the full one.
type slimRace struct{ full, slim *rig }

func (r *rig) newSlimRace() (slimRace, error) {
	slim := &rig{ctx: r.ctx, repeats: r.repeats}
	r.later(slim.close)
	if err := slim.start(sshd.Config{Busybox: true}); err != nil {
		return slimRace{}, err
	}
	return slimRace{r, slim}, slim.warm(far)
}

func (s slimRace) measure(work string, ours, peer contender) error {
	took, err := race(s.full.repeats, ours, peer)
	if err == nil {
		s.full.report.onSlimImage(work, took[0], took[1])
	}
	return err
}

func (s slimRace) firstCopy(work, source string, way direction) error {
	return s.measure(work+", "+string(way),
		s.slim.firstCopy(s.slim.gpudev(far, way), source, way), s.full.firstCopy(s.full.rsync(far, way), source, way))
}

func (s slimRace) again(source string, way direction) error {
	ours, peer := s.slim.gpudev(far, way), s.full.rsync(far, way)
	oursTo, peerTo := s.slim.newDestination(way), s.full.newDestination(way)
	if err := errors.Join(ours(source, oursTo), peer(source, peerTo)); err != nil {
		return err
	}
	return s.measure("The tree again, unchanged, "+string(way),
		func() (time.Duration, error) { return s.full.copying(ours, source, oursTo) },
		func() (time.Duration, error) { return s.full.copying(peer, source, peerTo) })
}

func (r *rig) slimTree() error {
	s, err := r.newSlimRace()
	if err != nil {
		return err
	}
	source := r.newPath(r.dir)
	if _, err := r.writeSources(source, sourceFiles); err != nil {
		return err
	}
	for _, way := range directions {
		if err := errors.Join(s.firstCopy("7,000 source files", source, way), s.again(source, way)); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) slimFile() error {
	// It is written first, since a file that changed a moment ago is also hashed.
	source := r.newPath(r.dir)
	defer discard(source)
	if err := writeRandom(source, largeSize); err != nil {
		return err
	}
	s, err := r.newSlimRace()
	if err != nil {
		return err
	}
	const work = "512 MiB of random data"
	return errors.Join(s.firstCopy(work, source, up), s.firstCopy(work, source, down))
}
