//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASandboxOutlivesReserveUntilItIsCancelled(t *testing.T) {
	u := newUser(t)
	id := u.id("reserve", "--name", "dev", "--duration", "1h", "--price", "local=2")
	listed := u.only("list")
	require.Subset(t, listed, record{"id": id, "name": "dev", "status": "active", "provider": "local", "detached": true, "hourly_usd": 2.0})
	require.Regexp(t, `^SANDBOX +NAME .*\n`+id[:8]+` +dev +active +local +cpu .*\$2.00/h`, u.ok("list").stdout)
	require.Empty(t, u.records("reap"))

	require.Equal(t, outcome{"in $X\n", "to stderr\n", 3}, u.feed("in", "exec", "dev", "-e", "X=stderr", `cat; echo ' $X'; echo "to $X" >&2; exit 3`))
	require.Equal(t, "$HOME|a b|", u.ok("exec", id[:6], "--", "printf", "%s|", "$HOME", "a b").stdout)
	require.Equal(t, "/usr\n", u.ok("exec", "dev", "--workdir", "/usr", "pwd").stdout)

	u.ok("extend", "dev", "1.5h")
	require.WithinDuration(t, expiry(t, listed).Add(90*time.Minute), expiry(t, u.only("list")), time.Minute)

	other := decode[record](t, u.ok("reserve", "--json").stdout)["id"].(string)
	require.Contains(t, u.exits(2, "ssh").stderr, "2 sandboxes")
	require.Contains(t, u.exits(1, "cancel", "dev", "nobody", other).stderr, "`gpudev list` shows")
	u.requireNothingRuns()
	require.Len(t, u.records("list", "--all"), 2)
	require.Len(t, u.records("list", "--status", "cancelled"), 2)
	require.Contains(t, u.ok("cancel", id).stderr, "already ended")
	u.exits(125, "exec", id, "true")
}

func TestReserveRefusesTheNameOfALiveSandbox(t *testing.T) {
	u := newUser(t)
	rivals := make([]*session, 3)
	for i := range rivals {
		rivals[i] = u.start("reserve", "--name", "dev")
	}
	var refusals []string
	for _, s := range rivals {
		<-s.drained
		if code := exitStatus(t, s.cmd.Wait()); code != 0 {
			require.Equal(t, exitUsage, code, s.String())
			refusals = append(refusals, s.String())
		}
	}
	id := u.only("list", "--all")["id"].(string)
	require.Len(t, refusals, 2)
	for _, refusal := range append(refusals, u.exits(2, "reserve", "--name", "dev").stderr) {
		require.Contains(t, refusal, `--name "dev" is taken by the live sandbox `+id[:8]+" on local")
	}

	u.ok("run", "--name", "dev", "true")
	u.ok("cancel", "dev")
	u.ok("cancel", u.id("reserve", "--name", "dev"))
}

func expiry(t *testing.T, sandbox record) time.Time {
	at, err := time.Parse(time.RFC3339, sandbox["expires_at"].(string))
	require.NoError(t, err)
	return at
}

func TestCpCopiesBothWays(t *testing.T) {
	u := newUser(t)
	u.ok("reserve", "--name", "dev")
	for _, name := range []string{"src/a.py", "src/b.log", "src/c.tmp", "src/d.bin", "src/sub/é f", "with:colon"} {
		u.write(name, name)
	}
	u.write("src/.gitignore", "*.bin\n")
	u.write("ignore.txt", string(utf16File("# logs\r\n*.log\r\n")))
	u.ok("cp", "-r", "src", "dev:code", "--exclude-from", "ignore.txt", "--exclude", "*.tmp", "--gitignore")
	require.Equal(t, "code/.gitignore\ncode/a.py\ncode/sub/é f\n", u.ok("exec", "dev", "find code -type f | LC_ALL=C sort").stdout)

	u.write("back/stale", "")
	u.ok("cp", "dev:code", "back", "--mirror")
	require.Equal(t, "src/sub/é f", u.read("back/sub/é f"))
	require.NoFileExists(t, filepath.Join(u.project, "back/stale"))

	require.NoError(t, os.Symlink("../../with:colon", filepath.Join(u.project, "src/sub/link")))
	u.ok("cp", "./with:colon", "src/sub", "dev:", "--follow-links")
	u.ok("cp", "dev:with:colon", "dev:sub/link", "two")
	require.Equal(t, "with:colon", u.read("two/with:colon"))
	require.Equal(t, "with:colon", u.read("two/link"))
	require.Contains(t, u.exits(1, "cp", "dev:missing", ".").stderr, "missing")
	u.ok("cancel", "dev")
}

