package main

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev"
)

const burstSize = 100

func (r *rig) execTrue(over link) contender {
	return timed(func() error {
		_, err := r.sandboxes[over].Exec(r.ctx, "true")
		return err
	})
}

func (r *rig) sshTrue(line []string) contender {
	return timed(func() error { return r.program(append(line, sshHost, "true")...) })
}

func (r *rig) oneCommand() error {
	const work = "`Exec(\"true\")`"
	if err := r.warm(far, near, tunnelled); err != nil {
		return err
	}
	for _, over := range []link{far, near} {
		shared, stop, err := r.master(over)
		if err != nil {
			return err
		}
		contenders := []contender{inARow(r.execTrue(over)), r.sshTrue(r.sshLine(over)), inARow(r.sshTrue(shared))}
		if over == far {
			contenders = append(contenders, inARow(r.execTrue(tunnelled)))
		}
		took, err := race(r.repeats, contenders...)
		stop()
		if err != nil {
			return err
		}
		r.report.faster(comparison{work, over, took[0], took[1], "a new `ssh`"}, factorOver(over, 15))
		r.report.faster(comparison{work, over, took[0], took[2], "ControlMaster"}, factorOver(over, 2))
		if over == far {
			r.report.atMost(comparison{work, over, took[0], roundTrip, "one round trip"}, 1.25)
			r.report.throughTunnel(work, took[0], took[3])
		}
	}
	return nil
}

// factorOver is a target on a link: with no delay it is only never to be slower.
func factorOver(over link, distant float64) float64 {
	if over == near {
		return 1
	}
	return distant
}

func (r *rig) burst() error {
	for _, over := range []link{far, near} {
		peerFailures := 0
		took, err := race(r.repeats, r.settled(r.ourBurst(over)), r.settled(func() (time.Duration, error) {
			start := time.Now()
			shared, stop, err := r.master(over)
			if err != nil {
				return 0, err
			}
			defer stop()
			failures, _ := echoAtOnce(func(script string) (string, error) { return r.output(append(shared, sshHost, script)...) })
			peerFailures += failures
			return time.Since(start), nil
		}))
		if err != nil {
			return err
		}
		peer := fmt.Sprintf("ControlMaster (%d of %d failed)", peerFailures, r.repeats*burstSize)
		r.report.faster(comparison{"100 commands at once, from cold", over, took[0], took[1], peer}, factorOver(over, 4))
	}
	return nil
}

func (r *rig) ourBurst(over link) contender {
	return func() (took time.Duration, err error) {
		start := time.Now()
		client, err := newClient(r.server.Key, r.newPath(r.dir), localProvider())
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, client.Close()) }()
		sb, err := client.Connect(r.ctx, r.target(over))
		if err != nil {
			return 0, err
		}
		_, err = echoAtOnce(func(script string) (string, error) {
			result, err := sb.Exec(r.ctx, script)
			return result.Stdout, err
		})
		return time.Since(start), err
	}
}

func echoAtOnce(run func(script string) (string, error)) (failures int, err error) {
	var running sync.WaitGroup
	var failed atomic.Int64
	problems := make([]error, burstSize)
	for i := range burstSize {
		running.Go(func() {
			if problems[i] = echo(run, strconv.Itoa(i)); problems[i] != nil {
				failed.Add(1)
			}
		})
	}
	running.Wait()
	return int(failed.Load()), errors.Join(problems...)
}

func echo(run func(script string) (string, error), word string) error {
	out, err := run("echo " + word)
	if err == nil && out != word+"\n" {
		err = fmt.Errorf("echo %s printed %q", word, out)
	}
	return err
}

func (r *rig) localSandbox() error {
	client, err := r.client(r.newPath(r.dir), localProvider())
	if err != nil {
		return err
	}
	ours := timed(func() error {
		sb, err := client.Reserve(r.ctx, gpudev.Spec{GPU: "cpu"})
		if err != nil {
			return err
		}
		_, err = sb.Exec(r.ctx, "true")
		return errors.Join(err, sb.Cancel())
	})
	took, err := race(r.repeats, r.settled(inARow(ours)), inARow(r.sshTrue(r.sshLine(near))))
	if err != nil {
		return err
	}
	r.report.faster(comparison{"Local `Reserve`, `Exec` and `Cancel`", near, took[0], took[1], "a new `ssh`"}, 2)
	return nil
}
