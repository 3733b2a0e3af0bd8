package journal

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

const (
	sampleID       = "a1b2c3d4"
	writerVariable = "GPUDEV_TEST_JOURNAL"
)

// TestMain also serves as a process that adds a job to the sample entry again and again, and prints each.
func TestMain(m *testing.M) {
	dir := os.Getenv(writerVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	j := Open(dir)
	owner, err := j.NewOwner(context.Background())
	for i := 0; err == nil; i++ {
		job := fmt.Sprint(owner.Token, " ", i)
		if _, err = j.Update(sampleID, func(e *Entry) error { e.Jobs = append(e.Jobs, job); return nil }); err == nil {
			_, err = fmt.Println(job)
		}
		time.Sleep(2 * time.Millisecond)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func withSample(t *testing.T) (j *Journal, stateDir string) {
	stateDir = t.TempDir()
	j = Open(stateDir)
	require.NoError(t, j.Add(Entry{ID: sampleID, Provider: "local"}))
	return j, stateDir
}

func release(e *Entry) error {
	e.Released, e.End = true, &End{Failure: NewFailure(errs.ErrCancelled)}
	return nil
}

func TestNoUpdateIsLostAmongProcessesThatAreKilled(t *testing.T) {
	j, stateDir := withSample(t)
	self, err := os.Executable()
	require.NoError(t, err)
	acknowledged := make([][]string, 6)
	var writers errgroup.Group
	for i := range acknowledged {
		writers.Go(func() error {
			cmd := exec.Command(self)
			cmd.Env, cmd.Stderr = append(os.Environ(), writerVariable+"="+stateDir), os.Stderr
			stdout, err := cmd.StdoutPipe()
			if err = errors.Join(err, cmd.Start()); err != nil {
				return err
			}
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			for lines := bufio.NewScanner(stdout); len(acknowledged[i]) < 5*(i+1); {
				if !lines.Scan() {
					return errors.New("a writer failed")
				}
				acknowledged[i] = append(acknowledged[i], lines.Text())
				assert.True(t, j.Alive(strings.Fields(lines.Text())[0]))
				if _, err := j.Live(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, writers.Wait())
	entry, err := j.Update(sampleID, release)
	require.NoError(t, err)
	for _, jobs := range acknowledged {
		assert.Subset(t, entry.Jobs, jobs)
		assert.False(t, j.Alive(strings.Fields(jobs[0])[0]))
	}
}

func TestAFailedChangeWritesNothingAndAReleasedEntryIsFinal(t *testing.T) {
	j, _ := withSample(t)
	_, err := j.Update(sampleID, func(e *Entry) error { e.Name = "half"; return errs.ErrSpendLimit })
	require.ErrorIs(t, err, errs.ErrSpendLimit)
	_, err = j.Update(sampleID, release)
	require.NoError(t, err)
	entry, err := j.Update(sampleID, func(e *Entry) error { e.Name = "late"; return nil })
	require.NoError(t, err)
	assert.Empty(t, entry.Name)

	entries, err := j.Live()
	require.NoError(t, err)
	assert.Empty(t, entries)
	entries, err = j.Ended("a1")
	require.NoError(t, err)
	assert.Equal(t, []Entry{entry}, entries)
}

func TestAReleaseThatACrashInterruptedIsShelvedLater(t *testing.T) {
	j := Open(t.TempDir())
	entry := Entry{ID: sampleID, Provider: "local"}
	require.NoError(t, errors.Join(release(&entry), j.Add(entry)))
	entries, err := j.Live()
	require.NoError(t, err)
	assert.Empty(t, entries)
	assert.FileExists(t, j.path(ended, sampleID))
}

func TestADamagedEntryIsNamedKeptAndHidesNoOther(t *testing.T) {
	for _, text := range []string{"", "null", "{}", `{"id": "ba`, "\x00\x00\x00", `{"id": "other", "provider": "local"}`, `{"id": "bad", "provider": "local", "released": true}`} {
		j, _ := withSample(t)
		path := j.path(live, "bad")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		entries, err := j.Live()
		require.ErrorContains(t, err, path+" is damaged", "%q", text)
		assert.ErrorContains(t, err, "delete the file")
		assert.Len(t, entries, 1)
		_, err = j.Update("bad", release)
		require.Error(t, err)
		assert.FileExists(t, path)
	}
}

func TestPruneRemovesOnlyWhatNobodyNeeds(t *testing.T) {
	j, _ := withSample(t)
	owner, err := j.NewOwner(t.Context())
	require.NoError(t, err)
	defer owner.Close()
	recent := j.path(ended, "recent")
	kept := []string{j.path(live, sampleID), owner.LockPath}
	removed := []string{j.path(ended, "old"), filepath.Join(j.dir, owners, "dead"), filepath.Join(j.dir, live, state.TempPrefix+"1")}
	for _, path := range append(removed, recent) {
		require.NoError(t, state.WriteFile(path, nil))
	}
	for _, path := range slices.Concat(kept, removed) {
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-keepEnded-time.Hour)))
	}
	j.Prune(nil)
	for _, path := range append(kept, recent) {
		assert.FileExists(t, path)
	}
	for _, path := range removed {
		assert.NoFileExists(t, path)
	}
}

func TestAStoredFailureMatchesWhatTheErrorDid(t *testing.T) {
	for name, kind := range kinds {
		text, err := json.Marshal(NewFailure(fmt.Errorf("why: %w", kind)))
		require.NoError(t, err)
		var failure Failure
		require.NoError(t, json.Unmarshal(text, &failure))
		assert.EqualError(t, failure, "why: "+kind.Error())
		for other, sentinel := range kinds {
			assert.Equal(t, other == name, errors.Is(failure, sentinel), "%s as %s", name, other)
		}
	}
}

// Later versions must go on reading this, or raise state.Format.
func TestAnEntryOfFormatOneIsReadAndWrittenUnchanged(t *testing.T) {
	const text = `{
		"id": "a1b2c3d4", "provider": "runpod", "notes": {"instance": "x"}, "host_key": "ssh-ed25519 AAAA",
		"owner": "TOKEN", "spared": true, "jobs": ["job-1"],
		"name": "train", "gpu": "H100-SXM", "gpu_count": 2, "disk": "work", "image": "cuda-pytorch", "spot": true,
		"rate": {"hourly": 6000000, "step": 60000000000, "minimum": 60000000000, "lag": 30000000000},
		"max_spend": 5000000, "duration": 600000000000, "max_duration": 2970000000000,
		"created_at": "2026-01-02T03:00:00Z", "started_at": "2026-01-02T03:01:00Z",
		"expires_at": "2026-01-02T03:11:00Z", "ended_at": "2026-01-02T03:05:30Z", "requested": true,
		"steps": [{"time": "2026-01-02T03:01:00Z", "message": "Ready"}],
		"end": {"time": "2026-01-02T03:05:30Z", "message": "taken back", "kinds": ["preempted"]}, "released": true
	}`
	j := Open(t.TempDir())
	require.NoError(t, state.WriteFile(j.path(ended, sampleID), []byte(text)))
	entry, err := j.Read(sampleID)
	require.NoError(t, err)
	require.ErrorIs(t, entry.End.Failure, errs.ErrPreempted)
	assert.Equal(t, "$0.50", entry.Spent(time.Now()).String())
	written, err := json.Marshal(entry)
	require.NoError(t, err)
	assert.JSONEq(t, text, string(written))
}
