package onwindows

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// The variables through which the Linux side tells the Windows side of its sshd.
const (
	targetVariable    = "GPUDEV_TEST_TARGET"
	keyVariable       = "GPUDEV_TEST_KEY_FILE"
	knownHostVariable = "GPUDEV_TEST_KNOWN_HOST"
)

const onWindows = runtime.GOOS == "windows"

func TestMain(m *testing.M) {
	if onWindows {
		os.Exit(m.Run()) // its variables are the few that the Linux side chose
	}
	os.Exit(testkit.Isolated(m.Run))
}

func TestAWindowsClient(t *testing.T) {
	var w wine
	if !onWindows {
		w = installWine(t)
	} else if os.Getenv("WINEPREFIX") == "" {
		t.Skip("its servers need Linux")
	}
	// both runs client on Windows, with the variables that serve gives on Linux.
	both := func(name string, serve func(*testing.T) []string, client func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			if onWindows {
				client(t)
			} else {
				w.rerun(t, serve(t)...)
			}
		})
	}
	both("transfers with GNU tools", serveSSH(sshd.Config{}), transfer)
	both("transfers over SFTP", serveSSH(sshd.Config{Busybox: true}), transfer)
	both("runs on a cloud", func(t *testing.T) []string { return vastaitest.New(t).Env() }, run)
	both("has no local provider", func(*testing.T) []string { return nil }, func(t *testing.T) {
		_, err := newClient(t, gpudev.Config{}).Reserve(t.Context(), gpudev.Spec{GPU: "cpu"})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

func serveSSH(config sshd.Config) func(*testing.T) []string {
	return func(t *testing.T) []string {
		server := sshd.Start(t, config)
		return []string{
			targetVariable + "=" + server.User + "@" + server.Addr, keyVariable + "=Z:" + server.KeyFile,
			knownHostVariable + "=" + server.KnownHostsLine(server.Addr),
		}
	}
}

// newFolder leaves the removal to the Linux side: this Wine lacks the call behind os.RemoveAll.
func newFolder(t *testing.T, content folders.Content) string {
	dir, err := os.MkdirTemp("", "gpudev-")
	require.NoError(t, err)
	folders.Write(t, dir, content)
	return dir
}

func newClient(t *testing.T, config gpudev.Config) *gpudev.Client {
	config.StateDir = newFolder(t, nil)
	client, err := gpudev.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func connect(t *testing.T) *gpudev.Sandbox {
	t.Setenv("USERPROFILE", newFolder(t, folders.Content{".ssh/known_hosts": os.Getenv(knownHostVariable)}))
	text, err := os.ReadFile(os.Getenv(keyVariable))
	require.NoError(t, err)
	key, err := ssh.ParsePrivateKey(text)
	require.NoError(t, err)
	sb, err := newClient(t, gpudev.Config{Signers: []ssh.Signer{key}}).Connect(t.Context(), os.Getenv(targetVariable))
	require.NoError(t, err)
	return sb
}

func transfer(t *testing.T) {
	sb, ctx := connect(t), t.Context()
	source := newFolder(t, folders.Content{
		"train.py": "t", "my data/deep/é.txt": "d", "my data/big": folders.Noise(1, 5<<20), "empty/": "", "logs/old/a.log": "l",
	})
	require.Contains(t, source, `\`)

	_, err := sb.Upload(ctx, source+`\`, "a/b/src", gpudev.Exclude("logs/old"))
	require.NoError(t, err)
	_, err = sb.Upload(ctx, filepath.Join(source, "my data", "deep", "é.txt"), "~/a/one/")
	require.NoError(t, err)
	listed, err := sb.Exec(ctx, "find a")
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{
		"a", "a/one", "a/one/é.txt", "a/b", "a/b/src", "a/b/src/train.py", "a/b/src/empty", "a/b/src/logs",
		"a/b/src/my data", "a/b/src/my data/big", "a/b/src/my data/deep", "a/b/src/my data/deep/é.txt",
	}, strings.Split(strings.TrimSpace(listed.Stdout), "\n"))

	again, err := sb.Upload(ctx, source, "a/b/src")
	require.NoError(t, err)
	assert.Equal(t, []int{1, 3}, []int{again.Files, again.Unchanged}, "files sent, and unchanged")

	// Legal on the sandbox, but a way out of the folder, a stream or a device here.
	_, err = sb.Exec(ctx, `cd a/b/src && touch '..\outside' 'a:b' NUL`)
	require.NoError(t, err)
	parent := newFolder(t, nil)
	got, err := sb.Download(ctx, "a/b/src", parent+`\new\copy`)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{`..\outside`, "a:b", "NUL"}, got.Skipped)
	assert.Equal(t, folders.Read(t, source), folders.Read(t, parent+`\new\copy`))
	assert.NoFileExists(t, parent+`\new\outside`)

	_, err = sb.Download(ctx, "a/one/é.txt", parent+`\single\`)
	require.NoError(t, err)
	assert.Equal(t, folders.Content{"é.txt": "d"}, folders.Read(t, parent+`\single`))
}

func run(t *testing.T) {
	client := newClient(t, gpudev.Config{Providers: []gpudev.Provider{gpudev.Provider(vastaitest.FromEnv())}})
	dir := newFolder(t, folders.Content{
		"src/train.sh":            `find . -type f > "$GPUDEV_RESULT"; mkdir -p out/ckpt; echo w > out/model; echo 5 > out/ckpt/step`,
		"results/new/from before": "x",
	})
	result, err := client.Run(t.Context(), gpudev.RunSpec{
		Dir: dir, Command: "sh src/train.sh", Outputs: []string{`out\model`}, Checkpoint: `out\ckpt`, OutputDir: dir + `\results\new`,
	})
	require.NoError(t, err)
	assert.JSONEq(t, `"./src/train.sh"`, string(result.Value))
	assert.Equal(t, folders.Content{"from before": "x", "out/model": "w\n", "out/ckpt/step": "5\n"}, folders.Read(t, result.OutputDir))
	left, err := client.List(t.Context())
	require.NoError(t, err)
	assert.Empty(t, left)
}
