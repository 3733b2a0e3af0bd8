//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// publish makes a version whose one file, "score", holds text.
func (u *user) publish(name, text string) string {
	u.t.Helper()
	folder := u.t.TempDir()
	require.NoError(u.t, os.WriteFile(filepath.Join(folder, "score"), []byte(text), 0o644))
	return u.id("model", "publish", name, folder)
}

// column returns one key of each item of a listing.
func (u *user) column(key string, args ...string) (values []string) {
	u.t.Helper()
	for _, item := range u.records(args...) {
		values = append(values, item[key].(string))
	}
	return values
}

func TestAVersionRecordsItsRunButNoVariable(t *testing.T) {
	u := newUser(t)
	u.write("train.py", "def run(lr: float, note=''):\n    open('w.bin', 'w').write('weights')\n    return {'loss': lr, 'a\\x1b[2Jb': 1}\n")
	u.ok("run", "--name", "first", "-o", "w.bin", "--env", "TOKEN=hunter2", "--arg", "lr=0.25", "--arg", "note=\x1b[2J", "train.py::run")
	run := u.only("runs")["id"].(string)
	require.Equal(t, "net@1\n", u.ok("model", "publish", "net", "--run", "first", "w.bin").stdout)

	require.Regexp(t, `^MODEL .*\nnet@1 +1 +7 B .*`+run+` .*loss=0.25\n$`, u.ok("model", "list").stdout)
	shown := u.ok("model", "show", "net").stdout
	for _, want := range []string{`Model: +net@1`, `Run: +` + run + ` \(first\)`, `Command: +train.py::run`, `Snapshot: +\w+`, `Arguments: +lr=0.25`, `w.bin +7 B`} {
		require.Regexp(t, want, shown)
	}
	text := u.ok("model", "show", "net@1", "--json").stdout
	require.NotContains(t, shown+text, "hunter2")
	model := decode[record](t, text)
	require.Subset(t, model, record{"model": "net@1", "name": "net", "version": 1.0, "size_bytes": 7.0, "evaluations": []any{}})
	require.Subset(t, model["origin"], record{"run": run, "provider": "local", "command": "train.py::run"})

	require.Equal(t, "weights", u.ok("run", "--input", "base=model:net@1", "cat base/w.bin 2>/dev/null || cat base").stdout)
	require.Contains(t, u.exits(2, "model", "publish", "net", "--run", "", "train.py").stderr, "--run is empty")
}

func TestGetReplacesADifferentFileOnlyWithForce(t *testing.T) {
	u := newUser(t)
	require.Equal(t, []string{"net@1", "net@2"}, []string{u.publish("net", "old"), u.publish("net", "new")})
	u.ok("model", "get", "net@1", "weights")
	u.ok("model", "get", "net@1", "weights")

	refused := u.feed("", "model", "get", "net", "weights")
	require.NotZero(t, refused.code)
	require.Contains(t, refused.stderr, "--force")
	require.Equal(t, "old", u.read("weights/score"))
	require.Contains(t, u.ok("model", "get", "net", "weights", "--force").stderr, "net@2")
	require.Equal(t, "new", u.read("weights/score"))
	require.Contains(t, u.exits(1, "model", "get", "net@3", "weights").stderr, "net@3")
}

func TestDeletingAllVersionsTakesADamagedOneToo(t *testing.T) {
	u := newUser(t)
	u.publish("net", "1")
	u.publish("net", "2")
	require.NoError(t, os.WriteFile(filepath.Join(u.StateDir(), "artifacts", "versions", "model", "net", "00000001"), []byte("{"), 0o600))
	u.ok("model", "delete", "--all", "net")
	require.Empty(t, u.records("model", "list"))
}

func TestDeleteTakesTheNewestVersionOrAll(t *testing.T) {
	u := newUser(t)
	for _, name := range strings.Fields("net net net net other") {
		u.publish(name, "1")
	}
	require.Equal(t, "Deleted net@4.\n", u.ok("model", "delete", "net", "net@4").stderr)
	u.exits(2, "model", "delete", "--all", "net@1")
	u.exits(2, "model", "delete", "--all", "")
	u.exits(1, "model", "delete", "net", "missing")
	require.Contains(t, u.exits(1, "model", "delete", "net@9", "net@1").stderr, "Deleted net@1.")
	require.Equal(t, []string{"net@2", "net@3"}, u.column("model", "model", "list", "net"))

	s := u.startOnTerminal("model", "delete", "--all", "net")
	s.await("Delete net@2, net@3 for good? [y/N]")
	s.press("\n")
	s.exits(1)
	require.Len(t, u.records("model", "list"), 3)
	u.startOnTerminal("model", "delete", "--all", "--yes", "net").exits(0)
	require.Equal(t, []string{"other@1"}, u.column("model", "model", "list"))
}

func TestModelsAreCompleted(t *testing.T) {
	u := newUser(t)
	u.publish("net", "1")
	u.publish("net", "2")
	require.Equal(t, "net\n:4\n", u.ok("__complete", "eval", "n").stdout)
	require.Equal(t, "net@1\nnet@2\n:4\n", u.ok("__complete", "model", "show", "net@").stdout)
}
