package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Run uploads a folder, runs a command in it, fetches the outputs and releases
// the sandbox. After a preemption it starts again on a replacement, within the
// same limits.
//
// When ctx ends or the client is closed, the command is stopped, and Run
// returns once the outputs are fetched. If this process dies, the command goes
// on within its limits: see [Client.GetRun].
//
// The error is the result's Err: an [*ExitError], [ErrSpendLimit], [ErrExpired],
// [ErrCancelled], [ErrPreempted] once the restarts are used up, or one of
// [Client.Reserve]. If the outputs cannot be fetched, the sandbox is kept until
// its deadline, and the error says how to collect them.
func (c *Client) Run(ctx context.Context, spec RunSpec) (RunResult, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return refusedRun(spec.Spec.Name, err)
	}
	defer exit()
	run, unlock, err := c.prepareRun(ctx, spec, false)
	if err != nil {
		return refusedRun(spec.Spec.Name, err)
	}
	return run.attach(ctx, attachment{stdout: spec.Stdout, stderr: spec.Stderr, owns: true, unlock: unlock})
}

// StartRun is [Client.Run] that returns once the command has started. The run
// outlives ctx and this process, and any process can pick it up with
// [Client.GetRun]. Checkpoints are copied and preemptions are answered only
// while somebody is in [Run.Wait] or [Run.Follow]. Stdout and Stderr must be nil.
//
// Where only a live client can end a machine, it is [errors.ErrUnsupported].
func (c *Client) StartRun(ctx context.Context, spec RunSpec) (*Run, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	if spec.Stdout != nil || spec.Stderr != nil {
		return nil, fmt.Errorf("%w: StartRun does not stay to write RunSpec.Stdout and Stderr; give them to Run.Follow", ErrInvalid)
	}
	run, unlock, err := c.prepareRun(ctx, spec, true)
	if err != nil {
		return nil, err
	}
	if _, err := run.attach(ctx, attachment{owns: true, untilStarted: true, unlock: unlock}); !errors.Is(err, errLeft) {
		return nil, cmp.Or(err, fmt.Errorf("%s: %w before it started", run.ID(), ErrCancelled))
	}
	return run, nil
}

// prepareRun refuses all that it can before it stores the run, whose lock it returns.
func (c *Client) prepareRun(ctx context.Context, spec RunSpec, unattended bool) (_ *Run, unlock func(), _ error) {
	plan, _, err := c.planRun(ctx, spec, unattended)
	if err != nil {
		return nil, nil, err
	}
	folder, err := c.runs().NewFolder()
	if err != nil {
		return nil, nil, fmt.Errorf("store the run: %w", err)
	}
	return c.createRun(folder, &runstore.Record{Name: spec.Spec.Name, Plan: plan}, spec.Env, spec.Spec.OnEvent)
}

func (c *Client) createRun(folder runstore.Folder, record *runstore.Record, env map[string]string, onEvent func(Event)) (_ *Run, unlock func(), _ error) {
	record.ID, record.CreatedAt = folder.ID, time.Now()
	record.Plan.OutputDir = cmp.Or(record.Plan.OutputDir, folder.Outputs())
	record.Stale = stampCheckpoint(record.Plan)
	// Nobody else knows the id yet, so the lock is free.
	unlock, err := folder.TryLock()
	if err != nil {
		return nil, nil, fmt.Errorf("store the run: %w", err)
	}
	if err := folder.Create(record, env); err != nil {
		unlock()
		return nil, nil, fmt.Errorf("store the run: %w", err)
	}
	return &Run{client: c, folder: folder, record: *record, onEvent: onEvent}, unlock, nil
}

func (c *Client) runs() runstore.Store { return runstore.Open(c.stateDir) }

func (c *Client) openRun(folder runstore.Folder) (*Run, error) {
	record, err := folder.Load()
	if err != nil {
		return nil, err
	}
	return &Run{client: c, folder: folder, record: *record}, nil
}

// GetRun finds a run in the state folder, ended or not, by its id or else as
// the latest of that name. It returns [ErrNotFound] if there is none.
func (c *Client) GetRun(ctx context.Context, ref string) (*Run, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	run, err := c.findRun(ref)
	if err != nil {
		return nil, err
	}
	run.look(ctx)
	return run, nil
}

func (c *Client) findRun(ref string) (*Run, error) {
	if folder, valid := c.runs().Folder("run-" + strings.TrimPrefix(strings.ToLower(ref), "run-")); valid {
		if run, err := c.openRun(folder); !errors.Is(err, fs.ErrNotExist) {
			return run, err
		}
	}
	runs, err := c.storedRuns(false)
	for _, run := range slices.Backward(runs) {
		if ref != "" && run.record.Name == ref {
			return run, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("%w: no run has the id or name %.80q; Runs lists them", ErrNotFound, ref), err)
}

// Runs lists the runs in the state folder with any of these statuses, or all
// of them, oldest first. A damaged record is reported beside the others.
func (c *Client) Runs(ctx context.Context, statuses ...RunStatus) ([]*Run, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	for _, status := range statuses {
		if !slices.Contains(runStatuses, status) {
			return nil, fmt.Errorf("%w: no run has the status %.40q; write one of %v", ErrInvalid, status, runStatuses)
		}
	}
	runs, err := c.storedRuns(len(statuses) > 0 && !slices.ContainsFunc(statuses, RunStatus.ended))
	runs, _ = gather(runs, func(run *Run) ([]*Run, error) {
		if run.look(ctx); len(statuses) > 0 && !slices.Contains(statuses, run.Info().Status) {
			return nil, nil
		}
		return []*Run{run}, nil
	})
	return runs, err
}

func (c *Client) storedRuns(activeOnly bool) ([]*Run, error) {
	folders, err := c.runs().Folders(activeOnly)
	var runs []*Run
	for _, folder := range folders {
		if run, openErr := c.openRun(folder); openErr == nil {
			runs = append(runs, run)
		} else if !errors.Is(openErr, fs.ErrNotExist) {
			err = errors.Join(err, openErr)
		}
	}
	slices.SortStableFunc(runs, func(x, y *Run) int { return x.record.CreatedAt.Compare(y.record.CreatedAt) })
	return runs, err
}

// collectRuns is Reap's part in runs: it finishes those that have ended with
// nobody attached, and returns their sandboxes. It never starts a machine.
func (c *Client) collectRuns(ctx context.Context) ([]Info, error) {
	runs, listErr := c.storedRuns(true)
	released, err := gather(runs, func(run *Run) ([]Info, error) {
		if run.look(ctx); run.Info().Status != RunUncollected {
			return nil, nil
		}
		unlock, err := run.folder.TryLock()
		if unlock == nil {
			return nil, err
		}
		_, err = run.attach(ctx, attachment{unlock: unlock, noReserve: true})
		info := run.Info()
		if !info.Status.ended() && !errors.Is(err, errLeft) {
			return nil, err
		}
		if s, _ := c.recorded(info.SandboxID); s != nil && s.snapshot().Released {
			return []Info{s.Info()}, nil
		}
		return nil, nil
	})
	return released, errors.Join(listErr, err)
}
