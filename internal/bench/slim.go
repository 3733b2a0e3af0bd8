package main

import (
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// slimImage measures the SFTP path. Its server has no rsync, so the peer keeps the full one.
func (r *rig) slimImage() error {
	slim := &rig{ctx: r.ctx, repeats: r.repeats}
	r.later(slim.close)
	if err := slim.start(sshd.Config{Busybox: true}); err != nil {
		return err
	}
	file, tree := r.newPath(r.dir), r.newPath(r.dir)
	defer discard(file)
	_, err := r.writeSources(tree, sourceFiles)
	if err = errors.Join(err, writeRandom(file, largeSize), slim.warm(far)); err != nil {
		return err
	}
	measure := func(work string, ours, peer contender) error {
		took, err := race(r.repeats, ours, peer)
		if err == nil {
			r.report.onSlimImage(work, took[0], took[1])
		}
		return err
	}
	for _, way := range directions {
		ours, peer := slim.gpudev(far, way), r.rsync(far, way)
		oursTo, peerTo := slim.newDestination(way), r.newDestination(way)
		err := errors.Join(
			measure("512 MiB of random data, "+string(way), slim.firstCopy(ours, file, way), r.firstCopy(peer, file, way)),
			measure("7,000 source files, "+string(way), slim.firstCopy(ours, tree, way), r.firstCopy(peer, tree, way)),
			ours(tree, oursTo), peer(tree, peerTo),
			measure("The tree again, unchanged, "+string(way),
				func() (time.Duration, error) { return r.copying(ours, tree, oursTo) },
				func() (time.Duration, error) { return r.copying(peer, tree, peerTo) }))
		if err != nil {
			return err
		}
	}
	return nil
}