func TestCpRefusesSourcesThatWouldReplaceEachOther(t *testing.T) {
	u := newUser(t)
	u.ok("reserve", "--name", "dev")
	u.ok("exec", "dev", "mkdir a b && echo 1 > a/model.pt && echo 2 > b/model.pt")
	require.Contains(t, u.exits(2, "cp", "dev:a/model.pt", "dev:b/model.pt", "got").stderr, "got/model.pt")
	require.Contains(t, u.exits(2, "cp", "dev:a/.", "dev:b/.", "got").stderr, "would both land")
	require.NoDirExists(t, filepath.Join(u.project, "got"))
	u.ok("cancel", "dev")
}

func TestDisksAreListedClonedAndDeleted(t *testing.T) {
	u := newUser(t)
	id := u.id("reserve", "--disk", "base")
	u.ok("exec", id, "echo weights > model")
	require.Subset(t, u.only("disk", "list"), record{"name": "base", "provider": "local", "in_use": true, "sandbox_id": id})
	require.Contains(t, u.ok("disk", "clone", "base", "copy").stderr, "Cloned base → copy")
	require.Contains(t, u.exits(1, "disk", "clone", "base", "copy").stderr, "disk exists")
	require.Contains(t, u.exits(1, "disk", "delete", "base").stderr, "disk in use")
	require.Regexp(t, `\nbase +local .*`+id[:8]+`.*\ncopy +local`, u.ok("disk", "list").stdout)
	u.ok("cancel", id)
	require.Equal(t, "weights\n", u.ok("run", "--disk", "copy", "cat ~/model").stdout)
	u.ok("disk", "delete", "base", "local/copy")
	require.Empty(t, u.records("disk", "list"))
	require.Contains(t, u.ok("disk", "create", "empty").stderr, "Created local/empty")
	require.Contains(t, u.exits(1, "disk", "create", "empty").stderr, "disk exists")
}

func TestReapCollectsTheRunOfAKilledCommand(t *testing.T) {
	u := newUser(t)
	wait, open := u.gate()
	s := u.start("run", "-o", "out", "echo training; "+wait+"; echo late > out")
	s.await("training\n")
	require.NoError(t, s.cmd.Process.Kill())
	s.exits(-1)
	require.Empty(t, u.records("reap"), "a run that is running is spared")
	open()
	u.awaitStatus("uncollected")
	require.Regexp(t, `^SANDBOX .*\n\w+ +run-\w+ +cancelled`, u.ok("reap").stdout)
	require.Equal(t, "late\n", u.read("gpudev-outputs/*/out"))
	u.requireNothingRuns()
}

func TestCancelFetchesTheOutputsOfARunFirstUnlessItIsForced(t *testing.T) {
	u := newUser(t)
	start := func(folder string) (sandbox string) {
		id := u.id("run", "--detach", "--output", "out", "--output-dir", folder, "echo kept > out; echo working; sleep 600")
		eventually(t, "the run's output", func() bool { return u.ok("logs", id).stdout != "" })
		return u.only("list")["id"].(string)
	}
	u.ok("cancel", start("fetched"))
	require.Equal(t, "kept\n", u.read("fetched/out"))
	require.NotContains(t, u.ok("cancel", "--force", start("forced")).stderr, "Stopping")
	u.requireNothingRuns()
}
