package runpod_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
)

// hurry makes a container's ten minutes pass at once.
func hurry(b *behaviour) {
	b.Programs = map[string]string{"sleep": `[ "$1" = 600 ] || exec /bin/sleep "$1"`}
}

// needsItsCheckpoint can finish only after a restart.
func needsItsCheckpoint(out string) gpudev.RunSpec {
	return gpudev.RunSpec{
		Spec:       gpudev.Spec{Duration: time.Hour, MaxSpend: 3},
		Command:    `if [ -e ckpt/half ]; then cp ckpt/half "$GPUDEV_RESULT"; else mkdir -p ckpt; echo 7 >ckpt/half; sleep 900; fi`,
		Checkpoint: "ckpt", CheckpointEvery: 300 * time.Millisecond, OutputDir: out,
	}
}

// startRun returns once the run's checkpoint is here.
func startRun(t *testing.T, u *user.User) *gpudev.Run {
	out := t.TempDir()
	run, err := u.StartRun(t.Context(), needsItsCheckpoint(out))
	require.NoError(t, err)
	go func() { _, _ = run.Wait(t.Context()) }()
	user.Eventually(t, "the checkpoint is here", func() bool {
		_, err := os.Stat(filepath.Join(out, "ckpt", "half"))
		return err == nil
	})
	return run
}

func TestRunGoesOnFromItsCheckpointAfterItsPodRestarts(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]func(*testing.T, *runpodtest.Cloud, *user.User) *user.User{
		"under its client": func(_ *testing.T, cloud *runpodtest.Cloud, u *user.User) *user.User {
			cloud.Restart(cloud.Billing()[0])
			return u
		},
		"before its client is back": func(t *testing.T, cloud *runpodtest.Cloud, u *user.User) *user.User {
			require.NoError(t, u.Close())
			cloud.Restart(cloud.Billing()[0])
			return u.Again(cloud.Provider())
		},
		"and gives itself back": func(t *testing.T, cloud *runpodtest.Cloud, u *user.User) *user.User {
			require.NoError(t, u.Close())
			cloud.Set(hurry)
			cloud.Restart(cloud.Billing()[0])
			user.Eventually(t, "the bill stops", func() bool { return len(cloud.Billing()) == 0 })
			cloud.Set(func(b *behaviour) { b.Programs = nil })
			return u.Again(cloud.Provider())
		},
	} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t, func(b *behaviour) { b.PodKeyDeletes = true })
			id := startRun(t, u).ID()
			run, err := restart(t, cloud, u).GetRun(t.Context(), id)
			require.NoError(t, err)
			result, err := run.Wait(t.Context())
			require.NoError(t, err)
			assert.Equal(t, 2, result.Attempts)
			assert.JSONEq(t, "7", string(result.Value))
			assert.Empty(t, cloud.Existing())
		})
	}
}

func TestRestartedSandboxIsPreempted(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{})
	cloud.Restart(sb.ID())
	user.Eventually(t, "it is released", func() bool { return len(cloud.Existing()) == 0 })
	assert.ErrorIs(t, sb.Err(), gpudev.ErrPreempted)
}

func TestPodThatHadALoginOutlivesTheWaitForOne(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) {
		b.Programs = map[string]string{"sleep": `[ "$1" = 600 ] || exec /bin/sleep "$1"
			echo $PPID >/tmp/waiter; until [ -e /tmp/late ]; do /bin/sleep 0.1; done`}
	})
	sb := u.Must(gpudev.Spec{})
	u.Output(sb, `pid=$(cat /tmp/waiter) && touch /tmp/late && while grep -qs '^State:.[^Z]' /proc/$pid/status; do /bin/sleep 0.1; done`)
	assert.Len(t, cloud.Billing(), 1)
}

func TestHostKeyIsNewUnlessTheContainerLostNothing(t *testing.T) {
	const key = "/etc/ssh/ssh_host_ed25519_key"
	cloud, u := start(t, func(b *behaviour) { b.Files = map[string]string{key: "from the image"} })
	assert.Empty(t, u.Output(u.Must(gpudev.Spec{}), "cat "+key+" 2>/dev/null || :"))

	cloud.Set(func(b *behaviour) { b.Files = map[string]string{key: "kept", "/etc/gpudev/claimed": ""} })
	assert.Equal(t, "kept", u.Output(u.Must(gpudev.Spec{}), "cat "+key))
}

func TestRestartThatKeepsTheFilesButCutsAJobShortEndsThePod(t *testing.T) {
	cloud, u := start(t)
	id, _ := u.Abandon(gpudev.Spec{}, "true")
	cloud.Set(hurry)
	cloud.Set(func(b *behaviour) {
		b.Files = map[string]string{"/etc/gpudev/claimed": "", "/tmp/gpudev-" + id + "/jobs/run/stdout": ""}
	})
	cloud.Restart(id)
	user.Eventually(t, "the bill stops", func() bool { return len(cloud.Billing()) == 0 })
}

func TestATrialGoesOnFromItsCheckpointAfterItsPodRestarts(t *testing.T) {
	t.Parallel()
	for name, reuse := range map[string]bool{"on its own machine": false, "on a reused one": true} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t, func(b *behaviour) { b.PodKeyDeletes = true })
			out := t.TempDir()
			done := make(chan struct{})
			var results []gpudev.RunResult
			var err error
			go func() {
				defer close(done)
				results, err = u.Sweep(t.Context(), gpudev.SweepSpec{
					Run: needsItsCheckpoint(out), Trials: gpudev.Grid(map[string][]string{"N": {"1"}}), MaxSpend: 6, Reuse: reuse,
				})
			}()
			user.Eventually(t, "the checkpoint is here", func() bool {
				found, _ := filepath.Glob(filepath.Join(out, "*", "ckpt", "half"))
				return len(found) > 0
			})
			cloud.Restart(cloud.Billing()[0])
			<-done
			require.NoError(t, err)
			assert.JSONEq(t, "7", string(results[0].Value))
			assert.Empty(t, cloud.Existing())
		})
	}
}
