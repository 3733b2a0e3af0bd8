package runner

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func TestTheNextStep(t *testing.T) {
	at := func(p phase, changes ...func(*runstore.Record)) *runstore.Record {
		record := &runstore.Record{ID: "run-test", Plan: runstore.Plan{Restarts: 1}}
		if p >= needsStart {
			record.Attempts = []runstore.Attempt{{Started: p >= running}}
		}
		if p >= needsCollection {
			record.Outcome = &runstore.Outcome{Exited: true}
		}
		record.Collected = p >= needsRelease
		if p == ended {
			record.EndedAt = time.Unix(1, 0)
		}
		assert.Equal(t, p, phaseOf(record))
		for _, change := range changes {
			change(record)
		}
		return record
	}
	noRestartLeft := func(r *runstore.Record) { r.Restarts = 1 }
	exitedWith := func(code int) func(*runstore.Record) { return func(r *runstore.Record) { r.Outcome.ExitCode = code } }
	kept := func(where runstore.Keeping) func(*runstore.Record) {
		return func(r *runstore.Record) { r.Current().Kept = where }
	}
	onDisk, here := kept(runstore.OnDisk), kept(runstore.OnComputer)
	broken, preempted, cancelled := errors.New("broken"), errs.ErrPreempted, errs.ErrCancelled

	for name, c := range map[string]struct {
		record *runstore.Record
		facts  facts
		action action
		cause  error
	}{
		"a new run gets a machine":                  {at(needsMachine), facts{}, prepare, nil},
		"a prepared machine gets the command":       {at(needsStart), facts{}, start, nil},
		"a command is followed":                     {at(running), facts{}, follow, nil},
		"an outcome is collected":                   {at(needsCollection), facts{}, collect, nil},
		"a stop does not cut collecting short":      {at(needsCollection), facts{stop: errStopped, interrupted: context.Canceled}, collect, nil},
		"a collected run is released":               {at(needsRelease), facts{}, release, nil},
		"an ended run needs nothing":                {at(ended), facts{}, leave, nil},
		"StartRun leaves a started command":         {at(running), facts{untilStarted: true}, leave, errLeft},
		"Reap asks for no machine":                  {at(needsMachine), facts{noReserve: true}, leave, errLeft},
		"Reap ends a stopped run without a machine": {at(needsMachine), facts{noReserve: true, stop: errStopped}, fail, cancelled},

		"a limit comes before a preemption":         {at(running), facts{failure: preempted, stop: errs.ErrSpendLimit}, fail, errs.ErrSpendLimit},
		"an owner's context stops the run":          {at(running), facts{owns: true, failure: broken, interrupted: context.Canceled}, fail, cancelled},
		"a follower's context does not":             {at(running), facts{failure: broken, interrupted: context.Canceled}, leave, context.Canceled},
		"a preemption is answered":                  {at(running), facts{failure: preempted, machineErr: preempted}, restart, preempted},
		"unless no restart is left":                 {at(running, noRestartLeft), facts{failure: preempted, machineErr: preempted}, fail, preempted},
		"an orphaned start is made again":           {at(needsStart), facts{failure: cancelled, machineErr: cancelled}, restart, cancelled},
		"a cancelled machine of our own is not":     {at(needsStart), facts{failure: cancelled, machineErr: cancelled, machineOwned: true}, fail, cancelled},
		"a command that cannot be followed runs on": {at(running), facts{owns: true, failure: broken}, leave, broken},
		"one that is over without a status fails":   {at(running), facts{failure: broken, commandOver: true}, fail, broken},
		"a follower without keys leaves the run":    {at(needsMachine), facts{failure: errs.ErrAuth}, leave, errs.ErrAuth},
		"an owner without keys fails it":            {at(needsMachine), facts{owns: true, failure: errs.ErrAuth}, fail, errs.ErrAuth},

		"files on a disk outlive their machine":       {at(running, onDisk), facts{failure: cancelled, machineErr: cancelled}, reopen, cancelled},
		"no command starts on a machine for fetching": {at(needsStart, onDisk), facts{failure: cancelled, machineErr: cancelled}, restart, cancelled},
		"Reap pays for no machine to fetch them":      {at(running, onDisk), facts{noReserve: true, failure: cancelled, machineErr: cancelled}, leave, errLeft},
		"on this computer that is free":               {at(running, here), facts{noReserve: true, failure: cancelled, machineErr: cancelled}, reopen, cancelled},
		"a restart takes up a disk's files":           {at(running, onDisk), facts{failure: preempted, machineErr: preempted}, restart, preempted},
		"without a restart they are fetched":          {at(running, onDisk, noRestartLeft), facts{failure: preempted, machineErr: preempted}, reopen, preempted},
		"a success on a disk is not repeated":         {at(needsCollection, onDisk), facts{failure: broken, machineErr: preempted}, reopen, preempted},
		"a rehearsed preemption takes the files":      {at(running, here, noRestartLeft), facts{failure: preempted, machineErr: preempted}, fail, preempted},

		"a live machine keeps unfetched outputs":  {at(needsCollection), facts{failure: broken}, leave, broken},
		"a success that was lost is repeated":     {at(needsCollection), facts{failure: broken, machineErr: preempted}, restart, preempted},
		"so is a command that its machine killed": {at(needsCollection, exitedWith(137)), facts{failure: broken, machineErr: preempted}, restart, preempted},
		"a failure that was lost is not":          {at(needsCollection, exitedWith(1)), facts{failure: broken, machineErr: preempted}, abandon, preempted},
	} {
		step := next(c.record, c.facts)
		assert.Equal(t, c.action, step.action, name)
		assert.ErrorIs(t, step.cause, c.cause, name)
	}
}
