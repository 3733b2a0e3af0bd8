//go:build unix

package artifact_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// modelOf shares files with the models of other seeds, and has enough of them for two objects.
func modelOf(seed int) files {
	model := files{"seed": strconv.Itoa(seed), "weights": noise(byte(seed%3), 50_000)}
	for i := range 260 {
		model[fmt.Sprint("shard-", i)] = fmt.Sprint(i, seed%2)
	}
	return model
}

// publishAndDelete keeps a few versions, and deletes others by chance.
func publishAndDelete(ctx context.Context, store *artifact.Store, dir string, random *rand.Rand) error {
	if _, err := publish(ctx, store, dir); err != nil {
		return err
	}
	versions, err := store.Versions(ctx, net)
	random.Shuffle(len(versions), func(i, j int) { versions[i], versions[j] = versions[j], versions[i] })
	return errors.Join(err, store.Delete(ctx, versions[min(random.IntN(3), len(versions)):]...))
}

// TestVictim is a child that publishes and deletes until it gets KILL, in or just after a request that its seed picks.
func TestVictim(t *testing.T) {
	seed, err := strconv.Atoi(os.Getenv("VICTIM_SEED"))
	if err != nil {
		return
	}
	p := place{stateDir: os.Getenv("VICTIM_STATE"), location: os.Getenv("VICTIM_STORE")}
	p.Store, err = artifact.Open(p.stateDir, p.location)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	last, delay := int64(1+random.IntN(14)), time.Duration(random.IntN(2000))*time.Microsecond
	var made atomic.Int64
	store := p.watched(func(op, _ string, _ int, do func() error) error {
		if op == "get" || op == "list" || made.Add(1) != last {
			return do()
		}
		kill := func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) }
		time.AfterFunc(delay, kill)
		_ = do()
		kill()
		select {}
	})
	for {
		require.NoError(t, publishAndDelete(t.Context(), store, os.Getenv("VICTIM_SOURCE"), random))
	}
}

func TestEveryListedVersionIsWholeAfter200Kills(t *testing.T) {
	var sources []string
	for seed := range 6 {
		sources = append(sources, folderOf(t, modelOf(seed)))
	}
	inBoth(t, func(t *testing.T, p place) {
		checked := 0
		// Two victims at a time, so that each also meets a live publisher and deleter.
		for seed := 0; seed < 200; seed += 2 {
			ends := make(chan error)
			for _, seed := range []int{seed, seed + 1} {
				go func() { ends <- runVictim(p, seed, sources[seed%len(sources)]) }()
			}
			require.NoError(t, errors.Join(<-ends, <-ends))
			versions, err := p.Versions(t.Context(), net)
			require.NoError(t, err)
			for _, version := range versions {
				requireSomeModel(t, p, version)
				checked++
			}
		}
		require.Greater(t, checked, 50)
	})
}

func runVictim(p place, seed int, source string) error {
	victim := exec.Command(os.Args[0], "-test.run=^TestVictim$", "-test.timeout=5m")
	victim.Env = append(os.Environ(), fmt.Sprint("VICTIM_SEED=", seed), "VICTIM_STATE="+p.stateDir, "VICTIM_STORE="+p.location, "VICTIM_SOURCE="+source)
	output, err := victim.CombinedOutput()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL {
		return nil
	}
	return errs.Errorf("seed %d was not killed: %v\n%s", seed, err, output)
}

func requireSomeModel(t *testing.T, p place, version artifact.Version) {
	dir := filepath.Join(p.stateDir, "got")
	require.NoError(t, get(t.Context(), p.Store, version, dir))
	got := filesIn(t, dir)
	seed, err := strconv.Atoi(got["seed"])
	require.NoError(t, err)
	require.Equal(t, modelOf(seed), got)
	require.NoError(t, os.RemoveAll(dir))
}
