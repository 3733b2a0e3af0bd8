package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

const burstSize = 100

func (r *rig) burst() error {
	const work = "100 commands at once, from cold"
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
		}), r.settled(r.bareBurst(over)))
		if err != nil {
			return err
		}
		peer := fmt.Sprintf("ControlMaster (%d of %d failed)", peerFailures, r.repeats*burstSize)
		r.report.faster(comparison{work, over, took[0], took[1], peer}, factorOver(over, 3))
		r.report.beside(comparison{work, over, took[0], took[2], "bare sessions of `bash -lc`"})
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

// bareBurst is the least that a session and a login for each command can cost:
// no probe, no supervisor, and the script in the command line.
func (r *rig) bareBurst(over link) contender {
	return func() (time.Duration, error) {
		start := time.Now()
		keys := sshkeys.NewRing([]ssh.Signer{r.server.Key}, "")
		defer keys.Close() //nolint:errcheck // it has reached no agent
		pool := sshconn.New(sshconn.Config{Access: r.server.Access(r.links.Addrs[over]), Keys: keys})
		defer pool.Close()
		_, err := echoAtOnce(func(script string) (string, error) {
			session, err := pool.Open(r.ctx, sshconn.Interactive, sshconn.Persist, sshconn.Program{Line: "bash -lc " + shell.Quote(script)})
			if err != nil {
				return "", err
			}
			defer session.Close()
			out, err := io.ReadAll(session.Stdout)
			return string(out), err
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
