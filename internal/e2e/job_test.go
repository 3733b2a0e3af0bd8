package e2e

import (
	"bufio"
	"context"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

func spawn(t *testing.T, target targets.Target, script string, env ...string) *gpudev.Job {
	t.Helper()
	cmd := target.Shell(t.Context(), script)
	cmd.Env = env
	job, err := cmd.Spawn()
	require.NoError(t, err)
	return job
}

func TestAJobIsFoundAfterItsClientAndItHaveEnded(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		first := spawn(t, target, "true")
		job := spawn(t, target, `cat; until [ -e go ]; do sleep 0.05; done; printf "$A\000\036"; echo one >&2; echo two >/dev/stderr; touch ended; exit 6`, "A=b")
		if target.Server == nil {
			require.NoError(t, target.Detach())
		}
		require.NoError(t, target.Client.Close())

		later := target.Again(t)
		defer func() { assert.NoError(t, later.Cancel()) }()
		awaitScript(t, later, "touch go; [ -e ended ]")
		jobs, err := later.Jobs(t.Context())
		require.NoError(t, err)
		require.Len(t, jobs, 2)
		assert.Equal(t, []string{first.ID(), job.ID()}, []string{jobs[0].ID(), jobs[1].ID()})
		found, err := later.Job(t.Context(), job.ID())
		require.NoError(t, err)
		var stdout, stderr strings.Builder
		assert.Equal(t, gpudev.ExitError{Code: 6}, exitOf(t, found.Follow(t.Context(), &stdout, &stderr)))
		assert.Equal(t, []string{"b\x00\x1e", "one\ntwo\n"}, []string{stdout.String(), stderr.String()})
		assert.ErrorContains(t, found.Wait(t.Context()), "exit status 6: one\ntwo")
		assert.NoError(t, found.Kill(t.Context()))
		assert.NoError(t, jobs[0].Wait(t.Context()))

		_, err = later.Job(t.Context(), "job-unknown")
		assert.ErrorIs(t, err, gpudev.ErrNotFound)
		_, err = later.Job(t.Context(), "../jobs")
		assert.ErrorIs(t, err, gpudev.ErrInvalid)
	}, withoutBash)
}

func TestFollowIsLiveAndItsContextLeavesTheJobRunning(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		job := spawn(t, target, "echo live; until [ -e go ]; do sleep 0.05; done; sleep 600 & echo last; kill -INT $$")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		reader, writer := io.Pipe()
		done := make(chan error)
		go func() { done <- job.Follow(ctx, writer, nil) }()
		line, err := bufio.NewReader(reader).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "live\n", line)
		cancel()
		assert.ErrorIs(t, <-done, context.Canceled)

		stdoutOf(t, target, "touch go")
		var stdout strings.Builder
		assert.Equal(t, "INT", exitOf(t, job.Follow(t.Context(), &stdout, nil)).Signal)
		assert.Equal(t, "live\nlast\n", stdout.String())
	}, withoutBash)
}

func TestKillEndsAJobAndItsWorkers(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		polite := spawn(t, target, "trap 'echo saved; exit 1' TERM; touch ready; sleep 600 & wait")
		stubborn := spawn(t, target, `trap '' TERM; $(command -v setsid) sh -c 'echo $$ >pid; exec sleep 600' & wait`)
		awaitScript(t, target, "[ -e ready ] && [ -s pid ]")
		var stdout strings.Builder
		require.NoError(t, polite.Kill(t.Context()))
		assert.Equal(t, 1, exitOf(t, polite.Follow(t.Context(), &stdout, nil)).Code)
		assert.Equal(t, "saved\n", stdout.String())

		stdoutOf(t, target, "kill -0 $(cat pid)")
		done := make(chan error)
		go func() { done <- stubborn.Wait(t.Context()) }()
		require.NoError(t, stubborn.Kill(t.Context()))
		assert.Equal(t, "KILL", exitOf(t, <-done).Signal)
		awaitScript(t, target, "! kill -0 $(cat pid)")

		newborn := spawn(t, target, "sleep 600")
		require.NoError(t, newborn.Kill(t.Context()))
		assert.NotEmpty(t, exitOf(t, newborn.Wait(t.Context())).Signal)
	}, withoutBash)
}

func TestAJobWhoseSupervisorWasKilledIsAnErrorNotAHang(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "ps")
	targets.Each(t, func(t *testing.T, target targets.Target) {
		job := spawn(t, target, "sleep 0.3; kill -KILL $PPID $(ps -o ppid= -p $PPID); sleep 600")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorContains(t, job.Wait(ctx), "outcome is unknown")
		assert.NoError(t, job.Kill(ctx))
	})
}

func TestAJobKeepsEnvOffTheDiskAndIsMarkedOnceWaitedFor(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/proc/self/cwd"); err != nil {
		t.Skip("needs /proc")
	}
	targets.Each(t, func(t *testing.T, target targets.Target) {
		job := spawn(t, target, `jobs=$(readlink /proc/$PPID/cwd)/..; echo "$jobs" >where; cd "$jobs" && [ ! -e */waited ] && ! grep -rsq -D skip "hunter[2]" .. /proc/[0-9]*/cmdline`, "SECRET=hunter2")
		require.NoError(t, job.Wait(t.Context()))
		stdoutOf(t, target, `[ -e "$(cat where)/`+job.ID()+`/waited" ]`)
	})
}

func TestAJobThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		cmd := target.Shell(t.Context(), "true")
		cmd.Stdout = io.Discard
		_, err := cmd.Spawn()
		assert.ErrorIs(t, err, gpudev.ErrInvalid)
		cmd.Stdout, cmd.Dir = nil, "missing"
		_, err = cmd.Spawn()
		assert.ErrorIs(t, err, fs.ErrNotExist)
		jobs, err := target.Jobs(t.Context())
		require.NoError(t, err)
		assert.Empty(t, jobs)

		stdoutOf(t, target, `printf '\nreadonly FIXED=0\n' >>~/.profile`)
		assert.ErrorIs(t, spawn(t, target, "true", "FIXED=1").Wait(t.Context()), gpudev.ErrInvalid)
		stdoutOf(t, target, `printf '\nleave() { exit 0; }; leave\n' >>~/.profile`)
		assert.ErrorContains(t, spawn(t, target, "true").Wait(t.Context()), "login files ended the shell")
	})
}

func TestAJobsLastWordsWaitForADiskThatStalls(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	targets.Each(t, func(t *testing.T, target targets.Target) {
		// Stopping the process that reads this job's stdout stands for a write that blocks.
		job := spawn(t, target, `exec 7>&1
			until [ -n "$logger" ]; do
				for process in /proc/[0-9]*; do
					[ "$process/fd/0" -ef /proc/$$/fd/7 ] && [ "$(cat "$process/comm")" = cat ] && logger=${process#/proc/}
				done
			done 2>/dev/null
			kill -STOP "$logger"
			(sleep 2.5; kill -CONT "$logger") >/dev/null 2>&1 7>&- &
			sleep 0.1; echo last words`)
		var stdout strings.Builder
		require.NoError(t, job.Follow(t.Context(), &stdout, nil))
		assert.Equal(t, "last words\n", stdout.String())
	})
}
