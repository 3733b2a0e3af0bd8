//go:build linux

package main

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

// watchProcessList reads every command line until stop is called, which says how often it saw text.
func watchProcessList(text string) (stop func() int) {
	var stopped atomic.Bool
	var watching sync.WaitGroup
	seen := 0
	watching.Go(func() {
		for ; !stopped.Load(); time.Sleep(5 * time.Millisecond) {
			paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, path := range paths {
				line, _ := os.ReadFile(path) // it may have ended
				seen += bytes.Count(line, []byte(text))
			}
		}
	})
	return func() int {
		stopped.Store(true)
		watching.Wait()
		return seen
	}
}

func TestASecretReachesTheProgramAndNothingElse(t *testing.T) {
	machine.Require(t)
	u, cloud, value := newUser(t).withAttendants(), vastaitest.New(t), "hf_"+rand.Text()
	u.Env = append(u.Env, cloud.Env()...)
	sightings := watchProcessList(value)
	require.Zero(t, u.feed(value+"\r\n", "secrets", "set", "TOKEN").code)
	u.write("train.py", `import os, sys, time, gpudev
def run():
    token = os.environ["TOKEN"]
    print("token", token)
    gpudev.log(token=token)
    time.sleep(1)
    open(os.environ["GPUDEV_RESULT"], "w").write('{"length": %d, "token": "%s"}' % (len(token), token))
    raise ValueError(token)
`)
	shown := u.exits(1, "run", "--debug", "--gpu", "vastai/rtx4090", "--max-spend", "5", "--secret", "TOKEN", "--name", "first", "train.py::run")
	require.Contains(t, shown.stdout, "token ****")
	require.Contains(t, shown.stderr, "ValueError: ****")
	detached := u.id("rerun", "-d", "first")
	eventually(t, "the attendant's end", func() bool { return len(u.Leftovers()) == 0 })
	require.Equal(t, strconv.Itoa(len(value))+"\n", u.exits(1, "result", detached, "length").stdout)

	assert.Zero(t, sightings(), "in the process list")
	seen := shown.stdout + shown.stderr + u.ok("secrets", "list").stdout + u.ok("runs", "--json").stdout
	for _, call := range cloud.Calls("") {
		seen += call.Path + call.Body
	}
	own := filepath.Join(u.StateDir(), "secrets", "TOKEN")
	require.NoError(t, filepath.WalkDir(u.StateDir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && path != own {
			text, _ := os.ReadFile(path)
			seen += string(text)
		}
		return err
	}))
	assert.NotContains(t, seen, value[len(value)-12:])
	assert.NotContains(t, seen, base64.StdEncoding.EncodeToString([]byte(value)))
	info, err := os.Stat(own)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), info.Mode())
}

func TestASecretIsTypedUnseenAndNeverRepeatedInAnError(t *testing.T) {
	u := newUser(t)
	s := u.startOnTerminal("secrets", "set", "TOKEN")
	s.await("(hidden): ")
	s.press("hunter3\x7f2\r")
	s.exits(0)
	assert.NotContains(t, s.String(), "hunter")
	u.ok("run", "--secret", "TOKEN", `[ "$TOKEN" = hunter2 ]`)
	assert.Equal(t, "TOKEN", u.only("secrets", "list")["name"])

	for _, args := range [][]string{
		{"secrets", "set", "TOKEN", "hunter2"}, {"secrets", "set", "TOKEN=hunter2"}, {"secrets", "set", "TOKEN", "-hunter2"},
		{"secrets", "set", "EMPTY"}, {"secrets", "delete", "../hunter2"},
		{"run", "--secret", "TOKEN=hunter2", "true"}, {"run", "--secret", "TOKEN", "-e", "TOKEN=hunter2", "true"}, {"run", "--secret", "UNSET", "true"},
	} {
		got := u.feed("", args...)
		assert.NotZero(t, got.code, args)
		assert.NotContains(t, got.stderr, "hunter", args)
	}
	u.only("runs")
	u.ok("secrets", "delete", "TOKEN")
	assert.Empty(t, u.records("secrets", "list"))
}
