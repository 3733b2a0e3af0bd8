package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

const (
	storedSize      = 2 << 30
	mostStoreMemory = 200 << 20
	modelFiles      = 8
	modelFileSize   = 64 << 20
)

// tunedRclone gives up rclone's checks and modification times for speed.
var tunedRclone = []string{
	"--transfers=32", "--checkers=32", "--multi-thread-streams=8", "--s3-upload-concurrency=8", "--s3-chunk-size=16M", "--fast-list",
	"--s3-disable-checksum", "--ignore-checksum", "--s3-no-head", "--s3-no-check-bucket", "--use-server-modtime",
}

// bucketClient gives the command that copies a local path up to a place on the server, or down from it.
type bucketClient func(place *s3server.Server, way direction, local string) process

// command builds gpudev, so that its start-up counts as rclone's does.
func (r *rig) command() (string, error) {
	program := filepath.Join(r.dir, "gpudev")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	return program, r.program("go", "build", "-o", program, "github.com/gpudev-go/gpudev/cmd/gpudev")
}

// onStore has an empty state folder, so that nothing is known from an earlier call.
func (r *rig) onStore(place *s3server.Server, line ...string) process {
	return process{Line: line, Env: append([]string{"GPUDEV_STORE=" + place.Location, "GPUDEV_STATE_DIR=" + r.newPath(r.dir)}, place.Env...)}
}

func (r *rig) storage(program string) bucketClient {
	return func(place *s3server.Server, way direction, local string) process {
		if way == up {
			return r.onStore(place, program, "storage", "put", local, "data")
		}
		return r.onStore(place, program, "storage", "get", "data", local)
	}
}

func rclone(options ...string) bucketClient {
	return func(place *s3server.Server, way direction, local string) process {
		paths := []string{local, ":s3:" + strings.TrimPrefix(place.Location, "s3://") + "/data"}
		if way == down {
			paths[0], paths[1] = paths[1], paths[0]
		}
		return process{
			Line: append(append([]string{"rclone", "copyto", "--config=" + os.DevNull}, options...), paths...),
			Env:  append([]string{"RCLONE_S3_PROVIDER=SeaweedFS", "RCLONE_S3_ENV_AUTH=true", "RCLONE_S3_ENDPOINT=" + place.Endpoint}, place.Env...),
		}
	}
}

// withBucket gives work a server of its own, since SeaweedFS is slow to free what is deleted.
func withBucket(work func(*s3server.Process) error) error {
	weed, err := exec.LookPath("weed")
	if err != nil {
		return fmt.Errorf("%w; install SeaweedFS", err)
	}
	server, err := s3server.Launch(weed)
	if err != nil {
		return err
	}
	return errors.Join(work(server), server.Close())
}

// usages are the runs of one client in one direction.
type usages []usage

// summary is the median time, and the most memory of any run.
func (u usages) summary() (sum usage) {
	var times []time.Duration
	for _, run := range u {
		times = append(times, run.Took)
		sum.PeakMemory = max(sum.PeakMemory, run.PeakMemory)
	}
	sum.Took = median(times)
	return sum
}

func (r *rig) raceOnBucket(work, source string) error {
	if _, err := exec.LookPath("rclone"); err != nil {
		return fmt.Errorf("%w; install it", err)
	}
	program, err := r.command()
	if err != nil {
		return err
	}
	clients := [...]bucketClient{r.storage(program), rclone(), rclone(tunedRclone...)}
	var runs [len(clients)][2]usages
	for round := range r.repeats {
		err := withBucket(func(server *s3server.Process) error {
			for turn := range clients {
				i := (round + turn) % len(clients) // each in turn meets the server while it is new
				sent, fetched, err := r.upAndDown(clients[i], server.NewServer(), source)
				if err != nil {
					return err
				}
				runs[i][0], runs[i][1] = append(runs[i][0], sent), append(runs[i][1], fetched)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for i, way := range directions {
		r.report.onBucket(work+", "+string(way), runs[0][i].summary(), runs[1][i].summary(), runs[2][i].summary())
	}
	return nil
}

func (r *rig) upAndDown(client bucketClient, place *s3server.Server, source string) (sent, fetched usage, err error) {
	copied := r.newPath(r.dir)
	defer discard(copied)
	if sent, err = r.measureProcess(client(place, up, source)); err != nil {
		return sent, fetched, err
	}
	if fetched, err = r.measureProcess(client(place, down, copied)); err != nil {
		return sent, fetched, err
	}
	return sent, fetched, compare(source, copied)
}

func (r *rig) storeFile() error {
	source, size := r.newPath(r.dir), storedSize/int64(r.shrink)
	defer discard(source)
	if err := writeRandom(source, size); err != nil {
		return err
	}
	return r.raceOnBucket(fmt.Sprintf("A file of %d MiB", size>>20), source)
}

func (r *rig) storeTree() error {
	source := r.newPath(r.dir)
	files, err := r.writeSources(source, max(1, sourceFiles/r.shrink))
	if err != nil {
		return err
	}
	return r.raceOnBucket(fmt.Sprintf("%d source files", len(files)), source)
}

func (r *rig) storeAgain() error {
	program, err := r.command()
	if err != nil {
		return err
	}
	source, copied, size := r.newPath(r.dir), r.newPath(r.dir), modelFileSize/r.shrink
	defer removeAll(source)
	defer removeAll(copied)
	random, data := noise(), make([]byte, size)
	writeShard := func(i int) error {
		_, _ = random.Read(data) // never fails
		return writeFile(filepath.Join(source, fmt.Sprintf("shard-%d", i)), data)
	}
	for i := range modelFiles {
		if err := writeShard(i); err != nil {
			return err
		}
	}
	return withBucket(func(server *s3server.Process) error {
		place := server.NewServer()
		publish := func() (usage, error) {
			return r.measureProcess(r.onStore(place, program, "model", "publish", "net", source))
		}
		first, err := publish()
		if err = errors.Join(err, writeShard(modelFiles/2)); err != nil {
			return err
		}
		second, err := publish()
		if err != nil {
			return err
		}
		if _, err := r.measureProcess(r.onStore(place, program, "model", "get", "net@2", copied)); err != nil {
			return err
		}
		r.report.publishedAgain(int64(size), first.Written, second.Written)
		return compare(source, copied)
	})
}
