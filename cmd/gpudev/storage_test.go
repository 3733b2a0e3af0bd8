//go:build linux || darwin

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestFilesArePutListedGotAndDeleted(t *testing.T) {
	u := newUser(t)
	u.write("src/cifar/train/a.bin", "aaa")
	u.write("src/cifar/b\x1b[2J.bin", "b")
	u.write("src/labels.csv", "cat")
	require.Contains(t, u.ok("storage", "put", "src/cifar/").stderr, "cifar: 2 files, 4 B")
	require.Subset(t, decode[record](t, u.ok("storage", "put", "src/labels.csv", "meta/", "--json").stdout), record{"name": "meta/labels.csv", "is_dir": false})

	require.Regexp(t, `^NAME .*\ncifar/ +2 +4 B .*\nmeta/labels.csv +1 +3 B .*\n$`, u.ok("storage", "ls").stdout)
	require.Contains(t, u.ok("storage", "ls", "cifar").stdout, "cifar/train/a.bin")
	u.ok("storage", "get", "cifar")
	require.Equal(t, "aaa", u.read("cifar/train/a.bin"))
	u.ok("storage", "get", "meta/labels.csv")
	require.Equal(t, "cat", u.read("labels.csv"))
	require.Equal(t, "aaa", u.ok("run", "--input", "data=storage:cifar/train", "cat data/a.bin").stdout)

	refused := u.feed("", "storage", "get", "cifar/train/a.bin", "labels.csv")
	require.NotZero(t, refused.code)
	require.Contains(t, refused.stderr, "--force")
	require.Equal(t, "cat", u.read("labels.csv"))
	u.ok("storage", "get", "cifar/train/a.bin", "labels.csv", "--force")
	require.Equal(t, "aaa", u.read("labels.csv"))

	s := u.startOnTerminal("storage", "rm", "cifar")
	s.await("Delete cifar for good? [y/N]")
	s.press("y\n")
	s.exits(0)
	require.Equal(t, []string{"meta/labels.csv"}, u.column("name", "storage", "ls"))
	u.exits(1, "storage", "rm", "cifar")
	u.exits(2, "storage", "put", "labels.csv", "../up")
}

func TestPutDropsStoredFilesOnlyWithForce(t *testing.T) {
	u := newUser(t)
	u.write("ours/data/a", "a")
	u.write("theirs/data/b", "b")
	u.ok("storage", "put", "ours/data")

	refused := u.feed("", "storage", "put", "theirs/data")
	require.NotZero(t, refused.code)
	require.Contains(t, refused.stderr, "--force")
	require.Equal(t, []string{"data/a"}, u.column("name", "storage", "ls", "data"))
	u.ok("storage", "put", "theirs/data", "--force")
	require.Equal(t, []string{"data/b"}, u.column("name", "storage", "ls", "data"))
}

func TestWhoamiTriesTheBucket(t *testing.T) {
	u, bucket := newUser(t), s3server.Start(t)
	require.NotContains(t, u.ok("whoami").stdout, "Bucket")
	u.Env = append(append(u.Env, bucket.Env...), "GPUDEV_STORE="+bucket.Location)
	require.Contains(t, u.ok("whoami").stdout, "Bucket (by GPUDEV_STORE):\n  ✓ "+bucket.Location+"\n")
	require.Subset(t, decode[record](t, u.ok("whoami", "--json").stdout), record{"store": bucket.Location})
	u.Env = append(u.Env, "AWS_SECRET_ACCESS_KEY=wrong")
	require.Contains(t, u.exits(1, "whoami").stdout, "AWS_SECRET_ACCESS_KEY")
}

func TestAModelShowsThatItsRunFailed(t *testing.T) {
	u := newUser(t)
	u.exits(3, "run", "--name", "broken", "--output", "w", "echo 1 > w; exit 3")
	u.ok("model", "publish", "m", "--run", "broken", "w")
	require.Regexp(t, `Failed: +exit status 3`, u.ok("model", "show", "m").stdout)
}

func TestAStoreThatIsNoBucketIsNamed(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "GPUDEV_STORE=gs://bucket")
	require.Contains(t, u.exits(2, "storage", "ls").stderr, "GPUDEV_STORE")
}
