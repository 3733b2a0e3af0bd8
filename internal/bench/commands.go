package main

import (
	"errors"

	"github.com/gpudev-go/gpudev"
)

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
		r.report.beside(comparison{work, over, took[0], took[1], "a new `ssh`"})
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
